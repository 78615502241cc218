"""CPU top-k for many rows and small k: an insertion network, with a row in each SIMD lane.

It has no branch to mispredict. A key and its index fit in a float64 exactly, where min and max are one
instruction each.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from bakeoff.harness.core import Case, variant
from bakeoff.variants.common import cpu
from bakeoff.variants.common.cpu import Array, Geometry, order_key, output_offset, row_offset
from bakeoff.variants.common.rows import resized, rows_of

_MOST_K, _INDEX_BITS = 32, 20
# Rows worked on together, and elements of each that are turned into words at a time.
_LANES, _DEPTH = 8, 64
_BEHIND_ALL = 2.0**60


def _supports(case: Case) -> bool:
    return case.dtype.itemsize <= 4 and case.k <= _MOST_K and case.n <= 2**_INDEX_BITS and case.rows >= _LANES


@variant("topk", devices="cpu", supports=_supports)
def numba_network(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    shape = resized(x.shape, dim, k)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if values.numel():
        rows = cpu.geometry(rows_of(x.shape, x.stride(), dim))
        outputs = cpu.flat_bits(values), cpu.flat_bits(indices)
        _top_k(cpu.flat_bits(x), rows, k, *cpu.order(x, largest), cpu.use_threads(x.numel()), *outputs)
    return values, indices


@numba.njit(parallel=True, cache=True)
def _top_k(
    bits: Array, geometry: Geometry, k: int, infinity: Any, flip: Any, threads: int, values: Array, indices: Array
) -> None:
    count, n, step, inner, sizes, strides = geometry  # a parallel loop cannot capture a tuple
    for thread in numba.prange(threads):
        first, end = cpu.share(count, thread, threads)
        rows = Geometry(count, n, step, inner, sizes, strides)
        _rank_rows(bits, rows, first, end, k, infinity, flip, values, indices)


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
    best, words = np.empty((k, _LANES)), np.empty(_DEPTH * _LANES)
    gathered, starts = np.zeros(_DEPTH * _LANES, bits.dtype), np.empty(_LANES, np.int64)
    lines = np.arange(_DEPTH * _LANES) // _LANES * 1.0
    for first_row in range(begin, end, _LANES):
        lanes = min(_LANES, end - first_row)
        for lane in range(lanes):
            starts[lane] = row_offset(rows, first_row + lane)
        best.fill(_BEHIND_ALL)
        for first in range(0, rows.n, _DEPTH):
            depth = min(_DEPTH, rows.n - first)
            for i in range(depth):
                along = (first + i) * rows.step
                for lane in range(lanes):
                    gathered[np.uint64(i * _LANES + lane)] = bits[np.uint64(starts[lane] + along)]
            for at in range(depth * _LANES):
                key = order_key(gathered[at], infinity, flip, bits)
                words[at] = np.float64(key) * 2.0**_INDEX_BITS + (first + lines[at])
            for line in range(depth):
                _insert(best, k, words, line)
        for lane in range(lanes):
            target = output_offset(rows, first_row + lane, k)
            for rank in range(k):
                index = np.int64(best[rank, lane]) & (2**_INDEX_BITS - 1)
                place = np.uint64(target + rank * rows.inner)
                values[place], indices[place] = bits[np.uint64(starts[lane] + index * rows.step)], index


@intrinsic
def _insert(context: Any, best: Any, k: Any, words: Any, line: Any) -> Any:
    """Passes one line of `words` down the k lines of `best`, each keeping the lesser word in every lane.

    In LLVM's vector type, since numba does not vectorise a loop that carries a value for each lane.
    """
    vector = ir.VectorType(ir.DoubleType(), _LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best_lines, word_lines = (
            builder.bitcast(context.make_array(kind)(context, builder, array).data, vector.as_pointer())
            for kind, array in ((best, arguments[0]), (words, arguments[2]))
        )
        passing = cgutils.alloca_once_value(builder, builder.load(builder.gep(word_lines, [arguments[3]]), align=8))
        with cgutils.for_range(builder, arguments[1]) as loop:
            place = builder.gep(best_lines, [loop.index])
            kept, word = builder.load(place, align=8), builder.load(passing)
            for name, target in (("minnum", place), ("maxnum", passing)):
                kind = ir.FunctionType(vector, [vector, vector])
                function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{_LANES}f64")
                builder.store(builder.call(function, [word, kept], fastmath=("fast",)), target, align=8)
        return context.get_dummy_value()

    return numba.void(best, numba.int64, words, numba.int64), generate
