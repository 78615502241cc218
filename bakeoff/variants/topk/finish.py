"""The block that makes a row's top k out of its listed survivors (finish.cu)."""

from functools import cache

from bakeoff import cuda
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import Lists, Task, beside, for_each_dtype

SHAPES = [Shape(128, 8), Shape(256, 8), Shape(512, 8), Shape(512, 16), Shape(1024, 8), Shape(1024, 16)]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))


@cache
def fitting_shapes(itemsize: int, gpu: cuda.Gpu) -> tuple[Shape, ...]:
    """In the order of their threads. The last one has the most room."""
    shapes = block.fitting(SHAPES, itemsize, gpu)
    last = max(range(len(shapes)), key=lambda at: (shapes[at].capacity, at))
    return shapes[: last + 1]


def choose_shape(task: Task, survivors: int) -> Shape:
    """The block with the least room for the survivors. With a multiprocessor to itself, it takes more threads."""
    shapes = fitting_shapes(task.x.itemsize, task.gpu)
    fitting = [shape for shape in shapes if shape.capacity >= survivors] or [shapes[-1]]
    if task.rows.count > task.gpu.multiprocessors:
        return min(fitting, key=lambda shape: (shape.capacity, shape.threads))
    threads = min(max(survivors // 2, 256), 512)
    return min(fitting, key=lambda shape: (shape.threads < threads, shape.capacity, -shape.threads))


def launch(task: Task, shape: Shape, lists: Lists, sorted: bool) -> None:
    module, shared = task.load(PROGRAM, **shape.defines), shape.block_sort_bytes(task.x.itemsize)
    arguments = task.packed, lists.packed, sorted
    module.launch("finish_rows", task.rows.count, shape.threads, *arguments, shared=shared, overlap=True)
