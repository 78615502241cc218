"""The tolerance of each element of one output, and the comparison with it."""

from __future__ import annotations

import copy
import math
from typing import NamedTuple

import numpy as np
import torch

from bakeoff.harness.common import Failure, Kind
from bakeoff.harness.ops.oracle.error_patterns import pattern_of
from bakeoff.harness.ops.oracle.precision import Precision, roundoff, underflow

# How many times the largest error of the reference's own runs a result may be off.
MARGIN = 2.5
# Rounding errors of one output seldom differ by more than this factor, and further stages seldom widen by more.
SAME_ORDER = 8
# Real rounding uses less than this of the first stage's tolerance, on average over an output. KernelBench's models in
# bfloat16 and in TF32 use up to 0.23.
USUAL_SHARE = 0.25
UNJUDGED = (
    "the exact result is not finite",
    "the result may overflow its dtype",
    "rounding can give NaN or inf",
    "they depend on the order of ties",
)
_MANY = 16
# Reordering a float64 sum moves it by less than this share.
_FLOAT64_NOISE = 2.0**-40


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as float64 or int64, which have every operator that float8 and bool lack."""
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.to(torch.float64 if tensor.is_floating_point() else torch.int64)


def row_mean(sizes: torch.Tensor) -> torch.Tensor:
    """The mean along the last axis that is longer than one."""
    axes = [axis for axis, length in enumerate(sizes.shape) if length > 1]
    return sizes.mean(axes[-1], keepdim=True) if axes else sizes.clone()


class Comparison(NamedTuple):
    outside: float  # how many elements are outside their tolerance
    error_ulps: float
    excused: int = 0  # the integers that are inside it, yet not even next to the exact ones


class Truth:
    """The exact value of one output, which is not empty."""

    def __init__(self, exact: torch.Tensor, own: torch.Tensor, nan_is_required: torch.Tensor | bool) -> None:
        self.values = as_numbers(exact)
        self.dtype = own.dtype.to_real() if own.is_complex() else own.dtype
        self.is_float = self.dtype.is_floating_point
        self.nan_is_required = nan_is_required

    def distance(self, other: torch.Tensor) -> torch.Tensor:
        """Zero between equal infinities and between NaNs, and infinite between any other value and one of those."""
        other = as_numbers(other)
        if not self.is_float:
            # Large integers that differ may be equal as floats.
            return (other.double() - self.values.double()).abs_().clamp_(min=1).mul_(other != self.values)
        is_same = (other == self.values) | (other.isnan() & self.values.isnan())
        return (other - self.values).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(is_same, 0)

    def moved(self, other: torch.Tensor) -> torch.Tensor:
        """Where another float64 run differs by more than its own rounding."""
        size = self.values.abs().nan_to_num(0, 0).double() * self.is_float
        return self.distance(other) > _FLOAT64_NOISE * (size + row_mean(size))

    def jump(self, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
        """The size of a discontinuity, from two runs with opposite noise.

        Where the output is smooth, their errors cancel.
        """
        if not self.is_float:
            return torch.maximum(self.distance(up), self.distance(down))
        return (as_numbers(up) + as_numbers(down) - 2 * self.values).abs_().nan_to_num_(0, 0)


class Tolerance:
    """`spread` is how far the reference's own runs were from the truth, at each element."""

    def __init__(self, truth: Truth, spread: torch.Tensor, precision: Precision, is_gradient: bool) -> None:
        self.truth = truth
        values, is_stable = truth.values, spread.isfinite()
        self._movable = spread.count_nonzero()
        if not truth.is_float:
            # An index that noise can flip says nothing about its neighbours.
            self.width = MARGIN * spread
            reasons = [torch.zeros_like(is_stable)] * 3
        else:
            size, is_finite = values.abs().nan_to_num_(0, 0), values.isfinite()
            spread = spread.nan_to_num(0, 0)
            spread += row_mean(spread)
            unit = max(roundoff(truth.dtype), precision.stored)
            rounding = size * min(MARGIN * unit, max(2 * unit, 0.125)) + underflow(truth.dtype)
            if not precision.declared:
                rounding *= spread > 0  # a row that was only moved or selected must be exact
            self.width = rounding.add_(spread, alpha=MARGIN)
            is_required = (values.isinf() | truth.nan_is_required) & is_stable & (not is_gradient)
            overflows = torch.maximum(size, self.width) > torch.finfo(truth.dtype).max
            reasons = [~is_finite & ~is_required, overflows, is_finite & ~is_stable & ~overflows]
            self.width.masked_fill_(reasons[0] | reasons[1] | reasons[2], math.inf)
        self._count([*reasons, torch.zeros_like(is_stable)])

    def without(self, is_open: torch.Tensor) -> Tolerance:
        """The same, with these elements left unjudged."""
        other = copy.copy(self)
        other.width = self.width.masked_fill(is_open, math.inf)
        other._count([*map(self.width.new_tensor, self.unjudged[:-1]), is_open & self.width.isfinite()])
        return other

    def _count(self, reasons: list[torch.Tensor]) -> None:
        values, is_judged = self.truth.values, self.width.isfinite()
        zeros_fail = (~(values.double().abs() <= self.width) & is_judged).any()
        is_constant = (values == values[(0,) * values.ndim]).all()
        counts = [*(reason.sum().long() for reason in reasons), zeros_fail, is_constant, (values == 0).all()]
        *self.unjudged, self.zeros_fail, self.is_constant, self.is_zero = torch.stack(counts).tolist()

    @property
    def is_telling(self) -> bool:
        """Whether passing proves anything, which it does not if zeros would pass too."""
        return bool(self.zeros_fail or self.is_zero)

    def remarks(self) -> list[str]:
        elements = self.width.numel()
        counts = zip(self.unjudged, UNJUDGED, strict=True)
        remarks = [f"{count} of {elements} elements are not judged, since {why}" for count, why in counts if count]
        if sum(self.unjudged) < elements and not self.is_telling:
            remarks.append("the tolerance is so wide that zeros would pass")
        elif self.is_constant and elements > 1:
            remarks.append("the exact result is constant")
        return remarks

    def errors(self, result: torch.Tensor) -> torch.Tensor:
        truth, result = self.truth, as_numbers(result)
        if truth.is_float:
            # A value that may round up to infinity counts as the largest finite one.
            largest = torch.finfo(truth.dtype).max
            may_overflow = truth.values.isfinite() & (truth.values.abs() + self.width > largest)
            result = torch.where(may_overflow, result.clamp(-largest, largest), result)
        return truth.distance(result)

    def compare(self, result: torch.Tensor) -> Comparison:
        errors, truth = self.errors(result), self.truth
        outside = (errors > self.width).sum().double()
        if not truth.is_float:
            return Comparison(outside.item(), 0.0, int(((errors > 1) & self.width.isfinite()).sum()))
        # An element that cancels to nearly zero is measured against the rest of its row.
        size = truth.values.abs().nan_to_num_(0, 0)
        size = torch.maximum(size, row_mean(size)).clamp_(min=torch.finfo(truth.dtype).smallest_normal)
        worst = errors.masked_fill_(self.width.isinf(), 0).div_(size).nan_to_num_(0).max() / roundoff(truth.dtype)
        return Comparison(*torch.stack([outside, worst]).tolist())

    def is_widespread(self, result: torch.Tensor) -> bool:
        """Whether a quarter of the elements are outside, or nearly as far off as the worst one.

        Precision that was given up shows nearly everywhere, except where a ReLU or a clamp holds a value fixed.
        """
        shares = (self.errors(result) / self.width).nan_to_num_(0)
        affected = (shares > (shares.max() / SAME_ORDER).clamp(max=1)).sum()
        return bool(4 * affected >= (self._movable or self.truth.values.count_nonzero()))

    def is_one_sided(self, result: torch.Tensor) -> bool:
        """Whether many different elements are outside, and all on the same side."""
        errors = (as_numbers(result) - self.truth.values)[self.errors(result) > self.width].unique()
        return len(errors) >= _MANY and bool((errors > 0).all() or (errors < 0).all())

    def may_be_rounding(self, result: torch.Tensor) -> bool:
        """Whether the errors are as small as real roundings on average, and none dwarfs the widest tolerance."""
        errors, width = self.errors(result).masked_fill_(self.width.isinf(), 0), self.width.nan_to_num(0, 0)
        return bool(errors.sum() <= USUAL_SHARE * width.sum() and errors.max() <= SAME_ORDER * width.max())

    def worst(self, result: torch.Tensor, name: str) -> Failure:
        errors = self.errors(result)
        is_outside = errors > self.width
        flat = int(torch.where(is_outside, (errors / self.width).clamp(max=1e300), 0).argmax())
        place = tuple(map(int, np.unravel_index(flat, errors.shape)))
        got, expected, width = (t[place].item() for t in (as_numbers(result), self.truth.values, self.width))
        form = "d" if not self.truth.is_float else ".17g" if self.truth.dtype == torch.float64 else ".9g"
        slack = f" +- {width:.2g}" if width and math.isfinite(expected) else " exactly"
        count = int(is_outside.sum())
        details = f"at {list(place)} got {got:{form}}, expected {expected:{form}}{slack}"
        pattern = pattern_of(as_numbers(result), self.truth.values, self.width, is_outside)
        details += f"; {count} of {errors.numel()} elements" + f" ({pattern})" * bool(pattern)
        rule = f"{name} is outside its tolerance"
        return Failure(Kind.NUMBERS, rule, details, name, place, got, expected, width, count, pattern=pattern)
