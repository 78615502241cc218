"""A gate from start to end: open the sides, pair their variants, decide each pair, apply the acceptances."""

import itertools
import math
import random
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bakeoff.harness.common import InvalidArgument, located
from bakeoff.harness.gate import live, stored
from bakeoff.harness.gate.accepted import Acceptance, accept, read_acceptances
from bakeoff.harness.gate.comparison import FAILING, TIMED, UNSURE, Comparison, Verdict
from bakeoff.harness.gate.processes import Processes
from bakeoff.harness.gate.revisions import Preparation
from bakeoff.harness.gate.sides import Offer, Side, open_sides, pair_up
from bakeoff.harness.ops import BASELINE, Case, Signature
from bakeoff.harness.ops.rules.coverage import Coverage, gaps_line, untried
from bakeoff.harness.runs.sweep import Progress, open_sweep
from bakeoff.harness.workers import Catalogue, Setup, Worker
from bakeoff.harness.workers.protocol import ChooseTimer

_NOISE_ADVICE = (
    "Noise left {count} undecided. Stop the other programs that use the CPU or the device, or give the gate cores or a "
    "machine of its own, and run it again."
)

# A case, and a variant that both sides have under one name.
Subject = tuple[Case, str]


class Origin(NamedTuple):
    """Where one side's times came from."""

    label: str
    commit: str
    environment: Mapping[str, Any]


@dataclass
class GateOutcome:
    title: str
    conditions: str
    comparisons: list[Comparison]
    notes: list[str]
    origins: Sequence[Origin] = ()
    command: str = ""  # that repeats it

    @property
    def failed(self) -> bool:
        return any(comparison.verdict in FAILING for comparison in self.comparisons)

    @property
    def compared_nothing(self) -> bool:
        return not any(c.verdict in TIMED or c.replicates for c in self.comparisons)

    @property
    def undecided(self) -> bool:
        unsure = any(comparison.verdict in UNSURE for comparison in self.comparisons)
        return not self.failed and (unsure or self.compared_nothing)


