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
_LANES, _DEPTH = 32, 64
_BEHIND_ALL = 2.0**60


def _supports(case: Case) -> bool:
    return (
        case.dtype.itemsize <= 4
        and case.k <= _MOST_K
        and case.n <= 2**_INDEX_BITS
        and case.rows >= _LANES // 2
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
    best, words = np.empty((k, _LANES)), np.empty((_DEPTH, _LANES))
    gathered, starts = np.zeros((_DEPTH, _LANES), bits.dtype), np.empty(_LANES, np.int64)
    for first_row in range(begin, end, _LANES):
        lanes = min(_LANES, end - first_row)
        for lane in range(lanes):
            starts[lane] = row_offset(rows, first_row + lane)
        best.fill(_BEHIND_ALL)
        for first in range(0, rows.n, _DEPTH):
            depth = min(_DEPTH, rows.n - first)
            for lane in range(lanes):
                start = starts[lane] + first * rows.step
                for i in range(depth):
                    gathered[i, lane] = bits[np.uint64(start + i * rows.step)]
            for i in range(depth):
                for lane in range(gathered.shape[1]):
                    key = order_key(gathered[i, lane], infinity, flip, bits)
                    words[i, lane] = np.float64(key) * 2.0**_INDEX_BITS + np.float64(first + i)
            for i in range(depth, (depth + 3) // 4 * 4):
                words[i].fill(_BEHIND_ALL)
            _insert(words, depth, best)
        for lane in range(lanes):
            target = output_offset(rows, first_row + lane, k)
            for rank in range(k):
                index, place = (
                    np.int64(best[rank, lane]) & (2**_INDEX_BITS - 1),
                    np.uint64(target + rank * rows.inner),
                )
                values[place], indices[place] = bits[np.uint64(starts[lane] + index * rows.step)], index


@numba.njit(fastmath=True)
def _insert(words: Array, depth: int, best: Array) -> None:
    """Each place keeps the least that it has seen, and passes the rest on; four words at a time."""
    for i in range(0, depth, 4):
        for place in range(len(best)):
            for lane in range(words.shape[1]):
                kept = best[place, lane]
                for j in range(4):
                    word = words[np.uint64(i + j), lane]
                    words[np.uint64(i + j), lane] = word if word > kept else kept
                    kept = word if word < kept else kept
                best[place, lane] = kept
