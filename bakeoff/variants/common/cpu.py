"""What the numba kernels share. They work on integer views, since numba has no 16-bit floats."""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from bakeoff.harness.core.bits import INTEGER_OF_WIDTH
from bakeoff.harness.core.numba_cache import follow_imports
from bakeoff.variants.common.rows import Rows

follow_imports("bakeoff.variants.")

Array = NDArray[Any]

# Waking the other threads takes a few microseconds, which less work than this does not repay.
_LEAST_ELEMENTS_PER_THREAD = 8192


class Geometry(NamedTuple):
    """`Rows`, in a form that numba takes."""

    rows: int
    n: int
    step: int
    inner: int
    sizes: Array
    strides: Array


@lru_cache(maxsize=1024)
def geometry(rows: Rows) -> Geometry:
    return Geometry(rows.count, rows.n, rows.step, rows.inner, np.array(rows.sizes), np.array(rows.strides))


def flat_bits(x: Tensor) -> Array:
    """The memory from the first element of `x` to its last, as signed integers. `x` must not be empty."""
    if not x.is_contiguous():
        x = x.as_strided([1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))], [1])
    return x.detach().view(INTEGER_OF_WIDTH[x.itemsize]).numpy().reshape(-1)


@cache
def _infinity_bits(dtype: torch.dtype) -> int:
    """The bits of +inf, or 0 for an integer type."""
    return int(flat_bits(torch.tensor([math.inf], dtype=dtype))[0]) if dtype.is_floating_point else 0


def order(x: Tensor, larger_first: bool) -> tuple[Any, Any]:
    """The `infinity` and `flip` that `order_key` takes."""
    integer = np.dtype(f"i{x.itemsize}").type
    return integer(_infinity_bits(x.dtype)), integer(-larger_first)


def use_threads(elements: int) -> int:
    """How many threads to share this much work among: torch's count at most, which numba is set to."""
    available = torch.get_num_threads()
    threads = min(available, numba.config.NUMBA_NUM_THREADS)
    if numba.get_num_threads() != threads:
        numba.set_num_threads(threads)
    if torch.get_num_threads() != available:  # numba starts its threads by resetting OpenMP's count
        torch.set_num_threads(available)
    return max(1, min(threads, elements // _LEAST_ELEMENTS_PER_THREAD))


@numba.njit
def share(total: int, part: int, parts: int) -> tuple[Any, Any]:
    """One of `parts` equal ranges of [0, total)."""
    signed = np.int64(part)  # a parallel loop counts unsigned
    return total * signed // parts, total * (signed + 1) // parts


@intrinsic
def prefetch(context: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line of `array[at]`, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_every_level, of_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, for_reading, into_every_level, of_data])
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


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
