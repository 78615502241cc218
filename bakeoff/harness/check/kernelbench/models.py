"""A problem's model and its solutions, as functions of the input tensors."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from bakeoff.harness.check.kernelbench.inputs import GIVEN, changed
from bakeoff.harness.check.kernelbench.problem import SEED, KernelBenchProblem
from bakeoff.harness.check.kernelbench.source import blaming
from bakeoff.harness.check.kernelbench.weights import Construction, Matching, randomised, weights_of
from bakeoff.harness.check.lacking import what_is_lacking
from bakeoff.harness.common import InvalidArgument, Unsupported, off_the_clock
from bakeoff.harness.common.bits import pieces
from bakeoff.harness.common.generators import random_state, seed_all
from bakeoff.harness.common.internals import (
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_unflatten,
    without_dispatch_modes,
    without_function_modes,
    writes_to,
)
from bakeoff.harness.common.machine.memory import is_out_of_memory
from bakeoff.harness.ops.layouts import overlaps

INITIAL, RANDOM, AMPLIFIED = "initial", "random", "amplified"
# KernelBench's own check: this many draws of the inputs, and this for both `atol` and `rtol` in float32.
_THEIR_TRIALS, _THEIR_TOLERANCE = 5, 1e-4
_MOST_SWAPS, _FITS = 30, 1e-4


class Models:
    """The problem's side. A model is built anew for each kind of weights, so that none keeps what it has cached."""

    def __init__(self, problem: KernelBenchProblem, device: torch.device, keeps_dropout: bool = False) -> None:
        self.problem, self.device, self._keeps_dropout = problem, device, keeps_dropout
        self._held: dict[str, tuple[nn.Module, nn.Module]] = {}
        self._casts = True  # whether every input and weight becomes float32, as under KernelBench
        self._drawn: tuple[object, dict[int, Tensor]] = None, {}
        with blaming(problem.path):
            try:
                self._try_out()
            except RuntimeError as error:  # it needs its labels as integers, and so does not run under KernelBench
                if is_out_of_memory(error):
                    raise
                self._casts = False
                self._try_out()

    def _try_out(self) -> None:
        """KernelBench leaves a model in the mode that it was built in. Eval mode shows more, if it ends dropout."""
        leaves, self._structure = tree_flatten(self._seeded_inputs(SEED))
        self._constants = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not tensors:
            raise InvalidArgument(f"{self.problem.path}: get_inputs gives no tensor")
        self.forms = [(tuple(x.shape), x.dtype) for x in tensors]
        self.has_weights = bool(self.initial)
        modes = [True] if self._keeps_dropout else [True, False]
        for self.is_training in modes:
            model = self.new(INITIAL)
            given, before = [x.clone() for x in tensors], random_state(self.device)
            versions, first = [writes_to(x) for x in given], self._outputs(model, given)
            self.is_random = random_state(self.device) != before
            if not self.is_random:
                break
        self.written = [writes_to(x) != version for x, version in zip(given, versions, strict=True)]
        del given
        second = tree_leaves(self.forward(model, tensors))
        self._writes_out = [_is_written_out(x, tensors) for x in second]
        self.has_state = not self.is_random and not _are_close(first, [x for x in second if isinstance(x, Tensor)])

    def written_out(self, result: Any, inputs: Sequence[Tensor]) -> Any:
        """A solution's result, with a copy of each view that spares it the writing which the model does."""
        leaves, structure = tree_flatten(result)
        pairs = zip(leaves, self._writes_out, strict=False)
        spared = [
            at
            for at, (x, writes) in enumerate(pairs)
            if writes and type(x) is Tensor and not _is_written_out(x, inputs)
        ]
        for at in spared:
            leaves[at] = leaves[at].clone(memory_format=torch.contiguous_format)
        return tree_unflatten(leaves, structure) if spared else result

    def _seeded_inputs(self, seed: int) -> list[Any]:
        seed_all(seed, self.device)
        with self.device:
            inputs = self.problem.inputs()
        return tree_map_only(Tensor, lambda x: x.to(self.device, torch.float32 if self._casts else x.dtype), inputs)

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
    def _first(self) -> nn.Module:
        return self.problem.model(self.device)

    @cached_property
    def initial(self) -> dict[str, Tensor]:
        return {name: x.cpu().contiguous() for name, x in weights_of(self._first).items()}

    @cached_property
    def matching(self) -> Matching:
        return self.matched(None)

    @cached_property
    def _template(self) -> nn.Module | None:
        """A model to make copies of, since initialising a large one takes seconds. None if it cannot be copied."""
        return None if _holds_a_closure(self._first) else self._first

    def matched(self, kind: Any) -> Matching:
        construction = Construction(self.initial, {}, {})
        self.problem.model(self.device, kind, construction)
        return construction.matching()

    def built(self, kind: Any, matching: Matching, weights: Mapping[str, Tensor]) -> nn.Module:
        """A model or a solution with these weights, as the benchmark would call it."""
        model = self.problem.model(self.device, kind, Construction(self.initial, weights, matching.constants))
        own = dict(model.named_parameters())
        for name, theirs in matching.copied.items():
            own[name].detach().copy_(weights[theirs])
        return self.prepared(model)

    def best_fitting(self, kind: Any, matching: Matching) -> Matching:
        """Weights that start alike under other names may stand for each other. The output shows which is which."""
        if not matching.alike:
            return matching
        model, tensors = self.new(RANDOM), self._all_drawn(SEED)
        expected = self._outputs(model, [x.clone() for x in tensors])

        def error(one: Matching) -> float:
            found = self._outputs(self.built(kind, one, weights_of(model)), [x.clone() for x in tensors])
            pairs = zip(found, expected, strict=False)
            return sum(float((a - b).float().norm() / b.float().norm()) for a, b in pairs if a.shape == b.shape)

        least = error(matching)
        for pair in islice(chain(matching.alike, matching.alike), _MOST_SWAPS):
            if least > _FITS and (own := error(other := matching.swapped(*pair))) < least:
                least, matching = own, other
        return matching

    def prepared(self, model: nn.Module) -> nn.Module:
        model = model.float() if self._casts else model
        return model if self.is_training else model.eval()

    def new(self, weights: str) -> nn.Module:
        if weights == INITIAL:
            return self.prepared(
                copy.deepcopy(self._template) if self._template is not None else self.problem.model(self.device)
            )
        values = randomised(self.initial, amplified=weights == AMPLIFIED)
        if self._template is None or self.matching.derives:
            return self.built(None, self.matching, values)
        model = copy.deepcopy(self._template)
        for name, x in weights_of(model).items():
            x.copy_(values[name])
        return self.prepared(model)

    def reference(self, *tensors: Tensor, weights: str, data: str) -> Any:
        """The oracle runs it in float64, where a norm's statistics have to be float64 too."""
        if weights not in self._held:
            with off_the_clock(), without_function_modes(), without_dispatch_modes():  # it may be the oracle that asks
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

    def fails_their_check(self, solution: nn.Module) -> int | None:
        """Repeat KernelBench's own check, in which each side has its own seeded weights and its own mode.

        Returns the seed of the first inputs on which that fails.
        """
        model = self.problem.model(self.device)
        model, solution = (one.float() if self._casts else one for one in (model, solution))

        def passes(tensors: Sequence[Tensor]) -> bool:
            expected, found = self._outputs(model, tensors), self._outputs(solution, tensors)
            if [x.shape for x in expected] != [x.shape for x in found]:
                return False
            pairs = (pair for whole in zip(expected, found, strict=True) for pair in pieces(*whole))
            return all(torch.allclose(a, b, _THEIR_TOLERANCE, _THEIR_TOLERANCE) for a, b in pairs)

        seeds = range(_THEIR_TRIALS)
        return next((seed for seed in seeds if not passes([x.clone() for x in self._all_drawn(seed)])), None)


