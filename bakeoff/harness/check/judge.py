"""What judging the solutions of one problem takes, whatever its format."""

import hashlib
import json
import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from bakeoff.harness.check.verdicts import IMPRECISE, INCONCLUSIVE, RIGHT, WRONG, Judgement
from bakeoff.harness.common import FAULTS, Failure, Kind, Status
from bakeoff.harness.common.outputs import REPRODUCER
from bakeoff.harness.fuzz.findings import FORMAT_VERSION
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.ops import BASELINE, Case, Result, Signature, Trial
from bakeoff.harness.ops.concessions import FRACTION_BITS
from bakeoff.harness.ops.registry import COMPILED
from bakeoff.harness.report.profiling.timeline import has_own_kernel
from bakeoff.harness.runs.frame import load
from bakeoff.harness.runs.noise import is_noisy
from bakeoff.harness.runs.sweep import Progress, open_sweep
from bakeoff.harness.workers import Worker, WorkerLost
from bakeoff.harness.workers.protocol import Job, T, WriteTrace

_REPRODUCER = '''"""Exits with 1 while the fault stands. As a --plugin, it gives other commands the op."""

import sys

import bakeoff

if __name__ == "__main__":
    sys.exit(bakeoff.replay({finding} | {{"plugins": [__file__]}}))
{reading}'''


@dataclass(frozen=True)
class Options:
    set: Mapping[str, Any]
    max_elements: int | None
    precision: str | None
    compile: bool
    timed: bool
    other_sizes: bool
    timer: str | None
    timeout: float
    seed: int
    workload: Path | None

    def key(self, files: Iterable[Path], solution: Path, hardware: str) -> str:
        """`files` are all that the verdict depends on."""
        contents = [[path.name, hashlib.sha256(path.read_bytes()).hexdigest()] for path in files]
        return hashlib.sha256(repr([contents, solution.parent.name, self, hardware]).encode()).hexdigest()[:16]


