"""Plans a sweep, skips what the run file already holds, and shares the rest out among the workers."""

import math
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bakeoff.harness.common import FAULTS, Failure, InvalidArgument, Kind, Status, located
from bakeoff.harness.common.git import WorkingTree
from bakeoff.harness.ops import Case, Result, Signature, case_of
from bakeoff.harness.ops.rules.coverage import Coverage, gaps_line, untried
from bakeoff.harness.runs.case_runner import CaseRunner
from bakeoff.harness.runs.file import open_run
from bakeoff.harness.runs.writer import OP_KEY, RunWriter
from bakeoff.harness.workers import VariantInfo, Worker, WorkerMoved, at_once, merged
from bakeoff.harness.workers.assistants import idle_cores
from bakeoff.harness.workers.precompiling import Precompiler
from bakeoff.harness.workers.protocol import ChooseTimer, DigestDependencies

# If a machine is lost this many times during one case, that case is taken to be the cause.
_MOST_MOVES = 3
_FEWEST_TO_PRECOMPILE = 8


class Progress:
    """Is told how a sweep goes. This base class prints nothing."""

    def note(self, text: str) -> None: ...

    def begin(self, cases: Sequence[Case]) -> None: ...

    def measuring(self, case: Case) -> None: ...

    def recorded(self, result: Result) -> None: ...


@contextmanager
def open_sweep(
    workers: Sequence[Worker],
    ops: Collection[str],
    out: Path,
    *,
    names: Collection[str],
    timer: str | None,
    timeout: float,
    progress: Progress,
    seeds: int = 1,
    source: WorkingTree | None = None,
) -> Iterator["Sweep"]:
    """Bad input is refused before `out` is touched."""
    catalogue = at_once(lambda worker: worker.catalogue(), workers)[0]
    variants = catalogue.select(ops, names) if ops else []
    chosen_timer = workers[0].request(ChooseTimer(timer))
    for variant in catalogue.variants:
        if not names and variant.op in ops and variant.runs_here and variant.unavailable:
            progress.note(f"{variant.name} is left out: {variant.unavailable}")
    with open_run(out, create=True) as connection:
        yield Sweep(workers, variants, chosen_timer, timeout, out, connection, progress, seeds, source)


