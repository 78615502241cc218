"""Several blocks for each tile of outputs, as in pytorch PR 9214, with vector loads at any width."""

import math

from bakeoff.harness import cuda
from bakeoff.harness.core import variant
from bakeoff.harness.plans import Buffer, planned
from bakeoff.variants.common.rows import DTYPE_NAMES, Rows, divide_up, power_of_two_from, with_rows
from bakeoff.variants.common.task import beside, for_each_dtype, no_kernels
from bakeoff.variants.sum import short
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
# Sums up to this long are left to single threads, and so are longer ones if that fills the device.
_SHORT, _LONGEST_FOR_ONE_THREAD, _THREADS_PER_MULTIPROCESSOR = 16, 128, 1024
_SHORT_TILE_VECTORS = 1024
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
    vector = 16 // x.itemsize
    width = rows.sizes[0] if rows.side_by_side else 1
    in_vectors = rows.strides[0] == 1 and rows.step >= width >= vector if rows.side_by_side else rows.step == 1
    if rows.n <= 16:
        short.in_columns(x, out, rows, False)
    else:
        _sum_tiles(x, out, rows, in_vectors)
    return out


def _is_aligned(x: Buffer, rows: Rows) -> bool:
    return x.alignment == 16 and math.gcd(rows.step, *rows.strides[1:]) * x.itemsize % 16 == 0


def _sum_tiles(x: Buffer, out: Buffer, rows: Rows, in_vectors: bool, most_threads: int = _THREADS) -> None:
    """Only vectors need neighbouring outputs to be neighbours in `x`."""
    module, aligned = PROGRAM.load(x, DTYPE=DTYPE_NAMES[x.dtype]), _is_aligned(x, rows)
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
