"""A CUDA gather that follows the strides, with the widest loads that the layout allows."""

import math

import torch

from bakeoff import Buffer, DType, cuda, planned, variant
from bakeoff.variants.common import transpose
from bakeoff.variants.common.rows import Rows, divide_up, power_of_two_up_to, resized, with_rows
from bakeoff.variants.common.task import beside, no_kernels

PROGRAM = cuda.Program(beside(__file__), ahead=[{"BYTES": size, "INDEX": "i64"} for size in (2, 4, 8, 16)])
INDEX = cuda.Struct(data="pointer", step="int64")
DIVISOR = cuda.Struct(value="uint32", reciprocal="uint32", shift="uint32")
_THREADS = 256
# A source of up to this many bytes arrives whole in less time than a second trip takes.
_FETCHED_WHOLE = 2**20
# Up to this many elements, the time is that of two trips to memory, and the kernel with the most threads wins.
SMALL_OUTPUT = 2**19


@variant("index_select", devices="cuda", dtypes=DType, accepts=["index_dtype", "index_layout"], unavailable=no_kernels)
@planned
def vector_gather(x: Buffer, dim: int, index: Buffer) -> Buffer:
    x, rows = with_rows(x, dim)
    count, shape = index.numel(), resized(x.shape, dim, index.numel())
    if not count * rows.count:
        return x.new_empty(shape)
    if not rows.n:
        raise IndexError("index_select: an index is out of range, since the dim is empty")

    is_large = count * rows.count > SMALL_OUTPUT
    is_transposed = rows.count == rows.inner > 8 and len(rows.sizes) == 1 and 0 < rows.step < rows.strides[0]
    if is_transposed and is_large and _shares_cache_lines(rows, x.itemsize, count):
        by_rows = Gather(x, rows._replace(inner=1), index, x.new_empty(rows.count, count))
        by_rows.by_rows(many=False)
        return transpose.from_rows(by_rows.out, shape, dim)

    gather = Gather(x, rows, index, x.new_empty(shape))
    if is_transposed and count >= rows.n and count * rows.count > 2 * SMALL_OUTPUT:
        gather.with_dense_slices().by_slices()
    elif 1 < rows.inner <= 2**30 and rows.sizes[0] % rows.inner == 0:  # a slice is one run, with one stride
        gather.by_slices()
    elif rows.inner == len(rows.sizes) == 1 and not is_large:
        gather.by_units(rows, x.itemsize)
    elif gather.suits_shared():
        gather.from_shared()
    else:
        gather.by_rows(many=is_large)
    return gather.out


def _shares_cache_lines(rows: Rows, itemsize: int, count: int) -> bool:
    """Whether to gather a transposed source a row at a time, so that indices which hit one cache line fetch it once.

    That pays for transposing the result if the source is too large for the cache, and much larger than the result.
    """
    row_bytes = rows.n * rows.step * itemsize
    return row_bytes * rows.count >= 128 * SMALL_OUTPUT and row_bytes <= 128 * count and 8 * count <= rows.n


