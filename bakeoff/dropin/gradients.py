"""Gives a kernel's outputs the gradients of torch's op. The formulas are differentiable in their turn.

The outputs arrive in a tuple, so that autograd does not take them for inputs. They leave detached, since autograd
forbids in-place changes to a view that a Function returns.
"""

from typing import Any

import torch
from torch import Tensor


class Ranked(torch.autograd.Function):
    """The gradient of top-k and sort."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, outputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        values, indices = outputs[0].detach(), outputs[1].detach()
        remember_ranking(ctx, x, dim, indices)
        return values, indices

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return unranked(ctx, gradients[0]), None, None


def remember_ranking(ctx: Any, x: Tensor, dim: int, indices: Tensor) -> None:
    ctx.shape, ctx.dim = x.shape, dim
    ctx.mark_non_differentiable(indices)
    ctx.save_for_backward(indices)


def unranked(ctx: Any, gradient: Tensor) -> Tensor:
    return gradient.new_zeros(ctx.shape).scatter(ctx.dim, ctx.saved_tensors[0], gradient)


class Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, keepdim: bool, outputs: tuple[Tensor]) -> Tensor:
        ctx.shape, ctx.dim, ctx.keepdim = x.shape, dim, keepdim
        return outputs[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return (gradients[0] if ctx.keepdim else gradients[0].unsqueeze(ctx.dim)).expand(ctx.shape), None, None, None


class Scanned(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, outputs: tuple[Tensor]) -> Tensor:
        ctx.dim = dim
        return outputs[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0].flip(ctx.dim).cumsum(ctx.dim).flip(ctx.dim), None, None


class SharedByEquals(torch.autograd.Function):
    """The gradient of a whole tensor's median, which all the elements of that value share."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, outputs: tuple[Tensor]) -> Tensor:
        ctx.save_for_backward(x, value := outputs[0].detach())
        return value

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        x, value = ctx.saved_tensors
        is_equal = (x == value) | (x.isnan() & value.isnan())
        return is_equal * (gradients[0] / is_equal.sum()), None


class Selected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, index: Tensor, outputs: tuple[Tensor]) -> Tensor:
        ctx.shape, ctx.dim = x.shape, dim
        ctx.save_for_backward(index)
        return outputs[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        spread = gradients[0].new_zeros(ctx.shape).index_add(ctx.dim, ctx.saved_tensors[0], gradients[0])
        return spread, None, None, None
