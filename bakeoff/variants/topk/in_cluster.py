"""A block or a thread block cluster for each row bounds its winners by the best of many groups."""

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common.ordering import block
from bakeoff.variants.common.rows import divide_up, power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import DTYPES, MAX_BLOCKS, MAX_N, Outputs, Task, beside, for_each_dtype, no_kernels
from bakeoff.variants.topk import leaders_first
from bakeoff.variants.topk.cluster import (
    MOST_BLOCKS,
    SHAPES,
    Cluster,
    at_least,
    blocks_within,
    bytes_read,
    defines,
    smallest_shape,
)

USUAL_DEFINES = [
    *(defines(shape, whole=whole) for shape in SHAPES for whole in (False, True)),
    *(defines(shape, clustered=True) for shape in SHAPES[2:]),
    *(defines(shape, clustered=many, notes_turns=True) for shape in SHAPES[2:] for many in (False, True)),
]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(USUAL_DEFINES))
# Up to this k, each block of a cluster keeps to its own bound (MOST_FOR_SHORT_LISTS).
_SMALL_K = 8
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


def supports(case: Case) -> bool:
    """The survivors must fit in a block, with room to spare."""
    capacity = block.fitting(SHAPES, case.dtype.itemsize, cuda.current_gpu())[-1].capacity
    return case.n <= MAX_N and case.rows <= MAX_BLOCKS // MOST_BLOCKS and case.k <= capacity // 2


def choose_cluster(task: Task) -> Cluster:
    rows, n, k = task.rows.count, task.n, task.k
    if n <= max(min(k * (12 if rows * n > _FEW_ELEMENTS else 48), _SHORT_ROW), 6 * k, 512):
        shape = smallest_shape(task, min(n // 2, 512, _seats(task) // rows // 3 + 1), n)
        if n <= shape.capacity:
            return Cluster(shape, 1, n)
    work = bytes_read(task) + k * _WINNER_BYTES_IN_CLUSTER
    blocks = _choose_blocks(task, work)
    return reading_with(task, _choose_threads(task, work, blocks), blocks)


def _seats(task: Task) -> int:
    """The threads that can run at once."""
    return 1024 * task.gpu.multiprocessors


def _choose_blocks(task: Task, work: int) -> int:
    rows, multiprocessors = task.rows.count, task.gpu.multiprocessors
    usable = int(multiprocessors * (_USABLE_SHARE if task.k > _MIDDLING_K else 2))
    blocks = blocks_within(task, max(usable // rows, 2))
    pays = 2 * rows <= multiprocessors and work * blocks > _CLUSTER_BYTES * divide_up(rows * blocks, multiprocessors)
    return blocks if pays else 1


def _choose_threads(task: Task, work: int, blocks: int) -> int:
    k, share, all_blocks = task.k, bytes_read(task) // blocks, task.rows.count * blocks
    seats_each = _seats(task) // all_blocks
    for_winners = min(max(k // min(blocks, 4), 128), power_of_two_up_to(seats_each))
    threads = min(power_of_two_from(max(share // _THREAD_BYTES, for_winners)), 512)
    # With wide items, the largest blocks of a cluster have no room for long lists.
    has_room = blocks == 1 or task.x.itemsize < 8 or k <= _MIDDLING_K
    if share + k * _WINNER_BYTES_IN_BLOCK > _LARGEST_BLOCK_BYTES and seats_each >= 1024 and has_room:
        threads = 1024
    # Smaller blocks share a crowded device better, unless they have many winners to merge or much to read.
    while threads > max(256, seats_each // 2):
        if (k > _MIDDLING_K) if blocks > 1 else (work >= 4 * _THREAD_BYTES * threads):
            break
        threads //= 2
    return threads


def reading_with(task: Task, threads: int, blocks: int) -> Cluster:
    """A cluster of at least this size, which notes its turns if that pays."""
    cluster = at_least(task, threads, blocks)
    if cluster.groups(task) < task.k:
        return Cluster(cluster.shape, 1, task.n)
    at_once = min(task.rows.count, _seats(task) // cluster.threads)
    groups = task.k * (blocks if task.k <= _SMALL_K else 1)
    past_one_turn = (task.n * task.x.itemsize // cluster.threads - _THREAD_BYTES) // 16
    notes_turns = task.rows.step == 1 and at_once * groups * past_one_turn > _SPARED_BY_NOTING
    # Only ragged rows can be so short here.
    return cluster._replace(whole_up_to=min(6 * task.k, cluster.shape.capacity, task.n - 1), notes_turns=notes_turns)


def launch(task: Task, sorted: bool, cluster: Cluster) -> None:
    cluster.launch(task, PROGRAM, "select_in_cluster", sorted)


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=supports)
@planned
def in_cluster(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    task = Task(x, dim, k, largest)
    if task.is_empty:
        return task.outputs
    if cluster := leaders_first.choose_cluster(task):
        leaders_first.launch(task, sorted, cluster)
    else:
        launch(task, sorted, choose_cluster(task))
    return task.outputs
