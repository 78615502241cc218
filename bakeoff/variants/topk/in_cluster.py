"""Few rows, in one launch: a thread block cluster for each row bounds its winners by the best of many groups."""

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.rows import power_of_two_from
from bakeoff.variants.common.task import DTYPES, MAX_BLOCKS, MAX_N, Outputs, Task, beside, for_each_dtype, no_kernels

SHAPES = [Shape(threads, 8) for threads in (128, 256, 512, 1024)]
PROGRAM = cuda.Program(
    beside(__file__), ahead=for_each_dtype({**shape.defines, "DENSE_ROWS": True} for shape in SHAPES)
)
# The largest cluster that every GPU with clusters can launch.
MOST_BLOCKS = 8
# These were fitted to 800 random shapes on an H100. The work on a row counts its bytes, and this many for each winner.
_WINNER_BYTES = 256
# The least work for which a cluster of each size pays. A pair pays only where more blocks would not find room.
_WORK_FOR_BLOCKS = {8: 2**17, 4: 2**16, 2: 2**17}
# A thread reads at least this much, and a block of 1024 threads pays from this much on.
_THREAD_BYTES, _LARGEST_BLOCK_BYTES = 128, 2**18
# Up to this many elements in all, the device has threads to spare for selecting from whole rows.
_FEW_ELEMENTS = 2**20
# With these k, only the largest cluster leaves each block few enough winners for the quick bound (MOST_FROM_LANES).
_QUICK_IN_LARGEST = range(81, 161)


def supports(case: Case) -> bool:
    """The survivors must fit in a block, with room to spare."""
    capacity = block.fitting(SHAPES, case.dtype.itemsize, cuda.current_gpu())[-1].capacity
    return case.n <= MAX_N and case.rows <= MAX_BLOCKS // MOST_BLOCKS and case.k <= capacity // 2


def choose_cluster(task: Task) -> tuple[Shape, int, int]:
    """The blocks' shape, how many of them share a row, and the length up to which a row is selected from whole."""
    shapes = block.fitting(SHAPES, task.x.itemsize, task.gpu)
    rows, n, k, row_bytes = task.rows.count, task.n, task.k, task.n * task.x.itemsize
    seats = 1024 * task.gpu.multiprocessors

    def shape_of(threads: int, items: int) -> Shape:
        return next((shape for shape in shapes if shape.threads >= threads and shape.capacity >= items), shapes[-1])

    whole_up_to = k * (8 if rows * n > _FEW_ELEMENTS else 64 if n > 2048 else 256)
    if n <= min(whole_up_to, shapes[-1].capacity):
        return shape_of(min(n, 512, seats // rows // 2 + 1), n), 1, n

    if k in _QUICK_IN_LARGEST and 8000 < n <= 2**17 // task.x.itemsize and _room(task) >= MOST_BLOCKS // 2:
        return shapes[0], MOST_BLOCKS, shapes[0].capacity
    work, room = row_bytes + _WINNER_BYTES * k, _room(task)
    blocks = next((blocks for blocks, least in _WORK_FOR_BLOCKS.items() if blocks <= room and work > least), 1)
    share = row_bytes // blocks
    threads = min(max(power_of_two_from(share // _THREAD_BYTES), 256), 512)
    if share > _LARGEST_BLOCK_BYTES and rows * blocks <= 2 * task.gpu.multiprocessors:
        threads = 1024
    while threads > 128 and threads * rows * blocks > seats and share < 4 * _THREAD_BYTES * threads:
        threads //= 2
    shape = shape_of(max(threads, k // blocks // 2), 3 * k // 2)
    return shape, blocks, min(8 * k, shape.capacity)


def _room(task: Task) -> int:
    """How many blocks a row can have, if each is to have a multiprocessor to itself."""
    return task.gpu.multiprocessors // task.rows.count if task.gpu.capability >= 90 else 1


def launch(task: Task, sorted: bool, shape: Shape, blocks: int, whole_up_to: int) -> None:
    task.load(PROGRAM, **shape.defines, DENSE_ROWS=task.has_dense_rows).launch(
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
