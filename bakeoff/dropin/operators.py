"""torch's operators that a kernel can answer, as calls of the built-in ops. Autograd has been dealt with above them.

They also stand for what torch builds on them: argsort, msort, embedding and multinomial, among others.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bakeoff.dropin.choice import choice_for
from bakeoff.dropin.launch import launch
from bakeoff.dropin.order_statistics import median_call, quantile_by_selection, quantile_call
from bakeoff.dropin.planning import PLAIN, Choice

aten = torch.ops.aten


class Operator(NamedTuple):
    """Both functions take the operator's own arguments. Arguments that have their default value are not passed."""

    op: str
    overload: Any
    describe: Callable[..., tuple[Any, ...] | None]  # the op's arguments, or None if no kernel takes the call
    answer: Callable[..., Any]  # its first argument is the choice
    # Without it, every call would reach Python, which costs a quick operator more than it gains. And none would reach
    # an operator that torch composes of others.
    needs_native_code: bool = False


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return x, k, dim, largest, sorted


def _launched(choice: Choice, x: Tensor, *_: Any) -> Any:
    return launch(choice, x)


def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return x, k, dim, False, False


def _answer_along_a_dim(choice: Choice, x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    outputs = launch(choice, x)
    return outputs if outputs is None or keepdim else (outputs[0].squeeze_(dim), outputs[1].squeeze_(dim))


def _answer_kthvalue(choice: Choice, x: Tensor, k: int, *others: Any) -> Any:
    return _answer_along_a_dim(choice, x, *others)


def _answer_whole(choice: Choice, x: Tensor) -> Any:
    outputs = launch(choice, x.view(-1))
    return outputs and outputs[0].squeeze_(0)


def _answer_quantile(choice: Choice, *arguments: Any, **named: Any) -> Any:
    return quantile_by_selection(*arguments, **named)


def _sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> tuple[Any, ...]:
    return x, dim, descending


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
    return (x, dims[0]) if dims and len(dims) == 1 and dtype is None else None


def _answer_sum(choice: Choice, x: Tensor, dims: list[int], keepdim: bool = False) -> Any:
    total = launch(choice, x)
    return total.unsqueeze_(choice.dim) if keepdim and total is not None else total


_median, _nanmedian = partial(median_call, True), partial(median_call, False)
OPERATORS: dict[str, Operator] = {
    "topk": Operator("topk", aten.topk.default, _topk, _launched),
    "kthvalue": Operator("kthvalue", aten.kthvalue.default, _kthvalue, _answer_kthvalue),
    "median": Operator("kthvalue", aten.median.dim, _median, _answer_along_a_dim),
    "median of all": Operator("kthvalue", aten.median.default, _median, _answer_whole),
    "nanmedian": Operator("kthvalue", aten.nanmedian.dim, _nanmedian, _answer_along_a_dim),
    "nanmedian of all": Operator("kthvalue", aten.nanmedian.default, _nanmedian, _answer_whole),
    "quantile": Operator("kthvalue", aten.quantile.scalar, quantile_call, _answer_quantile, needs_native_code=True),
    "quantiles": Operator("kthvalue", aten.quantile.default, quantile_call, _answer_quantile, needs_native_code=True),
    "sort": Operator("sort", aten.sort.stable, _sort, _answer_sort),
    "sum": Operator("sum", aten.sum.dim_IntList, _sum, _answer_sum, needs_native_code=True),
    "cumsum": Operator(
        "cumsum",
        aten.cumsum.default,
        lambda x, dim, dtype=None: (x, dim) if dtype is None else None,
        _launched,
        needs_native_code=True,
    ),
    "index_select": Operator(
        "index_select",
        aten.index_select.default,
        lambda x, dim, index: (x, dim, index) if type(index) in PLAIN else None,
        lambda choice, x, dim, index: launch(choice, x, index),
        needs_native_code=True,
    ),
}
