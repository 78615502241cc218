"""A solution as a function of a problem's tensors."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.check.trace_json.building import build, own_modules
from bakeoff.harness.check.trace_json.problem import Sizes, TraceProblem
from bakeoff.harness.check.trace_json.solution import Solution
from bakeoff.harness.common.bits import bits


class SolutionFunction:
    """A solution as a variant. It is built in its first call, so that any error there counts as its result."""

    def __init__(self, problem: TraceProblem, solution: Solution) -> None:
        self._problem, self._solution = problem, solution
        # For each workload and sizes that it has run on: what makes its outputs, their shapes and their dtypes.
        self._outputs: dict[object, tuple[Callable[..., Tensor], list[tuple[Any, torch.dtype]]]] = {}

    @cached_property
    def _entry(self) -> Callable[..., Any]:
        return build(self._solution, self._problem.device)

    def __call__(self, tensors: Sequence[Tensor], number: int, sizes: Sizes) -> list[Any]:
        arguments, entry = self._problem.arguments(tensors, number, sizes), self._entry
        if (key := (number, *sizes.values())) in self._outputs:
            return self._run(entry, arguments, *self._outputs[key])
        forms = [(form.shape(sizes), form.dtype.torch) for form in self._problem.definition.outputs.values()]
        with own_modules(self._solution):
            factory = torch.zeros if self._relies_on_zeros(entry, arguments, forms) else torch.empty
            self._outputs[key] = factory, forms
            return self._run(entry, arguments, factory, forms)

    def _run(self, entry: Any, arguments: list[Any], factory: Any, forms: Sequence[Any]) -> list[Any]:
        with self._problem.autograd():
            if not self._solution.takes_outputs:
                return self._problem.outputs_of(entry(*arguments))
            outputs = [factory(shape, dtype=dtype, device=self._problem.device) for shape, dtype in forms]
            entry(*arguments, *outputs)
            return self._problem.outputs_of(outputs)

    def _relies_on_zeros(self, entry: Any, arguments: list[Any], forms: Sequence[Any]) -> bool:
        """SOL-ExecBench clears the outputs that it passes in. Only a solution that needs that pays for it here."""
        if self._solution.is_flashinfers or not self._solution.takes_outputs:
            return False
        names, results = self._problem.definition.inputs, []
        for factory in (torch.zeros, torch.ones):
            own = [x.clone() if name in self._problem.written else x for name, x in zip(names, arguments, strict=True)]
            results.append(self._run(entry, own, factory, forms))
        return not all(torch.equal(bits(a), bits(b)) for a, b in zip(*results, strict=True))
