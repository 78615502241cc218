"""Rows too long for one level of sample sort, and keys with a small range or few values (two_levels.cu)."""

from functools import partial

from bakeoff import cuda
from bakeoff.variants.common.ordering import block, sample_sort
from bakeoff.variants.common.ordering.block import Shape
from bakeoff.variants.common.rows import divide_up, power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import Task, beside, for_each_dtype
from bakeoff.variants.sort.counting import SEGMENTS, Segments

SHAPES = [Shape(512, 8), Shape(512, 16), Shape(1024, 16)]
PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype(shape.defines for shape in SHAPES))
PLAN = cuda.Struct(
    segments=SEGMENTS,
    **dict.fromkeys(["surveys", "dividers", "part_of", "lists"], "pointer"),
    **dict.fromkeys(["tile_jobs", "bucket_jobs", "splitters", "starts"], "pointer"),
    **dict.fromkeys(["first_row", "slots", "parts", "oversampling", "most_tiles", "most_buckets"], "uint32"),
)
_JOB_BYTES, _SURVEY_BYTES = 32, 24
# Samples for each part. With the fewest, about one part in 1,000 is twice as long as the mean.
_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 64
_FEWEST_PARTS, _LONGEST_PART = 64, 2**20
# Rows are sorted in batches of about this many elements, which is enough to fill the device. They share one workspace.
BATCH_ELEMENTS = 2**23


def _most_parts(shape: Shape) -> int:
    return min(shape.threads, shape.capacity // _FEWEST_SAMPLES)


def _reach(shape: Shape) -> int:
    """The longest row whose mean part is half of what the second level is planned for."""
    return _most_parts(shape) * sample_sort.reach(shape) // 2


def longest(itemsize: int, gpu: cuda.Gpu) -> int:
    """Past the reach, some buckets overflow and are sorted in pieces."""
    return 2 * _reach(block.largest_shape(itemsize, gpu))


def choose_parts(task: Task) -> tuple[Shape, int]:
    """The middle shape is quickest, but for items of 12 bytes, and for bytes, which are only counted."""
    shapes = block.fitting(SHAPES, task.x.itemsize, task.gpu)
    preferred = {8: shapes, 1: shapes[-1:]}.get(task.x.itemsize, shapes[1:] or shapes)
    shape = next((shape for shape in preferred if _reach(shape) >= 2 * task.n), shapes[-1])
    parts = power_of_two_from(divide_up(task.n, min(sample_sort.reach(shape) // 2, _LONGEST_PART)))
    return shape, min(max(parts, _FEWEST_PARTS), _most_parts(shape))


def sort(task: Task, setting: tuple[Shape, int] | None = None) -> None:
    """`setting` is the blocks' shape and the number of parts in a row, which is at least 2."""
    shape, parts = setting or choose_parts(task)
    n, tile, threads = task.n, shape.capacity, shape.threads
    rows = min(divide_up(BATCH_ELEMENTS, n), task.rows.count)
    slots = max(min(power_of_two_up_to(n // tile), _most_parts(shape)), parts)
    resident = task.gpu.multiprocessors * 1024 // threads
    length = max(divide_up(n, max(resident // rows, 1) * threads) * threads, tile)
    segments = Segments(task, shape, rows, length, 2 * threads)
    most_tiles, most_buckets = n // tile + slots, 2 * n // tile + slots
    plan_from = partial(
        PLAN,
        segments=segments.packed,
        surveys=task.workspace(rows * _SURVEY_BYTES),
        dividers=task.workspace(rows * slots * task.item_bytes),
        part_of=task.workspace(rows * n * 2),
        lists=task.workspace(rows * n * task.item_bytes),
        tile_jobs=task.workspace(rows * most_tiles * _JOB_BYTES),
        bucket_jobs=task.workspace(rows * most_buckets * _JOB_BYTES),
        splitters=task.workspace(rows * most_buckets * task.item_bytes),
        starts=task.workspace(rows * most_tiles * (tile // sample_sort.OVERSAMPLING + 1) * 2),
        slots=slots,
        parts=parts,
        oversampling=min(tile // parts, _MOST_SAMPLES),
        most_tiles=most_tiles,
        most_buckets=most_buckets,
    )

    module = task.load(PROGRAM, **shape.defines)
    sorting, grouping = shape.block_sort_bytes(task.x.itemsize), sample_sort.grouping_bytes(task, shape)
    scattering = max(tile * (task.item_bytes + 2) + 16 * threads + 128, segments.stable_scatter_bytes)
    for first_row in range(0, task.rows.count, rows):
        batch, plan = min(rows, task.rows.count - first_row), plan_from(first_row=first_row)
        arguments = threads, task.packed, plan
        module.launch("choose_parts", batch, *arguments, shared=sorting)
        module.launch("count_parts", batch * segments.count, *arguments, overlap=True)
        segments.sum(module, batch)
        module.launch("scatter_to_parts", batch * segments.count, *arguments, shared=scattering, overlap=True)
        module.launch("split_parts", batch * slots, *arguments, shared=sorting, overlap=True)
        module.launch("group_parts", batch * most_tiles, *arguments, shared=grouping, overlap=True)
        module.launch("sort_parts", batch * most_buckets, *arguments, shared=sorting, overlap=True)
