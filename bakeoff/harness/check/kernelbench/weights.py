"""Gives a model other weights while its `__init__` runs, so that whatever it derives from them follows.

A weight is known by its seeded initial value. One that starts as a constant, as a norm's scale does, is known by its
name or its order among the parameters.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)

from bakeoff.harness.common.internals import tree_leaves
from bakeoff.harness.ops.oracle.operators import name_of
from bakeoff.harness.ops.reference.operator_mode import OperatorMode

Weights = Mapping[str, Tensor]

_STATISTICS = ("running_mean", "running_var")
# For a weight whose elements all start equal.
_SPREAD_OF_CONSTANTS = 0.25
_MOST_GAIN = math.sqrt(6)
# The operators that write their first argument without reading it.
_INITIALISERS = ("copy", "fill", "normal", "uniform", "zero")
_LEADING = 4  # so many elements tell most tensors apart


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Its parameters, and its norms' statistics. Other buffers are masks and tables, which belong to the function."""
    statistics = {name: x for name, x in model.named_buffers() if name.endswith(_STATISTICS)}
    held = dict(model.named_parameters()) | statistics
    return {name: x.detach() for name, x in held.items() if x.is_floating_point() and x.numel()}


def randomised(initial: Weights, *, amplified: bool) -> dict[str, Tensor]:
    """Random weights. Each keeps its mean and its spread, so that the activations keep their size.

    With torch's initial spreads, a layer passes on a sixth of its input's variance, and in a deep model a fault in an
    early layer fades away. `amplified` matrices and filters have the spread that keeps the variance through a ReLU,
    and biases are large enough to show beside them.
    """
    weights = {}
    for seed, (name, weight) in enumerate(initial.items()):
        noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(seed), device="cpu").to(weight)
        spread = weight.std(correction=0).item()
        if amplified and spread:
            wanted = min(math.sqrt(2 / weight[0].numel()), _MOST_GAIN * spread)
            spread = max(spread, wanted if weight.ndim > 1 else _SPREAD_OF_CONSTANTS)
        noise.mul_(spread or _SPREAD_OF_CONSTANTS)
        weights[name] = noise.exp_() if name.endswith("running_var") else noise.add_(weight.mean())
    return weights


class Matching(NamedTuple):
    """Where a module has the model's weights, besides those that their values give away."""

    constants: dict[int, str]  # by the number of the module's parameter or buffer, in the order of registering
    copied: dict[str, str]  # by its name, each of its weights that starts with other values than the model's
    found: set[str]
    spare_sizes: set[int]  # of the floats that it holds, and that are no weights or derived from any
    derives: bool  # whether its `__init__` reads a weight
    alike: list[tuple[int, int]]  # pairs of `constants` that only their order has told apart

    def swapped(self, one: int, other: int) -> "Matching":
        return self._replace(constants=self.constants | {one: self.constants[other], other: self.constants[one]})