@dataclass
class Gate:
    """`read_cases` is given the ops, which only a side knows."""

    read_cases: Callable[[Mapping[str, Signature]], Sequence[Case]]
    names: Collection[str]
    threshold: float
    timer: str | None
    timeout: float
    budget: float | None
    accept_file: Path | None
    relative: bool
    seed: int
    say: Callable[[str], None]
    gates_host: bool = False
    # The ops with which the spec was read, if that was done beforehand, at another commit.
    declared: Mapping[str, Signature] = field(default_factory=dict)

    def run(self, baseline: str, candidate: str | None, setup: Setup, preparation: Preparation) -> GateOutcome:
        with open_sides(baseline, candidate, setup, preparation, self.say) as sides, Processes() as processes:
            return self.compare(sides, processes)

    def compare(
        self, sides: Sequence[Side], processes: Processes, only: Sequence[Subject] = (), replicates: int = 0
    ) -> GateOutcome:
        """`only` stands in for the spec. With `replicates`, each case gets that many, and not those that decide it."""
        self._start, self._limit, self._notes = time.monotonic(), math.log1p(self.threshold), list[str]()
        is_stored = any(side.run for side in sides)
        if self.relative and not is_stored:
            raise InvalidArgument("--relative is for a side that is a stored run")
        comparisons = self._from_runs(sides) if is_stored else self._live(sides, processes, only, replicates)
        for comparison in comparisons:
            comparison.flag_if_inconclusive()
        for entry in accept(comparisons, self._acceptances, self._ops):
            self._notes.append(f"{self.accept_file}: {entry.place} matched no regression")
        if noisy := sum(one.is_noisy and one.verdict in UNSURE for one in comparisons):
            self._notes.append(_NOISE_ADVICE.format(count=noisy))
        if not self.gates_host and (slower := sum(bool(one.slower_host) for one in comparisons)):
            self._notes.append(f"The host's time rose by more than the threshold in {slower}; --host-time gates on it.")
        self._notes += _gaps(comparisons, self._ops)
        conditions = f"{self._conditions['hardware']}, {self._conditions['timer']} timer"
        conditions += f", threshold {100 * self.threshold:g}%" + (", as ratios to torch" if self.relative else "")
        conditions += ", host time too" if self.gates_host else ""
        origins = [Origin(side.label, side.commit, own) for side, own in zip(sides, self._environments, strict=True)]
        return GateOutcome(f"{sides[1].label} against {sides[0].label}", conditions, comparisons, self._notes, origins)

    def _declare(self, ops: dict[str, Signature]) -> None:
        self._ops = ops
        self._acceptances: list[Acceptance] = read_acceptances(self.accept_file, ops) if self.accept_file else []

    def _read(self, ops: dict[str, Signature]) -> Sequence[Case]:
        self._declare(ops)
        return self.read_cases(ops)

    def _live(
        self, sides: Sequence[Side], processes: Processes, only: Sequence[Subject], replicates: int
    ) -> list[Comparison]:
        first = next(pairs := processes.pairs(sides))
        catalogues = [worker.catalogue() for worker in first]
        for side, worker in zip(sides, first, strict=True):
            with located(side.label):
                side.project_files(worker)
        self._declare(ops := {**catalogues[0].ops, **catalogues[1].ops, **self.declared})
        cases = [case for case, _ in only] or self.read_cases(ops)
        timer = first[0].request(ChooseTimer(self.timer))
        self._conditions = catalogues[1].environment | {"timer": timer}
        self._environments = [catalogue.environment for catalogue in catalogues]
        self._note_differences(catalogues)
        comparisons = [Comparison(case, (name, name)) for case, name in only]
        comparisons = comparisons or pair_up(sides, list(map(_offer, catalogues)), cases, self.names, self._conditions)
        if sides[0].setup != sides[1].setup and catalogues[0].environment == catalogues[1].environment:
            self._note_if_unchanged(catalogues, comparisons)
        for op in dict.fromkeys(case.op for case in cases):
            if len({one.ops[op] for one in catalogues if op in one.ops}) > 1:
                self._notes.append(f"The two sides declare {op} differently.")
        floor, rng = first[0].floor(), random.Random(self.seed)
        gate = live.LiveGate(catalogues, ops, timer, floor, self.timeout, rng, self.say, self.gates_host)
        if replicates:
            gate.measure(comparisons, itertools.chain([first], pairs), self._limit, replicates)
        else:
            gate.decide(comparisons, itertools.chain([first], pairs), self._limit, self._start, self.budget)
        return comparisons

    def _note_differences(self, catalogues: Sequence[Catalogue]) -> None:
        before, after = (catalogue.environment for catalogue in catalogues)
        if before["device"] != after["device"]:
            raise InvalidArgument(
                f"the baseline runs on {before['device']}, and the candidate on {after['device']}; give --device"
            )
        changes = [f"{key} {before.get(key)} -> {after[key]}" for key in after if before.get(key) != after[key]]
        self._notes += [f"The environments differ: {', '.join(changes)}."] if changes else []

    def _note_if_unchanged(self, catalogues: Sequence[Catalogue], comparisons: Sequence[Comparison]) -> None:
        compared = {(comparison.case.op, name) for comparison in comparisons for name in comparison.names}
        before, after = ({v.source_hash for v in one.variants if (v.op, v.name) in compared} for one in catalogues)
        if before == after and all(len(set(comparison.names)) == 1 for comparison in comparisons):
            self._notes.append("The compared variants have the same source on both sides.")

    def _from_runs(self, sides: Sequence[Side]) -> list[Comparison]:
        """A side that is not stored is swept once, with the other's timer."""
        runs: dict[Path | None, stored.StoredRun] = {side.run: stored.StoredRun(side.run) for side in sides if side.run}
        environments = [found for run in runs.values() for found in run.environments.values()]
        if not environments:
            raise InvalidArgument(f"{next(iter(runs))}: holds no results")
        self._conditions = environments[-1]
        ops = {name: Signature.from_data(data) for run in runs.values() for name, data in run.ops.items()}
        unswept = next((side for side in sides if not side.run), None)
        if unswept is None and ops:
            cases = self._read(ops)
        else:  # a run of format 1 does not describe its ops
            setup = (unswept or sides[0]).setup
            with Worker(setup) as worker, tempfile.TemporaryDirectory() as folder:
                cases = self._read(worker.catalogue().ops)
                if unswept is not None:
                    self._sweep(worker, unswept, cases, Path(folder, "run.db"), next(iter(runs.values())))
                    runs[None] = stored.StoredRun(Path(folder, "run.db"))
        both = [runs[side.run] for side in sides]
        self._environments = [next(reversed(run.environments.values()), {}) for run in both]
        comparisons = pair_up(sides, [run.offer for run in both], cases, self.names, self._conditions)
        stored.decide(comparisons, both, self._limit, relative=self.relative, gates_host=self.gates_host)
        self._notes.append("A stored run is one process, so no case had replicates, a rerun or hard value patterns.")
        return comparisons

    def _sweep(self, worker: Worker, side: Side, cases: Sequence[Case], out: Path, other: stored.StoredRun) -> None:
        catalogue = worker.catalogue()
        here = catalogue.environment | {"timer": self.timer or self._conditions["timer"]}
        stored.require_comparable(next(iter(other.environments.values())), here, relative=self.relative)
        offer, wanted = _offer(catalogue), self.names or {name for names in other.offer.values() for name in names}
        names = {name for case in cases for name in side.names(case, offer, wanted, self._conditions)}
        if not names:
            raise InvalidArgument(f"{side.label} has none of the variants to compare; is a --plugin missing?")
        names |= {BASELINE} if self.relative else set()
        ops, timer = {case.op for case in cases}, self._conditions["timer"]
        self.say(f"measuring {len(cases)} cases")
        with open_sweep([worker], ops, out, names=names, timer=timer, timeout=self.timeout, progress=Progress()) as run:
            run.measure(cases)


def _gaps(comparisons: Sequence[Comparison], ops: Mapping[str, Signature]) -> Iterator[str]:
    """For each op, the line on what the gate does not speak for."""
    names = dict.fromkeys(one.case.op for one in comparisons if one.case.op in ops)
    for op in map(ops.__getitem__, names):
        own = [one for one in comparisons if one.case.op == op.name and one.verdict != Verdict.SKIPPED]
        words = untried(op, Coverage(op, timed={one.case for one in own}))
        yield f"{op.name}: " * (len(names) > 1) + gaps_line(
            words, len({one.case for one in own if one.is_inconclusive})
        )


def _offer(catalogue: Catalogue) -> Offer:
    return {op: [v.name for v in catalogue.variants if v.op == op and not v.obstacle] for op in catalogue.ops}
