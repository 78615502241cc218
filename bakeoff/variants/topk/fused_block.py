"""Medium rows in one launch: a block for each row samples it, reads it once, selects and sorts."""

from functools import lru_cache

from torch import Tensor

from bakeoff.harness import cuda
from bakeoff.harness.core import Case, variant
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import MAX_BLOCKS, Lists, Task, no_kernels
from bakeoff.variants.topk import finish
from bakeoff.variants.topk.sampling import estimate

# A row that falls back takes a few times longer, and holds up only its own block.
_RISK = 2e-3
# A sample costs about as much as this many survivors: both are a scattered load and a place in a histogram.
_SAMPLE_COST = 1.0
# A row this short is quicker to select from whole than to sample first.
_WHOLE_BELOW = 2048

Plan = tuple[Shape, tuple[int, int, int]]


@lru_cache(maxsize=4096)
def _plan(n: int, k: int, shapes: tuple[Shape, ...], threads: int) -> Plan | None:
    """The smallest block, of at least `threads`, that holds the survivors."""
    for shape in (shape for shape in shapes if shape.threads >= min(threads, shapes[-1].threads)):
        sizes = [2**power for power in range(7, 13) if 2**power <= min(finish.SAMPLES_EACH * shape.threads, n // 4)]
        estimates = (estimate(n, k, samples, _RISK) for samples in sizes)
        fitting = [found for found in estimates if found and found.most <= shape.capacity]
        best = min(fitting, key=lambda found: _SAMPLE_COST * found.samples + found.likely, default=None)
        if n <= shape.capacity and (best is None or n <= _WHOLE_BELOW or best.samples + 2 * best.likely > n):
            return shape, (0, 0, 0)
        if best is not None:
            return shape, (best.samples, best.rank, best.slack)
    return None


def reach(capacity: int) -> list[tuple[int, int]]:
    """Pairs of (k, n) up to which `_plan` has an answer. Plain bounds carry into a dispatch table."""
    shares = ((1, 128), (4, 256), (10, 2048))
    return [*((capacity * sixteenths // 16, capacity**2 // by) for sixteenths, by in shares), (capacity, capacity)]


def _supports(case: Case) -> bool:
    capacity = finish.fitting_shapes(case.dtype.itemsize, cuda.current_gpu())[-1].capacity
    k = next((k for k, n in reversed(reach(capacity)) if case.n <= n), None)
    return k is not None and case.k <= k and case.rows <= MAX_BLOCKS


@variant("topk", devices="cuda", unavailable=no_kernels, supports=_supports, params={"threads": [128, 512, 1024]})
def fused_block(x: Tensor, k: int, dim: int, largest: bool, sorted: bool, threads: int) -> tuple[Tensor, Tensor]:
    """`threads` is the least that a block has. More of them finish one row sooner, and many rows later."""
    task = Task(x, dim, k, largest)
    if not task.is_empty:
        plan = _plan(task.n, k, finish.fitting_shapes(x.itemsize, task.gpu), threads)
        if plan is None:
            raise ValueError(f"the survivors for k = {k} of n = {task.n} do not fit in a block")
        finish.launch(task, plan[0], Lists(task.n), sorted, plan[1])
    return task.outputs
