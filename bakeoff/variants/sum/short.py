"""Launches of short.cu: sums that a thread, part of a warp or a block takes by itself, with no staging."""

from bakeoff import Buffer, cuda
from bakeoff.variants.common.rows import Rows, divide_up, power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import beside, for_each_dtype, load_for

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())
THREADS = 256
# What a block of `in_small_groups` holds in shared memory.
TILE_BYTES = 16384
# Enough threads to fill the device twice over.
MANY_OUTPUTS = 2**19
# Up to this many rows, a warp for each leaves most of the device idle.
FEW_ROWS = 2048


def _launch(kernel: str, threads: int, x: Buffer, *arguments: object) -> None:
    load_for(PROGRAM, x).launch(kernel, divide_up(threads, THREADS), THREADS, x, *arguments)


def in_column_packs(x: Buffer, out: Buffer, rows: Rows, pack_bytes: int) -> None:
    kernel = "sum_column_vectors" if pack_bytes == 16 else "sum_column_half_vectors"
    _launch(kernel, rows.count * x.itemsize // pack_bytes, x, out, rows.packed, rows.n)


def in_columns(x: Buffer, out: Buffer, rows: Rows) -> None:
    four_each = rows.n <= 8 and rows.count >= MANY_OUTPUTS
    kernel, threads = ("sum_four_columns", divide_up(rows.count, 4)) if four_each else ("sum_one_column", rows.count)
    _launch(kernel, threads, x, out, rows.packed, rows.n)


def choose_strips(rows: Rows, itemsize: int, in_vectors: bool, multiprocessors: int) -> tuple[int, int] | None:
    """A strip's width in threads, and its block's threads. None if the strips would be too few for their length."""
    each = 16 // itemsize if in_vectors else 1
    packs, narrowest = rows.count // each, 8 if each * itemsize > 2 else 16
    across = power_of_two_up_to(2 * packs // multiprocessors)
    across = min(max(across, narrowest), 32 if each * itemsize >= 8 else 64)
    blocks, fewest = divide_up(packs, across), max(128, across * each)
    most, seats = (512, 1024 * multiprocessors) if in_vectors else (1024, 2048 * multiprocessors)
    if rows.n > most // across * (32 if blocks < multiprocessors else 128):
        return None
    threads = min(max(across * power_of_two_from(divide_up(rows.n, 8 if in_vectors else 16)), fewest), most)
    # Smaller blocks let all strips start at once.
    while threads > fewest and threads * blocks > seats and rows.n * across <= 32 * threads:
        threads //= 2
    return across, threads


def in_strips(x: Buffer, out: Buffer, rows: Rows, in_vectors: bool, across: int, threads: int) -> None:
    kernel, each = ("sum_vector_strips", 16 // x.itemsize) if in_vectors else ("sum_scalar_strips", 1)
    arguments = x, out, rows.packed, rows.n, across.bit_length() - 1
    load_for(PROGRAM, x).launch(kernel, divide_up(rows.count, across * each), threads, *arguments)


def along_rows(x: Buffer, out: Buffer, rows: Rows) -> None:
    """A lane makes two loads. Where there are threads to spare it makes more, which leaves less to add across lanes."""
    is_dense, is_narrow = rows.step == 1, x.itemsize == 2
    loads = divide_up(rows.n, 16 // x.itemsize if is_dense else 1)
    each = 2
    if rows.count * loads >= MANY_OUTPUTS:
        each = (8 if is_narrow else 6) if is_dense else (4 if is_narrow else 2)
    lanes = min(power_of_two_from(divide_up(loads, each)), 32)
    is_few = rows.count <= FEW_ROWS and rows.n > 256
    kernel = "sum_rows_in_vectors" if is_dense else "sum_few_strided_rows" if is_few else "sum_strided_rows"
    _launch(kernel, rows.count * lanes, x, out, rows.packed, rows.n, lanes.bit_length() - 1)


def in_small_groups(x: Buffer, out: Buffer, rows: Rows) -> None:
    groups, group_bytes = rows.count // rows.inner, rows.n * rows.inner * x.itemsize
    spread = max(divide_up(groups, 2 * cuda.gpu_of(x).multiprocessors), divide_up(TILE_BYTES // 4, group_bytes))
    groups_each = min(TILE_BYTES // group_bytes, spread)
    # Lanes share an output where threads would be idle.
    lane_bits = max(min(THREADS // (groups_each * rows.inner), rows.n // 4, 32), 1).bit_length() - 1
    sizes = groups, rows.n, rows.inner, groups_each, lane_bits
    _launch("sum_small_groups", divide_up(groups, groups_each) * THREADS, x, out, *sizes)
