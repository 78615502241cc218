"""A block or a thread block cluster for each row bounds its winners by the best of many groups."""

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.rows import power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import (
    DTYPES,
    MAX_BLOCKS,
    MAX_N,
    Lists,
    Outputs,
    Task,
    beside,
    for_each_dtype,
    no_kernels,
)
from bakeoff.variants.topk import finish

SHAPES = [Shape(threads, 8) for threads in (64, 128, 256, 512, 1024)]
USUAL_DEFINES = [
    {**shape.defines, "DENSE_ROWS": True, "NOTES_TURNS": notes_turns}
    for notes_turns, shapes in ((False, SHAPES), (True, SHAPES[2:]))
    for shape in shapes
]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(USUAL_DEFINES))
IN_PIECES = cuda.Program(
    beside(__file__).with_stem("in_pieces"),
    ahead=for_each_dtype({**shape.defines, "DENSE_ROWS": True} for shape in SHAPES[2:]),
)
# The largest cluster that every GPU with clusters can launch.
MOST_BLOCKS = 8
# The rest were fitted to 800 random shapes on an H100. A cluster pays once its blocks times the row's bytes pass this.
_CLUSTER_BYTES = 2**19
# A thread reads at least this much, and a block of 1024 threads pays from this much on.
_THREAD_BYTES, _LARGEST_BLOCK_BYTES = 128, 2**18
# Up to this k, blocks that each read this much are quicker with a multiprocessor to themselves.
_MIDDLING_K, _LONG_SHARE_BYTES = 512, 2**17
# Noting turns costs half a microsecond. It pays if it spares the blocks that run at once this many second reads.
_SPARED_BY_NOTING = 80_000
# Up to this many elements in all, the device has threads to spare for selecting from whole rows.
_FEW_ELEMENTS = 2**20
# One cluster reads about 1 TB/s, so a single row of more bytes than this is cut into pieces.
_PIECES_BYTES = 2**21
# The most winners of all pieces, which one block finishes quickly.
_MOST_LISTED = 4096
# Up to this k a block's bound is quick (MOST_FROM_LANES), so a piece needs no cluster, and pays from half that size.
_SMALL_K = 20


def supports(case: Case) -> bool:
    """The survivors must fit in a block, with room to spare."""
    capacity = block.fitting(SHAPES, case.dtype.itemsize, cuda.current_gpu())[-1].capacity
    return case.n <= MAX_N and case.rows <= MAX_BLOCKS // MOST_BLOCKS and case.k <= capacity // 2


def _smallest_shape(task: Task, threads: int, items: int) -> Shape:
    shapes = block.fitting(SHAPES, task.x.itemsize, task.gpu)
    return next((shape for shape in shapes if shape.threads >= threads and shape.capacity >= items), shapes[-1])


def _blocks_within(task: Task, room: int) -> int:
    return min(power_of_two_up_to(max(room, 1)), MOST_BLOCKS) if task.gpu.capability >= 90 else 1


def _row_bytes(task: Task) -> int:
    """What a row costs to read. An element that lies apart from the others takes a sector of 32 bytes."""
    return task.n * min(max(task.rows.step, 1) * task.x.itemsize, 32)


def choose_cluster(task: Task) -> tuple[Shape, int, int]:
    """The blocks' shape, how many of them share a row, and the length up to which a row is selected from whole."""
    rows, n, k, row_bytes = task.rows.count, task.n, task.k, _row_bytes(task)
    multiprocessors = task.gpu.multiprocessors
    seats = 1024 * multiprocessors
    if n <= max(k * (8 if rows * n > _FEW_ELEMENTS else 64), 512):
        shape = _smallest_shape(task, min(n // 2, 512, seats // rows // 3 + 1), n)
        if n <= shape.capacity:
            return shape, 1, n

    blocks = _blocks_within(task, 2 * multiprocessors // rows)
    if 2 * rows * blocks > 3 * multiprocessors and row_bytes >= blocks * _LONG_SHARE_BYTES and k <= _MIDDLING_K:
        blocks = max(blocks // 2, 1)
    blocks = blocks if row_bytes * blocks > _CLUSTER_BYTES else 1
    share = row_bytes // blocks
    threads = min(max(power_of_two_from(share // _THREAD_BYTES), 256 if blocks > 1 else 64), 512)
    if share > _LARGEST_BLOCK_BYTES and rows * blocks <= multiprocessors:
        threads = 1024
    while threads > 256 and 2 * threads * rows * blocks > seats and share < 4 * _THREAD_BYTES * threads:
        threads //= 2
    shape = _smallest_shape(task, threads, 2 * k)
    return shape, blocks, min(8 * k, shape.capacity)


def choose_pieces(task: Task) -> tuple[Shape, int, int] | None:
    """The blocks' shape, how many of them share a piece, and their number, if a cluster for each row is too little."""
    rows, k, room = task.rows.count, task.k, task.gpu.multiprocessors // task.rows.count
    row_bytes = _row_bytes(task)
    blocks = 1 if k <= _SMALL_K else _blocks_within(task, room)
    pieces = power_of_two_up_to(min(room // blocks, _MOST_LISTED // k, 64))
    if pieces < 4 or pieces * blocks < 4 * MOST_BLOCKS or row_bytes <= rows * _PIECES_BYTES // (1 + (k <= _SMALL_K)):
        return None
    threads = 1024 if row_bytes > pieces * blocks * _LARGEST_BLOCK_BYTES else 256 if _SMALL_K < k <= 128 else 512
    return _smallest_shape(task, threads, 2 * k), blocks, pieces


def defines_for(task: Task, shape: Shape, blocks: int) -> dict[str, int]:
    """The macros of in_cluster.cuh."""
    threads = shape.threads * blocks
    at_once = min(task.rows.count, 1024 * task.gpu.multiprocessors // threads)
    groups = task.k * (blocks if task.k <= _SMALL_K else 1)
    past_one_turn = (task.n * task.x.itemsize // threads - _THREAD_BYTES) // 16
    notes_turns = task.rows.step == 1 and at_once * groups * past_one_turn > _SPARED_BY_NOTING
    return {**shape.defines, "DENSE_ROWS": task.has_dense_rows, "NOTES_TURNS": notes_turns}


def launch(task: Task, sorted: bool, shape: Shape, blocks: int, whole_up_to: int) -> None:
    task.load(PROGRAM, **defines_for(task, shape, blocks)).launch(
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


def launch_in_pieces(task: Task, sorted: bool, shape: Shape, blocks: int, pieces: int) -> None:
    """`pieces` is a power of two, and each has k elements or more."""
    winners = Lists(pieces * task.k, task.new_items(pieces * task.k))
    finisher = finish.choose_shape(task, winners.length)
    finish.PROGRAM.compile_meanwhile(task.x, **task.defines, **finisher.defines)
    task.load(IN_PIECES, **shape.defines, DENSE_ROWS=task.has_dense_rows).launch(
        "select_in_pieces",
        task.rows.count * pieces * blocks,
        shape.threads,
        task.packed,
        blocks.bit_length() - 1,
        pieces.bit_length() - 1,
        task.n // pieces // 64 * 64,
        winners.items,
        shared=shape.block_sort_bytes(task.x.itemsize),
        cluster=blocks,
    )
    finish.launch(task, finisher, winners, sorted)


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=supports)
@planned
def in_cluster(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    task = Task(x, dim, k, largest)
    if task.is_empty:
        return task.outputs
    if in_pieces := choose_pieces(task):
        launch_in_pieces(task, sorted, *in_pieces)
    else:
        launch(task, sorted, *choose_cluster(task))
    return task.outputs
