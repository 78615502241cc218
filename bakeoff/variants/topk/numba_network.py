"""CPU top-k for many rows and small k: an insertion network, with a row in each SIMD lane.

It has no branch to mispredict. A key and its index fit in a float64 exactly, where min and max are one
instruction each.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from bakeoff.harness.core import Case, variant
from bakeoff.variants.common import cpu
from bakeoff.variants.common.cpu import Array, Geometry, order_key, output_offset, row_offset
from bakeoff.variants.common.rows import resized, rows_of

_MOST_K, _INDEX_BITS = 32, 20
# Rows worked on together, and elements of each that are turned into words at a time.
_LANE_BITS, _DEPTH = 6, 64
_LANES = 2**_LANE_BITS
_BEHIND_ALL = 2.0**60


def _supports(case: Case) -> bool:
    return (
        case.dtype.itemsize <= 4
        and case.k <= _MOST_K
        and case.n <= 2**_INDEX_BITS
        and case.rows >= _LANES // 4
    )


@variant("topk", devices="cpu", supports=_supports)
def numba_network(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    shape = resized(x.shape, dim, k)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if values.numel():
        rows, outputs = (
            cpu.geometry(rows_of(x.shape, x.stride(), dim)),
            (cpu.flat_bits(values), cpu.flat_bits(indices)),
        )
        _top_k(cpu.flat_bits(x), *rows, k, *cpu.order(x, largest), cpu.use_threads(x.numel()), *outputs)
    return values, indices


@numba.njit(parallel=True, cache=True)
def _top_k(
    bits: Array,
    count: int,
    n: int,
    step: int,
    inner: int,
    sizes: Array,
    strides: Array,
    k: int,
    infinity: Any,
    flip: Any,
    threads: int,
    values: Array,
    indices: Array,
) -> None:
    for thread in numba.prange(threads):
        first, end = cpu.share(count, thread, threads)
        _rank_rows(
            bits,
            Geometry(count, n, step, inner, sizes, strides),
            first,
            end,
            k,
            infinity,
            flip,
            values,
            indices,
        )


@numba.njit
def _rank_rows(
    bits: Array,
    rows: Geometry,
    begin: int,
    end: int,
    k: int,
    infinity: Any,
    flip: Any,
    values: Array,
    indices: Array,
) -> None:
    # One flat array, at constant offsets, so that the compiler can see that its parts do not overlap.
    state = np.empty((4 + k) * _LANES)
    gathered, starts = np.zeros(_DEPTH * _LANES, bits.dtype), np.empty(_LANES, np.int64)
    for first_row in range(begin, end, _LANES):
        lanes = min(_LANES, end - first_row)
        for lane in range(lanes):
            starts[lane] = row_offset(rows, first_row + lane)
        state.fill(_BEHIND_ALL)
        for first in range(0, rows.n, _DEPTH):
            depth = min(_DEPTH, rows.n - first)
            for lane in range(lanes):
                start = starts[lane] + first * rows.step
                for i in range(depth):
                    gathered[np.uint64(i * _LANES + lane)] = bits[np.uint64(start + i * rows.step)]
            for i in range(0, depth, 4):
                for at in range(4 * _LANES):
                    key = order_key(gathered[np.uint64(i * _LANES + at)], infinity, flip, bits)
                    index = np.int32(first + i + (at >> _LANE_BITS))
                    word = np.float64(key) * 2.0**_INDEX_BITS + np.float64(index)
                    state[at] = word if index < rows.n else _BEHIND_ALL
                _insert(state, k)
        for lane in range(lanes):
            target = output_offset(rows, first_row + lane, k)
            for rank in range(k):
                index = np.int64(state[(4 + rank) * _LANES + lane]) & (2**_INDEX_BITS - 1)
                place = np.uint64(target + rank * rows.inner)
                values[place], indices[place] = bits[np.uint64(starts[lane] + index * rows.step)], index


@numba.njit(fastmath=True)
def _insert(state: Array, k: int) -> None:
    """`state` is four lines of new words, then k places. Each keeps the least it has seen, and passes the rest on."""
    for place in range(4, 4 + k):
        for lane in range(_LANES):
            kept = state[np.uint64(place * _LANES + lane)]
            for line in range(4):
                word = state[line * _LANES + lane]
                state[line * _LANES + lane] = word if word > kept else kept
                kept = word if word < kept else kept
            state[np.uint64(place * _LANES + lane)] = kept
