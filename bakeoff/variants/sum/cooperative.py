"""Several blocks for each tile of outputs, as in pytorch PR 9214, with vector loads at any width."""

import math

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import Rows, divide_up, power_of_two_from, with_rows
from bakeoff.variants.common.task import beside, for_each_dtype, load_for, no_kernels
from bakeoff.variants.sum import dense_rows, short
from bakeoff.variants.sum.contract import accumulator_dtype, result_dtype, without

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())

# One such block on each multiprocessor keeps the memory busy, and more would only add to the staging.
_THREADS = 512
# A thread has this many loads in flight. With fewer to make, another block would not be worth its staging.
_FEWEST_PASSES = 8
# Lines up to this wide are read as one flat run, if there is no gap between them.
_WIDEST_FLAT = 128
# A tile is about this many loads wide, which is several whole cache lines.
_ACROSS = 16
# Up to this size, the time is that of a few trips to memory, and single elements make for more threads than vectors.
SMALL_BYTES = 2**22
PLAN = cuda.Struct(
    **dict.fromkeys(["staging", "tickets"], "pointer"),
    **dict.fromkeys(["n", "width", "passes"], "int64"),
    **dict.fromkeys(["tile_width", "tiles", "splits", "across", "down", "flat"], "uint32"),
)


@variant("sum", devices="cuda", unavailable=no_kernels)
@planned
def cooperative(x: Buffer, dim: int) -> Buffer:
    x, rows = with_rows(x, dim)
    out = x.new_empty(without(x.shape, dim), dtype=result_dtype(x.dtype))
    if not rows.count:
        return out
    (_sum_side_by_side if rows.side_by_side else _sum_along)(x, out, rows)
    return out


def _sum_along(x: Buffer, out: Buffer, rows: Rows) -> None:
    """Rows whose elements are closer together than the rows are, as along the last dim."""
    n, row_bytes = rows.n, rows.n * x.itemsize
    is_contiguous, is_large = rows.step == 1 and rows.strides == (n,), rows.count * row_bytes > 4 * SMALL_BYTES
    is_tiny = n < 16 and row_bytes < 56
    if is_contiguous and n in (2, 3) and x.alignment == 16:
        dense_rows.of_few_columns(x, out, rows)
    elif is_contiguous and 16 <= row_bytes <= 8192 and (is_large or not is_tiny):
        dense_rows.end_to_end(x, out, rows)
    elif is_tiny:
        short.in_columns(x, out, rows)
    elif rows.step == 1 and row_bytes > (8192 if rows.count >= short.FEW_ROWS else 2048):
        dense_rows.in_blocks(x, out, rows)
    elif row_bytes <= 4096 or (rows.count >= short.FEW_ROWS and row_bytes < 32768):
        short.along_rows(x, out, rows)
    else:
        _sum_tiles(x, out, rows, in_vectors=False)


def _sum_side_by_side(x: Buffer, out: Buffer, rows: Rows) -> None:
    """The thresholds were fitted to 1,000 random shapes on an H100."""
    n, width = rows.n, rows.sizes[0]
    is_small, line_bytes = n * rows.count * x.itemsize <= SMALL_BYTES, width * x.itemsize
    is_dense = rows.step == rows.inner == width and rows.strides == (1, n * width)
    if is_dense and not is_small and line_bytes < 32 and 128 <= n * line_bytes <= short.TILE_BYTES // 4:
        return short.in_small_groups(x, out, rows)
    # The most bytes of a line that one aligned load can take.
    pack_bytes = math.gcd(line_bytes, _alignment(x, rows)) if rows.strides[0] == 1 else x.itemsize
    output_bytes = rows.count * x.itemsize
    if rows.strides[0] == 1 and line_bytes >= (32 if is_small else 64) and n > (16 if output_bytes <= 2**16 else 32):
        in_vectors = pack_bytes == 16 and output_bytes >= 2**13
        if strips := short.choose_strips(rows, x.itemsize, in_vectors, cuda.gpu_of(x).multiprocessors):
            return short.in_strips(x, out, rows, in_vectors, *strips)
    if n <= 32 or (n <= 1024 and rows.count * min(x.itemsize, 4) >= 512 * n):
        if pack_bytes == 16 and output_bytes >= 4 * short.MANY_OUTPUTS:
            return short.in_column_packs(x, out, rows, 16)
        if pack_bytes >= 8 > x.itemsize and rows.count >= short.MANY_OUTPUTS // 2:
            return short.in_column_packs(x, out, rows, 8)
        return short.in_columns(x, out, rows)
    if n <= 1024 and width <= (40 if rows.count <= short.FEW_ROWS else 16):
        return short.along_rows(x, out, rows)
    # A tile of vectors ends with a line, which wastes too much of a short one with a gap after it.
    has_gaps = rows.step > width and (line_bytes < 16 or (line_bytes < 64 and rows.count > width))
    in_vectors = rows.strides[0] == 1 and rows.step >= width and not has_gaps and not (is_small and line_bytes > 16)
    return _sum_tiles(x, out, rows, in_vectors, most_threads=128 if rows.count >= n and not is_small else _THREADS)


