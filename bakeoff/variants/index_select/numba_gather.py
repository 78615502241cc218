"""A parallel CPU gather that follows the strides, and so needs no copy of the input."""

import numba
import numpy as np
import torch
from torch import Tensor

from bakeoff.harness.core import variant
from bakeoff.variants.common import cpu
from bakeoff.variants.common.cpu import Array, Geometry, output_offset, row_offset
from bakeoff.variants.common.rows import resized, rows_of

# Where the dim is the dense one, this many rows are gathered together: a cache line of float32 output.
_ROWS_TOGETHER = 16
# Slices lie far apart, so each is requested this many indices before it is copied.
_LOOK_AHEAD = 8


@variant("index_select", devices="cpu")
def numba_gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    chosen = index.to(torch.int64).contiguous().numpy().reshape(-1)
    if len(chosen) and chosen.view(np.uint64).max() >= x.shape[dim]:
        raise IndexError(f"index_select: an index is out of range for a dim of size {x.shape[dim]}")
    out = x.new_empty(resized(x.shape, dim, len(chosen)))
    if out.numel():
        rows = rows_of(x.shape, x.stride(), dim)
        # Rows in one run have evenly spaced sources and neighbouring outputs.
        run = int(np.gcd(rows.sizes[0], rows.inner))
        together = run if rows.side_by_side else min(run, _ROWS_TOGETHER)
        threads = cpu.use_threads(out.numel())
        _gather(cpu.flat_bits(x), cpu.geometry(rows), chosen, run, together, threads, cpu.flat_bits(out))
    return out


@numba.njit(parallel=True, cache=True)
def _gather(bits: Array, geometry: Geometry, index: Array, run: int, together: int, threads: int, out: Array) -> None:
    count, n, step, inner, sizes, strides = geometry  # a parallel loop cannot capture a tuple
    pieces = (run + together - 1) // together
    for thread in numba.prange(threads):
        rows = Geometry(count, n, step, inner, sizes, strides)
        job, end = cpu.share(count // run * pieces * len(index), thread, threads)
        while job < end:
            piece, first = divmod(job, len(index))
            last, start = min(len(index), first + end - job), piece % pieces * together
            row, width = piece // pieces * run + start, min(together, run - start)
            source, target = (
                bits[row_offset(rows, row) :],
                out[output_offset(rows, row, len(index)) + first * inner :],
            )
            _copy_slices(source, step, strides[0], index[first:last], width, target, inner)
            job += last - first


@numba.njit
def _copy_slices(
    source: Array, step: int, column_step: int, index: Array, width: int, target: Array, inner: int
) -> None:
    if width == 1:
        for j in range(len(index)):
            target[np.uint64(j * inner)] = source[np.uint64(index[j] * step)]
        return
    # One request for each cache line of the slice's first few.
    hop = max(64 // source.itemsize // max(column_step, 1), 1)
    for j in range(len(index)):
        ahead = index[min(j + _LOOK_AHEAD, len(index) - 1)] * step
        for column in range(0, min(width, 16 * hop), hop):
            cpu.prefetch(source, ahead + column * column_step)
        begin, place = index[j] * step, j * inner
        if column_step == 1:
            for column in range(width):
                target[np.uint64(place + column)] = source[np.uint64(begin + column)]
        else:
            for column in range(width):
                target[np.uint64(place + column)] = source[np.uint64(begin + column * column_step)]
