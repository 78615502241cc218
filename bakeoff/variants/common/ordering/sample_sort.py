"""Lists of up to a few million items: a sample sort in three launches."""

from bakeoff import cuda
from bakeoff.variants.common.ordering.block import SHAPES, Shape, largest_shape
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

# Buckets are planned half full. With 32 samples each, about 4 in a million overflow into the slow path.
_FILL = 2
OVERSAMPLING = 32
PLAN = cuda.Struct(
    splitters="pointer", grouped="pointer", starts="pointer", buckets="uint32", tiles="uint32", oversampling="uint32"
)
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES[1:]))


def reach(shape: Shape) -> int:
    """The longest list whose sample one block of this shape can sort."""
    return shape.capacity // OVERSAMPLING * shape.capacity // _FILL


def longest(itemsize: int, gpu: cuda.Gpu) -> int:
    return reach(largest_shape(itemsize, gpu))


def grouping_bytes(task: Task, shape: Shape) -> int:
    return (shape.capacity + shape.threads) * task.item_bytes + 4 * shape.threads + 128


def order(task: Task, lists: Lists, oversampling: int = OVERSAMPLING) -> None:
    shape = next(shape for shape in SHAPES[1:] if reach(shape) >= lists.length)
    rows, tiles = task.rows.count, divide_up(lists.length, shape.capacity)
    buckets = divide_up(lists.length, shape.capacity // _FILL)
    splitters, grouped = task.new_items(buckets), task.new_items(lists.length)
    starts = task.workspace(rows * tiles * (buckets + 1) * 2)
    plan = PLAN(
        splitters=splitters, grouped=grouped, starts=starts, buckets=buckets, tiles=tiles, oversampling=oversampling
    )

    module, shared = task.load(PROGRAM, **shape.defines), shape.block_sort_bytes(task.x.itemsize)
    arguments = shape.threads, task.packed, lists.packed, plan
    module.launch("choose_splitters", rows, *arguments, shared=shared, overlap=lists.follows_kernel)
    module.launch("group_by_bucket", rows * tiles, *arguments, shared=grouping_bytes(task, shape), overlap=True)
    module.launch("sort_buckets", rows * buckets, *arguments, shared=shared, overlap=True)
