"""The segments of a counting sort (counting.cuh)."""

from bakeoff import cuda
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import Task

SEGMENTS = cuda.Struct(counts="pointer", totals="pointer", count="uint32", length="uint32", parts="uint32")
# Each row has tables of its own, which would outweigh a shorter one.
SHORTEST = 16384


class Segments:
    """Cuts each of `rows` rows into `count` segments of this length, for blocks of this shape."""

    def __init__(self, task: Task, shape: Shape, rows: int, length: int, parts: int) -> None:
        self.shape, self.parts, self.count = shape, parts, divide_up(task.n, length)
        counts, totals = task.workspace(rows * self.count * parts * 4), task.workspace(rows * parts * 4)
        self.packed = SEGMENTS(counts=counts, totals=totals, count=self.count, length=length, parts=parts)

    def sum(self, module: cuda.Module, rows: int) -> None:
        module.launch("sum_segments", rows * self.parts // 8, self.shape.threads, self.packed, overlap=True)

    @property
    def stable_scatter_bytes(self) -> int:
        """Of shared memory."""
        return 4 * self.shape.capacity + self.shape.threads * (self.parts // 16 + 8) + 128
