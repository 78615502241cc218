"""Medium rows in one launch: a block for each row samples it, reads it once, selects and sorts."""

from functools import lru_cache

from bakeoff.harness import cuda
from bakeoff.harness.core import Case, variant
from bakeoff.harness.plans import Buffer, planned
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import DTYPES, MAX_BLOCKS, Lists, Outputs, Task, no_kernels
from bakeoff.variants.topk import finish
from bakeoff.variants.topk.sampling import RISK, estimate

# A row that falls back holds up only its own block. Among this many rows that does not show, so each may take a
# higher risk, for fewer survivors.
_MANY_ROWS, _ROW_RISK = 8192, 2e-3
# A sample costs about as much as this many survivors: both are a scattered load and a place in a histogram.
_SAMPLE_COST = 1.0
# A row this short is quicker to select from whole than to sample first.
_WHOLE_BELOW = 2048

_Block = tuple[Shape, tuple[int, int, int]]


@lru_cache(maxsize=4096)
def choose_block(n: int, k: int, rows: int, shapes: tuple[Shape, ...], threads: int) -> _Block | None:
    """The block and its sample. The lower risk is taken, unless the rows are many or it leaves too many survivors."""
    risks = [RISK / rows, _ROW_RISK] if rows < _MANY_ROWS else [_ROW_RISK]
    return next(filter(None, (_smallest_block(n, k, risk, shapes, threads) for risk in risks)), None)


def _smallest_block(n: int, k: int, risk: float, shapes: tuple[Shape, ...], threads: int) -> _Block | None:
    """The smallest block, of at least `threads`, that holds the survivors, and its sample."""
    for shape in (shape for shape in shapes if shape.threads >= min(threads, shapes[-1].threads)):
        if n <= min(shape.capacity, _WHOLE_BELOW):
            return shape, (0, 0, 0)
        sizes = [2**power for power in range(7, 13) if 2**power <= min(finish.SAMPLES_EACH * shape.threads, n // 4)]
        estimates = (estimate(n, k, samples, risk) for samples in sizes)
        fitting = [found for found in estimates if found and found.most <= shape.capacity]
        best = min(fitting, key=lambda found: _SAMPLE_COST * found.samples + found.likely, default=None)
        if n <= shape.capacity and (best is None or best.samples + 2 * best.likely > n):
            return shape, (0, 0, 0)
        if best is not None:
            return shape, (best.samples, best.rank, best.slack)
    return None


def reach(capacity: int) -> list[tuple[int, int]]:
    """Pairs of (k, n) up to which `choose_block` has an answer. Plain bounds carry into a dispatch table."""
    shares = ((1, 128), (4, 256), (10, 2048))
    return [*((capacity * sixteenths // 16, capacity**2 // by) for sixteenths, by in shares), (capacity, capacity)]


def _supports(case: Case) -> bool:
    capacity = finish.fitting_shapes(case.dtype.itemsize, cuda.current_gpu())[-1].capacity
    k = next((k for k, n in reversed(reach(capacity)) if case.n <= n), None)
    return k is not None and case.k <= k and case.rows <= MAX_BLOCKS


@variant(
    "topk",
    devices="cuda",
    dtypes=DTYPES,
    unavailable=no_kernels,
    supports=_supports,
    params={"threads": [128, 512, 1024]},
)
@planned
def fused_block(x: Buffer, k: int, dim: int, largest: bool, sorted: bool, threads: int) -> Outputs:
    """`threads` is the least that a block has. More of them finish one row sooner, and many rows later."""
    task = Task(x, dim, k, largest)
    if not task.is_empty:
        chosen = choose_block(task.n, k, task.rows.count, finish.fitting_shapes(x.itemsize, task.gpu), threads)
        if chosen is None:
            raise ValueError(f"the survivors for k = {k} of n = {task.n} do not fit in a block")
        finish.launch(task, chosen[0], Lists(task.n), sorted, chosen[1])
    return task.outputs
