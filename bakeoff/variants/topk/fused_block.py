"""Medium rows in one launch: a block for each row samples it, reads it once, selects and sorts."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common import many_winners
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.task import DTYPES, MAX_BLOCKS, Outputs, Task, beside, for_each_dtype, no_kernels
from bakeoff.variants.topk import finish
from bakeoff.variants.topk.sampling import RISK, estimate

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in finish.SHAPES))
SAMPLING = cuda.Struct(count="uint32", rank="uint32", slack="uint32")
_SAMPLES_EACH = 4
# The least that a block has. More threads finish one row sooner, and many rows later.
PARAMS = {"threads": [128, 512, 1024]}
# A row that falls back holds up only its own block. Among this many rows that does not show, so each may take a
# higher risk, for fewer survivors.
_MANY_ROWS, _ROW_RISK = 8192, 2e-3
# A sample costs about as much as a survivor: both are a scattered load and a place in a histogram. In that unit, these
# are the costs of a block's room for one item, and of an element of a row that is kept whole.
_ROOM_COST, _WHOLE_ROW_COST = 0.25, 0.5
# A row this short is quicker to select from whole than to sample first.
_WHOLE_UP_TO = 2048

# The number of samples, the rank of the one that becomes the bound, and the slack of that rank.
Sampling = tuple[int, int, int]
_Block = tuple[Shape, Sampling]


@lru_cache(maxsize=4096)
def choose_block(n: int, k: int, rows: int, shapes: tuple[Shape, ...], threads: int) -> _Block | None:
    """The block and its sample. The lower risk is taken, unless the rows are many or it leaves too many survivors."""
    risks = [RISK / rows, _ROW_RISK] if rows < _MANY_ROWS else [_ROW_RISK]
    return next(filter(None, (_smallest_block(n, k, risk, shapes, threads) for risk in risks)), None)


def _smallest_block(n: int, k: int, risk: float, shapes: tuple[Shape, ...], threads: int) -> _Block | None:
    """The cheapest of the blocks that hold the survivors and have the fewest threads, from `threads` on."""
    wide_enough = (shape for shape in shapes if shape.threads >= min(threads, shapes[-1].threads))
    for _, alike in groupby(wide_enough, key=lambda shape: shape.threads):
        if costs := {(shape, sampling): cost for shape in alike for sampling, cost in _samplings(n, k, risk, shape)}:
            return min(costs, key=costs.__getitem__)
    return None


def _samplings(n: int, k: int, risk: float, shape: Shape) -> Iterator[tuple[Sampling, float]]:
    """Each way to find survivors that fit in this block, with its cost."""
    room_cost = _ROOM_COST * shape.capacity
    if n <= shape.capacity:
        yield (0, 0, 0), room_cost + _WHOLE_ROW_COST * n
    if n > min(shape.capacity, _WHOLE_UP_TO):
        for samples in (2**power for power in range(7, 13)):
            fits = samples <= min(_SAMPLES_EACH * shape.threads, n // 4)
            if fits and (found := estimate(n, k, samples, risk)) and found.most <= shape.capacity:
                yield (samples, found.rank, found.slack), room_cost + samples + found.likely


def reach(capacity: int) -> list[tuple[int, int]]:
    """Pairs of (k, n) up to which `choose_block` has an answer. Plain bounds carry into a dispatch table."""
    shares = ((1, 128), (4, 256), (10, 2048))
    return [*((capacity * sixteenths // 16, capacity**2 // by) for sixteenths, by in shares), (capacity, capacity)]


def supports(case: Case) -> bool:
    capacity = finish.fitting_shapes(case.dtype.itemsize, cuda.current_gpu())[-1].capacity
    k = next((k for k, n in reversed(reach(capacity)) if case.n <= n), None)
    return k is not None and case.k <= k and case.rows <= MAX_BLOCKS


def launch(task: Task, sorted: bool, threads: int) -> None:
    shapes = finish.fitting_shapes(task.x.itemsize, task.gpu)
    chosen = choose_block(task.n, task.k, task.rows.count, shapes, threads)
    if chosen is None:
        raise ValueError(f"the survivors for k = {task.k} of n = {task.n} do not fit in a block")
    shape, (count, rank, slack) = chosen
    module, shared = task.load(PROGRAM, **shape.defines), shape.block_sort_bytes(task.x.itemsize)
    arguments = task.packed, SAMPLING(count=count, rank=rank, slack=slack), sorted
    module.launch("select_in_block", task.rows.count, shape.threads, *arguments, shared=shared)


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=supports, params=PARAMS)
@planned
def fused_block(x: Buffer, k: int, dim: int, largest: bool, sorted: bool, threads: int) -> Outputs:
    return many_winners.select(lambda task: launch(task, sorted, threads), x, k, dim, largest, reads_rows=True)
