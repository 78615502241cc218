"""Long rows: sample, filter in one read, then select exactly among the survivors."""

import math
from functools import lru_cache

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common import many_winners, ordering
from bakeoff.variants.common.ordering import ranges
from bakeoff.variants.common.rows import divide_up, power_of_two_from, tile_width
from bakeoff.variants.common.task import DTYPES, Lists, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels
from bakeoff.variants.topk import finish
from bakeoff.variants.topk.sampling import RISK, Sample, estimate

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())

_SAMPLERS, _MOST_GROUPS, _READERS, _STAGED = 512, 4096, 256, 2048
_BLOCK_BATCH_BYTES = 2048 * _READERS // 32
_BLOCKS_PER_MULTIPROCESSOR = 6
# The costs of a sample and of a survivor, as nanoseconds of the whole device and of one multiprocessor.
_SAMPLE_NS, _SURVIVOR_NS = (0.025, 2.0), (0.025, 1.2)
# Below this length, a row does not repay the three blocks that it gets here.
_SHORTEST = 64
_FEW_SURVIVORS = 4096
PLAN = cuda.Struct(
    **dict.fromkeys(["bounds", "leaders", "tickets", "counts", "survivors"], "pointer"),
    **dict.fromkeys(["capacity", "samples", "groups", "rank", "slack"], "uint32"),
)


def _share(samples: int, rows: int) -> int:
    """The groups that one block samples: all if they are few, and else fewer where there are few rows."""
    return samples if samples <= _SAMPLERS else min(max(power_of_two_from(rows) * 32, 64), _SAMPLERS)


@lru_cache(maxsize=4096)
def plan_sample(n: int, k: int, rows: int, block_capacity: int) -> Sample | None:
    """The sample that costs least, together with its survivors. None if k is too near n for any to be safe."""
    risk, best, least_ns = RISK / rows, None, math.inf
    for samples in (2**power for power in range(5, 20) if 2**power <= n // 2):
        groups = min(samples, _MOST_GROUPS)
        sampling_ns = max(rows * samples * _SAMPLE_NS[0], samples / (groups // _share(samples, rows)) * _SAMPLE_NS[1])
        if sampling_ns < least_ns and (found := estimate(n, k, samples, risk, groups)):
            alone = _SURVIVOR_NS[1] * (1 if found.likely <= block_capacity else 3) if k <= block_capacity else 0.05
            if (total_ns := sampling_ns + found.likely * max(rows * _SURVIVOR_NS[0], alone)) < least_ns:
                best, least_ns = found, total_ns
    return best


def _supports(case: Case) -> bool:
    return fits_kernels(case) and case.n >= _SHORTEST


@variant(
    "topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=_supports, params={"chunk_kb": [32, 64]}
)
@planned
def one_read(x: Buffer, k: int, dim: int, largest: bool, sorted: bool, chunk_kb: int) -> Outputs:
    """`chunk_kb` is the most of a row that one block reads."""

    def select(task: Task) -> None:
        capacity = finish.fitting_shapes(task.x.itemsize, task.gpu)[-1].capacity
        if sample := plan_sample(task.n, task.k, task.rows.count, capacity):
            launch(task, sample, sorted, chunk_kb)
        else:  # everything would survive
            ordering.order(task, Lists(task.n))

    return many_winners.select(select, x, k, dim, largest, reads_rows=False)


def launch(task: Task, sample: Sample, sorted: bool, chunk_kb: int) -> None:
    x, k, rows = task.x, task.k, task.rows.count
    groups = min(sample.samples, _MOST_GROUPS)
    share = _share(sample.samples, rows)
    sampling_blocks = groups // share

    survivors, counts = task.new_items(sample.most), task.workspace(4 * rows)
    bounds = task.new_items(1 + groups * (sampling_blocks > 1))
    plan = PLAN(
        bounds=bounds,
        leaders=bounds.past(rows * task.item_bytes),
        tickets=x.new_counters(rows) if sampling_blocks > 1 else counts,
        counts=counts,
        survivors=survivors,
        capacity=sample.most,
        samples=sample.samples,
        groups=groups,
        rank=sample.rank,
        slack=sample.slack,
    )
    arguments = task.packed, plan

    roomy = min(sample.most, (sample.likely + sample.most) // 2)
    finisher = finish.choose_shape(task, roomy)
    # Ordering many winners takes one block longer than it takes several to order all the survivors.
    spread = sorted and roomy > _FEW_SURVIVORS and sample.most <= ranges.LONGEST and 2 * k > _FEW_SURVIVORS
    in_ranges = ranges.spread_out(task, roomy) if spread else None
    if k <= finisher.capacity and not in_ranges:
        finish.PROGRAM.compile_meanwhile(x, **task.defines, **finisher.defines)
    module = task.load(PROGRAM)
    module.launch("choose_bounds", rows * sampling_blocks, _SAMPLERS, *arguments, share)
    if task.rows.side_by_side:
        across = tile_width(task.rows)
        each = 16 if x.itemsize == 8 else 32  # COLUMN_EACH
        tiles = divide_up(rows, across) * divide_up(task.n, _READERS // across * each)
        module.launch("filter_columns", tiles, _READERS, *arguments, across, overlap=True)
    else:
        chunk = _chunk(task, sample, chunk_kb * 1024)
        module.launch("filter_rows", rows * divide_up(task.n, chunk), _READERS, *arguments, chunk, overlap=True)

    lists = Lists(sample.most, survivors, counts)
    if k <= finisher.capacity and not in_ranges:
        return finish.launch(task, finisher, lists, sorted)
    module.launch("repair_lists", rows, _SAMPLERS, *arguments, overlap=True)
    return ranges.order(task, lists, in_ranges) if in_ranges else ordering.order(task, lists)


def _chunk(task: Task, sample: Sample, most_bytes: int) -> int:
    """Elements for each block: few enough to fill the device, and for their survivors to fit the stage."""
    batch = _BLOCK_BATCH_BYTES // task.x.itemsize
    filling = task.n * task.rows.count // (_BLOCKS_PER_MULTIPROCESSOR * task.gpu.multiprocessors)
    staged = power_of_two_from(task.n * _STAGED // sample.likely) // 4
    return max(min(divide_up(filling, batch), min(staged, most_bytes // task.x.itemsize) // batch), 1) * batch
