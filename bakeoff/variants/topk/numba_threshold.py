"""CPU top-k with a running threshold, parallel across rows and within them.

Elements that beat the threshold join a buffer. When that fills, a quickselect keeps the best k and tightens
the threshold. Most of a long row fails the test, which is made on 64 elements at a time so that it vectorises.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from bakeoff.harness.core import variant
from bakeoff.variants.common import cpu
from bakeoff.variants.common.cpu import Array, Geometry, order_key, output_offset, row_offset
from bakeoff.variants.common.rows import resized, rows_of

_GROUP = 64
# A row is cut into parts only if each is this many times k: every part pays for k winners of its own.
_SHORTEST_PART_IN_K = 8
_INSERTION_SORT_BELOW = 12


@variant("topk", devices="cpu")
def numba_threshold(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    shape = resized(x.shape, dim, k)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if values.numel():
        rows, threads = rows_of(x.shape, x.stride(), dim), cpu.use_threads(x.numel())
        even = rows.count % threads == 0 or rows.count >= 8 * threads
        parts = 1 if even else max(1, min(threads, rows.n // (_SHORTEST_PART_IN_K * k)))
        bits = cpu.flat_bits(x)
        order = cpu.order(x, largest)
        outputs = cpu.flat_bits(values), cpu.flat_bits(indices)
        _top_k(bits, cpu.geometry(rows), k, order, sorted, parts, threads, *outputs)
    return values, indices


@numba.njit(parallel=True, cache=True)
def _top_k(
    bits: Array,
    rows: Geometry,
    k: int,
    order: Any,
    sorted: bool,
    parts: int,
    threads: int,
    values: Array,
    indices: Array,
) -> None:
    infinity, flip = order
    count, n, step, inner, sizes, strides = rows  # a parallel loop cannot capture a tuple
    pooled = count if parts > 1 else 0
    pool_keys, pool_places = (
        np.empty((pooled, parts * k), bits.dtype),
        np.empty((pooled, parts * k), np.int64),
    )
    for thread in numba.prange(threads):
        own = Geometry(count, n, step, inner, sizes, strides)
        capacity = min(n, 2 * k + 8) + _GROUP
        keys, places = np.empty(capacity, bits.dtype), np.empty(capacity, np.int64)
        group = np.empty(_GROUP, bits.dtype)
        for job in range(count * parts * thread // threads, count * parts * (thread + 1) // threads):
            row, part = divmod(np.int64(job), parts)
            begin, end = n * part // parts, n * (part + 1) // parts
            _scan(bits[row_offset(own, row) :], step, begin, end, k, infinity, flip, keys, places, group)
            if parts == 1:
                _write(bits, own, row, k, sorted, keys, places, values, indices)
            else:
                _copy(keys, pool_keys[row, part * k : (part + 1) * k])
                _copy(places, pool_places[row, part * k : (part + 1) * k])
    for row in numba.prange(pooled):
        own = Geometry(count, n, step, inner, sizes, strides)
        _select(pool_keys[row], pool_places[row], parts * k, k)
        _write(bits, own, np.int64(row), k, sorted, pool_keys[row], pool_places[row], values, indices)


@numba.njit
def _copy(source: Array, target: Array) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@numba.njit
def _scan(
    row: Array,
    step: int,
    begin: int,
    end: int,
    k: int,
    infinity: Any,
    flip: Any,
    keys: Array,
    places: Array,
    group: Array,
) -> None:
    """Leaves the best k of [begin, end) at the front of `keys` and `places`."""
    for i in range(k):
        keys[i], places[i] = order_key(row[(begin + i) * step], infinity, flip, row), begin + i
    threshold, held = keys[:k].max(), k
    for first in range(begin + k, end, _GROUP):
        size, hits = min(_GROUP, end - first), False
        if step == 1 and size == _GROUP:
            for i in range(_GROUP):
                group[i] = order_key(row[np.uint64(first + i)], infinity, flip, row)
                hits |= group[i] < threshold
        else:
            for i in range(size):
                group[i] = order_key(row[np.uint64((first + i) * step)], infinity, flip, row)
                hits |= group[i] < threshold
        if not hits:
            continue
        for i in range(size):
            keys[np.uint64(held)], places[np.uint64(held)] = group[i], first + i
            held += group[i] < threshold
        if held > len(keys) - _GROUP:
            _select(keys, places, held, k)
            threshold, held = keys[:k].max(), k
    _select(keys, places, held, k)


@numba.njit
def _partition(keys: Array, places: Array, begin: int, end: int) -> tuple[int, int]:
    """Returns (a, b): keys before a are at most, and keys from b on at least, those between, which are equal."""
    # Three samples at positions that no regular pattern follows.
    size, mixed = end - begin, (begin * 40503 + end * 2654435761) & 0xFFFFFFFFFFFF
    a, b, c = keys[begin + mixed % size], keys[begin + size // 2], keys[begin + (mixed >> 16) % size]
    pivot = max(min(a, b), min(max(a, b), c))
    below = _move_forward(keys, places, begin, end, pivot, False)
    return (below, below) if below > begin else (begin, _move_forward(keys, places, begin, end, pivot, True))


@numba.njit(inline="always")
def _move_forward(keys: Array, places: Array, begin: int, end: int, pivot: Any, or_equal: bool) -> int:
    """Without a branch, which would be mispredicted half the time."""
    front = np.uint64(begin)
    for i in range(np.uint64(begin), np.uint64(end)):
        key, place = keys[i], places[i]
        keys[i], places[i] = keys[front], places[front]
        keys[front], places[front] = key, place
        front += np.uint64(key <= pivot if or_equal else key < pivot)
    return int(np.int64(front))


@numba.njit
def _select(keys: Array, places: Array, count: int, k: int) -> None:
    begin, end = 0, count
    while begin < k < end:
        a, b = _partition(keys, places, begin, end)
        begin, end = (begin, a) if k <= a else (b, end)


@numba.njit
def _sort(keys: Array, places: Array, begin: int, end: int) -> None:
    while end - begin >= _INSERTION_SORT_BELOW:
        a, b = _partition(keys, places, begin, end)
        if a - begin < end - b:  # recursing into the smaller side bounds the depth
            _sort(keys, places, begin, a)
            begin = b
        else:
            _sort(keys, places, b, end)
            end = a
    for i in range(begin + 1, end):
        key, place, j = keys[i], places[i], i
        while j > begin and keys[j - 1] > key:
            keys[j], places[j] = keys[j - 1], places[j - 1]
            j -= 1
        keys[j], places[j] = key, place


@numba.njit
def _write(
    bits: Array,
    rows: Geometry,
    row: int,
    k: int,
    sorted: bool,
    keys: Array,
    places: Array,
    values: Array,
    indices: Array,
) -> None:
    if sorted:
        _sort(keys, places, np.int64(0), k)
    source, target = row_offset(rows, row), output_offset(rows, row, k)
    for rank in range(k):
        values[target + rank * rows.inner] = bits[source + places[rank] * rows.step]
        indices[target + rank * rows.inner] = places[rank]
