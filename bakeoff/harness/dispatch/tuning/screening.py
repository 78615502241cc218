"""Quick, unchecked times of many settings on a case, with the hopeless ones dropped early."""

import math
import statistics
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from bakeoff.harness.common import InvalidArgument, Status
from bakeoff.harness.dispatch.fitting.features import SPECIALISED_MULTIPLE
from bakeoff.harness.ops import Case, Outcome, sizes_of
from bakeoff.harness.runs.sweep import Sweep
from bakeoff.harness.workers import VariantInfo, Worker, WorkerLost, at_once
from bakeoff.harness.workers.precompiling import setups_of_helpers
from bakeoff.harness.workers.protocol import Screen

# After a first time of each setting, rounds of: how near the best a setting must be to stay, the most that stay, and
# how many more times each gets.
_ROUNDS = ((1.6, 24, 2), (1.15, 8, 5))
# Settings go to the worker this many at a time, so that the deadline is kept.
_BATCH = 16
# Other processes help to compile once one process would take this long. Starting them takes seconds.
_WORTH_HELPERS_SECONDS = 10


class Screening:
    """`failures` has the message of each setting that raised, crashed or hung."""

    def __init__(self, sweep: Sweep, members: Sequence[VariantInfo]) -> None:
        self._worker, self._timer, self._timeout = sweep.workers[0], sweep.timer, sweep.timeout
        self._stack, self._helpers = ExitStack(), list[Worker]()
        self._compiled: set[tuple[object, str]] = set()
        self._seconds_to_compile: list[float] = []
        self._fatal: set[str] = set()
        self.failures: dict[str, str] = {}
        self.count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def race(self, case: Case, names: Sequence[str], deadline: float) -> dict[str, float]:
        """The time of each setting, infinite if it cannot run the case. The deadline may leave some untried."""
        samples: dict[str, list[float]] = {name: [] for name in names if name in self._fatal}
        pending = [name for name in names if name not in self._fatal]
        while pending and not (any(samples.values()) and time.monotonic() > deadline):
            self._compile_in_parallel(case, pending, deadline)
            size = _BATCH if self._seconds_to_compile[1:] else 1
            samples |= self._times(case, pending[:size], 1)
            del pending[:size]
        for within, most, count in _ROUNDS:
            best = sorted((name for name in samples if samples[name]), key=lambda name: min(samples[name]))
            staying = [name for name in best[:most] if min(samples[name]) <= within * min(samples[best[0]])]
            for name, more in self._times(case, staying, count).items():
                samples[name] = more and samples[name] + more
        return {name: statistics.median_low(own) if own else math.inf for name, own in samples.items()}

    def _times(self, case: Case, names: Sequence[str], count: int) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {}
        mark = 0.0  # the worker's time off the clock, before the setting whose result comes next

        def heard(outcome: Outcome) -> None:
            nonlocal mark
            name, found[outcome.variant] = outcome.variant, list(outcome.samples_us)
            if outcome.fault:
                self.failures[name] = outcome.message
            if outcome.status != Status.UNSUPPORTED and (_kind(case), name) not in self._compiled:
                self._seconds_to_compile.append(self._worker.seconds_off_the_clock - mark)
            self._compiled.add((_kind(case), name))
            mark, self.count = self._worker.seconds_off_the_clock, self.count + 1

        while left := [name for name in names if name not in found]:
            mark = self._worker.seconds_off_the_clock
            try:
                self._worker.request_each(Screen(case, left, self._timer, count), heard, self._timeout)
            except WorkerLost as lost:
                if lost.variant is None:  # the case itself cannot be built
                    return found | {name: [] for name in left if name not in found}
                found[lost.variant], self.failures[lost.variant] = [], str(lost)
                self._fatal |= {lost.variant} if lost.failure.status != Status.OOM else set()
        return found

    def _compile_in_parallel(self, case: Case, names: Sequence[str], deadline: float) -> None:
        """Compilers keep their results on disk, so it is enough that some process calls each setting once."""
        queue = deque(name for name in names if (_kind(case), name) not in self._compiled)
        each = statistics.mean(self._seconds_to_compile[1:] or [0])  # the first also pays for importing the compiler
        if len(queue) * each < (1 if self._helpers else _WORTH_HELPERS_SECONDS) or self._worker.is_remote:
            return
        if not self._helpers:
            setups = setups_of_helpers(self._worker)[: len(queue)]
            self._helpers = [self._stack.enter_context(Worker(setup)) for setup in setups]

        def compile_some(worker: Worker) -> None:
            try:
                worker.start()
                while time.monotonic() < deadline:
                    name = queue.popleft()
                    worker.request(Screen(case, [name], self._timer, 0), self._timeout)
                    self._compiled.add((_kind(case), name))
            except (IndexError, WorkerLost, InvalidArgument):  # the queue is empty, or the main worker meets that too
                worker.rest()

        at_once(compile_some, [self._worker, *self._helpers])
        self._compiled |= {(_kind(case), name) for name in names}


def _kind(case: Case) -> object:
    """Cases of one kind are likely to share their compiled kernels."""
    sizes = tuple((size == 1, size % SPECIALISED_MULTIPLE == 0) for size in sizes_of(case).values())
    return case.dtype, case.layout, sizes
