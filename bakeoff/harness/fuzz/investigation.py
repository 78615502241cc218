"""From one failure to a finding: confirm it in a fresh worker, measure its rate, and shrink it."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from bakeoff.harness.common import Failure, Status
from bakeoff.harness.fuzz.cases.batch import Batch
from bakeoff.harness.fuzz.cases.draws import ordinary
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.findings import Finding
from bakeoff.harness.fuzz.reduce import Reducer
from bakeoff.harness.fuzz.regions import Region
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import Case, Trial, inputs_of
from bakeoff.harness.workers import WorkerLost
from bakeoff.harness.workers.precompiling import Precompiler
from bakeoff.harness.workers.protocol import ShowIntegers

# To provoke a flaky fault: this many calls, or as many as this much work allows.
_MOST_CALLS, _MOST_WORK = 400, 2**25
_STEADY_AFTER = 4
_ENOUGH_FAILURES = 12
# With this many expected failures, a flaky fault escapes a trial once in a thousand.
_EXPECTED_FAILURES = 7
# While shrinking a hang, this share of the timeout is long enough to wait. The smallest case is then confirmed with the
# whole timeout.
_HANG_PATIENCE = 0.03
_SECOND_ATTEMPT_SECONDS = 3
_ORDINARY_DATA = ("normal", "uniform", "ascending", "normal*4")


@dataclass
class Investigation:
    """`is_new` rules out the failures that earlier findings account for, so shrinking cannot slip into them."""

    runner: Runner
    space: Space
    variant: str
    failure: Failure
    is_new: Callable[[Trial, Failure], bool]
    precompiler: Precompiler
    seconds: float  # without compiling and starting workers
    deadline: float
    smallest: Trial  # that has failed so far
    repeated: bool = False
    _fresh: bool = False
    _is_shrunk: bool = False
    _calls: int = 1

    def __post_init__(self) -> None:
        self._start = self._clock()

    def conclude(self, history: tuple[Case, ...], batch: Batch | None, *, stateless_only: bool) -> Finding | None:
        """`history` is what the worker had run before. `batch`, if given, drew the trial."""
        trial = self.smallest
        # A crash, or a sanitizer's report, may belong to the earlier call.
        trial = next((Trial(case) for case in trial.before if self._shows(Trial(case))), trial)
        if not self.is_new(trial, self.failure):
            return None
        confirmed = self._confirm(trial, history)
        self.repeated = confirmed is not None
        if confirmed is None:
            many = self._many_calls(trial)
            return self._finding(replace(trial, calls=many), (1, self.failure.calls + trial.calls + many), False)

        # State left by earlier calls would let a used worker fail on anything.
        self._fresh = bool(confirmed.before) and not self._fails(replace(confirmed, before=()), fresh=True)
        if self._fresh and stateless_only:
            return None
        rate = self._rate(confirmed)
        self._calls = self._calls_for(rate, confirmed)
        smallest = self._shrink(confirmed, batch)
        if not self._fails(smallest, fresh=True, patience=1):
            self._fresh, self.deadline = True, max(self.deadline, time.monotonic() + _SECOND_ATTEMPT_SECONDS)
            self.seconds = max(self.seconds, self._clock() - self._start + _SECOND_ATTEMPT_SECONDS)
            smallest = self._shrink(confirmed, None) if self.failure.status != Status.TIMEOUT else confirmed
        if self.failure.status != Status.TIMEOUT:  # shrinking may have led to a case that only sometimes fails
            rate = self._rate(smallest) or rate
        return self._finding(replace(smallest, calls=self._calls_for(rate, smallest)), rate, not self._fresh)

    def _confirm(self, trial: Trial, history: tuple[Case, ...]) -> Trial | None:
        if self.failure.status == Status.TIMEOUT and self._fails(trial, fresh=True):
            return trial
        many = replace(trial, calls=self._many_calls(trial))
        for candidate in (trial, many, replace(trial, before=history + trial.before)):
            failure = self.runner.run(candidate, self.variant, fresh=True)
            if failure is not None:
                self.failure = failure  # garbage may break another rule this time
                return candidate
        return None

    def _rate(self, trial: Trial) -> tuple[int, int] | None:
        """Failures and calls, or None if a single call always fails."""
        once = replace(trial, calls=1)
        if all(self._shows(once) for _ in range(1 if self.failure.is_costly else _STEADY_AFTER)):
            return None
        failures, calls, many = 0, 0, replace(trial, calls=self._many_calls(trial))
        while not calls or (failures < _ENOUGH_FAILURES and calls < 4 * many.calls and self._has_time()):
            failure = self._shows(many)
            failures, calls = failures + bool(failure), calls + (failure.calls if failure else many.calls)
        if not failures:  # perhaps it fails once in a process's life
            self._fresh, failure = True, self.runner.run(many, self.variant, fresh=True)
            return 1, failure.calls if failure else calls + many.calls
        return (failures, calls) if failures < calls else None

    def _shrink(self, trial: Trial, batch: Batch | None) -> Trial:
        if batch is not None and not self._fresh and not self.failure.is_costly:
            trial = batch.shrink(trial, lambda other: self._has_time() and self._fails(other))
        once = replace(trial, calls=1)
        trial = Reducer(self.space, self.variant, once, self._fails, self._has_time, self._foresee).reduce()
        self._is_shrunk = self._has_time()
        return trial

    def _foresee(self, trials: Iterator[Trial]) -> None:
        self.precompiler.interject((trial.case, [self.variant]) for trial in trials)

    def _fails(self, trial: Trial, *, fresh: bool = False, patience: float | None = None) -> bool:
        failure = self._shows(replace(trial, calls=self._calls), fresh=fresh, patience=patience)
        if failure is None or not self.is_new(trial, failure):
            return False
        if failure.status != Status.TIMEOUT or patience:  # a short wait shows only that the case is slow
            self.failure, self.smallest = failure, replace(trial, calls=self._calls)
        return True

    def _shows(self, trial: Trial, *, fresh: bool = False, patience: float | None = None) -> Failure | None:
        """The failure, if the trial has one with the symptom under study."""
        patience = patience or (_HANG_PATIENCE if self.failure.status == Status.TIMEOUT else 1)
        failure = self.runner.run(trial, self.variant, fresh=fresh or self._fresh, patience=patience)
        same = failure and (failure.symptom, failure.known) == (self.failure.symptom, self.failure.known)
        return failure if same else None

    def _finding(self, smallest: Trial, rate: tuple[int, int] | None, probe: bool) -> Finding:
        failure = self.failure
        probe = probe and not self.failure.is_costly and not self.failure.may_corrupt

        def fails(trial: Trial) -> bool:
            """With any symptom, since one fault has several. What there is no time to try is taken to fail."""
            other = self.runner.run(trial, self.variant) if self._has_time() else failure
            return other is not None and (other.status, other.known) == (failure.status, failure.known)

        region = Region.around(self.space, smallest, self._with_evidence(failure), fails if probe else None)
        finding = Finding(self.variant, [region], rate, is_shrunk=self._is_shrunk or not self.repeated)
        if not all(x.dtype.is_floating_point for x in inputs_of(smallest.case).values()):
            with suppress(WorkerLost):
                finding.integers = self.runner.worker.request(ShowIntegers(smallest.case))
        return finding

    def so_far(self) -> Finding:
        """For a search that is stopped meanwhile."""
        failure = self.failure.but(precision=None, doubt="")
        return Finding(self.variant, [Region.around(self.space, self.smallest, failure, None)], is_shrunk=False)

    def _with_evidence(self, failure: Failure) -> Failure:
        """A lower precision would accept many a small fault on a small case.

        So it is named only if ordinary data has the look of its rounding, and it accepts some other data too.
        """
        if not failure.precision:
            return failure
        op, limit, rng = self.space.op, self.space.limits[self.variant][0], random.Random(0)
        settings = (
            {f"values.{name}": word for name in op.tensor_names if op.scalable(name)} for word in _ORDINARY_DATA
        )
        cases = (ordinary(self.space, rng, limit, keys | {"dtype": self.smallest.case.dtype}) for keys in settings)
        usual, *others = (self.runner.run(Trial(case), self.variant) if case else None for case in cases)
        is_explained = usual and usual.is_imprecision and all(other.precision for other in others if other)
        return failure.but(precision=usual.precision if usual and is_explained else None, doubt="")

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline and self._clock() < self._start + self.seconds

    def _clock(self) -> float:
        return time.monotonic() - self.runner.worker.seconds_compiling - self.runner.worker.seconds_starting

    def _many_calls(self, trial: Trial) -> int:
        most = _MOST_CALLS // 40 if self.runner.sanitize else _MOST_CALLS
        return max(trial.calls, 2, min(most, _MOST_WORK // max(self.space.work(Trial(trial.case)), 1)))

    def _calls_for(self, rate: tuple[int, int] | None, trial: Trial) -> int:
        if rate is None:
            return 1
        return min(math.ceil(_EXPECTED_FAILURES * rate[1] / rate[0]), 4 * self._many_calls(trial))
