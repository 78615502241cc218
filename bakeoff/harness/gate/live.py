"""Times two sides in paired replicates. Each replicate is a fresh process, or one for each side."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from bakeoff.harness.common import InvalidArgument, Status
from bakeoff.harness.gate.bursts import BurstFailed, Paired, paired_bursts
from bakeoff.harness.gate.comparison import ABSENT, PASSED, Comparison, Verdict, is_shared_fault
from bakeoff.harness.gate.evidence import FEWEST_REPLICATES
from bakeoff.harness.gate.hard_values import try_hard_values
from bakeoff.harness.gate.processes import Pair
from bakeoff.harness.gate.sides import as_declared
from bakeoff.harness.gate.weighing import Weighing
from bakeoff.harness.measure.timing.cpu_load import CpuLoad
from bakeoff.harness.ops import Case, Result, Signature
from bakeoff.harness.runs.case_runner import CaseRunner
from bakeoff.harness.workers import Catalogue

# Many short measurements, since most of the noise lies between processes. These are shares of a sweep's budget.
_EFFORT = {"wall": 0.08, "cold": 0.5, "graph": 0.5}
_CHECKING_EFFORT = 0.005
# The cases that are still open share a replicate's time, so each is measured up to this many times over in it.
_MOST_ROUNDS = 8
_MOST_REPLICATES = 40
# Once time is up, this many more may be needed for reruns.
_MOST_OVERTIME = 6
# A baseline has failed only once it has in this many workers. One can be killed from outside.
_BASELINE_ATTEMPTS = 2
# Without a budget, open cases get replicates until this time, or this multiple of what the first ones took.
_DEFAULT_SECONDS, _DEFAULT_MULTIPLE = 90, 3


@dataclass
class _Open:
    comparison: Comparison
    time: Weighing
    host: Weighing
    gates_host: bool
    times_us: list[tuple[float, float]] = field(default_factory=list)
    checksums: tuple[str | None, str | None] = None, None
    disturbance: str = ""
    baseline_failures: list[str] = field(default_factory=list)
    is_settled: bool = False  # by a status

    @property
    def wants_more(self) -> bool:
        if self.is_settled or not self.gates_host:
            return not self.is_settled and self.time.wants_more
        both = self.time, self.host
        return any(one.wants_more for one in both) and all(one.verdict != Verdict.REGRESSED for one in both)

    def add(self, rounds: list[Paired], before: Result, after: Result) -> None:
        """One replicate. Its disturbed rounds count only if it has no others."""
        calm = [one for one in rounds if not one.disturbance]
        self.disturbance = self.disturbance if calm else rounds[0].disturbance
        times_us = [pair for one in calm or rounds for pair in one.times_us]
        log = statistics.median(math.log(new / old) for old, new in times_us)
        self.time.add(log, is_noisy=not calm)
        (self.comparison.calm_logs if calm else self.comparison.disturbed_logs).append(log)
        if before.host_us and after.host_us:
            self.host.add(math.log(after.host_us / before.host_us), is_noisy=not calm)
        self.times_us += times_us
        self.checksums = before.checksum, after.checksum

    def write_verdict(self, limit: float, timer: str) -> None:
        comparison = self.comparison
        if self.is_settled:
            return
        comparison.verdict, comparison.replicates = self.time.verdict, self.time.replicates
        if self.times_us:
            old, new = map(statistics.median, zip(*self.times_us, strict=True))
            comparison.times_us, comparison.ratio = (old, new), self.time.ratios
        if self.time.is_suspect and self.time.verdict == Verdict.UNDECIDED:
            comparison.add_note("slower, but the rerun has not confirmed it")
        if timer != "wall":
            ratio, low, _ = self.host.ratios
            is_slower = self.host.is_suspect or low > math.exp(limit)
            comparison.weigh_host(self.host.verdict, ratio, is_slower=is_slower, is_gated=self.gates_host)
        if self.time.disturbed or self.host.disturbed:
            comparison.blame_noise(self.disturbance)
        if self.baseline_failures:
            comparison.add_note(f"the baseline was rerun after {self.baseline_failures[0]}")
        comparison.compare_inputs(*self.checksums)


@dataclass
class LiveGate:
    catalogues: Sequence[Catalogue]
    ops: Mapping[str, Signature]  # with which the cases were read
    timer: str
    floor: dict[str, float]
    timeout: float
    rng: random.Random
    say: Callable[[str], None]
    gates_host: bool = False

    def __post_init__(self) -> None:
        self.variants = [{(v.op, v.name): v for v in one.variants if not v.obstacle} for one in self.catalogues]

    def decide(
        self, comparisons: Sequence[Comparison], pairs: Iterator[Pair], limit: float, start: float, budget: float | None
    ) -> None:
        """`start` is when the gate began. The first replicates, and a suspect's rerun, are not cut short."""
        gates_host = self.gates_host and self.timer != "wall"
        tests = len(comparisons) * (1 + gates_host)
        entries = [_Open(one, Weighing(limit, tests), Weighing(limit, tests), gates_host) for one in comparisons]
        pending, number, overtime, pair = entries, 0, 0, None
        while pending and overtime <= _MOST_OVERTIME:
            number, pair = number + 1, next(pairs)
            self.say(f"replicate {number}: {len(pending)} of {len(comparisons)} comparisons")
            rounds = 1 if number <= FEWEST_REPLICATES else min(len(comparisons) // len(pending) + 1, _MOST_ROUNDS)
            self._replicate(pair, pending, rounds)
            if number >= FEWEST_REPLICATES:
                spent = time.monotonic() - start
                budget = budget or max(_DEFAULT_SECONDS, _DEFAULT_MULTIPLE * spent)
                if spent >= budget or number >= _MOST_REPLICATES:
                    overtime += 1
                    for entry in pending:
                        entry.time.conclude()
                        entry.host.conclude()
            pending = [entry for entry in pending if entry.wants_more]
        self._finish(entries, limit, pair)

    def measure(self, comparisons: Sequence[Comparison], pairs: Iterator[Pair], limit: float, replicates: int) -> None:
        """Every case gets that many replicates, whatever they show, so that their mean is an unbiased estimate."""
        entries = pending = [_Open(one, Weighing(limit, 1), Weighing(limit, 1), False) for one in comparisons]
        for pair in itertools.islice(pairs, replicates + _MOST_OVERTIME):
            self._replicate(pair, pending, 1)
            pending = [one for one in pending if not one.is_settled and len(one.comparison.calm_logs) < replicates]
            if not pending:
                break
        self._finish(entries, limit, pair)

    def _finish(self, entries: Sequence[_Open], limit: float, pair: Pair | None) -> None:
        for entry in entries:
            entry.write_verdict(limit, self.timer)
        comparisons = [entry.comparison for entry in entries]
        for one in comparisons:
            before, after = (own.get((one.case.op, name)) for own, name in zip(self.variants, one.names, strict=True))
            if before and after:
                one.compare_concessions(before.concessions, after.concessions)
        if pair is not None:
            try_hard_values(comparisons, self.ops, pair, self.timeout, self.say)

    def _replicate(self, pair: Pair, pending: list[_Open], rounds: int) -> None:
        replicate = _Replicate(self, pair)
        timed: dict[int, list[Paired]] = {id(entry): [] for entry in pending}
        for _ in range(rounds):
            for entry in self.rng.sample(pending, len(pending)):
                if (paired := replicate.paired_times(entry.comparison)).times_us:
                    timed[id(entry)].append(paired)
        for entry in pending:
            _weigh(entry, timed[id(entry)], replicate.results(entry.comparison))


def _weigh(entry: _Open, rounds: list[Paired], results: list[Result | None]) -> None:
    before, after = results
    was, now = ((result.status, result.message) if result else ABSENT for result in results)
    if was[0] not in (*PASSED, Status.UNSUPPORTED):
        entry.baseline_failures.append(f"{was[0]}: {was[1]}")
        if not entry.times_us and len(entry.baseline_failures) < _BASELINE_ATTEMPTS:
            # A failure of the candidate stands if it would be one against any baseline.
            if now[0] not in (Status.WRONG, Status.CRASH) or is_shared_fault(was[0], now[0]):
                return
        elif entry.times_us:
            was = Status.OK, ""
    entry.is_settled = entry.comparison.settle_by_status(was, now)
    if not entry.is_settled and rounds and before and after:
        entry.add(rounds, before, after)


class _Replicate:
    def __init__(self, gate: LiveGate, pair: Pair) -> None:
        self._gate, self._pair = gate, pair
        self._latest: list[dict[tuple[Case, str], Result]] = [{}, {}]
        self._undeclared: set[tuple[int, Case]] = set()
        self._heard: list[Result] = []
        self._case_runners = {w: CaseRunner(w, gate.timer, gate.floor, gate.timeout, self._heard.append) for w in pair}
        # Each worker would take the other for a competing program.
        environment = gate.catalogues[1].environment
        threads = environment["threads"] if environment["device"] == "cpu" else 1
        self._load = CpuLoad(threads, lambda: filter(None, (worker.pid for worker in pair)))

    def results(self, comparison: Comparison) -> list[Result | None]:
        return [self._latest[side].get(self._run(comparison, side)) for side in (0, 1)]

    def _run(self, comparison: Comparison, side: int) -> tuple[Case, str]:
        """One side's case and variant. A case that its declaration of the op does not allow is filed as unsupported."""
        case, name = comparison.case, comparison.names[side]
        try:
            return as_declared(case, self._gate.catalogues[side].ops.get(case.op), self._gate.ops[case.op]), name
        except InvalidArgument as error:
            self._latest[side][case, name] = Result(case, name, "", Status.UNSUPPORTED, str(error))
            self._undeclared.add((side, case))
            return case, name

    def paired_times(self, comparison: Comparison) -> Paired:
        """Time both sides. One process interleaves them itself, and two processes take turns in the order ABBA."""
        gate = self._gate
        sides = gate.rng.sample([0, 1], 2)
        if self._pair[0] is self._pair[1] and len(set(comparison.names)) == 2:
            return self._measure(comparison, [sides], _EFFORT[gate.timer])
        if gate.timer != "wall":
            orders = ([[side] for side in order] for order in (sides, sides[::-1]))
            there, back = (self._measure(comparison, order, _EFFORT[gate.timer]) for order in orders)
            return Paired(there.times_us + back.times_us, there.disturbance or back.disturbance)
        checked = self._measure(comparison, [[side] for side in sides], _CHECKING_EFFORT)
        if not checked.times_us:
            return checked
        runs = [self._run(comparison, side) for side in (0, 1)]
        try:
            return paired_bursts(self._pair, runs, max(checked.times_us[0]), sides[0], gate.timeout, self._load)
        except BurstFailed as failed:
            key = runs[failed.side]
            self._latest[failed.side][key] = Result.failed(*key, "", failed.lost.failure)
            return Paired([])

    def _measure(self, comparison: Comparison, order: list[list[int]], effort: float) -> Paired:
        """`order` has the sides to measure together, group by group. One pair of times, or none after a failure."""
        results = self.results(comparison)
        if all(results) and any(result and result.time_us is None for result in results):
            return Paired([])
        for sides in order:
            infos = (self._gate.variants[side].get((comparison.case.op, comparison.names[side])) for side in sides)
            case = self._run(comparison, sides[0])[0]
            if (present := [info for info in infos if info]) and (sides[0], case) not in self._undeclared:
                own, other = self._pair[sides[0]], self._pair[1 - sides[0]]
                with nullcontext() if other is own else other.paused():
                    self._case_runners[own].measure(case, present, effort=effort)
            # A crash may be charged to an earlier case, so every result is filed.
            for side in sides:
                self._latest[side] |= {(result.case, result.variant): result for result in self._heard}
            self._heard.clear()
        before, after = self.results(comparison)
        if not (before and after and before.time_us and after.time_us):
            return Paired([])
        # A wide interval with no cause is chance, which the spread of the replicates allows for.
        causes = (result.disturbance for result in (before, after) if result.noisy)
        return Paired([(before.time_us, after.time_us)], max(causes, default=""))