class Gather:
    """A call, and the kernels of gather.cu that can serve it."""

    def __init__(self, x: Buffer, rows: Rows, index: Buffer, out: Buffer) -> None:
        self.x, self.rows, self.index, self.out, self.count = x, rows, index, out, index.numel()

    def with_dense_slices(self) -> "Gather":
        """The same call on a contiguous copy of a transposed matrix, which pays if most slices are wanted."""
        rows = self.rows
        slices = Rows(rows.n, rows.count, rows.strides[0], 1, (rows.n,), (rows.step,))
        dense = transpose.move("to_dense", self.x, self.x.new_empty(rows.n, rows.count), slices)
        return Gather(dense, rows._replace(step=rows.count, strides=(1,)), self.index, self.out)

    def by_slices(self) -> None:
        size, units = _in_widest_units(self.rows, self.x.itemsize, self.x.alignment)
        total = self.count * units.count
        if units.count == units.inner and total < 2**31 and (size == 16 or total <= SMALL_OUTPUT):
            self.by_units(units, size)
        else:
            tile = _THREADS * min(64 // size, 16)
            tiles, slices = divide_up(self.count * units.inner, tile), tile // units.inner + 2
            blocks = units.count // units.inner * tiles
            sizes = units.packed, units.n, self.count, _divisor(units.inner), tiles
            self._launch("gather_slices", blocks, *sizes, unit_bytes=size, shared=8 * slices)

    def by_units(self, rows: Rows, size: int) -> None:
        """`rows` are those of a matrix, and count in units of `size` bytes."""
        along, total = rows.inner < rows.count, self.count * rows.count
        span = ((rows.n - 1) * rows.step + (rows.count - 1) * rows.strides[0] + 1) * size
        lines = divide_up(span, 64) if span <= _FETCHED_WHOLE else 0
        sizes = rows.n, rows.step, rows.strides[0], _divisor(self.count if along else rows.count), total, along, lines
        self._launch("gather_units", divide_up(total + lines, _THREADS), *sizes, unit_bytes=size)

    def by_rows(self, many: bool) -> None:
        kernel, each = ("gather_many_rows", 8 if self.x.itemsize <= 4 else 4) if many else ("gather_two_rows", 2)
        blocks = divide_up(self.count, _THREADS) * divide_up(self.rows.count, each)
        self._launch(kernel, blocks, self.rows.packed, self.rows.n, self.count)

    def suits_shared(self) -> bool:
        """Whether to copy whole rows to shared memory: dense ones that fit there, with few cache lines unwanted.

        The thresholds here and in `from_shared` were fitted to 1,800 random shapes on an H100.
        """
        rows, count, room = self.rows, self.count, cuda.gpu_of(self.x).shared_bytes
        row_bytes = rows.n * self.x.itemsize
        is_matrix = rows.step == rows.inner == len(rows.sizes) == 1
        # The L1 cache serves a row of a few lines just as well.
        fits = rows.n >= 256 and 1024 <= row_bytes <= room - 4096
        is_wanted = row_bytes <= count * (32 if 2 * row_bytes < room else 16)
        return is_matrix and fits and is_wanted and count < 2**31

    def from_shared(self) -> None:
        rows, count, itemsize = self.rows, self.count, self.x.itemsize
        pitch = rows.n * itemsize + 32
        threads = 1024 if pitch > 56_000 else 512 if pitch > 16_400 else 256
        rows_each = power_of_two_up_to(max(min(64 * threads // pitch, 4, rows.count), 1))
        # Where the copies cost little beside a large output, more blocks keep the whole device busy until the end.
        is_mostly_output = count * rows.count * itemsize > 2**24 and count > 4 * rows.n
        blocks = cuda.gpu_of(self.x).multiprocessors * (4096 if is_mostly_output else 512) // threads
        groups = divide_up(rows.count, rows_each)
        count_each = 32 * divide_up(count, 32 * max(min(divide_up(blocks, groups), divide_up(count, 2 * threads)), 1))
        sizes = rows.count, rows.strides[0], rows.n, count, rows_each, count_each
        blocks = groups * divide_up(count, count_each)
        self._launch("gather_from_shared", blocks, *sizes, threads=threads, shared=rows_each * pitch)

    def _launch(
        self, kernel: str, blocks: int, *sizes: object, unit_bytes: int = 0, threads: int = _THREADS, shared: int = 0
    ) -> None:
        x, index = self.x, self.index
        module = PROGRAM.load(x, BYTES=unit_bytes or x.itemsize, INDEX="int" if index.dtype == torch.int32 else "i64")
        packed = INDEX(data=index, step=index.stride(0) if index.ndim else 0)
        module.launch(kernel, blocks, threads, x, self.out, packed, *sizes, shared=shared)


def _divisor(value: int) -> bytes:
    shift = 31 + (value - 1).bit_length()
    return DIVISOR(value=value, reciprocal=divide_up(2**shift, value), shift=shift)


def _in_widest_units(rows: Rows, itemsize: int, alignment: int) -> tuple[int, Rows]:
    """The most bytes that can be moved at once, and the rows counted in units of that size."""
    if rows.strides[0] != 1:
        return itemsize, rows
    step = rows.step if rows.n > 1 else 0
    wide = math.gcd(alignment // itemsize, rows.sizes[0], rows.inner, step, *rows.strides[1:])
    sizes, strides = (rows.sizes[0] // wide, *rows.sizes[1:]), (1, *(s // wide for s in rows.strides[1:]))
    return wide * itemsize, Rows(rows.count // wide, rows.n, step // wide, rows.inner // wide, sizes, strides)
