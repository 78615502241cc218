"""Short rows, held in the registers of a warp or of part of one."""

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common.ordering import registers
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import DTYPES, Lists, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels

# (lanes for a row, keys for a lane)
_SHAPES = [(4, 8), (4, 16), (8, 4), (8, 8), (8, 16), (16, 8), (16, 16), (32, 8), (32, 16), (32, 32)]
_THREADS = 128
# Ordering the winners by counting takes k * k steps.
_MOST_SORTED = 128
PROGRAM = cuda.Program(
    beside(__file__).with_stem("warp_select"),
    ahead=for_each_dtype({"LANES": lanes, "EACH": each, "DENSE_ROWS": True} for lanes, each in _SHAPES),
)


def _selectable(case: Case) -> bool:
    lanes, each = _SHAPES[-1]
    return fits_kernels(case) and case.n <= lanes * each and (case.k <= _MOST_SORTED or not case.sorted)


def _shape_for(n: int, k: int) -> tuple[int, int]:
    """The smallest shape that holds the row.

    Few lanes are quicker, but the first bound is tight only with more than k lanes.
    """
    capacity = next(lanes * each for lanes, each in _SHAPES if lanes * each >= n)
    shapes = [(lanes, each) for lanes, each in _SHAPES if lanes * each == capacity]
    return next((shape for shape in shapes if 2 * shape[0] >= 3 * k), shapes[-1 if k <= shapes[-1][0] else 0])


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=_selectable)
@planned
def warp_select(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    """Bisects for the k-th key."""
    task = Task(x, dim, k, largest)
    if not task.is_empty:
        lanes, each = _shape_for(task.n, k)
        rows, ranking = _THREADS // lanes, sorted or k <= lanes
        # Ranking a few more survivors is quicker than bisecting until exactly k are left.
        room = divide_up(k + k // 4 + 2, lanes) * lanes if ranking else k
        task.load(PROGRAM, LANES=lanes, EACH=each, DENSE_ROWS=task.has_dense_rows).launch(
            "select_in_warp",
            divide_up(task.rows.count, rows),
            _THREADS,
            task.packed,
            room,
            ranking,
            shared=rows * room * task.item_bytes,
        )
    return task.outputs


@variant(
    "topk",
    devices="cuda",
    dtypes=DTYPES,
    unavailable=no_kernels,
    supports=lambda c: fits_kernels(c) and c.n <= registers.LONGEST,
)
@planned
def warp_sort(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    """Sorts the whole row, and writes its front."""
    task = Task(x, dim, k, largest)
    if not task.is_empty:
        registers.order(task, Lists(task.n))
    return task.outputs
