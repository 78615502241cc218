"""For each drop-in, a function with its signature that gives a kernel's answer, or None to leave the call to torch."""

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
# A top-k orders all that lies between the k-th value and the nearer end, so it pays only near an end.
_MOST_SHARE_OF_KTH = 1 / 32


def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    axis: int | None = None,
) -> return_types.topk | None:
    dim = dim if axis is None else axis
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
    return None


def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False, axis: int | None = None
) -> return_types.sort | None:
    dim = dim if axis is None else axis
    if is_dynamo_compiling():
        if compiled.takes(input, [dim], [descending, stable]):
            return return_types.sort(torch.ops.bakeoff.sort(input, dim, descending))
    elif (
        (found := plan_for("sort", input, dim, descending))
        and isinstance(stable, bool | None)
        and (outputs := launch(found, input, found.dim, descending))
    ):
        return return_types.sort(Ranked.apply(input, found.dim, outputs) if is_tracked(input) else outputs)
    return None


def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False, axis: int | None = None
) -> Tensor | None:
    found = sort(input, dim, descending, stable=stable, axis=axis) if isinstance(stable, bool) else None
    return None if found is None else found[1]


def msort(input: Tensor) -> Tensor | None:
    found = sort(input, 0)
    return None if found is None else found[0]


def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, axis: int | None = None
) -> return_types.kthvalue | None:
    dim = dim if axis is None else axis
    if is_dynamo_compiling() or type(input) not in PLAIN or type(keepdim) is not bool:
        return None
    nearer = nearer_end(input, k, dim)
    if nearer is None or (found := topk(input, nearer[0], dim, nearer[1])) is None:
        return None
    last = (output.narrow(dim, -1, 1) if keepdim else output.select(dim, -1) for output in found)
    values, indices = (output.clone(memory_format=torch.contiguous_format) for output in last)
    return return_types.kthvalue((values, indices))


def nearer_end(x: Tensor, k: object, dim: object) -> tuple[int, bool] | None:
    """The k and `largest` of the top-k whose last winner is the k-th smallest. None if k is far from both ends."""
    if type(k) is not int or type(dim) is not int or x.is_nested or not -x.ndim <= dim < x.ndim:
        return None
    count, largest = min((k, False), (x.shape[dim] + 1 - k, True))
    return (count, largest) if 0 < count <= _MOST_SHARE_OF_KTH * x.shape[dim] else None


def sum(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool | None = None,
) -> Tensor | None:
    dims: Any = dim if axis is None else axis
    keepdim = keepdim if keepdims is None else keepdims
    if (
        dtype is None
        and not is_dynamo_compiling()  # the compiler can fuse torch's
        and (found := plan_for("sum", input, dims if type(dims) is int else _only(dims)))
        and type(keepdim) is bool
        and not torch._C._is_any_autocast_enabled()  # which may widen the result
        and (total := launch(found, input, found.dim)) is not None
    ):
        total = total.unsqueeze(found.dim).detach() if keepdim else total  # torch's result is not a view
        return Summed.apply(input, found.dim, keepdim, (total,)) if is_tracked(input) else total
    return None


def _only(dims: object) -> object:
    return dims[0] if isinstance(dims, tuple | list) and len(dims) == 1 else None


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor | None:
    if (
        not is_dynamo_compiling()
        and type(index) in PLAIN
        and (found := plan_for("index_select", input, dim, index.numel()))
        and index.dtype in _INDEX_TYPES
        and (index.ndim, index.device, index.layout) == (1, input.device, torch.strided)
        and (selected := launch(found, input, found.dim, index.long().contiguous().resolve_neg())) is not None
    ):
        return Selected.apply(input, found.dim, index, (selected,)) if is_tracked(input) else selected
    return None
