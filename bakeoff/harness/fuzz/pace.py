"""Keeps a slow variant away from trials that it could not finish, so that it is not called hung."""

import math
import statistics
from collections import defaultdict, deque
from typing import NamedTuple

from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.ops import Trial

# A variant's first trials pay for imports, and so say little about its pace.
WARM_UP = 4
_REMEMBERED = 1000
# A variant that compiles for every case is slow on the smallest too. It may take this many times its usual time.
_USUAL_TIMES = 4
# Trials that take over this share of the limit get at most so much of a variant's time, to leave some for many cases.
_SLOW, _SLOW_SHARE = 0.15, 0.7
_BELOW_A_SLOW_REFERENCE = 4


class _Timed(NamedTuple):
    sizes: tuple[int, ...]
    work: int
    calls: int
    seconds: float = 0


class Pace:
    """Assumes that time grows no faster than the product of any two sizes, or than the op's work."""

    def __init__(self, space: Space, seconds: float) -> None:
        self._space, self._seconds = space, seconds
        self._runs: defaultdict[str, deque[_Timed]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._most_work: dict[str, float] = {}

    def record(self, variant: str, trial: Trial, seconds: float) -> None:
        runs = self._runs[variant]
        if len(runs) == 1:
            runs[0] = runs[0]._replace(seconds=min(runs[0].seconds, seconds))  # it paid for starting the worker
        runs.appendleft(self._run(trial)._replace(seconds=seconds))

    def record_slow_reference(self, trial: Trial) -> None:
        """No trial of this dtype is to come near that much work again."""
        self._most_work[trial.case.dtype] = self._run(trial).work / _BELOW_A_SLOW_REFERENCE

    def allows(self, variant: str, trial: Trial) -> bool:
        runs, new = self._runs[variant], self._run(trial)
        if new.work > self._most_work.get(trial.case.dtype, math.inf):
            return False
        if len(runs) < WARM_UP or any(_bound(run, new) <= _SLOW * self._seconds for run in runs):
            return True
        slow = sum(run.seconds for run in runs if run.seconds > _SLOW * self._seconds)
        limit = self._seconds * (_SLOW if slow > _SLOW_SHARE * sum(run.seconds for run in runs) else 1)
        usual = _USUAL_TIMES * statistics.median(run.seconds for run in runs)
        return min(_bound(run, new) for run in runs) <= max(limit, usual)

    def _run(self, trial: Trial) -> _Timed:
        sizes = tuple(max(size, 1) for size in self._space.sizes(trial.case).values())
        calls = trial.calls + 2 * trial.swap + 4 * len(trial.before)
        return _Timed(sizes, max(self._space.work(Trial(trial.case)), 1), calls)


def _bound(run: _Timed, new: _Timed) -> float:
    growth = math.prod(sorted(max(1, size / old) for size, old in zip(new.sizes, run.sizes, strict=True))[-2:])
    return run.seconds * max(growth, new.work / run.work) * max(1, new.calls / run.calls)
