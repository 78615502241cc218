"""The geometry of a tensor's rows, for CUDA kernels (device/rows.cuh) and numba ones."""

import math
import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor

OUTER_DIMS = 5
DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64)
}


@dataclass(frozen=True)
class Rows:
    """Rows are numbered as in a contiguous tensor. `sizes` and `strides` run from the innermost outward."""

    count: int
    n: int
    step: int
    inner: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @cached_property
    def packed(self) -> bytes:
        unused = (0,) * (OUTER_DIMS - len(self.sizes))
        fields = (
            self.count,
            self.step,
            self.inner,
            len(self.sizes),
            *self.sizes,
            *unused,
            *self.strides,
            *unused,
        )
        return struct.pack(f"{len(fields)}q", *fields)

    @property
    def side_by_side(self) -> bool:
        """Whether neighbouring rows are closer in memory than the neighbours within a row."""
        return self.sizes[0] > 1 and 0 < self.strides[0] < self.step


@lru_cache(maxsize=4096)
def rows_of(shape: tuple[int, ...], strides: tuple[int, ...], dim: int) -> Rows:
    merged: list[tuple[int, int]] = []
    for axis in reversed(range(len(shape))):
        size, stride = shape[axis], strides[axis]
        if axis == dim or size == 1:
            continue
        if merged and stride == math.prod(merged[-1]):
            merged[-1] = (size * merged[-1][0], merged[-1][1])
        else:
            merged.append((size, stride))
    sizes, outer_strides = zip(*(merged or [(1, 0)]), strict=True)
    step = strides[dim] if shape[dim] > 1 else 1
    return Rows(math.prod(sizes), shape[dim], step, math.prod(shape[dim + 1 :]), sizes, outer_strides)


def with_rows(x: Tensor, dim: int) -> tuple[Tensor, Rows]:
    """`x` and its rows. Only a layout too tangled for `Rows`, which takes rank 7 or more, is copied."""
    rows = rows_of(x.shape, x.stride(), dim)
    return (x, rows) if len(rows.sizes) <= OUTER_DIMS else with_rows(x.contiguous(), dim)


def tile_width(rows: Rows) -> int:
    """How many rows that lie side by side a block takes together: a warp's worth, or an even share of a few."""
    adjacent = rows.sizes[0]
    return 32 if adjacent > 128 else divide_up(adjacent, divide_up(adjacent, 32))


def resized(shape: tuple[int, ...], dim: int, n: int) -> list[int]:
    sizes = list(shape)
    sizes[dim] = n
    return sizes


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_from(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()
