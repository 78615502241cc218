"""Lets several workers share a GPU, since one spends most of a small trial's time in Python.

Their number is fixed, and the trials are dealt to them in turn. So each process sees the same calls on any machine.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from bakeoff.harness.common import InvalidArgument, Status
from bakeoff.harness.fuzz.runner import Report, Runner
from bakeoff.harness.ops import Trial
from bakeoff.harness.workers import Worker
from bakeoff.harness.workers.precompiling import is_small

LANES = 6
# So many trials are handed out before the search comes to them.
_AHEAD = 12 * LANES
# The search's own worker runs so many trials first, while the others start.
ALONE = 48


class Lanes:
    """`runner` is the search's own. It keeps the large trials, of which the GPU might not hold several."""

    def __init__(self, runner: Runner, count: int) -> None:
        self._runner = runner
        self._lanes = [(runner.on(Worker(runner.worker.setup)), ThreadPoolExecutor(1)) for _ in range(count)]
        self._turns = itertools.cycle(self._lanes)
        for lane, thread in self._lanes:
            thread.submit(lane.worker.start)

    def close(self) -> None:
        while self._lanes:
            lane, thread = self._lanes.pop()
            lane.worker.close()
            thread.submit(lane.worker.close)  # it may have been starting
            thread.shutdown(wait=False)

    def reports(
        self, trials: Iterable[Trial], takers: Callable[[Trial], Sequence[str]]
    ) -> Iterator[tuple[Trial, Report]]:
        """In the order of the trials. `takers` names the variants that are to run on one."""
        handed_out: deque[tuple[Trial, Sequence[str], Future[Report] | None]] = deque()
        for number, trial in enumerate(trials):
            is_shared = bool(self._lanes) and number >= ALONE
            if names := takers(trial):
                handed_out.append((trial, names, self._hand_out(trial, names) if is_shared else None))
            while len(handed_out) > _AHEAD * is_shared:
                yield self._collect(*handed_out.popleft())
        while handed_out:
            yield self._collect(*handed_out.popleft())

    def _hand_out(self, trial: Trial, names: Sequence[str]) -> Future[Report] | None:
        if not all(map(is_small, (trial.case, *trial.before))):
            return None
        lane, thread = next(self._turns)
        lane.worker.deadline = self._runner.worker.deadline
        return thread.submit(lane.report, trial, names)

    def _collect(self, trial: Trial, names: Sequence[str], future: Future[Report] | None) -> tuple[Trial, Report]:
        if future and self._lanes:
            with suppress(InvalidArgument):  # if it is the op's, the search's own worker raises it too
                if all(outcome.status != Status.OOM for outcome in future.result().outcomes.values()):
                    return trial, future.result()
            self.close()  # the GPU has no room for them
        return trial, self._runner.report(trial, names)
