"""Judges the solutions of a KernelBench problem."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress

from bakeoff.harness.check.judge import Judge, Options
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Case, Signature, Trial
from bakeoff.harness.workers import WorkerLost
from bakeoff.harness.workers.protocol import (
    AboutKernelBench,
    CheckAsKernelBench,
    DescribeWeights,
    SizeKernelBench,
    Sizes,
)


class KernelBenchJudge(Judge):
    reader = "kernelbench"

    def _judge(self) -> None:
        options = self._options
        problem = str(self._shared[self._problem])
        sizes = self._ask(SizeKernelBench(problem, dict(options.set), options.max_elements, options.other_sizes))
        op = self._read_with(sizes.settings, "Model", list(self._by_name), options.compile and options.timed)
        about = self._ask(AboutKernelBench(op.name))
        for judgement in self._by_name.values():
            judgement.mode, judgement.tf32, judgement.sizes = about.mode, about.tf32, _sizes(sizes, options)
            judgement.reason = about.obstacle
        if about.can_be_tried:
            self._try(self._trials(op), can_tell=not about.obstacle)
        for name, judgement in self._by_name.items():
            judgement.passes_own_check = False
            with suppress(WorkerLost):
                judgement.weights = self._ask(DescribeWeights(op.name, name)) or ""
                judgement.passes_own_check = bool(self._ask(CheckAsKernelBench(op.name, name)))
        if options.timed and self._right():
            self._time([op.case({"seed": options.seed})])
        if sizes.odd and self._right():
            self._try_other_sizes(sizes.odd)

    def _described(self, case: Case) -> str:
        return f"weights={case.weights} data={case.data} seed={case.seed}"

    def _read_with(self, settings: str, suffix: str, names: Sequence[str], compile: bool = False) -> Signature:
        level = f"{self._problem.parent.name}." if re.fullmatch(r"level_?\d+", self._problem.parent.name) else ""
        return self._read(f"{level}{self._problem.stem}.{suffix}", names, compile, set=ast.literal_eval(settings))

    def _trials(self, op: Signature) -> list[Trial]:
        """The inputs of `get_inputs` come first, so that a fault is shown on the plainest case that has it."""
        weights, data = (arg.choices for arg in op.args)
        initial, random, amplified = weights if len(weights) > 1 else [weights[0]] * 3
        keys = [*((initial, how) for how in data[:2]), *((random, how) for how in data), (amplified, data[1])]
        seeds = enumerate(dict.fromkeys(keys), start=self._options.seed)
        cases = [op.case({"weights": own, "data": how, "seed": seed}) for seed, (own, how) in seeds]
        return [Trial(case, swap=case is cases[1]) for case in cases]

    def _try_other_sizes(self, settings: str) -> None:
        with suppress(InvalidArgument, WorkerLost):  # the problem itself does not run at those sizes
            op = self._read_with(settings, "odd", self._right())
            for name, message in self._failures_at_other_sizes(self._trials(op)[1]).items():
                self._by_name[name].at_other_sizes = f"with {_settings(settings)}: {message}"


def _settings(source: str) -> str:
    return ", ".join(f"{name}={value}" for name, value in ast.literal_eval(source).items())


def _sizes(sizes: Sizes, options: Options) -> str:
    parts = [f"not the declared ones, but {changed}"] if (changed := _settings(sizes.settings)) else []
    if options.max_elements and not sizes.elements:
        parts.append("it cannot be scaled down, since it does not run on meta tensors")
    elif options.max_elements and (sizes.elements or 0) > options.max_elements:
        parts.append(f"it cannot be scaled below {sizes.elements:,} elements")
    return "; ".join(parts)