class Judge(ABC):
    """`folder` is for files that are thrown away, `run` gets the times, and `found` the reproducers.

    A subclass knows one format. `reader` is the function of bakeoff that registers its files as an op and variants.
    """

    reader: ClassVar[str]

    def __init__(self, worker: Worker, options: Options, folder: Path, run: Path, found: Path | None) -> None:
        self._worker, self._options, self._folder, self._run, self._found = worker, options, folder, run, found
        self._plugins = worker.setup.plugins

    @staticmethod
    def files_of(problem: Path, solution: Path, options: Options) -> list[Path]:
        """All that a verdict depends on."""
        return [problem, solution]

    def judge(self, problem: Path, judgements: Sequence[Judgement]) -> None:
        """Fill in the judgements, in a process that no other problem has used. A bad problem raises InvalidArgument."""
        self._problem = problem
        self._by_name = dict(zip(_names([Path(one.solution) for one in judgements]), judgements, strict=True))
        self._worker.restart(self._plugins)
        files = (file for one in judgements for file in self.files_of(problem, Path(one.solution), self._options))
        self._shared = {file: self._worker.share(file) for file in dict.fromkeys(files)}
        self._judge()

    @abstractmethod
    def _judge(self) -> None: ...

    @abstractmethod
    def _described(self, case: Case) -> str:
        """The input, in the format's own terms."""

    def _right(self) -> list[str]:
        return [name for name, judgement in self._by_name.items() if judgement.verdict == RIGHT]

    def _ask(self, job: Job[T]) -> T:
        return self._worker.request(job, self._options.timeout)

    def _reading(self, op: str, names: Sequence[str], copies: Mapping[Path, Path], compile: bool = False) -> str:
        """A call of the reader, which names `copies` in place of the files that have one."""

        def spelt(value: Any) -> Any:
            return str(copies.get(value, value)) if isinstance(value, Path) else value

        files = {name: spelt(Path(self._by_name[name].solution)) for name in names}
        named = {"name": op, **self._own_options, "precision": self._options.precision, "compile": compile}
        options = ", ".join(f"{key}={spelt(value)!r}" for key, value in named.items())
        return f"bakeoff.{self.reader}({spelt(self._problem)!r}, {files!r}, {options})\n"

    def _read(self, op: str, names: Sequence[str], compile: bool, **own_options: Any) -> Signature:
        """Have the worker register the problem and these solutions. `own_options` are for the format's reader."""
        op, self._own_options = re.sub(r"[^\w.-]", "_", op), own_options
        plugin = self._folder / f"problem{len(self._worker.setup.plugins)}.py"
        plugin.write_text(f"import bakeoff\n{self._reading(op, names, self._shared, compile)}", "utf-8")
        self._worker.add_plugin(str(plugin))
        return self._worker.catalogue().signature(op)

    def _failures(
        self, runner: Runner, trials: Sequence[Trial], names: Sequence[str]
    ) -> dict[str, tuple[Trial, Failure]]:
        """The failure that decides each solution's verdict.

        A solution is tried further for as long as a lower precision would accept it, since it may be wrong too.
        """
        failures: dict[str, list[tuple[Trial, Failure]]] = {}
        for trial in trials:
            pending = [name for name in names if name not in failures or failures[name][-1][1].precision]
            for name, failure in (runner.run_all(trial, pending) if pending else {}).items():
                # A crash may come of what another solution left behind, so it has to happen again.
                again = runner.run(trial, name, fresh=True) if failure.is_costly and len(names) > 1 else failure
                if again:
                    failures.setdefault(name, []).append((trial, again))
        return {name: _deciding(own) for name, own in failures.items()}

    def _try(self, trials: Sequence[Trial], *, can_tell: bool) -> Runner:
        runner = Runner(self._worker, timeout=self._options.timeout)
        failures = self._failures(runner, trials, list(self._by_name))
        for name, judgement in self._by_name.items():
            if name in failures:
                self._record_failure(name, *failures[name])
            elif (
                (doubt := runner.reasons.get((name, Status.UNSUPPORTED)))
                and doubt.failure
                and doubt.failure.kind == Kind.TOO_LARGE
            ):
                judgement.verdict, judgement.reason = INCONCLUSIVE, f"{doubt.message}, and --max-elements makes one"
            elif can_tell and runner.tally[name][Status.OK]:
                judgement.verdict, judgement.reason = RIGHT, _caveat(runner, name)
            elif can_tell:
                reasons = (runner.reasons[name, one].message for one in Status if (name, one) in runner.reasons)
                judgement.verdict, judgement.reason = INCONCLUSIVE, next(reasons, "no case ran")
        return runner

    def _record_failure(self, name: str, trial: Trial, failure: Failure) -> None:
        judgement, case, setup = self._by_name[name], trial.case, self._worker.setup
        judgement.verdict = IMPRECISE if failure.is_imprecision else WRONG
        judgement.failure, message = failure, failure.worded("--precision {}")
        judgement.reason = message if failure.status == Status.WRONG else f"{failure.status}: {message}"
        judgement.case, judgement.status = self._described(case), str(failure.status)
        judgement.time_us = judgement.speedup = None
        if self._found is not None:
            finding = {
                "format": FORMAT_VERSION,
                "op": case.op,
                "variant": name,
                "trials": [trial.to_data()],
                "sanitize": None,
            }
            finding |= {"device": setup.device, "python": setup.python, "threads": setup.threads}
            text = _REPRODUCER.format(
                finding=ascii(json.loads(json.dumps(finding | {"timeout": self._options.timeout}))),
                reading=self._reading(case.op, [name], {}),
            )
            path = self._found / f"{Path(judgement.solution).stem}-{judgement.key[:8]}.py"
            judgement.reproducer = str(REPRODUCER.write_beside(path, REPRODUCER.sealed(text, "#")))

    def _time(self, cases: Sequence[Case]) -> pd.DataFrame:
        """The times of each case and variant. A solution's figures are geometric means over the cases.

        The timer has checks of its own, which a solution can still fail.
        """
        options, names, by_key = self._options, self._right(), {case.key: case for case in cases}
        wanted = [BASELINE, *names, *[COMPILED] * options.compile]
        how: dict[str, Any] = {"timer": options.timer, "timeout": options.timeout, "progress": (heard := _Faults())}
        with open_sweep([self._worker], [cases[0].op], self._run, names=wanted, **how) as sweep:
            sweep.measure(cases, again=True)
        rows = load(self._run)
        rows = rows.assign(is_noisy=is_noisy(rows))[rows["case"].isin(by_key) & rows["variant"].isin(wanted)]
        times = rows.pivot_table("time_us", "case", "variant").reindex(index=list(by_key), columns=wanted)
        for name in names:
            judgement, own = self._by_name[name], rows[rows["variant"] == name]
            if name in heard.first:
                case, failure = heard.first[name]
                self._record_failure(name, Trial(case, swap=True), failure)
            if judgement.verdict == RIGHT:
                judgement.time_us, judgement.speedup = _geomean(times[name]), _geomean(times[BASELINE] / times[name])
                for row in own[own["time_us"].isna()].head(1).to_dict("records"):
                    untimed = f"it could not be timed ({row['status']}: {row['message']})"
                    judgement.reason = "; ".join(filter(None, [judgement.reason, untimed]))
                judgement.speedup_over_compile = _geomean(times[COMPILED] / times[name]) if options.compile else None
                judgement.noisy = bool(rows.loc[rows["variant"].isin([name, BASELINE]), "is_noisy"].any())
        if self._worker.catalogue().environment["device"] != "cpu":
            for name in self._right():
                self._look_for_a_kernel(cases[0], name)
        return times

    def _look_for_a_kernel(self, case: Case, name: str) -> None:
        path = Path(self._worker.setup.plugins[-1]).with_name("trace.json")  # on the worker's machine
        with suppress(WorkerLost):
            self._ask(WriteTrace(case, name, str(path)))
            events = json.loads(self._worker.fetch(path).decode(errors="replace"), strict=False)["traceEvents"]
            self._by_name[name].launches_own_kernel = has_own_kernel(events)

    def _failures_at_other_sizes(self, trial: Trial) -> dict[str, str]:
        runner = Runner(self._worker, timeout=self._options.timeout)
        return {name: failure.message for name, (_, failure) in self._failures(runner, [trial], self._right()).items()}


