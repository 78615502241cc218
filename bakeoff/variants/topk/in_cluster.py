"""A block or a thread block cluster for each row bounds its winners by the best of many groups."""

import math
from typing import NamedTuple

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


def _defines(shape: Shape, dense: bool, whole: bool, clustered: bool, notes_turns: bool) -> dict[str, int]:
    """The macros of in_cluster.cuh. Code for the other ways would cost a short kernel 2%."""
    return {**shape.defines, "DENSE_ROWS": dense, "WHOLE": whole, "CLUSTERED": clustered, "NOTES_TURNS": notes_turns}


SHAPES = [Shape(threads, 8) for threads in (64, 128, 256, 512, 1024)]
USUAL_DEFINES = [
    *(_defines(shape, True, whole, False, False) for shape in SHAPES for whole in (True, False)),
    *(
        _defines(shape, True, False, *way)
        for shape in SHAPES[2:]
        for way in ((True, False), (False, True), (True, True))
    ),
]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(USUAL_DEFINES))
IN_PIECES = cuda.Program(
    beside(__file__).with_stem("in_pieces"),
    ahead=for_each_dtype(_defines(shape, True, False, many, False) for shape in SHAPES[3:] for many in (False, True)),
)
CLUSTER = cuda.Struct(shift="uint32", room="uint32", whole_up_to="uint32")
# The largest cluster that every GPU with clusters can launch.
MOST_BLOCKS = 8
# As in in_cluster.cuh and merge_lists.cuh: MOST_FOR_SHORT_LISTS, SHORT, and the larger GAP.
_SMALL_K, _SHORT, _GAP = 10, 32, 4
# The rest were fitted to 950 random shapes on an H100. A cluster pays once its blocks times the row's bytes pass this.
_CLUSTER_BYTES = 2**19
# A thread reads at least this much, and a block of 1024 threads pays from this much on.
_THREAD_BYTES, _LARGEST_BLOCK_BYTES = 128, 3 * 2**16
# In choosing a cluster and in choosing such a block, a winner counts for this many bytes.
_WINNER_BYTES_IN_CLUSTER, _WINNER_BYTES_IN_BLOCK = 256, 64
# Past this k, each block of a cluster wants a multiprocessor to itself. Clusters cannot quite use them all.
_MIDDLING_K, _USABLE_SHARE = 512, 0.91
# Noting turns costs half a microsecond. It pays if it spares the blocks that run at once this many second reads.
_SPARED_BY_NOTING = 50_000
# Up to this many elements in all, the device has threads to spare for selecting from whole rows of up to this length.
_FEW_ELEMENTS, _SHORT_ROW = 2**20, 4096
# One cluster reads about 1 TB/s, so a single row of more bytes than this is cut into pieces, for up to this many blocks.
_PIECES_BYTES, _MOST_IN_PIECES = 3 * 2**20, 64
# The most winners of all pieces, which one block finishes quickly.
_MOST_LISTED = 4096


