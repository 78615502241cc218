"""How coarsely a right kernel may round."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from bakeoff.harness.common import DType

TF32_ROUNDOFF = 2.0**-10  # hardware that truncates to ten bits errs by twice as much as hardware that rounds
# No operation is held closer than this many of its accumulator's roundoffs, which leaves room for fast exp and rsqrt.
HEADROOM = 8


def roundoff(dtype: torch.dtype) -> float:
    """The largest relative error of rounding to the nearest value of a float dtype."""
    return torch.finfo(dtype).eps / 2


def is_wide_float(dtype: torch.dtype) -> bool:
    """Whether kernels compute in this dtype. Like an integer, a float8 is a code that only a cast makes or reads."""
    return (dtype.is_floating_point and dtype.itemsize > 1) or dtype.is_complex


def underflow(dtype: torch.dtype) -> float:
    """The absolute error that a float of this dtype may have near zero."""
    info = torch.finfo(dtype)
    if info.smallest_normal > 1e-30:
        return 2 * info.smallest_normal * info.eps  # two subnormal steps: zeros must not pass for a float16 softmax
    return info.smallest_normal * 2.0**26  # an intermediate result may be flushed to zero, and then scaled


class Precision(NamedTuple):
    dtype: torch.dtype  # what intermediate results may be stored in
    stored: float  # the relative error of an intermediate result
    accumulated: float  # the roundoff of an accumulator
    declared: bool  # whether the variant asked for it, and so may round even its inputs

    @property
    def fine(self) -> float:
        """The relative error of a value that never leaves the registers."""
        return HEADROOM * self.accumulated

    @classmethod
    def of(cls, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor], declared: str | None) -> Precision:
        """The precision of the coarsest float input, or else output.

        A declared precision counts if it is coarser still.
        """
        of_inputs, of_outputs = ([t.dtype for t in tensors if is_wide_float(t.dtype)] for tensors in (inputs, outputs))
        dtype = max(of_inputs or of_outputs or [torch.float32], key=roundoff).to_real()
        accumulated = min(roundoff(dtype), roundoff(torch.float32))
        own = cls(dtype, max(roundoff(dtype), HEADROOM * accumulated), accumulated, False)
        if declared in (None, "float64"):
            return own
        asked = torch.float32 if declared == "tf32" else DType.parse(declared).torch
        if declared == "tf32":
            stored = TF32_ROUNDOFF
        elif asked.is_floating_point:
            stored = max(roundoff(asked), HEADROOM * roundoff(torch.float32))
        else:
            stored = 2.0 ** (1 - 8 * asked.itemsize)  # one step of a value quantised to that integer type
        if stored <= own.stored:
            return own
        return cls(asked if is_wide_float(asked) else dtype, stored, roundoff(torch.float32), True)
