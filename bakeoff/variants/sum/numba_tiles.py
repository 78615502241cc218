"""A CPU sum. Threads share tiles of neighbouring outputs and, where those are few, parts of the dim."""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor

from bakeoff.harness.core import variant
from bakeoff.variants.common import cpu
from bakeoff.variants.common.cpu import Array, Geometry, row_offset
from bakeoff.variants.common.rows import divide_up, rows_of
from bakeoff.variants.sum.contract import accumulator_dtype, result_dtype, without

# A tile's accumulators stay in the first-level cache.
_TILE = 2048
# Narrow lines with no gap between them are added this many elements at a time, so that the loop vectorises.
_RUN = 256
# An accumulator takes this many terms, or the root of their number if that is more, and then starts afresh.
_CHAIN = 4096
# numba has no 16-bit floats, so the two arrive as two integer types.
_VIEWS = {
    torch.float16: np.uint16,
    torch.bfloat16: np.int16,
    torch.float32: np.float32,
    torch.float64: np.float64,
    torch.int32: np.int32,
    torch.int64: np.int64,
}


@variant("sum", devices="cpu")
def numba_tiles(x: Tensor, dim: int) -> Tensor:
    shape = without(x.shape, dim)
    if not x.numel():
        return x.new_zeros(shape, dtype=result_dtype(x.dtype))
    rows, threads = rows_of(x.shape, x.stride(), dim), cpu.use_threads(x.numel())
    width = rows.sizes[0] if rows.side_by_side else 1
    jobs = rows.count // width * divide_up(width, _TILE)
    splits = 1 if jobs % threads == 0 or jobs >= 8 * threads else min(threads, rows.n)
    sums = x.new_empty((splits, rows.count), dtype=accumulator_dtype(x.dtype))
    _sum_tiles(cpu.flat_bits(x).view(_VIEWS[x.dtype]), cpu.geometry(rows), width, threads, sums.numpy())
    total = sums[0]
    for other in sums[1:]:
        total = total + other
    return total.view(shape).to(result_dtype(x.dtype))


def _widen(element: Any) -> Any:
    raise NotImplementedError("only for compiled code")


@overload(_widen)
def _widen_by_type(element):  # type: ignore[no-untyped-def]  # numba requires the signatures to match
    def from_bfloat16(element):  # type: ignore[no-untyped-def]
        return np.int32(np.int32(element) << 16).view(np.float32)

    def from_float16(element):  # type: ignore[no-untyped-def]
        # Moved into place, the bits are the number over 2**112, subnormals included.
        moved = np.uint32((element & 0x8000) << 16 | (element & 0x7FFF) << 13)
        not_finite = np.uint32(moved | 0x7F800000).view(np.float32)
        return not_finite if element & 0x7C00 == 0x7C00 else moved.view(np.float32) * np.float32(2.0**112)

    return {numba.int16: from_bfloat16, numba.uint16: from_float16}.get(element, lambda element: element)


@numba.njit(parallel=True, cache=True)
def _sum_tiles(x: Array, geometry: Geometry, width: int, threads: int, sums: Array) -> None:
    count, n, step, inner, sizes, strides = geometry  # a parallel loop cannot capture a tuple
    splits, tiles = len(sums), (width + _TILE - 1) // _TILE
    for thread in numba.prange(threads):
        rows, run = Geometry(count, n, step, inner, sizes, strides), np.empty(_RUN, sums.dtype)
        spare = np.empty(min(_TILE, width), sums.dtype)
        for job in range(*cpu.share(count // width * tiles * splits, thread, threads)):
            tile, split = divmod(job, splits) if splits > 1 else (job, 0)
            group, column = divmod(tile, tiles) if tiles > 1 else (tile, 0)
            output = group * width + column * _TILE
            begin, end = cpu.share(n, split, splits) if splits > 1 else (0, n)
            tile_sums = sums[split, output : output + min(_TILE, width - column * _TILE)]
            tile_start = x[row_offset(rows, output) + begin * step :]
            _sum_in_blocks(tile_start, end - begin, step, strides[0], tile_sums, run, spare)


@numba.njit(inline="always")
def _sum_in_blocks(x: Array, lines: int, step: int, column_step: int, sums: Array, run: Array, spare: Array) -> None:
    width = len(sums)
    if lines <= _CHAIN:
        _sum_tile(x, lines, step, column_step, sums, run)
    else:
        block = max(_CHAIN, int(np.sqrt(lines))) * _together(lines, step, column_step, width)
        for column in range(width):
            sums[column] = 0
        for first in range(0, lines, block):
            _sum_block(x[first * step :], min(block, lines - first), step, column_step, spare[:width], run)
            for column in range(width):
                sums[column] += spare[column]


@numba.njit
def _sum_block(x: Array, lines: int, step: int, column_step: int, sums: Array, run: Array) -> None:
    _sum_tile(x, lines, step, column_step, sums, run)


@numba.njit(inline="always")
def _together(lines: int, step: int, column_step: int, width: int) -> int:
    """How many lines are added as one run."""
    gapless = (column_step == 1 or width == 1) and step == width
    return max(_RUN // width, 1) if gapless and lines * width >= 4 * _RUN else 1


@numba.njit(inline="always")
def _sum_tile(x: Array, lines: int, step: int, column_step: int, sums: Array, run: Array) -> None:
    width, done = len(sums), 0
    dense = column_step == 1 or width == 1
    for column in range(width):
        sums[column] = 0
    together = _together(lines, step, column_step, width)
    if together > 1:
        run = run[: together * width]
        for at in range(len(run)):
            run[at] = 0
        _add_lines(x, lines // together, len(run), run)
        for at in range(len(run)):
            sums[at % width] += run[at]
        done = lines // together * together
    if dense and width >= 16:
        _add_lines(x[done * step :], lines - done, step, sums)
    else:
        for line in range(done, lines):
            for column in range(width):
                sums[column] += _widen(x[np.uint64(line * step + column * column_step)])


@numba.njit
def _add_lines(x: Array, lines: int, step: int, sums: Array) -> None:
    """Four lines at a time, which keeps several streams of memory in flight."""
    for line in range(0, lines - 3, 4):
        a, b, c, d = x[line * step :], x[(line + 1) * step :], x[(line + 2) * step :], x[(line + 3) * step :]
        for at in range(len(sums)):
            sums[at] += (_widen(a[at]) + _widen(b[at])) + (_widen(c[at]) + _widen(d[at]))
    for line in range(lines - lines % 4, lines):
        a = x[line * step :]
        for at in range(len(sums)):
            sums[at] += _widen(a[at])
