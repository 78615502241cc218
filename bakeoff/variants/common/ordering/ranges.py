"""A few medium lists, with several blocks for each and one launch."""

from bakeoff.harness import cuda
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

SHAPES = [Shape(512, 8), Shape(1024, 8)]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))
LONGEST = 65536


def order(task: Task, lists: Lists, setting: tuple[Shape, int] | None = None) -> None:
    shape, ranges = setting or (SHAPES[0], min(divide_up(lists.length, 2048), task.k))
    task.load(PROGRAM, **shape.defines).launch(
        "sort_ranges",
        task.rows.count * ranges,
        shape.threads,
        task.packed,
        lists.packed,
        ranges,
        shared=shape.block_sort_bytes(task.x.itemsize),
        overlap=lists.follows_kernel,
    )
