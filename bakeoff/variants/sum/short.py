"""Launches of short.cu: sums that a thread, or part of a warp, takes by itself."""

from bakeoff.harness import cuda
from bakeoff.harness.plans import Buffer
from bakeoff.variants.common.rows import DTYPE_NAMES, Rows, divide_up, power_of_two_from
from bakeoff.variants.common.task import beside, for_each_dtype

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())
THREADS = 256
# What a block of `in_small_groups` holds in shared memory.
TILE_BYTES = 16384
# Enough threads to fill the device twice over.
MANY_OUTPUTS = 2**19
# Up to this many rows, a warp for each leaves most of the device idle.
FEW_ROWS = 2048


def _launch(kernel: str, threads: int, x: Buffer, *arguments: object) -> None:
    PROGRAM.load(x, DTYPE=DTYPE_NAMES[x.dtype]).launch(kernel, divide_up(threads, THREADS), THREADS, x, *arguments)


def in_column_vectors(x: Buffer, out: Buffer, rows: Rows) -> None:
    _launch("sum_column_vectors", rows.count * x.itemsize // 16, x, out, rows.packed, rows.n)


def in_columns(x: Buffer, out: Buffer, rows: Rows) -> None:
    four_each = rows.n <= 8 and rows.count >= MANY_OUTPUTS
    kernel, threads = ("sum_four_columns", divide_up(rows.count, 4)) if four_each else ("sum_one_column", rows.count)
    _launch(kernel, threads, x, out, rows.packed, rows.n)


def along_rows(x: Buffer, out: Buffer, rows: Rows) -> None:
    """A lane makes two loads. Where there are threads to spare it makes more, which leaves less to add across lanes."""
    is_dense, is_narrow = rows.step == 1, x.itemsize == 2
    loads = divide_up(rows.n, 16 // x.itemsize if is_dense else 1)
    each = 2
    if rows.count * loads >= MANY_OUTPUTS:
        each = (8 if is_narrow else 6) if is_dense else (4 if is_narrow else 2)
    lanes = min(power_of_two_from(divide_up(loads, each)), 32)
    is_few = rows.count <= FEW_ROWS and rows.n > 256
    kernel = "sum_dense_rows" if is_dense else "sum_few_strided_rows" if is_few else "sum_strided_rows"
    _launch(kernel, rows.count * lanes, x, out, rows.packed, rows.n, lanes.bit_length() - 1)


def in_small_groups(x: Buffer, out: Buffer, rows: Rows) -> None:
    groups, group_bytes = rows.count // rows.inner, rows.n * rows.inner * x.itemsize
    spread = max(divide_up(groups, 2 * cuda.gpu_of(x).multiprocessors), divide_up(TILE_BYTES // 4, group_bytes))
    groups_each = min(TILE_BYTES // group_bytes, spread)
    # Lanes share an output where threads would be idle, and where rows would start in too few of the banks.
    idle, crowding = THREADS // (groups_each * rows.inner), (group_bytes & -group_bytes) // 16 * (rows.inner == 1)
    lane_bits = min(max(min(idle, rows.n // 4), crowding, 1), 32).bit_length() - 1
    sizes = groups, rows.n, rows.inner, groups_each, lane_bits
    _launch("sum_small_groups", divide_up(groups, groups_each) * THREADS, x, out, *sizes)
