"""torch's operators that a kernel can answer, as calls of the built-in ops. Autograd has been dealt with above them.

They also stand for what torch builds on them: argsort, msort, embedding, multinomial and quantile, among others.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bakeoff.dropin.choice import choice_for
from bakeoff.dropin.launch import launch, launch_kth
from bakeoff.dropin.planning import PLAIN, Choice

aten = torch.ops.aten


class Operator(NamedTuple):
    """Both functions take the operator's own arguments. Arguments that have their default value are not passed."""

    op: str
    overload: Any
    describe: Callable[..., tuple[Any, ...] | None]  # the arguments to choose by, or None if no kernel takes the call
    answer: Callable[..., Any]  # its first argument is the choice
    # Whether torch's operator is mostly so quick that intercepting every call in Python would cost more than it gains.
    is_cheap: bool = False


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return k, dim, largest, sorted


def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return k, dim, keepdim


def _answer_kthvalue(choice: Choice, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    outputs = launch_kth(choice, x)
    return outputs if outputs is None or keepdim else (outputs[0].squeeze_(dim), outputs[1].squeeze_(dim))


def _sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> tuple[Any, ...]:
    return dim, descending


def _answer_sort(choice: Choice, x: Tensor, **_: Any) -> Any:
    """torch's results lie in memory as its input does. Seen with their dims in that order, they are contiguous."""
    like = None if x.is_contiguous() else torch.empty_like(x, dtype=torch.uint8)
    if like is None or like.is_contiguous():
        return launch(choice, x)
    order = sorted(range(x.ndim), key=like.stride, reverse=True)
    permuted = x.permute(order)
    if direct := choice_for("sort", permuted, order.index(choice.dim), choice.arguments[1]):
        outputs = launch(direct, permuted)
        return outputs and tuple(output.as_strided_(x.shape, like.stride()) for output in outputs)
    outputs = launch(choice, x)
    return outputs and tuple(torch.empty_like(like, dtype=output.dtype).copy_(output) for output in outputs)


def _sum(x: Tensor, dims: list[int] | None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    return (dims[0],) if dims and len(dims) == 1 and dtype is None else None


def _answer_sum(choice: Choice, x: Tensor, dims: list[int], keepdim: bool = False) -> Any:
    total = launch(choice, x)
    return total.unsqueeze_(choice.dim) if keepdim and total is not None else total


OPERATORS = {
    "topk": Operator("topk", aten.topk.default, _topk, lambda choice, x, *_: launch(choice, x)),
    "kthvalue": Operator("topk", aten.kthvalue.default, _kthvalue, _answer_kthvalue),
    "sort": Operator("sort", aten.sort.stable, _sort, _answer_sort),
    "sum": Operator("sum", aten.sum.dim_IntList, _sum, _answer_sum, is_cheap=True),
    "index_select": Operator(
        "index_select",
        aten.index_select.default,
        lambda x, dim, index: (dim, index) if type(index) in PLAIN else None,
        lambda choice, x, dim, index: launch(choice, x, index),
        is_cheap=True,
    ),
}
