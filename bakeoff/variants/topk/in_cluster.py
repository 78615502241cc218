"""Few rows, in one launch: a thread block cluster for each row bounds its winners by the best of many groups."""

from functools import cache

from bakeoff.harness import cuda
from bakeoff.harness.core import Case, variant
from bakeoff.harness.plans import Buffer, planned
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import DTYPES, MAX_BLOCKS, MAX_N, Outputs, Task, beside, for_each_dtype, no_kernels

SHAPES = [Shape(threads, 8) for threads in (128, 256, 512, 1024)]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))
# The largest cluster that every GPU with clusters can launch.
MOST_BLOCKS = 8


@cache
def fitting_shapes(itemsize: int, gpu: cuda.Gpu) -> tuple[Shape, ...]:
    return tuple(shape for shape in SHAPES if shape.capacity <= block.longest(itemsize, gpu))


def supports(case: Case) -> bool:
    """The survivors must fit in a block, with room to spare."""
    capacity = fitting_shapes(case.dtype.itemsize, cuda.current_gpu())[-1].capacity
    return case.n <= MAX_N and case.rows <= MAX_BLOCKS // MOST_BLOCKS and case.k <= capacity // 2


def choose_cluster(task: Task) -> tuple[Shape, int, int]:
    shapes = fitting_shapes(task.x.itemsize, task.gpu)
    shape = next((s for s in shapes if s.capacity >= 2 * task.k and s.threads * 16 >= task.n), shapes[-1])
    blocks = 1
    while task.gpu.capability >= 90 and blocks < MOST_BLOCKS and task.n > 8192 * blocks:
        blocks *= 2
    return shape, blocks, min(8 * task.k, shape.capacity)


def launch(task: Task, sorted: bool, shape: Shape, blocks: int, whole_up_to: int) -> None:
    task.load(PROGRAM, **shape.defines).launch(
        "select_in_cluster",
        task.rows.count * blocks,
        shape.threads,
        task.packed,
        blocks.bit_length() - 1,
        whole_up_to,
        sorted,
        shared=shape.block_sort_bytes(task.x.itemsize),
        cluster=blocks,
    )


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=supports)
@planned
def in_cluster(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    task = Task(x, dim, k, largest)
    if not task.is_empty:
        launch(task, sorted, *choose_cluster(task))
    return task.outputs
