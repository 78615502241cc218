"""Launches of dense_rows.cu: sums along rows whose elements are neighbours in memory."""

from bakeoff import Buffer, cuda
from bakeoff.variants.common.rows import Rows, divide_up, power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import beside, for_each_dtype, load_for
from bakeoff.variants.sum.contract import accumulator_dtype

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())
_THREADS, _TILE_BYTES = 256, 16384


def of_few_columns(x: Buffer, out: Buffer, rows: Rows) -> None:
    """For an aligned, contiguous matrix with two or three columns."""
    blocks = divide_up(rows.count * x.itemsize, 16 * _THREADS)
    load_for(PROGRAM, x).launch("sum_pairs" if rows.n == 2 else "sum_triples", blocks, _THREADS, x, out, rows.count)


def end_to_end(x: Buffer, out: Buffer, rows: Rows) -> None:
    """For a contiguous matrix with rows of 16 bytes to 16 KB."""
    row_bytes = rows.n * x.itemsize
    spread = max(divide_up(rows.count, 2 * cuda.gpu_of(x).multiprocessors), divide_up(_TILE_BYTES // 4, row_bytes))
    rows_each = min(_TILE_BYTES // row_bytes, spread)
    lane_bits = max(min(_THREADS // rows_each, row_bytes // 32, 32), 1).bit_length() - 1
    sizes = rows.count, rows.n, rows_each, lane_bits
    load_for(PROGRAM, x).launch("sum_rows_end_to_end", divide_up(rows.count, rows_each), _THREADS, x, out, *sizes)


def in_blocks(x: Buffer, out: Buffer, rows: Rows) -> None:
    """For rows of some kilobytes or more."""
    threads, splits = choose_blocks(rows.count, rows.n * x.itemsize, cuda.gpu_of(x).multiprocessors)
    vectors_each = 32 * divide_up(rows.n * x.itemsize, 16 * 32 * splits)
    staging = x.new_empty(rows.count * splits, dtype=accumulator_dtype(x.dtype)) if splits > 1 else None
    tickets = x.new_counters(rows.count) if splits > 1 else None
    arguments = x, out, rows.packed, rows.n, splits, vectors_each, staging, tickets
    load_for(PROGRAM, x).launch("sum_long_rows", rows.count * splits, threads, *arguments)


def choose_blocks(rows: int, row_bytes: int, multiprocessors: int) -> tuple[int, int]:
    """The threads of a block, and the blocks of a row. The thresholds were fitted to 1,000 random shapes on an H100."""
    seats = 1024 * multiprocessors
    if rows >= 32 and row_bytes >= 2**20:
        # Many short blocks leave little of the device idle at the end.
        return 512, min(row_bytes // 2**18, 512)
    if row_bytes > rows * row_bytes // 64 + 2**17:
        # One multiprocessor would take longer over a row than the whole device over all rows, plus the staging.
        return 512, max(min(seats // 512 // rows, row_bytes // 2**15, 512), 1)
    if 128 * rows > seats:
        return min(max(power_of_two_up_to(row_bytes // 128), 128), 256), 1
    wanted = 1024 if row_bytes >= 2**16 else min(max(power_of_two_from(row_bytes // 32), 128), 512)
    return min(wanted, power_of_two_up_to(seats // rows)), 1
