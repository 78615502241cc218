"""A CUDA gather that follows the strides, with the widest loads that the layout allows."""

import math
from collections.abc import Sequence

import torch

from bakeoff.harness import cuda
from bakeoff.harness.core import variant
from bakeoff.harness.plans import Buffer, planned
from bakeoff.variants.common import transpose
from bakeoff.variants.common.rows import Rows, divide_up, power_of_two_from, resized, with_rows
from bakeoff.variants.common.task import beside, no_kernels

PROGRAM = cuda.Program(beside(__file__), ahead=[{"BYTES": size} for size in (2, 4, 8, 16)])
_THREADS, _SECTOR_BYTES = 256, 32
# Scattered loads can share cache lines if there is an index for every this many bytes of a row. From this many
# loads on, that pays for gathering a row at a time and transposing the result.
_SHARING_WITHIN_BYTES, TRANSPOSE_FROM = 128, 2**20
# With an index for every this many bytes, few cache lines are unwanted. The range of counts is what a block or two
# can hold in registers and keep its threads busy with.
_STREAMING_WITHIN_BYTES, _STREAMED_FROM, _MOST_STREAMED = 32, 1024, 32768


@variant("index_select", devices="cuda", unavailable=no_kernels)
@planned
def vector_gather(x: Buffer, dim: int, index: Buffer) -> Buffer:
    x, rows = with_rows(x, dim)
    index, count = index.to(torch.int64).contiguous(), index.numel()
    shape = resized(x.shape, dim, count)
    if not count * rows.count:
        return x.new_empty(shape)
    if not rows.n:
        raise IndexError("index_select: an index is out of range, since the dim is empty")

    def launch(kernel: str, size: int, rows: Rows, blocks: int, shape: Sequence[int]) -> Buffer:
        out = x.new_empty(shape)
        PROGRAM.load(x, BYTES=size).launch(kernel, blocks, _THREADS, x, out, index, rows.packed, rows.n, count)
        return out

    one_run = 1 < rows.inner < 2**31 and rows.sizes[0] % rows.inner == 0
    if one_run and (rows.side_by_side or rows.step == 0 or rows.n == 1):
        size, units = _in_widest_units(rows, x.itemsize, x.alignment)
        tiles = divide_up(count * units.inner, _THREADS * (4 if size == 16 else 8))
        return launch("gather_slices", size, units, units.count // units.inner * tiles, shape)

    if _streams(x, rows, count):
        return _gather_streamed(x, rows, index, x.new_empty(shape))
    batches = divide_up(count, _THREADS)
    large = count * rows.count >= TRANSPOSE_FROM
    sharing = count * _SHARING_WITHIN_BYTES >= rows.n * rows.step * x.itemsize
    if rows.inner > 1 and large and not sharing:
        blocks = batches * divide_up(rows.count, _SECTOR_BYTES // x.itemsize)
        return launch("gather_sector_of_rows", x.itemsize, rows, blocks, shape)
    blocks = batches * divide_up(rows.count, 2)
    if rows.inner == 1 or not large:
        return launch("gather_two_rows", x.itemsize, rows, blocks, shape)
    dense = launch("gather_two_rows", x.itemsize, rows._replace(inner=1), blocks, (rows.count, count))
    return transpose.from_rows(dense, shape, dim)


def _streams(x: Buffer, rows: Rows, count: int) -> bool:
    """Whether to read whole rows: dense and aligned ones, enough to fill the device, with few lines unwanted."""
    aligned = x.alignment == 16 and math.gcd(*rows.strides) * x.itemsize % 16 == 0
    wanted = _STREAMED_FROM <= count <= _MOST_STREAMED and count * _STREAMING_WITHIN_BYTES >= rows.n * x.itemsize
    return aligned and wanted and rows.step == rows.inner == 1 and rows.count >= cuda.gpu_of(x).multiprocessors


def _gather_streamed(x: Buffer, rows: Rows, index: Buffer, out: Buffer) -> Buffer:
    count, each = index.numel(), 16 if x.itemsize <= 4 else 8
    threads = min(max(power_of_two_from(divide_up(count, each)), _THREADS), 1024)
    # A multiprocessor holds 1024 of these threads, and each block gets its share of the memory.
    room = (cuda.gpu_of(x).shared_bytes - 4096) * threads // 1024 // 16
    vectors = divide_up(rows.n * x.itemsize, 16)
    shared = divide_up(vectors, divide_up(vectors, room)) * 16
    blocks, arguments = rows.count * divide_up(count, threads * each), (x, out, index, rows.packed, rows.n, count)
    module = PROGRAM.load(x, BYTES=x.itemsize)
    module.launch("gather_streamed", blocks, threads, *arguments, shared // x.itemsize, shared=shared)
    return out


def _in_widest_units(rows: Rows, itemsize: int, alignment: int) -> tuple[int, Rows]:
    """The most bytes that can be moved at once, and the rows counted in units of that size."""
    if rows.strides[0] != 1:
        return itemsize, rows
    step = rows.step if rows.n > 1 else 0
    wide = math.gcd(alignment // itemsize, rows.sizes[0], rows.inner, step, *rows.strides[1:])
    sizes, strides = (rows.sizes[0] // wide, *rows.sizes[1:]), (1, *(s // wide for s in rows.strides[1:]))
    return wide * itemsize, Rows(rows.count // wide, rows.n, step // wide, rows.inner // wide, sizes, strides)
