"""What the numba kernels share. They work on integer views, since numba has no 16-bit floats."""

import math
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bakeoff.variants.common.certificate import INTEGER_VIEW
from bakeoff.variants.common.rows import Rows

Array = NDArray[Any]

# Waking the other threads takes a few microseconds, which less work than this does not repay.
_LEAST_ELEMENTS_PER_THREAD = 8192


class Geometry(NamedTuple):
    """`Rows`, in a form that numba takes."""

    count: int
    n: int
    step: int
    inner: int
    sizes: Array
    strides: Array


def geometry(rows: Rows) -> Geometry:
    return Geometry(rows.count, rows.n, rows.step, rows.inner, np.array(rows.sizes), np.array(rows.strides))


def flat_bits(x: Tensor) -> Array:
    """The memory from the first element of `x` to its last, as signed integers. `x` must not be empty."""
    if not x.is_contiguous():
        x = x.as_strided(
            [1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))], [1]
        )
    return x.detach().view(INTEGER_VIEW[x.itemsize]).numpy().reshape(-1)


@cache
def infinity_bits(dtype: torch.dtype) -> int:
    """The bits of +inf, or 0 for an integer type."""
    return int(flat_bits(torch.tensor([math.inf], dtype=dtype))[0]) if dtype.is_floating_point else 0


def use_threads(elements: int) -> int:
    """How many threads to share this much work among: torch's count at most, which numba is set to."""
    available = torch.get_num_threads()
    threads = min(available, numba.config.NUMBA_NUM_THREADS)
    if numba.get_num_threads() != threads:
        numba.set_num_threads(threads)
    if torch.get_num_threads() != available:  # numba starts its threads by resetting OpenMP's count
        torch.set_num_threads(available)
    return max(1, min(threads, elements // _LEAST_ELEMENTS_PER_THREAD))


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
