"""Judges the solutions of one problem, in a process that no other problem has used."""

import ast
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bakeoff.harness.core import BASELINE, Case, InvalidArgument, Signature, Status
from bakeoff.harness.core.files import write_whole
from bakeoff.harness.core.status import FAULTS
from bakeoff.harness.core.trial import Trial
from bakeoff.harness.fuzz.findings import FORMAT_VERSION
from bakeoff.harness.fuzz.runner import Failure, Runner
from bakeoff.harness.judging.verdicts import IMPRECISE, INCONCLUSIVE, RIGHT, WRONG, Judgement
from bakeoff.harness.profiling.timeline import has_own_kernel
from bakeoff.harness.runs.frame import load
from bakeoff.harness.runs.noise import is_noisy
from bakeoff.harness.sweep import Progress, open_sweep
from bakeoff.harness.worker import Worker, WorkerLost

_COMPILED = "torch.compile"
_ONLY_IMPRECISE = re.compile(r'; it would pass with precision="(\w+)"')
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

    def key(self, problem: Path, solution: Path, hardware: str) -> str:
        files = [[path.name, hashlib.sha256(path.read_bytes()).hexdigest()] for path in (problem, solution)]
        return hashlib.sha256(repr([files, solution.parent.name, self, hardware]).encode()).hexdigest()[:16]


