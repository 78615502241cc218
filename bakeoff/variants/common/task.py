"""A call of top-k or sort as the kernels see it (device/task.cuh)."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from bakeoff import Buffer, Case, DType, cuda
from bakeoff.variants.common.dtypes import NARROW_INTEGERS, STANDARD
from bakeoff.variants.common.rows import DTYPE_NAMES, ROWS, resized, with_rows

# An item's index has 32 bits, with room to spare for the positions that a last tile pads. A grid has 31.
MAX_N = 2**32 - 2**20
MAX_BLOCKS = 2**31 - 1
# Warp reductions in one instruction came with sm_80.
OLDEST_CAPABILITY = (8, 0)
# `bakeoff compile` builds the standard ones, and the others are built on first use.
DTYPES = (*STANDARD, *NARROW_INTEGERS)

TASK = cuda.Struct(x="pointer", values="pointer", indices="pointer", flip="int64", n="uint32", k="uint32", rows=ROWS)
LISTS = cuda.Struct(items="pointer", counts="pointer", length="uint32")

Outputs = tuple[Buffer, Buffer]


def no_kernels() -> str | None:
    """Why our CUDA kernels cannot run here."""
    if cuda.no_gpu() is None and torch.cuda.get_device_capability() < OLDEST_CAPABILITY:
        return "needs compute capability 8.0 or later"
    return cuda.no_gpu()


def fits_kernels(case: Case) -> bool:
    return case.n <= MAX_N and case.rows <= MAX_BLOCKS


def for_each_dtype(settings: Iterable[dict[str, int]] = ({},)) -> Iterator[dict[str, int | str]]:
    return ({"DTYPE": name, **setting} for setting in settings for name in DTYPE_NAMES.values())


def load_for(program: cuda.Program, x: Buffer) -> cuda.Module:
    return program.load(x, DTYPE=DTYPE_NAMES[x.dtype])


def item_bytes(itemsize: int) -> int:
    """The size of an Item (device/items.cuh) for elements of this size."""
    return 12 if itemsize == 8 else 8


def beside(module_file: str) -> Path:
    """The .cu file of a Python module."""
    return Path(module_file).with_suffix(".cu")


class Task:
    """Allocates the outputs. Kernels then rank each row of `x` and write its first `k` items.

    With `dense`, the outputs have the shape (rows, k) whatever `dim` is.
    """

    def __init__(self, x: Buffer, dim: int, k: int, larger_first: bool, dense: bool = False) -> None:
        self.x, rows = with_rows(x, dim)
        self.rows, shape = (rows._replace(inner=1), [rows.count, k]) if dense else (rows, resized(x.shape, dim, k))
        self.dim, self.n, self.k, self.larger_first = dim, rows.n, k, larger_first
        self.defines = {"DTYPE": str(DType.parse(x.dtype))}
        self.item_bytes = item_bytes(x.itemsize)
        self.gpu = cuda.gpu_of(x)
        self.outputs = values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
        self.is_empty = not (k and rows.count)
        self.packed = TASK(
            x=self.x, values=values, indices=indices, flip=-larger_first, n=self.n, k=k, rows=self.rows.packed
        )

    @property
    def has_dense_rows(self) -> bool:
        """Whether the rows are those of a matrix, along its last dim, with no gaps inside a row."""
        return self.rows.step == self.rows.inner == len(self.rows.sizes) == 1

    def load(self, program: cuda.Program, **defines: int) -> cuda.Module:
        return program.load(self.x, **self.defines, **defines)

    def workspace(self, size: int) -> Buffer:
        """Uninitialised bytes."""
        return self.x.new_empty(size, dtype=torch.uint8)

    def new_items(self, length: int) -> Buffer:
        return self.workspace(self.rows.count * length * self.item_bytes)


class Lists:
    """What is to be sorted in each row: `length` items left by an earlier kernel, or else the row itself."""

    def __init__(self, length: int, items: Buffer | None = None, counts: Buffer | None = None) -> None:
        self.length, self.items, self.counts = length, items, counts
        self.follows_kernel = items is not None
        self.packed = LISTS(items=items, counts=counts, length=length)
