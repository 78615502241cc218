"""Lists that one block sorts in shared memory (device/block_sort.cuh)."""

from functools import cache
from typing import NamedTuple

from bakeoff import cuda
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype, item_bytes

# Shared memory that a kernel may declare besides the sort's own: a fixed part, and a select's bins for each thread.
_SPARE_BYTES, _SPARE_BYTES_EACH = 4096, 16


class Shape(NamedTuple):
    """A block's threads, and the items that each holds."""

    threads: int
    each: int

    @property
    def capacity(self) -> int:
        return self.threads * self.each

    @property
    def defines(self) -> dict[str, int]:
        return {"THREADS": self.threads, "EACH": self.each}

    def block_sort_bytes(self, itemsize: int) -> int:
        bins = max(self.capacity // 8, 512, self.threads)
        return self.capacity * (item_bytes(itemsize) + 2) + 4 * bins + 1024

    @property
    def spare_bytes(self) -> int:
        return _SPARE_BYTES + _SPARE_BYTES_EACH * self.threads


SHAPES = [Shape(256, 4), Shape(256, 8), Shape(512, 8), Shape(512, 16), Shape(1024, 16)]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))


@cache
def largest_shape(itemsize: int, gpu: cuda.Gpu) -> Shape:
    return fitting(SHAPES, itemsize, gpu)[-1]


def longest(itemsize: int, gpu: cuda.Gpu) -> int:
    return largest_shape(itemsize, gpu).capacity


def fitting(shapes: list[Shape], itemsize: int, gpu: cuda.Gpu) -> tuple[Shape, ...]:
    """The shapes whose blocks fit in this GPU's shared memory."""
    return tuple(shape for shape in shapes if shape.block_sort_bytes(itemsize) + shape.spare_bytes <= gpu.shared_bytes)


def order(task: Task, lists: Lists) -> None:
    shape = next(shape for shape in SHAPES if shape.capacity >= lists.length)
    task.load(PROGRAM, **shape.defines).launch(
        "sort_in_block",
        task.rows.count,
        shape.threads,
        task.packed,
        lists.packed,
        shared=shape.block_sort_bytes(task.x.itemsize),
        overlap=lists.follows_kernel,
    )