def _alignment(x: Buffer, rows: Rows) -> int:
    """The bytes, up to 16, to which the start of every line is aligned."""
    return math.gcd(x.alignment, math.gcd(rows.step, *rows.strides[1:]) * x.itemsize)


def _sum_tiles(x: Buffer, out: Buffer, rows: Rows, in_vectors: bool, most_threads: int = _THREADS) -> None:
    """Only vectors need neighbouring outputs to be neighbours in `x`."""
    module, aligned = load_for(PROGRAM, x), _alignment(x, rows) == 16
    vector = 16 // x.itemsize if in_vectors else 1
    width = 1 if not rows.side_by_side else rows.sizes[0] if in_vectors else rows.count
    flat = in_vectors and rows.step == width <= _WIDEST_FLAT

    if flat:
        # A pass must hold whole vectors and whole lines. The lead may spill into one more.
        unit = width // math.gcd(width, vector)
        wanted = power_of_two_from(divide_up(rows.n * width, vector * _FEWEST_PASSES))
        threads = min(max(wanted, power_of_two_from(width), 32), _THREADS)
        tile_width, across, down = width, threads // unit * unit, 1
        passes = divide_up(rows.n * width + (0 if aligned else vector - 1), across * vector)
    else:
        # Lines that start off a boundary take one vector more. `down` lines span a whole number of vectors.
        spare = int(vector > 1 and not aligned)
        across = min(divide_up(width, vector) + spare, _ACROSS if vector > 1 else 32)
        tile_width = divide_up(divide_up(width, divide_up(width, (across - spare) * vector)), vector) * vector
        across = tile_width // vector + spare
        unit = vector // math.gcd(rows.step, vector)
        down = max(min(most_threads // across, divide_up(rows.n, _FEWEST_PASSES)) // unit, 1) * unit
        threads = power_of_two_from(max(across * down, tile_width, 32))
        passes = divide_up(rows.n, down)

    tiles = divide_up(width, tile_width)
    jobs = rows.count // width * tiles
    splits = _splits(jobs, passes // _FEWEST_PASSES, module.gpu.multiprocessors * _THREADS // threads)
    passes_each = divide_up(passes, splits)
    splits = divide_up(passes, passes_each)
    plan = PLAN(
        staging=x.new_empty(jobs * splits * tile_width, dtype=accumulator_dtype(x.dtype)) if splits > 1 else None,
        tickets=x.new_counters(jobs) if splits > 1 else None,
        n=rows.n,
        width=width,
        passes=passes_each,
        tile_width=tile_width,
        tiles=tiles,
        splits=splits,
        across=across,
        down=down,
        flat=flat,
    )
    kernel = "sum_vector_tiles" if vector > 1 else "sum_scalar_tiles"
    module.launch(kernel, jobs * splits, threads, x, out, rows.packed, plan)


def _splits(jobs: int, most: int, seats: int) -> int:
    """The fewest blocks for each job that leave the last wave of blocks nearly full."""
    if jobs >= 4 * seats:
        return 1
    options = [min(max(waves * seats // jobs, 1), max(most, 1)) for waves in (1, 2, 3, 4)]
    fills = {splits: jobs * splits / (divide_up(jobs * splits, seats) * seats) for splits in options}
    return next((splits for splits in options if fills[splits] >= 0.9), max(fills, key=fills.__getitem__))
