"""The drop-ins that rest on the k-th value. Among equal values, another index than torch's may be chosen."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, return_types
from torch.compiler import is_dynamo_compiling

from bakeoff.dropin.choice import choice_for
from bakeoff.dropin.gradients import Ranked, SharedByEquals
from bakeoff.dropin.launch import is_watched, launch
from bakeoff.dropin.planning import PLAIN

# A call of the op: x, k, dim, nan_wins and skips_nan.
Call = tuple[Tensor, int, int, bool, bool]
Pair = tuple[Tensor, Tensor]

# Each quantile takes two selections, so torch's one sort is quicker for more.
_MOST_QUANTILES = 3
# Beyond this, float32 cannot hold a rank.
_LONGEST_FOR_QUANTILES = 2**24
_ROUNDINGS: dict[str, tuple[Callable[[Tensor], Tensor], ...]] = {
    "linear": (torch.floor, torch.ceil),
    "midpoint": (torch.floor, torch.ceil),
    "lower": (torch.floor,),
    "higher": (torch.ceil,),
    "nearest": (torch.round,),
}


def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Pair | None = None, axis: int | None = None
) -> return_types.kthvalue:
    """`torch.kthvalue`.

    third_smallest, index = bakeoff.kthvalue(x, 3)
    """
    dim = dim if axis is None else axis
    if out is None and not is_dynamo_compiling() and (pair := _selected((input, k, dim, False, False), keepdim)):
        return return_types.kthvalue(pair)
    return torch.kthvalue(input, k, dim, keepdim, out=out)


def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Pair | None = None, axis: int | None = None
) -> Any:
    """`torch.median`: the lower of two middle values, or NaN if there is one.

    values, indices = bakeoff.median(x, 0)
    """
    return _median("median", input, dim if axis is None else axis, keepdim, out)


def nanmedian(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Pair | None = None, axis: int | None = None
) -> Any:
    """`torch.nanmedian`: the median of what is not NaN.

    values, indices = bakeoff.nanmedian(x, 0)
    """
    return _median("nanmedian", input, dim if axis is None else axis, keepdim, out)


def _median(name: str, x: Tensor, dim: int | None, keepdim: bool, out: Pair | None) -> Any:
    is_whole = dim is None and keepdim is False and out is None
    call = median_call(name == "median", x, dim) if out is None and not is_dynamo_compiling() else None
    if call and is_whole and (pair := _selected(call, False, has_gradient=False)):
        return SharedByEquals.apply(x, pair[:1]) if x.requires_grad and is_grad_enabled() else pair[0]
    if call and dim is not None and (pair := _selected(call, keepdim)):
        return getattr(return_types, name)(pair)
    return getattr(torch, name)(x) if is_whole else getattr(torch, name)(x, dim, keepdim, out=out)


def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """`torch.quantile`, with no sort for up to three values of `q`.

    threshold = bakeoff.quantile(x, 0.99)
    """
    dim = dim if axis is None else axis
    if out is None and not is_dynamo_compiling():
        result = quantile_by_selection(input, q, dim, keepdim, interpolation=interpolation)
        if result is not None:
            return result
    return torch.quantile(input, q, dim, keepdim, interpolation=interpolation, out=out)


def quantile_by_selection(
    x: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor | None:
    """None if torch is to answer. The arithmetic is torch's, so the bits are too."""
    call = quantile_call(x, q, dim, keepdim, interpolation=interpolation)
    if call is None or not choice_for("kthvalue", *call):
        return None
    rows, _, along, *flags = call
    ranks = torch.as_tensor(q, dtype=x.dtype, device="cpu") * (rows.shape[along] - 1)
    places = [rounding(ranks).reshape(-1).long().tolist() for rounding in _ROUNDINGS[interpolation]]
    pairs = {at: _selected((rows, at + 1, along, flags[0], flags[1]), keepdim) for at in {*places[0], *places[-1]}}
    values = {at: pair[0] for at, pair in pairs.items() if pair}
    if len(values) < len(pairs):
        return None
    weights = (ranks - ranks.floor()).reshape(-1).tolist() if interpolation == "linear" else [0.5] * len(places[0])
    ends = zip(places[0], places[-1], weights, strict=True)
    results = [values[low].lerp(values[high], weight) if len(places) > 1 else values[low] for low, high, weight in ends]
    shape = [1] * x.ndim if keepdim and dim is None else results[0].shape
    return torch.stack(results).view(-1, *shape) if ranks.ndim else results[0].view(shape)


def quantile_call(
    x: Any, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Call | None:
    """The call for about the first rank. Reading a `q` on a GPU would wait for the device."""
    if (along := _along(x, dim)) is None or x.dtype not in (torch.float32, torch.float64) or is_watched():
        return None
    if type(q) is Tensor and x.is_cpu and (q.device, q.dtype) == (x.device, x.dtype) and not q.requires_grad:
        shares = q.reshape(-1).tolist() if q.ndim < 2 and q.numel() <= _MOST_QUANTILES else []
    else:
        shares = [q] if type(q) in (float, int) else []
    n = along[0].shape[along[1]]
    is_valid = shares and all(0 <= share <= 1 for share in shares) and n <= _LONGEST_FOR_QUANTILES
    is_known = type(interpolation) is str and interpolation in _ROUNDINGS
    return (along[0], int(shares[0] * (n - 1)) + 1, along[1], True, False) if is_valid and is_known else None


def median_call(nan_wins: bool, x: Any, dim: int | None = None, keepdim: bool = False) -> Call | None:
    along = _along(x, dim)
    return along and (along[0], (along[0].shape[along[1]] + 1) // 2, along[1], nan_wins, not nan_wins)


def _along(x: Any, dim: object) -> tuple[Tensor, int] | None:
    """The tensor and its dim. Without a dim, it is one row."""
    if type(x) not in PLAIN or x.layout != torch.strided or x.is_nested or not x.numel():
        return None
    if dim is None:
        return (x.view(-1), 0) if x.is_contiguous() else None
    return (x, dim) if type(dim) is int and -x.ndim <= dim < x.ndim else None


def _selected(call: Call, keepdim: object, *, has_gradient: bool = True) -> Pair | None:
    x, choice = call[0], choice_for("kthvalue", *call)
    if not (choice and type(keepdim) is bool and (pair := launch(choice, x))):
        return None
    if has_gradient and x.requires_grad and is_grad_enabled():
        pair = Ranked.apply(x, choice.dim, pair)
    return pair if keepdim else (pair[0].squeeze_(choice.dim), pair[1].squeeze(choice.dim))
