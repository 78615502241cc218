"""Ranks rows on the CPU by packing each key and index into one word, for NumPy's SIMD sort and select.

No two words of a row are equal, so the result is stable. A 64-bit key does not fit beside its index: its
leading bits are sorted, and any run that agrees on them is then sorted by the rest.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bakeoff.variants.common import cpu
from bakeoff.variants.common.dtypes import bits as as_integers
from bakeoff.variants.common.rows import resized, rows_of

Array = NDArray[Any]

# Rows are packed, sorted and unpacked this many words at a time, which stay in the cache in between.
_BATCH_WORDS = 2**15
# Handing work to a Python thread takes some tens of microseconds.
_LEAST_ELEMENTS_PER_THREAD = 2**14


class Geometry(NamedTuple):
    """`Rows`, in a form that numba takes."""

    rows: int
    n: int
    step: int
    inner: int
    sizes: Array
    strides: Array


def _flat_bits(x: Tensor) -> Array:
    """The memory from the first element of `x` to its last. `.numpy()` would forbid resizing the tensor."""
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return np.from_dlpack(as_integers(x.detach().as_strided([span], [1])))


def rank(x: Tensor, dim: int, k: int, larger_first: bool, in_order: bool) -> tuple[Tensor, Tensor]:
    """The first k of each row, as values and indices."""
    shape = resized(x.shape, dim, k)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if values.numel():
        job = _Job(x, dim, k, larger_first, in_order, _flat_bits(values), _flat_bits(indices))
        count, threads = (
            job.rows.rows,
            max(1, min(torch.get_num_threads(), x.numel() // _LEAST_ELEMENTS_PER_THREAD)),
        )
        if count < threads and k == job.rows.n:
            for row in range(count):
                job.sort_long_row(row, threads)
        else:
            threads = min(threads, count)
            _together(
                [partial(job.rank_rows, count * t // threads, count * (t + 1) // threads) for t in range(threads)]
            )
    return values, indices


class _Job:
    def __init__(self, x: Tensor, dim: int, k: int, larger_first: bool, in_order: bool, *outputs: Array) -> None:
        rows, self.bits = rows_of(x.shape, x.stride(), dim), _flat_bits(x)
        self.rows = Geometry(rows.count, rows.n, rows.step, rows.inner, np.array(rows.sizes), np.array(rows.strides))
        self.order = tuple(map(self.bits.dtype.type, cpu.order(x.dtype, larger_first)))
        self.k, self.outputs = k, outputs
        self.wide = x.itemsize == 8
        self.in_order = in_order or self.wide
        # With a 16-bit key, a word of half the size sorts twice as fast.
        self.word = np.int32 if x.itemsize == 2 and self.rows.n <= 2**16 else np.int64
        self.index_bits = max(self.rows.n - 1, 1).bit_length()

    def rank_rows(self, begin: int, end: int) -> None:
        n, k = self.rows.n, self.k
        batch = np.empty((min(max(_BATCH_WORDS // n, 1), end - begin), n), self.word)
        for first in range(begin, end, len(batch)):
            words = batch[: end - first]
            self._pack(first, words)
            if self.wide or (self.in_order and 2 * k > n):
                words.sort()
            elif k < n:
                words.partition(k - 1)
                if self.in_order:
                    words[:, :k].sort()
            self._unpack(first, words, 0, k)

    def sort_long_row(self, row: int, threads: int) -> None:
        """Selecting the quantiles first leaves each thread a part to sort by itself."""
        n = self.rows.n
        words = np.empty((1, n), self.word)
        self._pack(row, words)
        parts = [(0, n)]
        while 2 * len(parts) <= threads:
            _together([partial(words[0, a:b].partition, (b - a) // 2) for a, b in parts])
            parts = [part for a, b in parts for part in ((a, a + (b - a) // 2), (a + (b - a) // 2, b))]
        _together([words[0, a:b].sort for a, b in parts])
        # A run of equal leading bits may cross from one part into the next.
        _together([partial(self._unpack, row, words, a, b) for a, b in ([(0, n)] if self.wide else parts)])

    def _pack(self, first: int, words: Array) -> None:
        _pack(self.bits, self.rows, first, words, self.index_bits, *self.order)

    def _unpack(self, first: int, words: Array, begin: int, end: int) -> None:
        if self.wide:
            _sort_runs(self.bits, self.rows, first, words, self.index_bits, *self.order)
        _unpack(self.bits, self.rows, first, words, self.index_bits, begin, end, self.k, *self.outputs)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "bakeoff")


def _together(jobs: Sequence[Callable[[], None]]) -> None:
    others = [_pool(os.getpid()).submit(job) for job in jobs[1:]]
    jobs[0]()
    for other in others:
        other.result()


@numba.njit(inline="always")
def row_offset(rows: Geometry, row: int) -> int:
    last = len(rows.sizes) - 1
    offset = 0
    for d in range(last):
        offset += row % rows.sizes[d] * rows.strides[d]
        row //= rows.sizes[d]
    return offset + row * rows.strides[last]


@numba.njit(inline="always")
def output_offset(rows: Geometry, row: int, length: int) -> int:
    """Where a row starts in a contiguous output whose dim has this length. Its step there is `inner`."""
    return row * length if rows.inner == 1 else row + row // rows.inner * rows.inner * (length - 1)


@numba.njit(inline="always")
def order_key(bits: Any, infinity: Any, flip: Any, like: Array) -> Any:
    """A signed key of the element's width, which keeps loops over it vectorised. The smaller ranks ahead.

    `flip` is -1 where larger values rank ahead, and else 0.
    """
    narrow = like.dtype.type
    top = narrow(np.iinfo(like.dtype).max)
    magnitude = narrow(bits & top)
    key = top if magnitude > infinity else narrow(-magnitude) if bits < 0 else magnitude
    return narrow((key if infinity else bits) ^ flip)


@numba.njit(nogil=True, cache=True)
def _pack(bits: Array, rows: Geometry, first: int, words: Array, index_bits: int, infinity: Any, flip: Any) -> None:
    n, step, mask = rows.n, rows.step, (1 << index_bits) - 1
    for r in range(len(words)):
        row, packed = bits[row_offset(rows, first + r) :], words[r]
        if step == 1:
            for i in range(n):
                packed[i] = order_key(row[i], infinity, flip, bits)
        else:
            for i in range(n):
                packed[i] = order_key(row[np.uint64(i * step)], infinity, flip, bits)
        low, shift = (0, index_bits) if bits.itemsize < 8 else _stretch(packed, index_bits)
        for i in range(n):
            packed[i] = ((packed[i] - low) << shift & ~mask) | i


@numba.njit
def _stretch(keys: Array, index_bits: int) -> tuple[Any, int]:
    """Keys that lie close together are moved to zero and shifted up, so that they lose no bits to the index."""
    low, high = keys.min(), keys.max()
    return (np.int64(low), index_bits) if (high >> 1) - (low >> 1) < 1 << (61 - index_bits) else (0, 0)


@numba.njit(nogil=True, cache=True)
def _sort_runs(
    bits: Array, rows: Geometry, first: int, words: Array, index_bits: int, infinity: Any, flip: Any
) -> None:
    mask = (1 << index_bits) - 1
    for r in range(len(words)):
        row, packed = bits[row_offset(rows, first + r) :], words[r]
        begin = 0
        for end in range(1, rows.n + 1):
            if end < rows.n and packed[end] >> index_bits == packed[begin] >> index_bits:
                continue
            if end - begin > 1:
                ascending = True
                for i in range(begin, end):
                    index = packed[i] & mask
                    packed[i] = (order_key(row[index * rows.step], infinity, flip, bits) & mask) << index_bits | index
                    ascending &= i == begin or packed[i - 1] < packed[i]
                if not ascending:
                    packed[begin:end].sort()
            begin = end


@numba.njit(nogil=True, cache=True)
def _unpack(
    bits: Array,
    rows: Geometry,
    first: int,
    words: Array,
    index_bits: int,
    begin: int,
    end: int,
    k: int,
    values: Array,
    indices: Array,
) -> None:
    mask = (1 << index_bits) - 1
    for r in range(len(words)):
        source, target = row_offset(rows, first + r), output_offset(rows, first + r, k)
        for rank in range(begin, end):
            index, place = words[r, np.uint64(rank)] & mask, np.uint64(target + rank * rows.inner)
            values[place], indices[place] = bits[np.uint64(source + index * rows.step)], index