@dataclass
class Sweep:
    """One worker measures all the variants of a case. Only the calling thread writes."""

    workers: Sequence[Worker]
    variants: Sequence[VariantInfo]
    timer: str
    timeout: float
    out: Path
    connection: sqlite3.Connection
    progress: Progress
    seeds: int = 1  # above 1, each row also gets the slowest of that many
    source: WorkingTree | None = None  # which each row records
    _writers: dict[Worker, RunWriter] = field(default_factory=dict)
    _moves: Counter[Case] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._pooled = len(self.workers) > 1 or self.workers[0].is_remote
        self._identities = {(variant.op, variant.name) for variant in self.variants}
        self._run = self._enrol(self.workers[0])
        self._run.rehash((v.op, v.name, old, v.source_hash) for v in self.variants for old in v.earlier_hashes)
        changed = self._run.adopt(variant.code for variant in self.variants)
        for name in dict.fromkeys([*changed, *(v.name for v in self.variants if self._rests_on_other_code(v))]):
            self.progress.note(f"{name} has changed: its earlier results are set aside, and it is measured again")

    def _rests_on_other_code(self, variant: VariantInfo) -> bool:
        """If so, its results are set aside."""
        code, now = variant.code, {OP_KEY: variant.op_hash}
        stored = self._run.dependencies(code)
        if keys := sorted(stored.keys() - {OP_KEY}):
            found = self.workers[0].request(DigestDependencies(variant.op, variant.name, keys))
            now |= {key: digest for key, digest in found.items() if digest != stored[key]}
        return self._run.depend(code, now)

    def measure(self, cases: Sequence[Case], *, deadline: float = math.inf, again: bool = False) -> None:
        """No case is begun after `deadline`, a time of `time.monotonic`. With `again`, results are replaced."""
        if not again:
            self._run.weigh(cases)
        pending = deque(((case, self._wanted(case)) for case in cases) if again else self._missing(cases))
        if len(pending) < len(cases):
            self.progress.note(f"{self.out} already holds {len(cases) - len(pending)} of the {len(cases)} cases")
        self.progress.begin([case for case, _ in pending])
        while pending and time.monotonic() < deadline:
            self._regroup()
            shares = [self._share_of(worker, writer, pending, deadline) for worker, writer in self._writers.items()]
            for writer, results in merged(shares):
                writer.add(*results)
                for result in results:
                    self.progress.recorded(result)

    def writers(self) -> list[tuple[Worker, RunWriter]]:
        """A worker for each environment, with its writer."""
        self._regroup()
        return list({repr(w.catalogue().environment): (w, writer) for w, writer in self._writers.items()}.values())

    def passes(self, case: Case, variant: VariantInfo) -> bool:
        """Measure one variant on one case, into the run. Whether it turned out right, or at least not wrong."""
        worker, results = self.workers[0], list[Result]()
        writer = self._writers[worker]
        CaseRunner(worker, self.timer, writer.floor, self.timeout, results.append, self.seeds).measure(case, [variant])
        writer.add(*results)
        for result in results:
            self.progress.recorded(result)
        return not any(result.status in FAULTS and not result.known_fault for result in results)

    def narrow(self, variants: Sequence[VariantInfo]) -> None:
        """From now on, only these of its variants are measured."""
        self.variants, self._identities = variants, {(variant.op, variant.name) for variant in variants}

    def cases_held(self) -> set[str]:
        """The keys of the cases that have a result for each of these variants."""
        counts = Counter((op, key) for op, key, name in self._run.held() if (op, name) in self._identities)
        wanted = Counter(variant.op for variant in self.variants)
        return {key for (op, key), count in counts.items() if count == wanted[op]}

    def findings(self, cases: Sequence[Case]) -> int:
        """The number of findings among these cases and variants, including those of an earlier attempt."""
        finished = self._run.finished()
        return sum(finished.get((case.key, v.name), False) for case in cases for v in self._wanted(case))

    def inconclusive(self, cases: Sequence[Case]) -> int:
        """How many of these cases have a result that could not be told from a wrong one."""
        query = 'SELECT "case", variant FROM current_results WHERE status = ?'
        unchecked = set(self.connection.execute(query, [Status.INCONCLUSIVE]))
        return sum(any((case.key, v.name) in unchecked for v in self._wanted(case)) for case in cases)

    def untried(self, cases: Sequence[Case], names: Collection[str]) -> list[str]:
        """Those of `names` that supported none of these cases. For a family, one setting that ran is enough.

        With no names, it is all the variants or none.
        """
        query = 'SELECT "case", variant FROM current_results WHERE status != ?'
        taken = set(self.connection.execute(query, [Status.UNSUPPORTED]))
        tried = {v for case in cases for v in self._wanted(case) if (case.key, v.name) in taken}
        spellings = {name for variant in tried for name in (variant.name, variant.family)}
        asked = names or ([] if tried else [variant.family for variant in self.variants])
        return [name for name in dict.fromkeys(asked) if cases and name not in spellings]

    def gaps(self, op: Signature) -> str:
        """What the run's checks of these variants leave out, in one line."""
        query = 'SELECT "case", status, unjudged FROM current_results WHERE op = ? AND time_us NOT NULL'
        rows = self.connection.execute(query, [op.name]).fetchall()
        records = [record for v in self.variants if v.op == op.name for record in self._run.coverage(v.code)]
        passed = Coverage(op, records, map(case_of, {key for key, status, _ in rows if status == Status.OK}))
        unjudged = {key for key, status, share in rows if share or status != Status.OK}
        return gaps_line([*untried(op, passed), "other data"], len(unjudged))

    def noisy_cases(self, cases: Sequence[Case] | None = None) -> list[Case]:
        """The cases with a noisy time of one of these variants: among `cases`, or else in the whole run."""
        keys = dict.fromkeys(key for op, key, name in self._run.noisy() if (op, name) in self._identities)
        if cases is None:
            return [case_of(key) for key in keys]
        return [case for case in cases if case.key in keys]

    def _wanted(self, case: Case) -> list[VariantInfo]:
        return [variant for variant in self.variants if variant.op == case.op]

    def _missing(self, cases: Sequence[Case]) -> Iterator[tuple[Case, list[VariantInfo]]]:
        """In a pool, the device that began a case is not known, so a case that lacks anything starts over."""
        finished = self._run.finished().keys() - self._run.with_fewer_seeds(self.seeds)
        pooled = self._pooled or self._run.environments() > 1
        for case in cases:
            key, wanted = case.key, self._wanted(case)
            if missing := [variant for variant in wanted if (key, variant.name) not in finished]:
                yield case, wanted if pooled else missing

    def _regroup(self) -> None:
        """Take in each worker that is new or has moved. One that finds no machine is given up."""
        for worker in self.workers:
            if worker not in self._writers:
                try:
                    self._enrol(worker)
                except WorkerMoved as moved:
                    self.progress.note(f"going on without a worker: {moved}")
        self.workers = list(self._writers)
        if not self.workers:
            raise InvalidArgument(f"no worker is left; {self.out} keeps its results, and the same command resumes")

    def _enrol(self, worker: Worker) -> RunWriter:
        catalogue = worker.catalogue()
        hardware, here = catalogue.environment["hardware"], {(v.op, v.name): v for v in catalogue.variants}
        for variant in self.variants:
            twin = here.get((variant.op, variant.name))
            if twin is None or twin.obstacle or twin.source_hash != variant.source_hash:
                problem = twin.obstacle if twin and twin.obstacle else "its code differs there"
                raise InvalidArgument(f"{variant.name} cannot run on a worker with {hardware}: {problem}")
        with located(self.out):
            environment = catalogue.environment | {"timer": self.timer}
            writer = RunWriter(self.connection, environment, worker.floor, pooled=self._pooled, source=self.source)
        limits = [(*v.code, *worker.limits(v.op, v.name, self.timeout)) for v in self.variants]
        writer.describe(catalogue.ops.values(), limits)
        self._writers[worker] = writer
        return writer

    def _share_of(
        self, worker: Worker, writer: RunWriter, pending: deque[tuple[Case, list[VariantInfo]]], deadline: float
    ) -> Iterator[tuple[RunWriter, list[Result]]]:
        """Measure one worker's share of the cases.

        It ends early if any worker moves, since its environment may change.
        """
        results: list[Result] = []
        case_runner = CaseRunner(worker, self.timer, writer.floor, self.timeout, results.append, self.seeds)
        precompiler = None if self._pooled or idle_cores(worker) < 2 else Precompiler(worker, self.timeout)
        while time.monotonic() < deadline and len(self._writers) == len(self.workers):
            try:
                case, variants = pending.popleft()
            except IndexError:
                return
            self.progress.measuring(case)
            if precompiler and len(pending) >= _FEWEST_TO_PRECOMPILE and precompiler.pays():
                precompiler.expect((one, [v.name for v in own]) for one, own in [(case, variants), *pending])
                precompiler.finish((deadline - time.monotonic()) / 2)
                precompiler = None
            results.clear()
            try:
                case_runner.measure(case, variants)
            except WorkerMoved as moved:
                del self._writers[worker]
                self._moves[case] += 1
                self.progress.note(f"a worker was lost during {case}: {moved}")
                if self._moves[case] < _MOST_MOVES:
                    pending.appendleft((case, variants))
                else:
                    lost = Failure(
                        Kind.CRASH, f"the machine was lost on each of {_MOST_MOVES} attempts at this case", str(moved)
                    )
                    yield writer, [Result.failed(case, v.name, v.source_hash, lost) for v in variants]
                return
            yield writer, list(results)
