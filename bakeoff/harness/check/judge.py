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

from bakeoff.harness.check.kernelbench import SMALLER_BY
from bakeoff.harness.check.verdicts import IMPRECISE, INCONCLUSIVE, RIGHT, WRONG, Judgement, digest_of
from bakeoff.harness.common import FAULTS, Failure, InvalidArgument, Kind, Status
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
from bakeoff.harness.workers import Worker, WorkerLost, WorkerMoved
from bakeoff.harness.workers.client import CannotStart
from bakeoff.harness.workers.protocol import Admit, IsOutdated, Job, ListFiles, T, WriteTrace

# Raise it when a verdict may change, so that a resumed batch keeps none that was given under other rules.
_RULES = 2
# The times of one piece of code in two processes differ by up to about this factor.
_BETWEEN_PROCESSES = 1.04
_CLEAR_GAIN, _TIMINGS_OF_A_SMALL_GAIN = 1.5, 3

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
        contents = [[path.name, digest_of(path)] for path in files]
        return hashlib.sha256(repr([_RULES, contents, solution.parent.name, self, hardware]).encode()).hexdigest()[:16]


class Judge(ABC):
    """It keeps its worker on the latest problem, for the next solution. `folder` is for files that are thrown away.

    A subclass knows one format. `reader` is the function of bakeoff that registers its files as an op and variants.
    """

    reader: ClassVar[str]

    def __init__(self, worker: Worker, plugins: tuple[str, ...], folder: Path) -> None:
        self._worker, self._plugins, self._folder = worker, plugins, folder
        self._held: object = None  # all that the worker's problem was made from
        self._stamps: dict[Path, object] = {}  # of the problem's other files

    @staticmethod
    def files_of(problem: Path, solution: Path | None, options: Options) -> list[Path]:
        """All that a verdict depends on."""
        return [problem, *filter(None, [solution])]

    def take_up(self, problem: Path, options: Options) -> None:
        """No process sees two problems. A bad problem raises InvalidArgument."""
        files = self.files_of(problem, None, options)
        wanted = problem, options, list(map(digest_of, files))
        is_held = wanted == self._held and all(_stamp(path) == stamp for path, stamp in self._stamps.items())
        if is_held and not self._ask(IsOutdated()):
            return
        self._held, self._problem, self._options, self._stamps = None, problem, options, {}
        self._worker.restart(self._plugins)
        self._shared = {file: self._worker.share(file) for file in files}
        self._readings: dict[str, dict[str, Any]] = {}  # each op's options for the format's reader
        self._prepare()
        self._held = wanted

    def judge(self, judgement: Judgement, name: str, run: Path, found: Path | None) -> None:
        """Fill in the judgement. `run` gets the times under `name`, and `found` the reproducer."""
        self._judgement, self._name, self._run, self._found = judgement, name, run, found
        self._failing_case: Case | None = None
        judgement.is_final = True
        for file in self.files_of(self._problem, Path(judgement.solution), self._options):
            self._worker.share(file)
        try:
            self._judge()
        except (InvalidArgument, WorkerLost) as error:
            self._worker.retire()
            if isinstance(error, CannotStart) or (isinstance(error, WorkerLost) and error.failure.status == Status.OOM):
                self._record_obstacle(f"it could not be judged: {error}")
                return
            for trial in self._trials:  # they raise too if the problem itself cannot be run
                Runner(self._worker, timeout=self._options.timeout).run(trial, BASELINE)
            broken = Failure(Kind.CONTRACT, "it broke what the problem's own code needs", str(error))
            self._record_failure(self._trials[0], broken)
        except WorkerMoved:
            self._held = None
            raise

    @abstractmethod
    def _prepare(self) -> None:
        """Read the problem, and set `_trials`."""
        self._trials: list[Trial]

    @abstractmethod
    def _judge(self) -> None: ...

    @abstractmethod
    def _described(self, case: Case) -> str:
        """The input, in the format's own terms."""

    @property
    def _is_right(self) -> bool:
        return self._judgement.verdict == RIGHT

    @property
    def _cannot_run(self) -> bool:
        """Whether it fails to give a result even for the problem's own inputs."""
        return self._failing_case == self._trials[0].case and self._judgement.status != Status.WRONG

    def _ask(self, job: Job[T]) -> T:
        return self._worker.request(job, self._options.timeout)

    def _reading(self, op: str, files: Mapping[str, str], copies: Mapping[Path, Path], compile: bool = False) -> str:
        """A call of the reader, which names `copies` in place of the files that have one."""

        def spelt(value: Any) -> Any:
            return str(copies.get(value, value)) if isinstance(value, Path) else value

        named = {"name": op, **self._readings[op], "precision": self._options.precision, "compile": compile}
        options = ", ".join(f"{key}={spelt(value)!r}" for key, value in named.items())
        return f"bakeoff.{self.reader}({spelt(self._problem)!r}, {files!r}, {options})\n"

    def _read(self, op: str, compile: bool, **own_options: Any) -> Signature:
        """Have the worker register the problem. `own_options` are for the format's reader."""
        op = re.sub(r"[^\w.-]", "_", op)
        self._readings[op] = own_options
        plugin = self._folder / f"problem{len(self._worker.setup.plugins)}.py"
        plugin.write_text(f"import bakeoff\n{self._reading(op, {}, self._shared, compile)}", "utf-8")
        self._worker.add_plugin(str(plugin))
        return self._worker.catalogue().signature(op)

    def _share(self, file: Path) -> None:
        """One more of the problem's files, which may be too large to read for each solution."""
        self._stamps[file] = _stamp(file)
        self._worker.share(file)

    def _admit(self, op: str, *, is_new: bool = True) -> None:
        self._worker.admit(Admit(op, self._name, str(self._worker.share(Path(self._judgement.solution))), is_new))

    def _first_failure(self, runner: Runner, trials: Sequence[Trial]) -> tuple[Trial, Failure] | None:
        """The failure that decides the verdict.

        A solution is tried further for as long as a lower precision would accept it, since it may be wrong too.
        """
        failures = []
        for trial in trials:
            if (failure := runner.run_all(trial, [self._name]).get(self._name)) and not _is_excused(trial, failure):
                failures.append((trial, failure))
                if not failure.precision:
                    break
        return _deciding(failures) if failures else None

    def _try(self, trials: Sequence[Trial], *, can_tell: bool = True) -> int:
        """Returns how many of the trials it passed."""
        runner, judgement, name = Runner(self._worker, timeout=self._options.timeout), self._judgement, self._name
        failed = self._first_failure(runner, trials)
        doubt = runner.reasons.get((name, Status.UNSUPPORTED))
        if failed:
            self._record_failure(*failed)
        elif doubt and doubt.failure and doubt.failure.kind == Kind.TOO_LARGE:
            judgement.verdict, judgement.reason = INCONCLUSIVE, f"{doubt.message}, and --max-elements makes one"
        elif can_tell and runner.tally[name][Status.OK] and not doubt:
            judgement.verdict, judgement.reason = RIGHT, _caveat(runner, name)
        elif can_tell:
            reasons = (runner.reasons[name, one].message for one in Status if (name, one) in runner.reasons)
            judgement.verdict, judgement.reason = INCONCLUSIVE, doubt.message if doubt else next(reasons, "no case ran")
        if not (failed and failed[1].is_costly):  # or else its process is gone
            with suppress(WorkerLost):
                own = (path for path in map(Path, self._ask(ListFiles(name))) if not path.is_relative_to(self._folder))
                judgement.imports = {str(path): digest_of(path) for path in own if path.is_file()}
        return runner.checked(name)

    def _explain_their_check(self, if_it_fails: str = "") -> None:
        """Say why the format's own check disagrees with the verdict, if it does."""
        judgement, case = self._judgement, self._failing_case
        if self._is_right and judgement.passes_own_check is False:
            judgement.why_own_check_differs = if_it_fails or "its tolerance is fixed, and rounding exceeds that here"
        elif judgement.passes_own_check and judgement.failure and case:
            if judgement.fault != "numbers":
                judgement.why_own_check_differs = "it has no such rule"
            elif getattr(case, "weights", "initial") != "initial":
                judgement.why_own_check_differs = "it tries only the initial weights"
            elif case.data != "given":
                judgement.why_own_check_differs = "it tries only the problem's own inputs"
            else:
                judgement.why_own_check_differs = "its tolerance is wider than rounding needs here"

    def _record_failure(self, trial: Trial, failure: Failure) -> None:
        judgement, case, setup = self._judgement, trial.case, self._worker.setup
        judgement.verdict = IMPRECISE if failure.is_imprecision else WRONG
        judgement.failure, message = failure, failure.worded("--precision {}")
        judgement.reason = message if failure.status == Status.WRONG else f"{failure.status}: {message}"
        judgement.case, judgement.status = self._described(case), str(failure.status)
        self._forget_the_times()
        self._failing_case = case
        if self._found is not None:
            finding = {"format": FORMAT_VERSION, "op": case.op, "variant": self._name, "trials": [trial.to_data()]}
            finding |= {"device": setup.device, "python": setup.python, "threads": setup.threads, "sanitize": None}
            finding |= {"timeout": self._options.timeout, "refereed": True}
            text = _REPRODUCER.format(
                finding=ascii(json.loads(json.dumps(finding))),
                reading=self._reading(case.op, {self._name: judgement.solution}, {}),
            )
            path = self._found / f"{Path(judgement.solution).stem}-{judgement.key[:8]}.py"
            judgement.reproducer = str(REPRODUCER.write_beside(path, REPRODUCER.sealed(text, "#")))

    def _record_obstacle(self, reason: str) -> None:
        """One that lies in the machine, and may pass. A fault that was found before it stands."""
        if self._judgement.failure is None:
            self._judgement.verdict, self._judgement.reason, self._judgement.is_final = INCONCLUSIVE, reason, False
            self._forget_the_times()

    def _forget_the_times(self) -> None:
        judgement = self._judgement
        judgement.time_us = judgement.speedup = judgement.least_speedup = judgement.speedup_over_compile = None

    def _time(self, cases: Sequence[Case]) -> pd.DataFrame | None:
        """The times of each case, if the solution passes the timer's checks too. A small gain has to repeat."""
        judgement, gains = self._judgement, list[float]()
        while not gains or (1 < min(gains) < _CLEAR_GAIN and len(gains) < _TIMINGS_OF_A_SMALL_GAIN):
            if (times := self._time_once(cases)) is None:
                return None
            gains.append(judgement.least_speedup or 0)
        judgement.least_speedup = min(gains) or None
        if self._worker.catalogue().environment["device"] != "cpu":
            self._look_for_a_kernel(cases[0])
        return times

    def _time_once(self, cases: Sequence[Case]) -> pd.DataFrame | None:
        """The figures are geometric means over the cases."""
        options, judgement, name = self._options, self._judgement, self._name
        self._measure(rivals := [BASELINE, *[COMPILED] * options.compile], cases)
        if fault := self._measure([name], cases).get(name):
            self._record_failure(Trial(fault[0], swap=True), fault[1])
            return None
        rows, keys = load(self._run), [case.key for case in cases]
        rows = rows.assign(is_noisy=is_noisy(rows))[rows["case"].isin(keys) & rows["variant"].isin([name, *rivals])]
        times, low, high = (
            rows.pivot_table(column, "case", "variant").reindex(index=keys, columns=[name, *rivals])
            for column in ("time_us", "low_us", "high_us")
        )
        judgement.time_us, judgement.speedup = _geomean(times[name]), _geomean(times[BASELINE] / times[name])
        judgement.least_speedup = _geomean(low[BASELINE] / high[name] / _BETWEEN_PROCESSES)
        judgement.speedup_over_compile = _geomean(times[COMPILED] / times[name]) if options.compile else None
        judgement.noisy = bool(rows.loc[rows["variant"] != COMPILED, "is_noisy"].any())
        for row in rows[(rows["variant"] == name) & rows["time_us"].isna()].head(1).to_dict("records"):
            if (untimed := f"it could not be timed ({row['status']}: {row['message']})") not in judgement.reason:
                judgement.reason = "; ".join(filter(None, [judgement.reason, untimed]))
        return times

    def _measure(self, names: Sequence[str], cases: Sequence[Case]) -> dict[str, tuple[Case, Failure]]:
        """Returns each variant's first fault."""
        heard = _Faults()
        how: dict[str, Any] = {"timer": self._options.timer, "timeout": self._options.timeout, "progress": heard}
        with open_sweep([self._worker], [cases[0].op], self._run, names=names, **how) as sweep:
            sweep.measure(cases, again=True)
        return heard.first

    def _look_for_a_kernel(self, case: Case) -> None:
        path = Path(self._worker.setup.plugins[-1]).with_name("trace.json")  # on the worker's machine
        with suppress(WorkerLost):
            self._ask(WriteTrace(case, self._name, str(path), is_timed=False))
            events = json.loads(self._worker.fetch(path).decode(errors="replace"), strict=False)["traceEvents"]
            self._judgement.launches_own_kernel = has_own_kernel(events)

    def _try_at_other_sizes(self, trial: Trial, sizes: str) -> None:
        """Raises InvalidArgument or WorkerLost if the problem itself does not run there."""
        if failure := Runner(self._worker, timeout=self._options.timeout).run(trial, self._name):
            self._judgement.at_other_sizes = f"{sizes}: {failure.message}"


class _Faults(Progress):
    """Keeps each variant's first fault."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[Case, Failure]] = {}

    def recorded(self, result: Result) -> None:
        if result.failure and result.status in FAULTS:
            self.first.setdefault(result.variant, (result.case, result.failure))


def _stamp(path: Path) -> object:
    return path.is_file() and (path.stat().st_mtime_ns, path.stat().st_size)


def _is_excused(trial: Trial, failure: Failure) -> bool:
    """A form such as 2 sigmoid(2x) - 1 keeps its absolute error while smaller inputs shrink the tolerance."""
    if trial.case.data != "small" or failure.got is None or failure.expected is None:
        return False
    return abs(failure.got - failure.expected) <= SMALLER_BY * (failure.tolerance or 0)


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


def variant_names(files: Sequence[Path]) -> list[str]:
    """A variant's name for each file. Brackets are replaced, since they would start the name's params."""
    names: list[str] = []
    for file in files:
        name = stem = re.sub(r"[^\w.-]", "_", file.stem)
        while name in (*names, BASELINE, COMPILED):
            name = f"{stem}.{len(names) + len(name) - len(stem)}"
        names.append(name)
    return names