class Judge:
    """`folder` is for files that are thrown away, `run` gets the times, and `found` the reproducers."""

    def __init__(self, worker: Worker, options: Options, folder: Path, run: Path, found: Path | None) -> None:
        self._worker, self._options, self._folder, self._run, self._found = worker, options, folder, run, found
        self._plugins = worker.setup.plugins

    def judge(self, problem: Path, judgements: Sequence[Judgement]) -> None:
        """Fills them in. A problem that does not load raises an InvalidArgument."""
        options, self._problem = self._options, problem
        self._by_name = dict(zip(_names([Path(one.solution) for one in judgements]), judgements, strict=True))
        self._worker.restart(self._plugins)
        asked = {"fixed": options.set, "max_elements": options.max_elements, "odd": options.other_sizes}
        sizes = self._ask("sizes", problem=str(problem), **asked)
        op = self._read(sizes["settings"], list(self._by_name), compile=options.compile and options.timed)
        about = self._ask("about_the_problem", op=op.name)
        for judgement in judgements:
            judgement.mode, judgement.tf32, judgement.sizes = about["mode"], about["tf32"], _sizes(sizes, options)
            judgement.reason = about["obstacle"]
        # Even a constant output shows some solutions to be wrong.
        if not about["obstacle"].startswith("the model"):
            self._try(op, sizes["settings"], can_tell=not about["obstacle"])
        for name, judgement in self._by_name.items():
            judgement.passes_own_check = False
            with suppress(WorkerLost):
                judgement.weights = self._ask("weights", op=op.name, variant=name) or ""
                judgement.passes_own_check = bool(self._ask("passes_their_check", op=op.name, variant=name))
        if options.timed and self._right():
            self._time(op, sizes["settings"])
        if sizes["odd"] and self._right():
            self._try_other_sizes(sizes["odd"])

    def _right(self) -> list[str]:
        return [name for name, judgement in self._by_name.items() if judgement.verdict == RIGHT]

    def _ask(self, question: str, **arguments: Any) -> Any:
        return self._worker.request("kernelbench", question=question, timeout=self._options.timeout, **arguments)

    def _reading(self, op: str, settings: str, names: Sequence[str], compile: bool = False) -> str:
        files = {name: self._by_name[name].solution for name in names}
        options = f"name={op!r}, set={settings}, precision={self._options.precision!r}, compile={compile}"
        return f"bakeoff.kernelbench({str(self._problem)!r}, {files!r}, {options})\n"

    def _read(self, settings: str, names: Sequence[str], *, compile: bool = False, suffix: str = "") -> Signature:
        level = f"{self._problem.parent.name}." if re.fullmatch(r"level_?\d+", self._problem.parent.name) else ""
        op = re.sub(r"[^\w.-]", "_", f"{level}{self._problem.stem}.{suffix or 'Model'}")
        plugin = self._folder / f"problem{suffix}.py"
        plugin.write_text(f"import bakeoff\n{self._reading(op, settings, names, compile)}", "utf-8")
        self._worker.add_plugin(str(plugin))
        return self._worker.catalogue().signature(op)

    def _trials(self, op: Signature) -> list[Trial]:
        """The inputs of `get_inputs` come first, so that a fault is shown on the plainest case that has it."""
        weights, data = (arg.choices for arg in op.args)
        keys = [*((weights[0], how) for how in data[:2]), *((weights[-1], how) for how in data)]
        seeds = enumerate(dict.fromkeys(keys), start=self._options.seed)
        cases = [op.case({"weights": own, "data": how, "seed": seed}) for seed, (own, how) in seeds]
        return [Trial(case, swap=case is cases[1]) for case in cases]

    def _failures(
        self, runner: Runner, trials: Sequence[Trial], names: Sequence[str]
    ) -> dict[str, tuple[Trial, Failure]]:
        """The first of each solution. One that is only imprecise goes on, since it may be wrong too."""
        failures: dict[str, tuple[Trial, Failure]] = {}
        for trial in trials:
            pending = [name for name in names if name not in failures or _is_imprecise(failures[name][1])]
            for name, failure in (runner.run_all(trial, pending) if pending else {}).items():
                # A crash may come of what another solution left behind, so it has to happen again.
                again = runner.run(trial, name, fresh=True) if failure.is_costly and len(names) > 1 else failure
                if again and (name not in failures or not _is_imprecise(again)):
                    failures[name] = trial, again
        return failures

    def _try(self, op: Signature, settings: str, *, can_tell: bool) -> None:
        runner = Runner(self._worker, timeout=self._options.timeout)
        failures = self._failures(runner, self._trials(op), list(self._by_name))
        for name, judgement in self._by_name.items():
            if name in failures:
                self._accuse(name, settings, *failures[name])
            elif can_tell and runner.tally[name][Status.OK]:
                judgement.verdict = RIGHT
            elif can_tell:
                reasons = (runner.reasons.get((name, status)) for status in Status)
                judgement.verdict, judgement.reason = INCONCLUSIVE, next(filter(None, reasons), "no case ran")

    def _accuse(self, name: str, settings: str, trial: Trial, failure: Failure) -> None:
        judgement, case, setup = self._by_name[name], trial.case, self._worker.setup
        judgement.verdict = IMPRECISE if _is_imprecise(failure) else WRONG
        message = _ONLY_IMPRECISE.sub(r"; it would pass with --precision \1", failure.message)
        judgement.reason = message if failure.status == Status.WRONG else f"{failure.status}: {message}"
        judgement.case = f"weights={case.weights} data={case.data} seed={case.seed}"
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
                reading=self._reading(case.op, settings, [name]),
            )
            judgement.reproducer = str(self._found / f"{Path(judgement.solution).stem}-{judgement.key[:8]}.py")
            write_whole(Path(judgement.reproducer), text)

    def _time(self, op: Signature, settings: str) -> None:
        """On the problem's own inputs. The timer has checks of its own, which a solution can still fail."""
        options, case, names = self._options, op.case({"seed": self._options.seed}), self._right()
        wanted = [BASELINE, *names, *[_COMPILED] * options.compile]
        how: dict[str, Any] = {"timer": options.timer, "progress": Progress()}
        with open_sweep([self._worker], [op.name], self._run, names=wanted, timeout=options.timeout, **how) as sweep:
            sweep.measure([case], again=True)
        rows = load(self._run)
        rows = rows.assign(is_noisy=is_noisy(rows))[rows["case"] == case.key].set_index("variant")
        for name in names:
            row, judgement = rows.loc[name], self._by_name[name]
            if row["status"] in FAULTS:
                self._accuse(name, settings, Trial(case, swap=True), Failure(Status(row["status"]), row["message"]))
            elif not pd.isna(row["time_us"]):
                ratios = (rows["time_us"] / row["time_us"]).dropna()
                judgement.time_us, judgement.noisy = row["time_us"], bool(rows["is_noisy"][[name, BASELINE]].any())
                judgement.speedup, judgement.speedup_over_compile = ratios.get(BASELINE), ratios.get(_COMPILED)
        if self._worker.catalogue().environment["device"] != "cpu":
            for name in self._right():
                self._look_for_a_kernel(case, name)

    def _look_for_a_kernel(self, case: Case, name: str) -> None:
        path = self._folder / "trace.json"
        with suppress(WorkerLost):
            self._worker.request(
                "trace", case=case.to_data(), variant=name, path=str(path), timeout=self._options.timeout
            )
            events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
            self._by_name[name].launches_own_kernel = has_own_kernel(events)

    def _try_other_sizes(self, settings: str) -> None:
        with suppress(InvalidArgument, WorkerLost):  # the problem itself does not run at those sizes
            op = self._read(settings, self._right(), suffix="odd")
            runner = Runner(self._worker, timeout=self._options.timeout)
            for name, (_, failure) in self._failures(runner, self._trials(op)[1:2], self._right()).items():
                self._by_name[name].at_other_sizes = f"with {_settings(settings)}: {failure.message}"


def _is_imprecise(failure: Failure) -> bool:
    return failure.status == Status.WRONG and bool(_ONLY_IMPRECISE.search(failure.message))


def _names(files: Sequence[Path]) -> list[str]:
    """Of the variants. A bracket would start a name's params."""
    names: list[str] = []
    for file in files:
        name = stem = re.sub(r"[^\w.-]", "_", file.stem)
        while name in (*names, BASELINE, _COMPILED):
            name = f"{stem}.{len(names) + len(name) - len(stem)}"
        names.append(name)
    return names


def _settings(source: str) -> str:
    return ", ".join(f"{name}={value}" for name, value in ast.literal_eval(source).items())


def _sizes(sizes: Mapping[str, Any], options: Options) -> str:
    parts = [f"not the declared ones, but {changed}"] if (changed := _settings(sizes["settings"])) else []
    if options.max_elements and not sizes["elements"]:
        parts.append("it cannot be scaled down, since it does not run on meta tensors")
    elif options.max_elements and sizes["elements"] > options.max_elements:
        parts.append(f"it cannot be scaled below {sizes['elements']:,} elements")
    return "; ".join(parts)
