"""A problem's model and its solutions, as functions of the input tensors."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from bakeoff.harness.check.kernelbench.inputs import GIVEN, changed
from bakeoff.harness.check.kernelbench.problem import SEED, KernelBenchProblem
from bakeoff.harness.check.kernelbench.source import blaming
from bakeoff.harness.check.kernelbench.weights import Matching, copy_weights, match, randomise
from bakeoff.harness.common import InvalidArgument, Unsupported, off_the_clock
from bakeoff.harness.common.bits import pieces
from bakeoff.harness.common.internals import (
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_unflatten,
    without_function_modes,
    writes_to,
)
from bakeoff.harness.ops.reference.mistakes import random_state

INITIAL, RANDOM, AMPLIFIED = "initial", "random", "amplified"
# KernelBench's own check: this many draws of the inputs, and this for both `atol` and `rtol` in float32.
_THEIR_TRIALS, _THEIR_TOLERANCE = 5, 1e-4


class Models:
    """The problem's side. A model is built anew for each kind of weights, so that none keeps what it has cached."""

    def __init__(self, problem: KernelBenchProblem, device: torch.device) -> None:
        self.problem, self.device, self.is_training = problem, device, True
        self._held: dict[str, tuple[nn.Module, nn.Module]] = {}
        self._drawn: tuple[object, dict[int, Tensor]] = None, {}
        with blaming(problem.path):
            leaves, self._structure = tree_flatten(self._seeded_inputs(SEED))
            self._constants = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
            tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
            if not tensors:
                raise InvalidArgument(f"{problem.path}: get_inputs gives no tensor")
            self.forms = [(tuple(x.shape), x.dtype) for x in tensors]
            self._try_out(tensors)

    def _try_out(self, tensors: Sequence[Tensor]) -> None:
        """KernelBench leaves a model in train mode. That is kept, unless its dropout makes it random there."""
        model = self.new(INITIAL)
        self.has_weights = any(True for _ in model.parameters())
        for self.is_training in (True, False):
            model.train(self.is_training)
            given, before = [x.clone() for x in tensors], random_state(self.device)
            versions, first = [writes_to(x) for x in given], self._outputs(model, given)
            self.is_random = random_state(self.device) != before
            if not self.is_random:
                break
        self.written = [writes_to(x) != version for x, version in zip(given, versions, strict=True)]
        del given
        second = self._outputs(model, tensors)
        self.has_state = not self.is_random and not _are_close(first, second)

    def _seeded_inputs(self, seed: int) -> list[Any]:
        torch.manual_seed(seed)
        with self.device:
            return tree_map_only(Tensor, lambda x: x.to(self.device), self.problem.inputs())

    def _all_drawn(self, seed: int, how: str = GIVEN) -> list[Tensor]:
        """A `get_inputs` may return tensors that it keeps, so those that the model writes to are copies."""
        tensors = [changed(x, how) for x in tree_leaves(self._seeded_inputs(seed)) if isinstance(x, Tensor)]
        return [x.clone() if is_written else x for x, is_written in zip(tensors, self.written, strict=True)]

    def drawn(self, seed: int, how: str, at: int) -> Tensor:
        """All of a case's tensors come from one call of `get_inputs`, since they may depend on each other."""
        if self._drawn[0] != (seed, how) or at not in self._drawn[1]:
            self._drawn = None, {}
            self._drawn = (seed, how), dict(enumerate(self._all_drawn(seed, how)))
        return self._drawn[1].pop(at)

    def forward(self, model: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        rest = iter(tensors)
        count = len(tensors) + len(self._constants)
        leaves = [self._constants[at] if at in self._constants else next(rest) for at in range(count)]
        with torch.no_grad():
            return model(*tree_unflatten(leaves, self._structure))

    def _outputs(self, model: nn.Module, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [x.clone() for x in tree_leaves(self.forward(model, tensors)) if isinstance(x, Tensor)]

    @cached_property
    def _template(self) -> nn.Module | None:
        """A model to make copies of, since initialising a large one takes seconds. None if it cannot be copied."""
        model = self.problem.model(self.device)
        return None if _holds_a_closure(model) else model

    def new(self, weights: str) -> nn.Module:
        model = self.problem.model(self.device) if self._template is None else copy.deepcopy(self._template)
        model.train(self.is_training)
        if weights != INITIAL:
            randomise(model, amplified=weights == AMPLIFIED)
        return model

    def reference(self, *tensors: Tensor, weights: str, data: str) -> Any:
        """The oracle runs it in float64, where a norm's statistics have to be float64 too."""
        if weights not in self._held:
            with off_the_clock(), without_function_modes():
                self._held = {}
                self._held = {weights: (model := self.new(weights), self._with_wide_buffers(model, weights))}
        model, wide = self._held[weights]
        is_widened = any(x.dtype == torch.float64 != dtype for x, (_, dtype) in zip(tensors, self.forms, strict=True))
        return self.forward(wide if is_widened else model, tensors)

    def _with_wide_buffers(self, model: nn.Module, weights: str) -> nn.Module:
        """A copy shares the parameters, which the oracle widens as they are read."""
        shared = {id(parameter): parameter for parameter in model.parameters()}
        wide = self.new(weights) if self._template is None else copy.deepcopy(model, shared)
        for module in wide.modules():
            for name, x in list(module.named_buffers(recurse=False)):
                setattr(module, name, x.double() if x.is_floating_point() else x)
        return wide

    def is_constant(self) -> bool:
        """Whether other weights and other inputs give the same output."""
        trials = [(INITIAL, GIVEN), (RANDOM, "centred"), (RANDOM, "large")]
        outputs = (self._outputs(self.new(own), self._all_drawn(seed, how)) for seed, (own, how) in enumerate(trials))
        first = next(outputs)
        return all(_are_close(first, other) for other in outputs)

    def passes_their_check(self, kind: Any) -> bool:
        """Repeat KernelBench's own check, in which each side has its own seeded weights and is in train mode."""
        model, solution = self.new(INITIAL).train(), self.problem.model(self.device, kind)

        def passes(tensors: Sequence[Tensor]) -> bool:
            expected, found = self._outputs(model, tensors), self._outputs(solution, tensors)
            if [x.shape for x in expected] != [x.shape for x in found]:
                return False
            pairs = (pair for whole in zip(expected, found, strict=True) for pair in pieces(*whole))
            return all(torch.allclose(a, b, _THEIR_TOLERANCE, _THEIR_TOLERANCE) for a, b in pairs)

        return all(passes([x.clone() for x in self._all_drawn(seed)]) for seed in range(_THEIR_TRIALS))


def _holds_a_closure(model: nn.Module) -> bool:
    """`deepcopy` shares functions, so a lambda or a hook in a copy would go on using the original's layers."""
    held = tree_leaves([vars(module) for module in model.modules()])
    functions = (value.func if isinstance(value, partial) else value for value in held)
    return any(isinstance(one, FunctionType) and "<locals>" in one.__qualname__ for one in functions)


def _are_close(some: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    """Whether they are equal, up to what the order of atomic adds can change."""
    for whole in zip(some, others, strict=True):
        gap = largest = 0.0
        for pair in pieces(*whole) if whole[0].numel() else ():
            a, b = (x.double().nan_to_num(0, 0, 0) for x in pair)
            gap, largest = max(gap, (a - b).abs().max().item()), max(largest, a.abs().max().item())
        if gap > 1e-5 * largest:
            return False
    return True


class Solution:
    """A solution as a variant. Its file first runs when it is called, so that any error there counts as its result."""

    def __init__(self, models: Models, path: Path) -> None:
        self._models, self._path = models, path
        self._held: dict[str, Callable[..., Any]] = {}

    @cached_property
    def kind(self) -> Any:
        return self._models.problem.solution_class(self._path)

    @cached_property
    def matching(self) -> Matching:
        problem, device = self._models.problem, self._models.device
        return match(self._models.new(INITIAL), problem.model(device, self.kind))

    def _new(self, weights: str) -> Callable[..., Any]:
        models, pairs = self._models, self.matching.pairs
        if pairs is None and weights != INITIAL:
            raise Unsupported(f"its weights cannot be matched: {self.matching.account}")
        solution = models.problem.model(models.device, self.kind).train(models.is_training)
        if pairs:
            copy_weights(models.new(weights), solution, pairs)
        return solution

    def __call__(self, *tensors: Tensor, weights: str, data: str) -> Any:
        if weights not in self._held:
            with without_function_modes():  # weights get no guard bands
                self._held = {}
                self._held = {weights: self._new(weights)}
        return self._models.forward(self._held[weights], tensors)


class Compiled(Solution):
    """The problem's own model under `torch.compile`."""

    def _new(self, weights: str) -> Callable[..., Any]:
        return torch.compile(self._models.new(weights))
