"""Runs a reference with chosen values in place of its random numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bakeoff.harness.common.generators import own_generators, random_state
from bakeoff.harness.common.internals import parameters_of
from bakeoff.harness.ops.oracle.operators import is_selection, name_of
from bakeoff.harness.ops.oracle.widening import Reference
from bakeoff.harness.ops.reference.operator_mode import OperatorMode

_FROM_A_UNIFORM = ("bernoulli", "native_dropout", "rand", "rand_like", "randint", "randint_like", "random", "uniform")


def _named(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((parameter.name for parameter in parameters_of(operator)), args, strict=False)) | kwargs


class Uniforms(OperatorMode):
    """Every uniform number is replaced by `level`, from 0 to 1. With None, each is replaced by 0 or by 1."""

    def __init__(self, level: float | None) -> None:
        super().__init__()
        self._level = level

    def run(self, run: Reference, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Raises ValueError if the reference draws in some other way too."""
        self._device = inputs[0].device
        self._coins = torch.Generator().manual_seed(int(torch.randint(2**31, (), device="cpu")))
        before = random_state(self._device)
        with sdpa_kernel(SDPBackend.MATH), self:
            results = run(inputs)
        if random_state(self._device) != before:
            raise ValueError("it draws numbers that cannot be chosen")
        return results

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = name_of(operator)
        if name not in _FROM_A_UNIFORM or kwargs.get("generator"):
            return operator(*args, **kwargs)
        given = _named(operator, args, kwargs)
        with own_generators(self._device):
            result = operator(*args, **kwargs)
        if name == "native_dropout":
            if given["train"] is False:
                return result
            is_kept = self._levels(result[1]) < 1 - given["p"]
            return given["input"] * is_kept * (1 / (1 - given["p"]) if given["p"] < 1 else 0), is_kept
        if name == "bernoulli":
            return result.copy_(self._levels(result) < given.get("p", 0.5 if result is args[0] else args[0]))
        low, high = given.get("from", given.get("low", 0)), given.get("to", given.get("high"))
        if name in ("rand", "rand_like", "uniform"):
            below_one = 1 - max(torch.finfo(result.dtype).eps, torch.finfo(torch.float32).eps) / 2
            return result.copy_(low + self._levels(result).clamp(max=below_one) * ((1 if high is None else high) - low))
        if high is None:
            raise ValueError("it draws from the whole range of a dtype")
        return result.copy_(low + (self._levels(result) * (high - low)).floor())

    def _levels(self, like: Tensor) -> Tensor:
        if self._level is None:
            levels = torch.randint(2, like.shape, generator=self._coins, device="cpu", dtype=torch.float64)
        else:
            levels = torch.full(like.shape, self._level, dtype=torch.float64, device=like.device)
        return levels.to(like.device).clamp(max=math.nextafter(1, 0))


class Categoricals(OperatorMode):
    """Records each `multinomial`, and has it choose from all its places, whatever their probabilities.

    `orders` has the indices of the sort that went before each, if they are of its shape. `selects` says if any did.
    """

    def __init__(self) -> None:
        super().__init__()
        self.probabilities: list[Tensor] = []
        self.choices: list[Tensor] = []
        self.orders: list[Tensor | None] = []
        self.selects = False
        self._order: Tensor | None = None

    def on_operator(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if is_selection(operator):
            self.selects, self._order = True, result[-1] if isinstance(result, tuple) else result
        elif name_of(operator) == "multinomial":
            places = args[0].shape[-1]
            self.probabilities.append(args[0].detach().reshape(-1, places).clone())
            self.choices.append(result.random_(places).reshape(-1, result.shape[-1]).clone())
            fits = self._order is not None and self._order.shape == args[0].shape
            self.orders.append(self._order.reshape(-1, places).clone() if fits and self._order is not None else None)
        return result
