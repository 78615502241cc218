"""The drop-ins. Each hands torch every call that no kernel takes, so errors are torch's own.

They call the overload that the same arguments would reach in torch: sparse tensors and exporters lack some others.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, return_types

from bakeoff.dropin import attempts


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
    found = attempts.topk(input, k, dim, largest, sorted)
    return torch.topk(input, k, dim, largest, sorted) if found is None else found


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
    if (found := attempts.sort(input, dim, descending, stable=stable)) is not None:
        return found
    if stable is False:
        return torch.sort(input, dim, descending)
    return torch.sort(input, dim=dim, descending=descending, stable=stable)


def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False, axis: int | None = None
) -> Tensor:
    """`torch.argsort`, by the tables of sort."""
    dim = dim if axis is None else axis
    if (found := attempts.argsort(input, dim, descending, stable=stable)) is not None:
        return found
    if stable is False:
        return torch.argsort(input, dim, descending)
    return torch.argsort(input, dim=dim, descending=descending, stable=stable)


def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.msort`, by the tables of sort."""
    if out is not None:
        return torch.msort(input, out=out)
    found = attempts.msort(input)
    return torch.msort(input) if found is None else found


def kthvalue(
    input: Tensor,
    k: int,
    dim: int = -1,
    keepdim: bool = False,
    *,
    out: tuple[Tensor, Tensor] | None = None,
    axis: int | None = None,
) -> return_types.kthvalue:
    """`torch.kthvalue`, by the tables of top-k. Among equal values, another index than torch's may be chosen."""
    dim = dim if axis is None else axis
    if out is not None:
        return torch.kthvalue(input, k, dim, keepdim, out=out)
    found = attempts.kthvalue(input, k, dim, keepdim)
    return torch.kthvalue(input, k, dim, keepdim) if found is None else found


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
    if dims is None and keepdim is False and out is None:
        return torch.sum(input, dtype=dtype)
    if out is not None or dtype is not None:
        return torch.sum(input, dims, keepdim, dtype=dtype, out=out)
    if (found := attempts.sum(input, dims, keepdim)) is not None:
        return found
    return torch.sum(input, dims) if keepdim is False else torch.sum(input, dims, keepdim)


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.index_select`. An index out of range is never followed."""
    if out is not None:
        return torch.index_select(input, dim, index, out=out)
    found = attempts.index_select(input, dim, index)
    return torch.index_select(input, dim, index) if found is None else found
