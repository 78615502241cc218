"""A CUDA gather that follows the strides, with the widest loads that the layout allows."""

import math

import torch

from bakeoff.harness import cuda
from bakeoff.harness.core import DType, variant
from bakeoff.harness.plans import Buffer, planned
from bakeoff.variants.common import transpose
from bakeoff.variants.common.rows import Rows, divide_up, power_of_two_from, resized, with_rows
from bakeoff.variants.common.task import beside, no_kernels

PROGRAM = cuda.Program(beside(__file__), ahead=[{"BYTES": size, "INDEX": "i64"} for size in (2, 4, 8, 16)])
INDEX = cuda.Struct(data="pointer", step="int64")
_THREADS, _SECTOR_BYTES = 256, 32
# Scattered loads can share cache lines if there is an index for every this many bytes of a row. From this many
# loads on, that pays for gathering a row at a time and transposing the result.
_SHARING_WITHIN_BYTES, TRANSPOSE_FROM = 128, 2**20
# With an index for every this many bytes, few cache lines are unwanted. The range of counts is what a block or two
# can hold in registers and keep its threads busy with.
_STREAMING_WITHIN_BYTES, _STREAMED_FROM, _MOST_STREAMED = 32, 1024, 32768
MOST_SINGLE_UNITS = 2**18


@variant("index_select", devices="cuda", dtypes=DType, accepts=["index_dtype", "index_layout"], unavailable=no_kernels)
@planned
def vector_gather(x: Buffer, dim: int, index: Buffer) -> Buffer:
    x, rows = with_rows(x, dim)
    count = index.numel()
    out_shape = resized(x.shape, dim, count)
    if not count * rows.count:
        return x.new_empty(out_shape)
    if not rows.n:
        raise IndexError("index_select: an index is out of range, since the dim is empty")

    one_run = 1 < rows.inner < 2**31 and rows.sizes[0] % rows.inner == 0
    if one_run and (rows.side_by_side or rows.step == 0 or rows.n == 1):
        return _gather_slices(x, rows, index, x.new_empty(out_shape))
    if _streams(x, rows, count):
        return _gather_streamed(x, rows, index, x.new_empty(out_shape))
    large = count * rows.count >= TRANSPOSE_FROM
    sharing = count * _SHARING_WITHIN_BYTES >= rows.n * rows.step * x.itemsize
    if rows.inner == 1 or not large or not sharing:
        return _gather_rows(x, rows, index, x.new_empty(out_shape), whole_sector=rows.inner > 1 and large)
    dense = _gather_rows(x, rows._replace(inner=1), index, x.new_empty(rows.count, count), whole_sector=False)
    return transpose.from_rows(dense, out_shape, dim)


def _launch(
    kernel: str, size: int, blocks: int, x: Buffer, out: Buffer, index: Buffer, *rest: object, **options: int
) -> Buffer:
    module = PROGRAM.load(x, BYTES=size, INDEX="int" if index.dtype == torch.int32 else "i64")
    packed = INDEX(data=index, step=index.stride(0) if index.ndim else 0)
    module.launch(
        kernel, blocks, options.get("threads", _THREADS), x, out, packed, *rest, shared=options.get("shared", 0)
    )
    return out


def _gather_slices(x: Buffer, rows: Rows, index: Buffer, out: Buffer) -> Buffer:
    (size, units), count = _in_widest_units(rows, x.itemsize, x.alignment), index.numel()
    total = count * units.count
    if units.count == units.inner and total <= MOST_SINGLE_UNITS:
        sizes = rows.n, units.step, units.strides[0], units.inner, total
        return _launch("gather_units", size, divide_up(total, _THREADS), x, out, index, *sizes)
    blocks = units.count // units.inner * divide_up(count * units.inner, _THREADS * (4 if size == 16 else 8))
    return _launch("gather_slices", size, blocks, x, out, index, units.packed, rows.n, count)


def _gather_rows(x: Buffer, rows: Rows, index: Buffer, out: Buffer, whole_sector: bool) -> Buffer:
    kernel, each = (
        ("gather_sector_of_rows", min(_SECTOR_BYTES // x.itemsize, 16)) if whole_sector else ("gather_two_rows", 2)
    )
    blocks = divide_up(index.numel(), _THREADS) * divide_up(rows.count, each)
    return _launch(kernel, x.itemsize, blocks, x, out, index, rows.packed, rows.n, index.numel())


def _with_dense_slices(x: Buffer, rows: Rows) -> tuple[Buffer, Rows]:
    """A contiguous copy of a transposed matrix, and its rows."""
    slices = Rows(rows.n, rows.count, rows.strides[0], 1, (rows.n,), (rows.step,))
    dense = transpose.move("to_dense", x, x.new_empty(rows.n, rows.count), slices)
    return dense, rows._replace(step=rows.count, strides=(1,))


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
    blocks, sizes = rows.count * divide_up(count, threads * each), (rows.packed, rows.n, count, shared // x.itemsize)
    return _launch("gather_streamed", x.itemsize, blocks, x, out, index, *sizes, threads=threads, shared=shared)


def _in_widest_units(rows: Rows, itemsize: int, alignment: int) -> tuple[int, Rows]:
    """The most bytes that can be moved at once, and the rows counted in units of that size."""
    if rows.strides[0] != 1:
        return itemsize, rows
    step = rows.step if rows.n > 1 else 0
    wide = math.gcd(alignment // itemsize, rows.sizes[0], rows.inner, step, *rows.strides[1:])
    sizes, strides = (rows.sizes[0] // wide, *rows.sizes[1:]), (1, *(s // wide for s in rows.strides[1:]))
    return wide * itemsize, Rows(rows.count // wide, rows.n, step // wide, rows.inner // wide, sizes, strides)
