"""How the error of an accumulator grows with the number of its terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from bakeoff.harness.common.internals import Operator
from bakeoff.harness.ops.oracle.operators import Kind, name_of

LONGEST_SERIAL_SUM = 2**14  # a longer sum must be split into lanes or blocks
FLOAT8_ROUNDOFF = 2.0**-14
_BLOCKS = 4  # the sums of so many parts of a product stand for all its partial sums


def growth(operator: Operator, kind: Kind, args: Sequence[Any], roundoff: float, each: int = 1) -> float:
    """The relative error of an operator's partial sums, in roundoffs of the accumulator.

    Roundings add up as a random walk, but linearly where the terms are so alike that they all round the same way.
    Where a SUM adds up matrix products of `each` terms, a kernel may run one chain through them all.
    """
    if kind is not Kind.SUM:
        return _chain(terms_of(operator, args) if kind is Kind.PRODUCT else min(_most_terms(args), LONGEST_SERIAL_SUM))
    values, axes = args[0], _summed_axes(operator, args)
    terms = math.prod(values.shape[axis] for axis in axes)
    if terms <= 1 or not values.numel():
        return 0.0
    serial = min(terms * each, LONGEST_SERIAL_SUM)
    steps = values.diff(dim=max(axes, key=values.size)).abs()
    alike = (steps <= values.abs().mean() * (serial * roundoff / 4)).double().mean().item()
    own = math.sqrt(terms) / 4 + terms / 512 + serial * alike / 6
    return own if each == 1 else max(own, _chain(serial))


def _chain(terms: int) -> float:
    return math.sqrt(terms) / 2 + terms / 32


def float8_error(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """How far tensor cores may be off in a product of these matrices, if both are given to them as float8.

    Hopper's cut each term, and the sum after every 32 terms, to 13 bits below the leading bit of the largest of them.
    The cuts go toward zero, so they add up as a random walk, and linearly as far as the terms share a sign.
    The tolerance is about five times this.
    """
    terms = left.shape[-1]
    blocks = zip(left.chunk(_BLOCKS, -1), right.chunk(_BLOCKS, -2), strict=True)
    largest, in_step = (left.square() @ right.square()).sqrt(), left.new_zeros(())
    for one, other in blocks:
        largest, in_step = largest + (one @ other).abs(), in_step + (one.sign() @ other.sign()).abs()
    error = FLOAT8_ROUNDOFF * largest * (math.sqrt(terms) / 8 + terms / 512 + in_step / 8)
    return error.minimum(left.abs() @ right.abs()).nan_to_num_(0, 0)


def terms_of(operator: Operator, args: Sequence[Any]) -> int:
    """How many terms a PRODUCT accumulates for each element of its result."""
    name, tensors = name_of(operator), [arg for arg in args if isinstance(arg, torch.Tensor)]
    if name == "convolution":
        return tensors[1].numel() // max(1, len(tensors[1]))
    if name == "convolution_backward":
        return tensors[0].numel() // max(1, tensors[0].shape[1])
    if name in ("prod", "cumprod"):
        return math.prod(args[0].shape[axis] for axis in _summed_axes(operator, args))
    return tensors[-2].shape[-1]


def _most_terms(args: Sequence[Any]) -> int:
    """An operator whose steps are not known may accumulate along any axis, or once for each index."""
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.ndim]
    return max((x.numel() if x.dtype in (torch.int32, torch.int64) else max(x.shape) for x in tensors), default=1)


def _summed_axes(operator: Operator, args: Sequence[Any]) -> Sequence[int]:
    name = name_of(operator)
    if "pool" in name or not args[0].ndim:
        return []
    position = 2 if name == "linalg_vector_norm" else 1
    axes = args[position] if position < len(args) else None
    return [axes] if isinstance(axes, int) else axes or range(args[0].ndim)