def _is_written_out(x: Any, inputs: Sequence[Tensor]) -> bool:
    """Whether each of its elements has memory of its own."""
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        return False
    if not x.is_contiguous() and overlaps(x.shape, x.stride()):
        return False
    address = x.untyped_storage().data_ptr()
    return all(address != one.untyped_storage().data_ptr() for one in inputs)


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
        return self._models.matched(self.kind)

    @cached_property
    def _fitting(self) -> Matching:
        return self._models.best_fitting(self.kind, self.matching)

    def as_built(self) -> nn.Module:
        """An instance that nothing was done to."""
        return self._models.problem.model(self._models.device, self.kind)

    def adopt(self, instance: nn.Module) -> None:
        """The next calls under the initial weights go to this instance, which may have made choices of its own."""
        self._held = {INITIAL: self._models.prepared(instance)}

    def _new(self, weights: str) -> Callable[..., Any]:
        models = self._models
        if not models.has_weights or (weights == INITIAL and not self.matching.copied):
            return models.prepared(self.as_built())
        return models.built(self.kind, self._fitting, weights_of(models.new(weights)))

    def __call__(self, *tensors: Tensor, weights: str, data: str) -> Any:
        try:
            if weights not in self._held:
                with without_function_modes():  # weights get no guard bands
                    self._held = {}
                    self._held = {weights: self._new(weights)}
            return self._models.written_out(self._models.forward(self._held[weights], tensors), tensors)
        except SyntaxError:
            raise
        except Exception as error:
            if lacking := what_is_lacking(error, self._path.read_bytes(), self._models.device):
                raise Unsupported(lacking) from None
            raise


class Compiled(Solution):
    """The problem's own model under `torch.compile`."""

    def _new(self, weights: str) -> Callable[..., Any]:
        return torch.compile(self._models.new(weights))