class Construction(OperatorMode):
    """A weight that has its `initial` value gets its `new` one, before `__init__` reads it or else at the end."""

    def __init__(self, initial: Weights, new: Weights, constants: Mapping[int, str]) -> None:
        super().__init__()
        self._initial, self._new, self._places = initial, new, constants
        self._constant = {
            name: value for name, x in initial.items() if (value := _constant_of(x.flatten())) is not None
        }
        varied = reversed([name for name in initial if name not in self._constant])
        self._by_start = {_start_of(initial[name].flatten()): name for name in varied}
        self._registered: list[Tensor] = []
        self._values: defaultdict[int, set[float]] = defaultdict(set)  # the constants that each of those has held
        self._found: set[str] = set()
        # By storage. Holding the tensors keeps their addresses from being used again.
        self._known: dict[int, Tensor] = {}
        self._derived: dict[int, Tensor] = {}

    def __call__(self, make: Callable[[], nn.Module]) -> nn.Module:
        def note(module: nn.Module, name: str, x: Tensor | None) -> None:
            if x is not None and x.is_floating_point() and not any(x is other for other in self._registered):
                self._registered.append(x)

        with register_module_parameter_registration_hook(note), register_module_buffer_registration_hook(note), self:
            module = make()
        self._held = {name: x for name, x in _held(module) if x.is_floating_point()}
        for x in (*self._registered, *self._held.values()):
            self._before_reading(x)
        return module

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor) and _has_memory(x)]
        if tensors and name_of(operator) in _INITIALISERS:
            for number in self._numbers_of(tensors.pop(0)):
                self._values[number].clear()
        reads_a_weight = any([self._before_reading(x) for x in tensors])  # noqa: C419 - each one must be seen
        result = operator(*args, **kwargs)
        if reads_a_weight and not operator.is_view:
            read = set(map(_storage, tensors))
            results = (x for x in tree_leaves(result) if isinstance(x, Tensor) and _has_memory(x))
            self._derived |= {_storage(x): x for x in results if _storage(x) not in read}
        return result

    def matching(self) -> Matching:
        """Call it after the construction."""
        names = {id(x): name for name, x in reversed(self._held.items())}
        free = {number: x for number, x in enumerate(self._registered) if _storage(x) not in self._known}
        constants: dict[int, str] = {}
        for is_alike in (
            lambda name, x: names.get(id(x)) == name,
            lambda name, x: names.get(id(x), "").rpartition(".")[2] == name.rpartition(".")[2],
            lambda name, x: isinstance(x, nn.Parameter) and not name.endswith(_STATISTICS),
        ):
            for name in (name for name in self._constant if name not in constants.values()):
                fitting = (n for n, x in free.items() if self._constant[name] in self._values[n] and is_alike(name, x))
                if (
                    n := next((n for n in fitting if free[n].numel() == self._initial[name].numel()), None)
                ) is not None:
                    constants[n] = name
                    del free[n]
        unmatched = {names[id(x)]: x for x in free.values() if id(x) in names and _storage(x) not in self._derived}
        copied = self._by_name_and_shape({n: x for n, x in unmatched.items() if isinstance(x, nn.Parameter)})
        taken = {*self._known, *self._derived, *(_storage(self._registered[number]) for number in constants)}
        spare = {x.numel() for name, x in self._held.items() if _storage(x) not in taken and name not in copied}
        found = {*self._found, *constants.values(), *copied.values()}
        guessed = {n: name for n, name in constants.items() if names.get(id(self._registered[n])) != name}
        kinds = {n: (self._constant[name], self._initial[name].numel()) for n, name in guessed.items()}
        alike = [(one, other) for one, other in combinations(guessed, 2) if kinds[one] == kinds[other]]
        return Matching(constants, copied, found, spare, bool(self._derived), alike)

    def _by_name_and_shape(self, parameters: Mapping[str, Tensor]) -> dict[str, str]:
        """For a module that draws its initial values in another way than the model does."""
        left = [name for name in self._initial if name not in (*self._found, *self._constant)]
        pairs = {
            name: name for name in left if name in parameters and parameters[name].shape == self._initial[name].shape
        }
        for name, x in parameters.items():
            fitting = (own for own in left if own not in pairs.values() and self._initial[own].shape == x.shape)
            if name not in pairs and (own := next(fitting, None)):
                pairs[name] = own
        return pairs

    def _before_reading(self, x: Tensor) -> bool:
        """Returns whether it is a weight, or derived from one."""
        if not (x.is_floating_point() and _has_memory(x)) or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
            return False
        memory, numbers = x.new_empty(0).detach().set_(x.untyped_storage()), self._numbers_of(x)
        name = self._by_start.get(_start_of(memory)) if memory.is_cpu else None
        if name and torch.equal(memory, self._initial[name].flatten()):
            self._found.add(name)
            self._known[_storage(x)] = x
        elif numbers and _storage(x) not in self._derived and (value := _constant_of(memory)) is not None:
            self._values[numbers[0]].add(value)
            name = self._places.get(numbers[0])
            name = name if name and self._constant[name] == value else None
        else:
            name = None
        if name and name in self._new:
            memory.copy_(self._new[name].flatten())
        return bool(numbers) or _storage(x) in self._known or _storage(x) in self._derived

    def _numbers_of(self, x: Tensor) -> list[int]:
        storage = _storage(x)
        return [number for number, other in enumerate(self._registered) if _storage(other) == storage]


def _has_memory(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_meta and not nn.parameter.is_lazy(x) and x.numel() > 0


def _storage(x: Tensor) -> int:
    return x.untyped_storage().data_ptr() if _has_memory(x) else 0


def _start_of(flat: Tensor) -> tuple[Any, ...]:
    return len(flat), flat.dtype, *flat[:_LEADING].tolist(), flat[-1].item()


def _constant_of(flat: Tensor) -> float | None:
    first, *others = flat[:_LEADING].tolist()
    return first if all(other == first for other in others) and bool((flat == first).all()) else None


def _held(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from model.named_parameters()
    yield from model.named_buffers()
    of_any_module = vars(nn.Module())
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            leaves = enumerate(tree_leaves(value) if name not in of_any_module else ())
            yield from ((f"{prefix}.{name}[{at}]", x) for at, x in leaves if isinstance(x, Tensor))
