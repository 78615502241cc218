"""Judges the solutions of a KernelBench problem."""

import ast
import re
from contextlib import suppress

from bakeoff.harness.check.judge import Judge, Options
from bakeoff.harness.check.verdicts import INCONCLUSIVE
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

    def _prepare(self) -> None:
        options, problem = self._options, str(self._shared[self._problem])
        self._sizes = self._ask(SizeKernelBench(problem, dict(options.set), options.max_elements, options.other_sizes))
        settings, compile = self._sizes.settings, options.compile and options.timed
        self._op = self._as_it_runs = op = self._read_with(settings, "Model", compile)
        self._about = about = self._ask(AboutKernelBench(op.name))
        self._trials = self._trials_of(op)
        self._odd: Signature | None = None
        if about.is_random:  # each trial then takes many calls
            self._trials = [trial for trial in self._trials if trial.case.data in ("given", "centred")]
        if about.is_in_eval_mode and not about.obstacle:
            self._as_it_runs = self._read_with(settings, "dropout", compile, dropout=True)

    def _judge(self) -> None:
        judgement, op, about, excuse = self._judgement, self._op, self._about, ""
        judgement.mode, judgement.tf32, judgement.reason = about.mode, about.tf32, about.obstacle
        judgement.sizes = _sizes(self._sizes, self._options)
        self._admit(op.name)
        if about.can_be_tried:
            self._try(self._trials, can_tell=not about.obstacle)
        judgement.passes_own_check = False if judgement.failure else None
        if not self._cannot_run:
            with suppress(WorkerLost):
                self._weigh_weights()
                excuse = self._repeat_their_check()
        case = self._as_it_runs.case({"seed": self._options.seed})
        if self._is_right and self._as_it_runs is not op:
            self._admit(case.op, is_new=False)
            self._try([Trial(case)])
        if self._is_right and self._options.timed:
            self._time([case])
        self._explain_their_check(excuse)
        if self._is_right and self._sizes.odd:
            self._try_odd_sizes(self._sizes.odd)

    def _repeat_their_check(self) -> str:
        """Returns why its failing may be no fault."""
        if (answer := self._ask(CheckAsKernelBench(self._op.name, self._name))) is None:
            self._judgement.passes_own_check = None if self._judgement.verdict == INCONCLUSIVE else False
            return "it raised an error there"
        self._judgement.passes_own_check, excuse, seed = answer
        if self._is_right and seed is not None:  # that instance may compute otherwise than ours did
            self._try([Trial(self._op.case({"seed": seed})), *self._trials[:2]])
        return excuse

    def _weigh_weights(self) -> None:
        """A failure under weights that the solution could not be given shows no fault."""
        judgement, case = self._judgement, self._failing_case
        judgement.weights, is_doubtful = self._ask(DescribeWeights(self._op.name, self._name)) or ("", False)
        if is_doubtful and case and case.weights != "initial":
            reason = "it passes under the initial weights, but holds some in a form that cannot be given other values"
            judgement.verdict, judgement.reason, judgement.failure = INCONCLUSIVE, reason, None
            judgement.case = judgement.status = judgement.reproducer = ""

    def _try_odd_sizes(self, settings: str) -> None:
        try:
            self._odd = self._odd or self._read_with(settings, "odd")
            self._admit(self._odd.name, is_new=False)
            self._try_at_other_sizes(self._trials_of(self._odd)[1], f"with {_settings(settings)}")
        except (InvalidArgument, WorkerLost):
            if self._odd is None:  # the problem itself does not run at those sizes
                self._sizes.odd = None

    def _described(self, case: Case) -> str:
        return f"weights={case.weights} data={case.data} seed={case.seed}"

    def _read_with(self, settings: str, suffix: str, compile: bool = False, **others: bool) -> Signature:
        level = f"{self._problem.parent.name}." if re.fullmatch(r"level_?\d+", self._problem.parent.name) else ""
        return self._read(f"{level}{self._problem.stem}.{suffix}", compile, set=ast.literal_eval(settings), **others)

    def _trials_of(self, op: Signature) -> list[Trial]:
        """The inputs of `get_inputs` come first, so that a fault is shown on the plainest case that has it."""
        weights, data = (arg.choices for arg in op.args)
        initial, random, amplified = weights if len(weights) > 1 else [weights[0]] * 3
        keys = [*((initial, how) for how in data[:2]), *((random, how) for how in data), (amplified, data[1])]
        seeds = enumerate(dict.fromkeys(keys), start=self._options.seed)
        cases = [op.case({"weights": own, "data": how, "seed": seed}) for seed, (own, how) in seeds]
        return [Trial(case, swap=case is cases[1]) for case in cases]


def _settings(source: str) -> str:
    return ", ".join(f"{name}={value}" for name, value in ast.literal_eval(source).items())


def _sizes(sizes: Sizes, options: Options) -> str:
    parts = [f"not the declared ones, but {changed}"] if (changed := _settings(sizes.settings)) else []
    if options.max_elements and not sizes.elements:
        parts.append("it cannot be scaled down, since it does not run on meta tensors")
    elif options.max_elements and (sizes.elements or 0) > options.max_elements:
        parts.append(f"it cannot be scaled below {sizes.elements:,} elements")
    return "; ".join(parts)
