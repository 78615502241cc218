"""Puts a tensor's values where its layout says, with values that would be noticed in all other places."""

import math
import mmap
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bakeoff.harness.common.bits import bits
from bakeoff.harness.common.packed import FLOAT4, POWER_OF_TWO
from bakeoff.harness.ops import Operand
from bakeoff.harness.ops.layouts import is_sparse, overlaps

# NaN, or in a dtype that has none, the largest value.
_WORST_BYTES = {torch.float8_e4m3fnuz: 0x80, torch.float8_e5m2fnuz: 0x80, POWER_OF_TWO: 0xFF, FLOAT4: 0x77}
_MAP_NORESERVE = 0x4000  # from sys/mman.h
# Around a tensor that is written. NaN would hide a stray addition, and torch's atomic add of one half-precision
# element adds zero to its neighbour, which changes the bits of a NaN.
_AROUND_WRITTEN = 3


def placed(
    operand: Operand,
    draw: Callable[[Sequence[int]], Tensor],
    device: torch.device,
    *,
    margin: int,
    dim: int = -1,
    written: bool = False,
) -> Tensor:
    """`draw(shape)` gives dense values, whose last axis is laid along `dim`. `margin` is in bytes, on both sides."""
    placement, margin = operand.placement, margin // operand.dtype.itemsize
    is_spread = is_sparse(operand.shape, placement.strides)
    buffer = (reserved if is_spread else torch.empty)(
        placement.length + 2 * margin, dtype=operand.dtype.torch, device=device
    )
    x = buffer.as_strided(operand.shape, placement.strides, placement.offset + margin)
    if written and not is_spread:
        (bits(buffer) if buffer.dtype == FLOAT4 else buffer).fill_(_AROUND_WRITTEN)
    elif buffer.nbytes > operand.bytes and not is_spread:
        _fill_with_winners(buffer)
    if not operand.elements:
        return x

    distinct = torch.atleast_1d(x[tuple(slice(None if stride else 1) for stride in placement.strides)])
    target = buffer if overlaps(distinct.shape, distinct.stride()) else distinct.movedim(dim, -1)
    bits(target).copy_(bits(draw(target.shape)))
    return x


def reserved(length: int, *, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A buffer that is not filled. On a CPU, only the pages that are touched count against any limit."""
    if device.type != "cpu":
        return torch.empty(length, dtype=dtype, device=device)
    try:
        return torch.frombuffer(mmap.mmap(-1, length * dtype.itemsize, mmap.MAP_SHARED | _MAP_NORESERVE), dtype=dtype)
    except OSError as error:
        raise MemoryError(f"cannot reserve {length * dtype.itemsize:,} bytes: {error}") from None


def _fill_with_winners(buffer: Tensor) -> None:
    """Fill with the largest and the smallest values. A period of 3 leaves both kinds in the gaps of any even step."""
    floats = buffer.is_floating_point()
    if buffer.dtype == torch.bool:
        buffer.fill_(True)
    elif floats and buffer.itemsize == 1:
        buffer.view(torch.uint8).fill_(_WORST_BYTES.get(buffer.dtype, 0x7F))
    else:
        buffer.fill_(math.nan if floats else torch.iinfo(buffer.dtype).max)
        buffer[1::3] = -math.inf if floats else torch.iinfo(buffer.dtype).min
