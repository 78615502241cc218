"""The drop-ins. Each hands torch every call that no kernel takes, so errors are torch's own.

They call the overload that the same arguments would reach in torch: sparse tensors and exporters lack some others.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, return_types
from torch.compiler import is_dynamo_compiling

from bakeoff.dropin import compiled
from bakeoff.dropin.choice import choice_for
from bakeoff.dropin.gradients import Ranked, Scanned, Selected, Summed
from bakeoff.dropin.launch import launch
from bakeoff.harness.common.internals import is_under_autocast


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: tuple[Tensor, Tensor] | None = None,
    axis: int | None = None,
) -> return_types.topk:
    """`torch.topk`. Among equal values, other indices than torch's may be chosen.

    values, indices = bakeoff.topk(logits, 50)
    """
    dim = dim if axis is None else axis
    if out is not None:
        return torch.topk(input, k, dim, largest, sorted, out=out)
    if is_dynamo_compiling():
        if compiled.takes(input, [k, dim], [largest, sorted]):
            return return_types.topk(torch.ops.bakeoff.topk(input, k, dim, largest, sorted))
    elif (choice := choice_for("topk", input, k, dim, largest, sorted)) and (outputs := launch(choice, input)):
        if input.requires_grad and is_grad_enabled():
            outputs = Ranked.apply(input, choice.dim, outputs)
        return return_types.topk(outputs)
    return torch.topk(input, k, dim, largest, sorted)


def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = False,
    out: tuple[Tensor, Tensor] | None = None,
    axis: int | None = None,
) -> return_types.sort:
    """`torch.sort`. Our kernels are stable even where that is not asked for.

    values, indices = bakeoff.sort(scores, descending=True)
    """
    dim = dim if axis is None else axis
    if out is not None:
        return torch.sort(input, dim=dim, descending=descending, stable=stable, out=out)
    if outputs := _sorted(input, dim, descending, stable):
        return return_types.sort(outputs)
    if stable is False:
        return torch.sort(input, dim, descending)
    return torch.sort(input, dim=dim, descending=descending, stable=stable)


def _sorted(x: Tensor, dim: int, descending: bool, stable: object) -> tuple[Tensor, Tensor] | None:
    if is_dynamo_compiling():
        return torch.ops.bakeoff.sort(x, dim, descending) if compiled.takes(x, [dim], [descending, stable]) else None
    if (choice := choice_for("sort", x, dim, descending)) and (stable is None or type(stable) is bool):
        outputs = launch(choice, x)
        return Ranked.apply(x, choice.dim, outputs) if outputs and x.requires_grad and is_grad_enabled() else outputs
    return None


def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False, axis: int | None = None
) -> Tensor:
    """`torch.argsort`, by the tables of sort.

    order = bakeoff.argsort(scores, descending=True)
    """
    dim = dim if axis is None else axis
    if stable is not None and (outputs := _sorted(input, dim, descending, stable)):
        return outputs[1]
    if stable is False:
        return torch.argsort(input, dim, descending)
    return torch.argsort(input, dim=dim, descending=descending, stable=stable)


def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.msort`, by the tables of sort.

    columns_in_order = bakeoff.msort(x)
    """
    if out is not None:
        return torch.msort(input, out=out)
    outputs = _sorted(input, 0, False, False)
    return outputs[0] if outputs else torch.msort(input)


def sum(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool | None = None,
) -> Tensor:
    """`torch.sum`. Our kernels take sums over one dim, and may round differently.

    totals = bakeoff.sum(x, 0)
    """
    dims: Any = dim if axis is None else axis
    keepdim = keepdim if keepdims is None else keepdims
    if dims is None and keepdim is False and out is None:
        return torch.sum(input, dtype=dtype)
    if out is not None or dtype is not None:
        return torch.sum(input, dims, keepdim, dtype=dtype, out=out)
    if (
        not is_dynamo_compiling()  # the compiler can fuse torch's
        and (choice := choice_for("sum", input, dims if type(dims) is int else _only_one(dims)))
        and type(keepdim) is bool
        and not is_under_autocast()  # which may widen the result
        and (total := launch(choice, input)) is not None
    ):
        total = total.unsqueeze_(choice.dim) if keepdim else total
        if input.requires_grad and is_grad_enabled():
            return Summed.apply(input, choice.dim, keepdim, (total,))
        return total
    return torch.sum(input, dims) if keepdim is False else torch.sum(input, dims, keepdim)


def cumsum(
    input: Tensor,
    dim: int | None = None,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """`torch.cumsum`. Our kernels may round differently, and give the same bits on every call.

    totals = bakeoff.cumsum(x, 0)
    """
    along: Any = dim if axis is None else axis
    if (
        out is None
        and dtype is None
        and not is_dynamo_compiling()
        and (choice := choice_for("cumsum", input, along))
        and not is_under_autocast()  # which may widen the result
        and (totals := launch(choice, input)) is not None
    ):
        return Scanned.apply(input, choice.dim, (totals,)) if input.requires_grad and is_grad_enabled() else totals
    return torch.cumsum(input, along, dtype=dtype, out=out)


def _only_one(dims: object) -> object:
    return dims[0] if isinstance(dims, tuple | list) and len(dims) == 1 else None


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.index_select`. An index out of range is never followed.

    rows = bakeoff.index_select(table, 0, ids)
    """
    if out is not None:
        return torch.index_select(input, dim, index, out=out)
    if (
        not is_dynamo_compiling()
        and (choice := choice_for("index_select", input, dim, index))
        and (selected := launch(choice, input, index)) is not None
    ):
        if input.requires_grad and is_grad_enabled():
            return Selected.apply(input, choice.dim, index, (selected,))
        return selected
    return torch.index_select(input, dim, index)
