"""A CUDA gather that follows the strides, with the widest loads that the layout allows."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from bakeoff.harness import cuda
from bakeoff.harness.core import variant
from bakeoff.variants.common.rows import Rows, divide_up, resized, with_rows
from bakeoff.variants.common.task import beside, no_kernels

PROGRAM = cuda.Program(beside(__file__), ahead=[{"BYTES": size} for size in (2, 4, 8, 16)])
_THREADS, _SECTOR_BYTES = 256, 32


@variant("index_select", devices="cuda", unavailable=no_kernels)
def vector_gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    x, rows = with_rows(x, dim)
    index, count = index.to(torch.int64).contiguous(), index.numel()
    out = x.new_empty(resized(x.shape, dim, count))
    if not out.numel():
        return out
    if not rows.n:
        raise IndexError("index_select: an index is out of range, since the dim is empty")
    if rows.inner > 1 and (rows.side_by_side or rows.step == 0 or rows.n == 1):
        size, rows = _in_widest_units(rows, x.itemsize, math.gcd(x.data_ptr(), 16))
        across = divide_up(rows.inner, divide_up(rows.inner, _THREADS))
        batches = divide_up(count, _THREADS // across * (4 if size == 16 else 8))
        blocks = rows.count // rows.inner * batches * divide_up(rows.inner, across)
        arguments = x, out, index, rows.packed, rows.n, count, across
        PROGRAM.load(x, BYTES=size).launch("gather_slices", blocks, _THREADS, *arguments)
    else:
        blocks = divide_up(count, _THREADS) * divide_up(rows.count, _SECTOR_BYTES // x.itemsize)
        module = PROGRAM.load(x, BYTES=x.itemsize)
        module.launch("gather_along_rows", blocks, _THREADS, x, out, index, rows.packed, rows.n, count)
    return out


@lru_cache(maxsize=1024)
def _in_widest_units(rows: Rows, itemsize: int, alignment: int) -> tuple[int, Rows]:
    """The most bytes that can be moved at once, and the rows counted in units of that size."""
    if rows.strides[0] != 1:
        return itemsize, rows
    step = rows.step if rows.n > 1 else 0
    wide = math.gcd(alignment // itemsize, rows.sizes[0], rows.inner, step, *rows.strides[1:])
    sizes, strides = (rows.sizes[0] // wide, *rows.sizes[1:]), (1, *(s // wide for s in rows.strides[1:]))
    return wide * itemsize, Rows(rows.count // wide, rows.n, step // wide, rows.inner // wide, sizes, strides)