class _Faults(Progress):
    """Keeps each variant's first fault."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[Case, Failure]] = {}

    def recorded(self, result: Result) -> None:
        if result.failure and result.status in FAULTS:
            self.first.setdefault(result.variant, (result.case, result.failure))


def _deciding(failures: Sequence[tuple[Trial, Failure]]) -> tuple[Trial, Failure]:
    """The failure of one solution that its verdict rests on.

    It is imprecise if a lower precision accepts each failure, and one has the look of rounding. That one then names the
    precision that all of them need.
    """
    needed = [failure.precision for _, failure in failures if failure.precision]
    if len(needed) < len(failures):
        return next(one for one in failures if not one[1].precision)
    trial, failure = next((one for one in failures if one[1].is_imprecision), failures[0])
    coarsest = min(needed, key=FRACTION_BITS.__getitem__)
    return trial, failure.but(precision=coarsest) if failure.is_imprecision else failure


def _caveat(runner: Runner, name: str) -> str:
    """What makes a verdict of `right` weaker than usual."""
    caveats = [passed.note] if (passed := runner.reasons.get((name, Status.OK))) else []
    if lacking := runner.tally[name][Status.OOM]:
        caveats.append(f"{lacking} of the inputs did not fit in memory")
    return "; ".join(caveats)


def _geomean(numbers: pd.Series) -> float | None:
    return statistics.geometric_mean(known) if len(known := numbers.dropna()) else None


def _names(files: Sequence[Path]) -> list[str]:
    """A variant's name for each file. Brackets are replaced, since they would start the name's params."""
    names: list[str] = []
    for file in files:
        name = stem = re.sub(r"[^\w.-]", "_", file.stem)
        while name in (*names, BASELINE, COMPILED):
            name = f"{stem}.{len(names) + len(name) - len(stem)}"
        names.append(name)
    return names
