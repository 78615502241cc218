"""Lists that one block sorts in shared memory (device/block_sort.cuh)."""

from typing import NamedTuple

from bakeoff.harness import cuda
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

# Shared memory that a kernel may declare besides the sort's own.
_SPARE_BYTES = 12 * 1024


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

    def block_sort_bytes(self, task: Task) -> int:
        bins = max(self.capacity // 8, 512, self.threads)
        return self.capacity * (task.item_bytes + 2) + 4 * bins + 1024


SHAPES = [Shape(256, 4), Shape(256, 8), Shape(512, 8), Shape(512, 16), Shape(1024, 16)]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))


def fitting_shapes(task: Task) -> list[Shape]:
    return [shape for shape in SHAPES if shape.block_sort_bytes(task) + _SPARE_BYTES <= task.gpu.shared_bytes]


def longest(task: Task) -> int:
    return fitting_shapes(task)[-1].capacity


def order(task: Task, lists: Lists) -> None:
    shape = next(shape for shape in SHAPES if shape.capacity >= lists.length)
    task.load(PROGRAM, **shape.defines).launch(
        "sort_in_block",
        task.rows.count,
        shape.threads,
        task.packed,
        lists.packed,
        shared=shape.block_sort_bytes(task),
        overlap=lists.follows_kernel,
    )
