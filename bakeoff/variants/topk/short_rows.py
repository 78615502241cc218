"""Short rows, held in the registers of a warp or of part of one."""

from bakeoff.harness import cuda
from bakeoff.harness.core import Case, variant
from bakeoff.harness.plans import Buffer, planned
from bakeoff.variants.common.ordering import registers
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import DTYPES, Lists, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels

# (lanes for a row, keys for a lane)
_SHAPES = [(8, 8), (8, 16), (16, 16), (32, 16), (32, 32)]
_THREADS = 128
# Ordering the winners by counting takes k * k steps.
_MOST_SORTED = 128
PROGRAM = cuda.Program(
    beside(__file__).with_stem("warp_select"),
    ahead=for_each_dtype({"LANES": lanes, "EACH": each} for lanes, each in _SHAPES),
)


def _selectable(case: Case) -> bool:
    lanes, each = _SHAPES[-1]
    return fits_kernels(case) and case.n <= lanes * each and (case.k <= _MOST_SORTED or not case.sorted)


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=_selectable)
@planned
def warp_select(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    """Bisects for the k-th key."""
    task = Task(x, dim, k, largest)
    if not task.is_empty:
        lanes, each = next((lanes, each) for lanes, each in _SHAPES if lanes * each >= task.n)
        rows = _THREADS // lanes
        task.load(PROGRAM, LANES=lanes, EACH=each).launch(
            "select_in_warp",
            divide_up(task.rows.count, rows),
            _THREADS,
            task.packed,
            sorted,
            shared=rows * k * task.item_bytes,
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
