"""The four drop-ins. Each hands torch every call that no kernel takes, so errors are torch's own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, return_types
from torch.compiler import is_dynamo_compiling

from bakeoff.dropin import compiled
from bakeoff.dropin.choice import PLAIN, plan_for
from bakeoff.dropin.gradients import Ranked, Selected, Summed, is_tracked
from bakeoff.dropin.launch import launch

_INDEX_TYPES = (torch.int64, torch.int32)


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
    """`torch.topk`. Among equal values, other indices than torch's may be chosen."""
    dim = dim if axis is None else axis
    if out is not None:
        return torch.topk(input, k, dim, largest, sorted, out=out)
    if is_dynamo_compiling():
        if compiled.takes(input, [k, dim], [largest, sorted]):
            return return_types.topk(torch.ops.bakeoff.topk(input, k, dim, largest, sorted))
    # Unsorted winners come in the order in which threads find them.
    elif (
        (found := plan_for("topk", input, k, dim, largest, sorted))
        and (sorted or not torch.are_deterministic_algorithms_enabled())
        and (outputs := launch(found, input, k, found.dim, largest, sorted))
    ):
        return return_types.topk(Ranked.apply(input, found.dim, outputs) if is_tracked(input) else outputs)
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
    """`torch.sort`. Our kernels are stable even where that is not asked for."""
    dim = dim if axis is None else axis
    if out is not None:
        return torch.sort(input, dim=dim, descending=descending, stable=stable, out=out)
    if is_dynamo_compiling():
        if compiled.takes(input, [dim], [descending, stable]):
            return return_types.sort(torch.ops.bakeoff.sort(input, dim, descending))
    elif (
        (found := plan_for("sort", input, dim, descending))
        and isinstance(stable, bool | None)
        and (outputs := launch(found, input, found.dim, descending))
    ):
        return return_types.sort(Ranked.apply(input, found.dim, outputs) if is_tracked(input) else outputs)
    return torch.sort(input, dim=dim, descending=descending, stable=stable)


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
    """`torch.sum`. Our kernels take sums over one dim, and may round differently."""
    dims: Any = dim if axis is None else axis
    keepdim = keepdim if keepdims is None else keepdims
    if out is not None or dtype is not None:
        return torch.sum(input, dims, keepdim, dtype=dtype, out=out)
    if (
        not is_dynamo_compiling()  # the compiler can fuse torch's
        and (found := plan_for("sum", input, dims if type(dims) is int else _only(dims)))
        and type(keepdim) is bool
        and not torch._C._is_any_autocast_enabled()  # which may widen the result
        and (total := launch(found, input, found.dim)) is not None
    ):
        total = total.unsqueeze(found.dim) if keepdim else total
        return Summed.apply(input, found.dim, keepdim, (total,)) if is_tracked(input) else total
    return torch.sum(input, dims) if keepdim is False else torch.sum(input, dims, keepdim)


def _only(dims: object) -> object:
    return dims[0] if isinstance(dims, tuple | list) and len(dims) == 1 else None


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.index_select`. An index out of range is never followed."""
    if out is not None:
        return torch.index_select(input, dim, index, out=out)
    if (
        not is_dynamo_compiling()
        and type(index) in PLAIN
        and (found := plan_for("index_select", input, dim, index.numel()))
        and index.dtype in _INDEX_TYPES
        and (index.ndim, index.device, index.layout) == (1, input.device, torch.strided)
        and (selected := launch(found, input, found.dim, index.long().contiguous().resolve_neg())) is not None
    ):
        return Selected.apply(input, found.dim, index, (selected,)) if is_tracked(input) else selected
    return torch.index_select(input, dim, index)
