"""Times two sides in paired replicates. Each replicate is a fresh process, or one for each side."""

import math
import os
import random
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from bakeoff.harness.core import Case, InvalidArgument, Status
from bakeoff.harness.gate.bursts import BurstFailed, paired_bursts
from bakeoff.harness.gate.comparison import ABSENT, Comparison, Verdict
from bakeoff.harness.gate.declarations import as_declared
from bakeoff.harness.gate.evidence import FEWEST_REPLICATES, Evidence, estimate
from bakeoff.harness.gate.sides import Side
from bakeoff.harness.runs.writer import Result
from bakeoff.harness.sweep.referee import Referee
from bakeoff.harness.worker import Catalogue, Worker
from bakeoff.harness.worker.threads import at_once

# Many short measurements, since most of the noise lies between processes. These are shares of a sweep's budget.
_EFFORT = {"wall": 0.08, "cold": 0.5, "graph": 0.5}
_CHECKING_EFFORT = 0.005
# The cases that are still open share a replicate's time, so each is measured up to this many times over in it.
_MOST_ROUNDS = 8
_MOST_REPLICATES = 40
_MOST_STARTED_TOGETHER = 8
# Without a budget, open cases get replicates until this time, or this multiple of what the first ones took.
_DEFAULT_SECONDS, _DEFAULT_MULTIPLE = 52, 1.8

Pair = tuple[Worker, Worker]


