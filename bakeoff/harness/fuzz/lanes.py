"""Lets several workers share a GPU, since one spends most of a small trial's time in Python.

Their number is fixed, and the trials are dealt to them in turn. So each process sees the same calls on any machine.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from bakeoff.harness.common import InvalidArgument, Status
from bakeoff.harness.common.nvml import least_free_bytes
from bakeoff.harness.fuzz.runner import Report, Runner
from bakeoff.harness.ops import Trial
from bakeoff.harness.workers import Setup, Worker
from bakeoff.harness.workers.assistants import Assistant, is_small, room_for

LANES = 6
# So many trials are handed out before the search comes to them.
_AHEAD = 12 * LANES
# The search's own worker runs so many trials first, in case the others are still starting.
_ALONE = 24
# A shorter search would be over before they had paid for their start.
_LEAST_SECONDS, _FEWEST_TRIALS = 15, 800


def is_long(seconds: float, trials: float) -> bool:
    return seconds >= _LEAST_SECONDS and trials >= _FEWEST_TRIALS


@contextmanager
def started_early(setup: Setup | None) -> Iterator[list[Assistant]]:
    """The assistants of a long search, if this setup will most likely get a GPU. They start beside its own worker."""
    free = least_free_bytes() if setup and setup.device != "cpu" else 0
    assistants = [Assistant(setup) for _ in range(room_for(Worker(setup), free))] if setup and free else []
    try:
        yield assistants
    finally:
        for assistant in assistants:
            assistant.close()


class Lanes:
    """`runner` is the search's own. It keeps the large trials, of which the GPU might not hold several.

    Without `assistants`, it runs all. Otherwise further ones are started as needed. One stands by with a fresh process,
    and those that are left over are the `helpers`.
    """

    def __init__(self, runner: Runner, assistants: Sequence[Assistant] | None) -> None:
        self._runner, self._lanes, self._reserve = runner, list[tuple[Runner, Assistant]](), None
        self.helpers: list[Assistant] | None = None
        if assistants is not None:
            setup, count = runner.worker.setup, max(LANES + 1, len(assistants) or room_for(runner.worker))
            for early in assistants:
                early.follow(setup)
            self._reserve, *others = *assistants, *(Assistant(setup) for _ in range(count - len(assistants)))
            self._reserve.stand_by_for(runner.worker)
            self._lanes, self.helpers = [(runner.on(one.worker), one) for one in others[:LANES]], others[LANES:]
        self._turns = itertools.cycle(self._lanes)

    def close(self) -> None:
        self._runner.worker.get_a_process = None
        while self._lanes:
            self._lanes.pop()[1].close()
        if self._reserve:
            self._reserve.close()

    def reports(
        self, trials: Iterable[Trial], takers: Callable[[Trial], Sequence[str]]
    ) -> Iterator[tuple[Trial, Report]]:
        """In the order of the trials. `takers` names the variants that are to run on one."""
        handed_out: deque[tuple[Trial, Sequence[str], Future[Report] | None]] = deque()
        for number, trial in enumerate(trials):
            is_shared = bool(self._lanes) and number >= _ALONE
            if names := takers(trial):
                handed_out.append((trial, names, self._hand_out(trial, names) if is_shared else None))
            while len(handed_out) > _AHEAD * is_shared:
                yield self._collect(*handed_out.popleft())
        while handed_out:
            yield self._collect(*handed_out.popleft())

    def _hand_out(self, trial: Trial, names: Sequence[str]) -> Future[Report] | None:
        if not all(map(is_small, (trial.case, *trial.before))):
            return None
        lane, assistant = next(self._turns)
        lane.worker.deadline = self._runner.worker.deadline
        return assistant.submit(lane.report, trial, names)

    def _collect(self, trial: Trial, names: Sequence[str], future: Future[Report] | None) -> tuple[Trial, Report]:
        if future and self._lanes:
            with suppress(InvalidArgument):  # if it is the op's, the search's own worker raises it too
                if all(outcome.status != Status.OOM for outcome in future.result().outcomes.values()):
                    return trial, future.result()
            self.close()  # the GPU has no room for them
        return trial, self._runner.report(trial, names)
