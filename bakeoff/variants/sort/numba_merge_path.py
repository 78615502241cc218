"""A CPU merge sort. With fewer rows than threads, the merge path gives each an equal share of every merge."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from bakeoff.harness.core import variant
from bakeoff.variants.common import cpu
from bakeoff.variants.common.cpu import Array, Geometry, order_key, output_offset, row_offset
from bakeoff.variants.common.rows import rows_of

_TILE = 8


@variant("sort", devices="cpu")
def numba_merge_path(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    values, indices = x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int64)
    if x.numel():
        rows, threads = cpu.geometry(rows_of(x.shape, x.stride(), dim)), cpu.use_threads(x.numel())
        source, outputs = (cpu.flat_bits(x), rows), (cpu.flat_bits(values), cpu.flat_bits(indices))
        if rows.rows >= threads:
            _sort_rows(*source, *cpu.order(x, descending), threads, *outputs)
        else:
            items = np.empty((2, rows.n, 2), np.int64)
            for row in range(rows.rows):
                _load(*source, row, *cpu.order(x, descending), items[0])
                _store(*source, row, items[_sort_in_parallel(items, threads)], *outputs)
    return values, indices


@numba.njit(parallel=True, cache=True)
def _sort_rows(
    bits: Array, geometry: Geometry, infinity: Any, flip: Any, threads: int, values: Array, indices: Array
) -> None:
    count, n, step, inner, sizes, strides = geometry  # a parallel loop cannot capture a tuple
    for thread in numba.prange(threads):
        rows, items = Geometry(count, n, step, inner, sizes, strides), np.empty((2, n, 2), np.int64)
        for row in range(*cpu.share(count, thread, threads)):
            _load(bits, rows, row, infinity, flip, items[0])
            side = _sort_range(items, 0, n, n)
            _store(bits, rows, row, items[side], values, indices)


@numba.njit(parallel=True, cache=True)
def _sort_in_parallel(items: Array, threads: int) -> int:
    """Sorts items[0], a list of (key, index), and returns the side of `items` that holds the result."""
    n = items.shape[1]
    width = _TILE
    while width * threads * 4 < n:
        width *= 2
    runs = (n + width - 1) // width
    for run in numba.prange(runs):
        _sort_range(items, run * width, min(n, (run + 1) * width), width)
    side = _sort_range(items, 0, 0, width)
    while width < n:
        for thread in numba.prange(threads):
            begin, end = cpu.share(n, thread, threads)
            _merge_round(items[side], items[1 - side], begin, end, width, n)
        side, width = 1 - side, 2 * width
    return side


@numba.njit(cache=True)
def _sort_range(items: Array, begin: int, end: int, length: int) -> int:
    """Takes as many rounds as `length` items need, so that all the runs of a list end on the same side."""
    tiles = items[0]
    for i in range(begin, end):
        key, index, j = tiles[i, 0], tiles[i, 1], i
        while j % _TILE and tiles[j - 1, 0] > key:
            tiles[j, 0], tiles[j, 1] = tiles[j - 1, 0], tiles[j - 1, 1]
            j -= 1
        tiles[j, 0], tiles[j, 1] = key, index
    side, width = 0, _TILE
    while width < length:
        _merge_round(items[side], items[1 - side], begin, end, width, end)
        side, width = 1 - side, 2 * width
    return side


@numba.njit(cache=True)
def _merge_round(source: Array, target: Array, begin: int, end: int, width: int, n: int) -> None:
    """Writes positions [begin, end) of the pairwise merges of the runs of `width` items."""
    while begin < end:
        first = begin - begin % (2 * width)
        middle, last = min(first + width, n), min(first + 2 * width, n)
        # Where the path crosses the diagonal at `begin`. Ties go to the left run.
        diagonal = begin - first
        low, high = max(0, diagonal - (last - middle)), min(diagonal, middle - first)
        while low < high:
            taken = (low + high) // 2
            right_first = source[middle + diagonal - 1 - taken, 0] < source[first + taken, 0]
            low, high = (low, taken) if right_first else (taken + 1, high)
        a, b = np.int64(first + low), np.int64(middle + diagonal - low)
        for place in range(begin, min(end, last)):
            if a < middle and b < last:
                from_right = np.int64(source[np.uint64(b), 0] < source[np.uint64(a), 0])
            else:
                from_right = np.int64(a >= middle)
            chosen = np.uint64(a + (b - a) * from_right)
            target[np.uint64(place), 0], target[np.uint64(place), 1] = source[chosen, 0], source[chosen, 1]
            a, b = a + 1 - from_right, b + from_right
        begin = last


@numba.njit(cache=True)
def _load(bits: Array, rows: Geometry, row: int, infinity: Any, flip: Any, items: Array) -> None:
    source = row_offset(rows, row)
    for i in range(rows.n):
        items[i, 0], items[i, 1] = order_key(bits[source + i * rows.step], infinity, flip, bits), i


@numba.njit(cache=True)
def _store(bits: Array, rows: Geometry, row: int, items: Array, values: Array, indices: Array) -> None:
    source, target = row_offset(rows, row), output_offset(rows, row, rows.n)
    for rank in range(rows.n):
        values[target + rank * rows.inner] = bits[source + items[rank, 1] * rows.step]
        indices[target + rank * rows.inner] = items[rank, 1]
