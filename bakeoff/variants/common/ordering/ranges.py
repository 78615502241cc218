"""A few medium lists, with several blocks for each and one launch."""

from bakeoff import cuda
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

SHAPES = [Shape(512, 8), Shape(1024, 8)]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))
# Every block reads its whole list, which pays only while the device has room to spare.
LONGEST, MOST_LISTS = 65536, 128
# More ranges than this, or shorter ones, only add to the reading.
_MOST_RANGES, _SHORTEST_RANGE = 32, 512
# A block of 512 threads takes too long to read a longer list.
_LONGEST_FOR_SMALL_BLOCK = 12288


def spread_out(task: Task, length: int) -> tuple[Shape, int] | None:
    """A block's shape and the number of ranges, if each range can have a multiprocessor to itself."""
    ranges = min(task.gpu.multiprocessors // task.rows.count, _MOST_RANGES, divide_up(length, _SHORTEST_RANGE), task.k)
    shapes = block.fitting(SHAPES, task.x.itemsize, task.gpu)
    shapes = shapes[-1:] if length > _LONGEST_FOR_SMALL_BLOCK else shapes
    return next(((shape, ranges) for shape in shapes if 2 * length <= ranges * shape.capacity), None)


def order(task: Task, lists: Lists, setting: tuple[Shape, int] | None = None) -> None:
    """Ranges are planned at most half full. One that overflows is sorted in pieces."""
    crowded = SHAPES[0], min(divide_up(2 * lists.length, SHAPES[0].capacity), task.k)
    shape, ranges = setting or spread_out(task, lists.length) or crowded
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
