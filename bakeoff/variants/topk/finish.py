"""The block that makes a row's top k out of its survivors (finish.cu)."""

from functools import cache

from bakeoff import cuda
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

SAMPLES_EACH = 4
SHAPES = [Shape(128, 8), Shape(256, 8), Shape(512, 8), Shape(512, 16), *(Shape(1024, each) for each in (4, 8, 16))]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))
SAMPLING = cuda.Struct(count="uint32", rank="uint32", slack="uint32")

# The number of samples, the rank of the one that becomes the bound, and the slack of that rank.
Sampling = tuple[int, int, int]
NO_SAMPLING = (0, 0, 0)


@cache
def fitting_shapes(itemsize: int, gpu: cuda.Gpu) -> tuple[Shape, ...]:
    """In the order of their threads. The last one has the most room."""
    shapes = block.fitting(SHAPES, itemsize, gpu)
    last = max(range(len(shapes)), key=lambda at: (shapes[at].capacity, at))
    return shapes[: last + 1]


def launch(task: Task, shape: Shape, lists: Lists, sorted: bool, sampling: Sampling = NO_SAMPLING) -> None:
    """With `sampling`, the block finds the survivors itself."""
    task.load(PROGRAM, **shape.defines).launch(
        "finish_rows",
        task.rows.count,
        shape.threads,
        task.packed,
        lists.packed,
        SAMPLING(count=sampling[0], rank=sampling[1], slack=sampling[2]),
        sorted,
        shared=shape.block_sort_bytes(task.x.itemsize),
        overlap=lists.follows_kernel,
    )
