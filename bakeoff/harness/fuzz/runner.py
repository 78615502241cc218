"""Runs trials in a worker, and says how each variant failed."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bakeoff.harness.common import FAULTS, Failure, InvalidArgument, Kind, Status
from bakeoff.harness.ops import Case, Outcome, Trial
from bakeoff.harness.workers import Worker, WorkerLost
from bakeoff.harness.workers.protocol import Try
from bakeoff.harness.workers.sanitizer import first_report

DEFAULT_TIMEOUT = 10.0
# A trial gets the timeout once more for this many elements, so that a slow variant is not called hung.
_WORK_PER_TIMEOUT = 4_000_000
_SANITIZER_SLOWDOWN = 10
# A reference is seldom slow for its size, so its limit grows more slowly.
_LEAST_REFERENCE_TIMEOUT, _WORK_PER_REFERENCE_TIMEOUT = DEFAULT_TIMEOUT, 64_000_000
# The sanitizer prints from another process, so a report can trail the worker's answer.
_REPORT_LAG_SECONDS = 0.02
_REPLAYS = 5
_RECENT, _LARGEST = 24, 8


class Report(NamedTuple):
    """Of one trial."""

    outcomes: dict[str, Outcome]  # without those of a guess that the reference refused
    seconds: dict[str, float]  # what each variant that passed took, compiling aside
    reference_was_slow: bool  # so that the trial was given up
    history: tuple[Case, ...]  # the earlier calls that are most likely to have left state behind in its process

    @property
    def faults(self) -> dict[str, Failure]:
        return {name: outcome.fault for name, outcome in self.outcomes.items() if outcome.fault}


class Runner:
    def __init__(self, worker: Worker, *, timeout: float = DEFAULT_TIMEOUT, sanitize: str | None = None) -> None:
        self.worker, self.timeout, self.sanitize = worker, timeout, sanitize
        self.tally: defaultdict[str, Counter[Status]] = defaultdict(Counter)
        # What the timeout grows with. A space knows of work that the inputs do not show.
        self.work: Callable[[Trial], int] = lambda trial: trial.work
        self.is_a_guess: Callable[[Case], bool] = lambda case: False
        self.seconds: dict[str, float] = {}  # what each variant that ran took on the latest trial, compiling aside
        self._reference_was_slow = False
        # The first outcome of each status that is no fault, and has a message.
        self.reasons: dict[tuple[str, Status], Outcome] = {}
        self._recent: deque[Case] = deque(maxlen=_RECENT)
        self._largest: list[Case] = []
        self._generation = worker.generation

    def on(self, worker: Worker) -> "Runner":
        twin = Runner(worker, timeout=self.timeout, sanitize=self.sanitize)
        twin.work, twin.is_a_guess = self.work, self.is_a_guess
        return twin

    def _history(self) -> tuple[Case, ...]:
        """The current process's largest calls and its latest."""
        alive = self._generation == self.worker.generation
        return (*self._largest, *self._recent) if alive else ()

    def run_all(self, trial: Trial, names: Sequence[str]) -> dict[str, Failure]:
        """Run a trial on each variant, and count the outcomes in `tally`."""
        return self.count(self.report(trial, names)).faults

    def report(self, trial: Trial, names: Sequence[str]) -> Report:
        self.seconds, self._reference_was_slow, history = {}, False, self._history()
        groups = [[name] for name in names] if self.sanitize else [names]
        outcomes = {name: found for group in groups for name, found in self._run(trial, group, 1).items()}
        meant = {
            name: one for name, one in outcomes.items() if not (one.failure and one.failure.kind == Kind.NOT_MEANT)
        }
        return Report(meant, dict(self.seconds), self._reference_was_slow, history)

    def count(self, report: Report) -> Report:
        for name, outcome in report.outcomes.items():
            self.tally[name][outcome.status] += 1
            if outcome.message and not outcome.fault:
                self.reasons.setdefault((name, outcome.status), outcome)
        return report

    def checked(self, name: str) -> int:
        """The number of trials that could have shown a fault of this variant."""
        return sum(self.tally[name][status] for status in (Status.OK, *FAULTS))

    def run(self, trial: Trial, name: str, *, fresh: bool = False, patience: float = 1) -> Failure | None:
        """Run a trial on one variant. `patience` scales the timeout."""
        return self.outcome(trial, name, fresh=fresh, patience=patience).fault

    def replay(self, trial: Trial, name: str) -> Outcome:
        """A stored trial, in a fresh worker. It must pass several times: a fault that seemed steady may not be."""
        outcome = self.outcome(trial, name, fresh=True)
        for _ in range(_REPLAYS - 1):
            if outcome.status == Status.OK:
                outcome = self.outcome(trial, name)
        return outcome

    def outcome(self, trial: Trial, name: str, *, fresh: bool = False, patience: float = 1) -> Outcome:
        if fresh:
            self.worker.retire()
        return self._run(trial, [name], patience)[name]

    def _run(self, trial: Trial, names: Sequence[str], patience: float) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        start = self._clock()

        def collect(outcome: Outcome) -> None:
            nonlocal start
            outcomes[outcome.variant] = outcome
            if outcome.failure is None:
                self.seconds[outcome.variant] = self._clock() - start
            start = self._clock()

        is_a_guess = any(map(self.is_a_guess, (trial.case, *trial.before)))
        slowdown = _SANITIZER_SLOWDOWN if self.sanitize else 1
        timeout = slowdown * self.timeout * (patience + self.work(trial) / _WORK_PER_TIMEOUT)
        while pending := [name for name in names if name not in outcomes]:
            was_used = bool(self._history())
            self._remember(trial)
            # A process's first reference pays for torch's lazy imports.
            limit = slowdown * self._reference_limit(trial) if was_used else 0
            start = self._clock()
            try:
                self.worker.request_each(Try(trial, pending, bool(self.sanitize), limit, is_a_guess), collect, timeout)
            except WorkerLost as lost:
                outcomes |= {
                    name: Outcome(name, own) for name, own in self._blame(lost, trial, pending, was_used).items()
                }
            if self.sanitize:
                time.sleep(_REPORT_LAG_SECONDS)
                if report := first_report(self.worker.take_output(), self.sanitize):
                    outcomes[pending[0]] = Outcome(pending[0], report)
        return {name: self._with_record(trial, outcome) for name, outcome in outcomes.items()}

    def _reference_limit(self, trial: Trial) -> float:
        """Some data makes a reference crawl, as when a million atomic adds of half precision meet at one address."""
        return max(self.timeout, _LEAST_REFERENCE_TIMEOUT) * (1 + self.work(trial) / _WORK_PER_REFERENCE_TIMEOUT)

    def _clock(self) -> float:
        """The time, by a clock that stands still while a variant compiles, as the timeout's does."""
        return time.monotonic() - self.worker.seconds_off_the_clock

    def _blame(self, lost: WorkerLost, trial: Trial, pending: list[str], was_used: bool) -> dict[str, Failure]:
        failure = lost.failure
        if lost.variant is not None:
            return {lost.variant: failure.but(calls=trial.calls)}
        if failure.status == Status.TIMEOUT:
            self._reference_was_slow = True
            return dict.fromkeys(pending, Failure(Kind.UNSUPPORTED, f"the reference gave {failure.message}"))
        if self.is_a_guess(trial.case) and failure.status != Status.OOM:
            return dict.fromkeys(pending, Failure(Kind.NOT_MEANT, details=failure.message))
        if failure.status == Status.ERROR:
            raise InvalidArgument(f"the op cannot prepare {trial.case}: {failure.message}")
        # It died outside any variant's turn. With only one variant, the cause can only be something that this variant
        # left behind.
        if failure.status == Status.OOM or not was_used or len(pending) == 1:
            return dict.fromkeys(pending, failure)
        return {}

    def _with_record(self, trial: Trial, outcome: Outcome) -> Outcome:
        if not (fault := outcome.fault):
            return outcome
        if fault.may_corrupt and self._is_cpu:
            self.worker.retire()
        known = self.worker.known_fault(trial.case, outcome.variant, fault.message)
        return Outcome(outcome.variant, fault.but(known=known))

    @property
    def _is_cpu(self) -> bool:
        return self.worker.catalogue().environment["device"] == "cpu"

    def _remember(self, trial: Trial) -> None:
        if self._generation != self.worker.generation:
            self._recent.clear()
            self._largest, self._generation = [], self.worker.generation
        self._recent.extend([*trial.before, trial.case])
        self._largest = sorted({*self._largest, trial.case}, key=lambda case: (case.elements, case.key))[-_LARGEST:]
