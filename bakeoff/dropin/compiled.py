"""Top-k and sort as torch operators, which torch.compile keeps whole. The choice is made when they run, so sizes may
be dynamic. Eager calls do not come through here, which would cost them several microseconds."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bakeoff.dropin.choice import choice_for
from bakeoff.dropin.gradients import remember_ranking, unranked
from bakeoff.dropin.launch import launch
from bakeoff.dropin.planning import PLAIN
from bakeoff.harness.common.internals import is_exporting, is_under_forward_ad, is_under_functorch


def takes(x: Any, numbers: list[Any], flags: list[Any]) -> bool:
    """An exported program must run without bakeoff, and the operators have no rules for vmap or forward-mode AD."""
    return (
        type(x) in PLAIN
        and not (is_exporting() or is_under_functorch() or is_under_forward_ad())
        and all(isinstance(number, (int, torch.SymInt)) and not isinstance(number, bool) for number in numbers)
        and all(isinstance(flag, bool) for flag in flags)
    )


def _define(op: str, parameters: str, dim_at: int, by_torch: Callable[..., Any]) -> None:
    def like_torch(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        values, indices = by_torch(x, *arguments)
        return values.contiguous(), indices.contiguous()

    def run(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        choice = None if torch.are_deterministic_algorithms_enabled() else choice_for(op, x, *arguments)
        return (choice and launch(choice, x)) or like_torch(x, *arguments)

    def remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        remember_ranking(ctx, inputs[0], inputs[1 + dim_at], output[1])

    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return unranked(ctx, gradient), *[None] * len(parameters.split(","))

    name = f"bakeoff::{op}"
    torch.library.define(name, f"(Tensor x, {parameters}) -> (Tensor, Tensor)", tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(name, "default", run)
    torch.library.register_fake(name, like_torch)
    torch.library.register_autograd(name, backward, setup_context=remember)


_define("topk", "SymInt k, int dim, bool largest, bool sorted", 1, torch.topk)
_define(
    "sort", "int dim, bool descending", 0, lambda x, dim, down: torch.sort(x, dim=dim, descending=down, stable=True)
)
