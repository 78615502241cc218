"""Judges a case whose float64 runs do not fit in memory, against the reference's own result.

That result has rounding errors too, so between passing and being plainly wrong lies a range with no verdict.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bakeoff.harness.common import Kind, WrongResult
from bakeoff.harness.common.bits import pieces
from bakeoff.harness.common.errors import TooLargeToJudge
from bakeoff.harness.common.machine.settings import cudnn_without_tf32
from bakeoff.harness.ops import Accuracy
from bakeoff.harness.ops.oracle.precision import Precision, is_wide_float, roundoff, underflow
from bakeoff.harness.ops.oracle.tolerance import row_mean
from bakeoff.harness.ops.oracle.widening import Reference

# Errors are relative to an element's size plus the mean size of its row. In float32, the first passes and the second is
# wrong. A coarser precision passes this many of its roundoffs, and is wrong at the second number of them.
_NEAR, _FAR = 2.0**-13, 2.0**-6
_ROUNDOFFS_NEAR, _ROUNDOFFS_FAR = 4, 32
# How many times the change that noise in the inputs makes is allowed besides.
_MARGIN = 4
# Noise may take some elements far, at a discontinuity. A wrong result has this many times as many.
_MORE_THAN_NOISE = 16
_TOO_LARGE = "the case is too large to run in float64"


def judge_coarsely(
    run: Reference, inputs: Sequence[Tensor], names: Sequence[str], outputs: Sequence[Tensor], precision: str | None
) -> Accuracy:
    """Raises WrongResult, or TooLargeToJudge if it cannot tell."""
    own = run(inputs)
    held_to = Precision.of(inputs, own, precision)
    near = max(_NEAR, _ROUNDOFFS_NEAR * held_to.stored)
    far = max(_FAR, _ROUNDOFFS_FAR * held_to.stored)
    moved = own
    if any(_outside(output, one, one, near) for output, one in zip(outputs, own, strict=True)):
        with cudnn_without_tf32():  # its convolutions use TF32 by default, and this shows the error that adds
            moved = run([_with_noise(x, held_to.stored) for x in inputs])
    doubts = []
    for name, output, one, other in zip(names, outputs, own, moved, strict=True):
        if moved is not own and (count := _outside(output, one, other, near)):
            far_off = _outside(output, one, other, far)
            if far_off > _MORE_THAN_NOISE * _outside(other, one, one, far):
                place = _worst_place(output, one, other, far)
                got, expected = output[place].item(), one[place].item()
                text = f"at {list(place)} got {got:.9g}, expected {expected:.9g}; {far_off} of {one.numel()} elements"
                values = {} if one.is_complex() else {"got": got + 0, "expected": expected + 0}  # a bool is no number
                fields = {"tensor": name, "place": place, "count": far_off, **values}
                raise WrongResult(f"{name} is outside its tolerance: {text}", Kind.NUMBERS, **fields)
            doubts.append(f"{count} elements of {name} differ from the reference's by more than {near:.1e}")
    if doubts:
        raise TooLargeToJudge(f"{_TOO_LARGE}, and {doubts[0]}; a smaller case can tell whether that is rounding")
    zeros_fail = any(_outside(a.new_zeros(()).expand(a.shape), a, b, near) for a, b in zip(own, moved, strict=True))
    caveat = f"{_TOO_LARGE}, so it was held to the reference's own result, within {near:.1e}"
    return Accuracy(
        inconclusive=not zeros_fail and any(piece.any() for one in own for (piece,) in pieces(one)),
        note=caveat,
        caveat=caveat,
    )


def _excess(share: float, output: Tensor, own: Tensor, moved: Tensor) -> Tensor:
    """For a piece of each: the errors over their tolerance. `moved` is the reference's result on noisy inputs."""
    if not (own.is_floating_point() or own.is_complex()):
        return ((output != own) & (moved == own)) * 2.0
    share, floor = max(share, _ROUNDOFFS_NEAR * roundoff(own.dtype)), underflow(own.dtype)
    output, own, moved = (x if x.itemsize >= 4 else x.float() for x in (output, own, moved))
    width = own.abs().mul_(share).add_((moved - own).abs(), alpha=_MARGIN)
    is_judged = width.isfinite()
    width += row_mean(width.nan_to_num_(0, 0)) + floor
    return (output - own).abs().div_(width).nan_to_num_(math.inf).masked_fill_(~is_judged, 0)


def _outside(output: Tensor, own: Tensor, moved: Tensor, share: float) -> int:
    return sum(int((_excess(share, *piece) > 1).sum()) for piece in pieces(output, own, moved))


def _worst_place(output: Tensor, own: Tensor, moved: Tensor, share: float) -> tuple[int, ...]:
    worst, flat, start = 0.0, 0, 0
    for piece in pieces(output, own, moved):
        excess, at = _excess(share, *piece).flatten().max(0)
        if excess > worst:
            worst, flat = float(excess), start + int(at)
        start += piece[0].numel()
    return tuple(map(int, np.unravel_index(flat, tuple(own.shape))))


def _with_noise(x: Tensor, size: float) -> Tensor:
    """Whole numbers stay, since they may be labels or masks."""
    if not is_wide_float(x.dtype) or x.is_complex():
        return x
    noisy, generator = torch.empty_like(x), torch.Generator(x.device).manual_seed(0)
    for piece, target in pieces(x, noisy):
        factors = torch.empty_like(piece).uniform_(1 - 2 * size, 1 + 2 * size, generator=generator)
        target.copy_(torch.where(piece == piece.round(), piece, piece * factors))
    return noisy