class Cluster(NamedTuple):
    """The blocks that share a row. Each has at least as many warps as there are blocks."""

    shape: Shape
    blocks: int
    whole_up_to: int = 0  # the length up to which one block selects from the whole row, with no bound
    notes_turns: bool = False

    def launch(
        self, task: Task, program: cuda.Program, kernel: str, count: int, *rest: object, overlap: bool = False
    ) -> None:
        """Launches `count` clusters of a kernel of in_cluster.cuh. Its parameters are the task, this, and the rest."""
        groups = self.blocks * self.shape.threads * min(16 // task.x.itemsize, 8)
        is_whole = task.n <= self.whole_up_to or groups < task.k
        cluster = Cluster(self.shape, 1) if is_whole else self
        defines = _defines(self.shape, task.has_dense_rows, is_whole, cluster.blocks > 1, cluster.notes_turns)
        room = cluster._room(task)
        task.load(program, **defines).launch(
            kernel,
            count * cluster.blocks,
            self.shape.threads,
            task.packed,
            CLUSTER(shift=cluster.blocks.bit_length() - 1, room=room, whole_up_to=self.whole_up_to),
            *rest,
            shared=cluster._shared_bytes(task, room),
            cluster=cluster.blocks,
            overlap=overlap,
        )

    def _room(self, task: Task) -> int:
        """For the list that one block sends to another (merge_lists.cuh). A longer list is slower, and seldom found."""
        even_share = task.k // self.blocks
        room = power_of_two_from(max(min(even_share + 8 * math.isqrt(even_share) + 16, task.k + 1), _SHORT))
        while room > _SHORT and self._shared_bytes(task, room) + self.shape.spare_bytes > task.gpu.shared_bytes:
            room //= 2
        return room

    def _shared_bytes(self, task: Task, room: int) -> int:
        listed = self.blocks * (room + _GAP) + max(room, task.k) if self.blocks > 1 else 0
        return self.shape.block_sort_bytes(task.x.itemsize) + listed * task.item_bytes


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


def choose_cluster(task: Task) -> Cluster:
    rows, n, k, row_bytes = task.rows.count, task.n, task.k, _row_bytes(task)
    multiprocessors = task.gpu.multiprocessors
    seats = 1024 * multiprocessors
    if n <= max(min(k * (12 if rows * n > _FEW_ELEMENTS else 48), _SHORT_ROW), 6 * k, 512):
        shape = _smallest_shape(task, min(n // 2, 512, seats // rows // 3 + 1), n)
        if n <= shape.capacity:
            return Cluster(shape, 1, n)

    usable = int(multiprocessors * (_USABLE_SHARE if k > _MIDDLING_K else 2))
    blocks = _blocks_within(task, max(usable // rows, 2))
    if 2 * rows > multiprocessors or (row_bytes + k * _WINNER_BYTES_IN_CLUSTER) * blocks <= _CLUSTER_BYTES:
        blocks = 1
    share, fewest = row_bytes // blocks, 256 if blocks > 1 else 128 if 64 * rows < seats else 64
    threads = min(max(power_of_two_from(max(share // _THREAD_BYTES, k // min(blocks, 4))), fewest), 512)
    # With wide items, the largest blocks of a cluster have no room for long lists.
    has_room = blocks == 1 or task.x.itemsize < 8 or k <= _MIDDLING_K
    if share + k * _WINNER_BYTES_IN_BLOCK > _LARGEST_BLOCK_BYTES and rows * blocks <= multiprocessors and has_room:
        threads = 1024
    while threads > max(256, 2 * k // blocks) and 2 * threads * rows * blocks > seats:
        if k > _MIDDLING_K if blocks > 1 else share >= 4 * _THREAD_BYTES * threads:
            break
        threads //= 2
    # A block can hold all the winners, and the cluster has two groups for each.
    return reading_with(task, _smallest_shape(task, threads, max(k, k * max(task.x.itemsize, 2) // blocks)), blocks)


def choose_pieces(task: Task) -> tuple[Cluster, int] | None:
    """The cluster for a piece of a row, and the number of pieces, if a cluster for each row is too little."""
    rows, k, row_bytes = task.rows.count, task.k, _row_bytes(task)
    room = min(task.gpu.multiprocessors // rows, _MOST_IN_PIECES)
    blocks = _blocks_within(task, room)
    pieces = power_of_two_up_to(min(room // blocks, _MOST_LISTED // k))
    if pieces * blocks < 4 * MOST_BLOCKS or row_bytes <= rows * _PIECES_BYTES:
        return None
    is_long = (
        row_bytes > pieces * blocks * _LARGEST_BLOCK_BYTES and 2 * rows * pieces * blocks <= task.gpu.multiprocessors
    )
    return Cluster(_smallest_shape(task, 1024 if is_long else 512, 2 * k), blocks), pieces


def reading_with(task: Task, shape: Shape, blocks: int) -> Cluster:
    """A cluster of these blocks, which notes its turns if that pays."""
    threads = shape.threads * blocks
    at_once = min(task.rows.count, 1024 * task.gpu.multiprocessors // threads)
    groups = task.k * (blocks if task.k <= _SMALL_K else 1)
    past_one_turn = (task.n * task.x.itemsize // threads - _THREAD_BYTES) // 16
    notes_turns = task.rows.step == 1 and at_once * groups * past_one_turn > _SPARED_BY_NOTING
    return Cluster(shape, blocks, min(6 * task.k, shape.capacity), notes_turns)


def launch(task: Task, sorted: bool, cluster: Cluster) -> None:
    cluster.launch(task, PROGRAM, "select_in_cluster", task.rows.count, sorted)


def launch_in_pieces(task: Task, sorted: bool, cluster: Cluster, pieces: int) -> None:
    """`pieces` is a power of two, and each has k elements or more."""
    winners = Lists(pieces * task.k, task.new_items(pieces * task.k))
    finisher = finish.choose_shape(task, winners.length)
    finish.PROGRAM.compile_meanwhile(task.x, **task.defines, **finisher.defines)
    arguments = pieces.bit_length() - 1, task.n // pieces // 64 * 64, winners.items
    cluster.launch(task, IN_PIECES, "select_in_pieces", task.rows.count * pieces, *arguments)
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
        launch(task, sorted, choose_cluster(task))
    return task.outputs
