"""The geometry of a tensor's rows, for CUDA kernels (device/rows.cuh) and CPU ones (host/rows.py)."""

import math
from typing import NamedTuple

import torch

from bakeoff import Buffer, Struct

OUTER_DIMS = 5
DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64)
}


ROWS = Struct(
    count="int64",
    step="int64",
    inner="int64",
    dims="int64",
    sizes=f"int64[{OUTER_DIMS}]",
    strides=f"int64[{OUTER_DIMS}]",
)


class Rows(NamedTuple):
    """Rows are numbered as in a contiguous tensor. `sizes` and `strides` run from the innermost outward."""

    count: int  # type: ignore[assignment]  # it hides a tuple's method
    n: int
    step: int
    inner: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def packed(self) -> bytes:
        dims = len(self.sizes)
        sizes, strides = self.sizes + (0,) * (OUTER_DIMS - dims), self.strides + (0,) * (OUTER_DIMS - dims)
        return ROWS(count=self.count, step=self.step, inner=self.inner, dims=dims, sizes=sizes, strides=strides)

    @property
    def words(self) -> tuple[int, ...]:
        return self.count, self.n, self.step, self.inner, len(self.sizes), *self.sizes, *self.strides

    @property
    def side_by_side(self) -> bool:
        """Whether neighbouring rows are closer in memory than the neighbours within a row."""
        return self.sizes[0] > 1 and 0 < self.strides[0] < self.step


def rows_of(shape: tuple[int, ...], strides: tuple[int, ...], dim: int) -> Rows:
    sizes: list[int] = []
    outer_strides: list[int] = []
    for axis in range(len(shape) - 1, -1, -1):
        if axis == dim or shape[axis] == 1:
            continue
        if sizes and strides[axis] == sizes[-1] * outer_strides[-1]:
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
            outer_strides.append(strides[axis])
    step, inner = strides[dim] if shape[dim] > 1 else 1, math.prod(shape[dim + 1 :])
    return Rows(math.prod(sizes), shape[dim], step, inner, tuple(sizes) or (1,), tuple(outer_strides) or (0,))


def with_rows(x: Buffer, dim: int) -> tuple[Buffer, Rows]:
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


def power_of_two_up_to(n: int) -> int:
    """The largest power of two that is at most `n`, or 0 for 0."""
    return power_of_two_from(n + 1) // 2