def fresh_pairs(sides: Sequence[Side]) -> Generator[Pair, None, None]:
    """Processes start together, a core each, and are all idle before any is timed. Each pair is closed after use."""
    setups = [sides[0].setup] if sides[0].setup == sides[1].setup else [side.setup for side in sides]
    pairs = max(1, min(len(os.sched_getaffinity(0)), _MOST_STARTED_TOGETHER) // len(setups))
    while True:
        with ExitStack() as stack:
            groups = [[stack.enter_context(Worker(setup)) for setup in setups] for _ in range(pairs)]
            at_once(Worker.start, [worker for group in groups for worker in group])
            for group in groups:
                yield group[0], group[-1]
                for worker in group:
                    worker.close()


@dataclass
class _Open:
    comparison: Comparison
    evidence: Evidence
    times_us: list[tuple[float, float]] = field(default_factory=list)


@dataclass
class LiveGate:
    catalogues: Sequence[Catalogue]
    timer: str
    floor: dict[str, float]
    timeout: float
    rng: random.Random
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.variants = [{(v.op, v.name): v for v in one.variants if not v.obstacle} for one in self.catalogues]

    def decide(
        self, comparisons: Sequence[Comparison], pairs: Iterator[Pair], limit: float, start: float, budget: float | None
    ) -> None:
        """`start` is when the gate began. The first replicates, and a suspect's rerun, are not cut short."""
        pending = [_Open(comparison, Evidence(limit, len(comparisons))) for comparison in comparisons]
        for number in range(1, _MOST_REPLICATES + 1):
            if not pending:
                break
            self.say(f"replicate {number}: {len(pending)} of {len(comparisons)} comparisons")
            rounds = 1 if number <= FEWEST_REPLICATES else min(len(comparisons) // len(pending) + 1, _MOST_ROUNDS)
            pending = self._replicate(next(pairs), pending, rounds)
            spent = time.monotonic() - start
            if number >= FEWEST_REPLICATES:
                budget = budget or max(_DEFAULT_SECONDS, _DEFAULT_MULTIPLE * spent)
                pending = [entry for entry in pending if spent < budget or entry.evidence.awaits_rerun]

    def _replicate(self, pair: Pair, pending: list[_Open], rounds: int) -> list[_Open]:
        replicate = _Replicate(self, pair)
        timed: dict[int, list[tuple[float, float]]] = {id(entry): [] for entry in pending}
        for _ in range(rounds):
            for entry in self.rng.sample(pending, len(pending)):
                timed[id(entry)] += replicate.paired_times(entry.comparison)
        return [entry for entry in pending if self._weigh(entry, timed[id(entry)], replicate)]

    def _weigh(self, entry: _Open, times_us: list[tuple[float, float]], replicate: "_Replicate") -> bool:
        """Whether the case needs another replicate."""
        comparison, evidence = entry.comparison, entry.evidence
        before, after = replicate.results(comparison)
        if comparison.settle_by_status(*((r.status, r.message) if r else ABSENT for r in (before, after))):
            return False
        assert before and after
        evidence.add(statistics.median(math.log(new / old) for old, new in times_us))
        entry.times_us += times_us
        old, new = map(statistics.median, zip(*entry.times_us, strict=True))
        comparison.times_us, comparison.replicates = (old, new), len(evidence.logs)
        comparison.verdict, comparison.note = evidence.verdict, ""
        comparison.compare_inputs(before.checksum, after.checksum)
        if len(evidence.logs) > 1:
            comparison.ratio = estimate(evidence.logs).as_ratios()
        if evidence.is_suspect and evidence.verdict == Verdict.UNDECIDED:
            comparison.note = "slower, but the rerun has not confirmed it"
        return evidence.wants_more


class _Replicate:
    def __init__(self, gate: LiveGate, pair: Pair) -> None:
        self._gate, self._pair = gate, pair
        self._latest: list[dict[tuple[Case, str], Result]] = [{}, {}]
        self._undeclared: set[tuple[int, Case]] = set()
        self._heard: list[Result] = []
        self._referees = {w: Referee(w, gate.timer, gate.floor, gate.timeout, self._heard.append) for w in pair}

    def results(self, comparison: Comparison) -> list[Result | None]:
        return [self._latest[side].get(self._run(comparison, side)) for side in (0, 1)]

    def _run(self, comparison: Comparison, side: int) -> tuple[Case, str]:
        """One side's case and variant. A case that its declaration of the op does not allow is filed as unsupported."""
        case, name = comparison.case, comparison.names[side]
        own, other = (self._gate.catalogues[at].ops.get(case.op) for at in (side, 1 - side))
        try:
            return as_declared(case, own, other), name
        except InvalidArgument as error:
            self._latest[side][case, name] = Result(case, name, "", Status.UNSUPPORTED, str(error))
            self._undeclared.add((side, case))
            return case, name

    def paired_times(self, comparison: Comparison) -> list[tuple[float, float]]:
        """Of the baseline and the candidate. One process interleaves the two itself; two go ABBA."""
        gate = self._gate
        sides = gate.rng.sample([0, 1], 2)
        if self._pair[0] is self._pair[1] and len(set(comparison.names)) == 2:
            return self._measure(comparison, [sides], _EFFORT[gate.timer])
        if gate.timer != "wall":
            orders = ([[side] for side in order] for order in (sides, sides[::-1]))
            return [times for order in orders for times in self._measure(comparison, order, _EFFORT[gate.timer])]
        checked = self._measure(comparison, [[side] for side in sides], _CHECKING_EFFORT)
        runs = [self._run(comparison, side) for side in (0, 1)]
        try:
            return checked and paired_bursts(self._pair, runs, max(checked[0]), sides[0], gate.timeout)
        except BurstFailed as failed:
            key = runs[failed.side]
            self._latest[failed.side][key] = Result(*key, "", failed.lost.status, failed.lost.message)
            return []

    def _measure(self, comparison: Comparison, order: list[list[int]], effort: float) -> list[tuple[float, float]]:
        """`order` has the sides to measure together, group by group. One pair of times, or none after a failure."""
        results = self.results(comparison)
        if all(results) and any(result and result.time_us is None for result in results):
            return []
        for sides in order:
            infos = (self._gate.variants[side].get((comparison.case.op, comparison.names[side])) for side in sides)
            case = self._run(comparison, sides[0])[0]
            if (present := [info for info in infos if info]) and (sides[0], case) not in self._undeclared:
                self._referees[self._pair[sides[0]]].measure(case, present, effort=effort)
            # A crash may be charged to an earlier case, so every result is filed.
            for side in sides:
                self._latest[side] |= {(result.case, result.variant): result for result in self._heard}
            self._heard.clear()
        before, after = self.results(comparison)
        return [(before.time_us, after.time_us)] if before and after and before.time_us and after.time_us else []
