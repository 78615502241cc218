"""`in_cluster` in two launches, of which the first finds the groups' leaders with the whole device."""

import math

from bakeoff import cuda
from bakeoff.variants.common.rows import divide_up, power_of_two_from, power_of_two_up_to, tile_width
from bakeoff.variants.common.task import Task, beside, for_each_dtype
from bakeoff.variants.topk.cluster import MOST_BLOCKS, SHAPES, Cluster, at_least, blocks_within, bytes_read, defines

PROGRAM = cuda.Program(
    beside(__file__),
    ahead=for_each_dtype(defines(shape, clustered=many) for shape in SHAPES[3:] for many in (False, True)),
)
TILE = cuda.Struct(across="uint32", wide_bits="uint32", deep="uint32", groups="uint32")
_READERS = 256
# These were fitted to 400 random shapes on an H100. A second launch pays if the rows lie side by side and each
# multiprocessor would read this many bytes, or if each of a few rows has this many, times their number.
_SIDE_BY_SIDE_BYTES, _FEW_ROWS, _FEW_ROWS_BYTES = 3 * 2**15, 3, 3 * 2**19
# One block does without a cluster up to this k, if k times the row's bytes is less than this.
_SMALL_K, _LITTLE_WORK = 20, 2**24
# A thread of the second launch reads about this many elements again. Its groups have up to this many bytes in all.
_READ_AGAIN, _GROUPS_BYTES = 2, 1024


def choose_cluster(task: Task) -> Cluster | None:
    """None if one launch is quicker."""
    rows, n, k, multiprocessors = task.rows.count, task.n, task.k, task.gpu.multiprocessors
    if task.rows.side_by_side:
        pays = bytes_read(task) * rows > _SIDE_BY_SIDE_BYTES * min(rows * MOST_BLOCKS, multiprocessors)
    else:
        pays = rows <= _FEW_ROWS and bytes_read(task) > rows * _FEW_ROWS_BYTES
    if not pays or n < 8 * k:
        return None
    row_bytes = n * task.x.itemsize
    is_alone = 2 * rows > multiprocessors or (k <= _SMALL_K and k * row_bytes < _LITTLE_WORK)
    blocks = 1 if is_alone else blocks_within(task, 2 * multiprocessors // rows)
    threads = max(math.isqrt(k * row_bytes // (16 * _READ_AGAIN)), row_bytes // _GROUPS_BYTES) // blocks
    cluster = at_least(task, min(max(threads, 128), 1024 if rows * blocks <= multiprocessors else 512), blocks)
    return cluster if k <= cluster.groups(task) <= 2 * n // 3 else None


def launch(task: Task, sorted: bool, cluster: Cluster) -> None:
    rows, groups = task.rows, cluster.groups(task)
    across = tile_width(rows) if rows.side_by_side else 1
    # Each reader has 2 to 16 vectors: few enough to fill the device, if a layer still has eight readers or more.
    vectors = task.n // groups
    each = min(max(rows.count * cluster.threads * vectors // (512 * task.gpu.multiprocessors), 2), 16)
    for_each_row = power_of_two_up_to(_READERS // across)
    deep = min(power_of_two_up_to(max(vectors // each, 1)), for_each_row // power_of_two_from(divide_up(8, across)))
    wide = min(for_each_row // deep, cluster.threads)

    leaders = task.workspace(rows.count * groups * task.x.itemsize)
    tile = TILE(across=across, wide_bits=wide.bit_length() - 1, deep=deep, groups=groups)
    tiles = divide_up(rows.count, across) * cluster.threads // wide
    cluster.load(task, PROGRAM).launch("find_all_leaders", tiles, _READERS, task.packed, tile, leaders)
    cluster.launch(task, PROGRAM, "select_by_leaders", sorted, leaders, overlap=True)
