"""Our CUDA sorts. The kernels are in common/ordering, since top-k orders its winners with them too."""

from collections.abc import Callable
from functools import partial

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common import many_winners
from bakeoff.variants.common.ordering import block, merge_path, ranges, registers, sample_sort
from bakeoff.variants.common.task import DTYPES, Lists, Outputs, Task, fits_kernels, no_kernels
from bakeoff.variants.sort import counting, radix, two_levels

_cuda_variant = partial(variant, "sort", devices="cuda", dtypes=DTYPES, unavailable=no_kernels)


def _up_to(longest: Callable[[int, cuda.Gpu], int]) -> Callable[[Case], bool]:
    return lambda case: fits_kernels(case) and case.n <= longest(case.dtype.itemsize, cuda.current_gpu())


def _sort(order: Callable[[Task, Lists], None], x: Buffer, dim: int, descending: bool) -> Outputs:
    task = Task(x, dim, x.shape[dim], descending)
    if not task.is_empty:
        order(task, Lists(task.n))
    return task.outputs


def _sort_dense_rows(order: Callable[[Task, Lists], None], x: Buffer, dim: int, descending: bool) -> Outputs:
    return many_winners.select(
        lambda task: order(task, Lists(task.n)), x, x.shape[dim], dim, descending, reads_rows=True
    )


@_cuda_variant(supports=_up_to(lambda itemsize, gpu: registers.LONGEST))
@planned
def in_registers(x: Buffer, dim: int, descending: bool) -> Outputs:
    return _sort(registers.order, x, dim, descending)


@_cuda_variant(supports=_up_to(block.longest))
@planned
def one_block(x: Buffer, dim: int, descending: bool) -> Outputs:
    return _sort_dense_rows(block.order, x, dim, descending)


@_cuda_variant(supports=lambda case: case.n <= ranges.LONGEST and case.rows <= ranges.MOST_LISTS)
@planned
def in_ranges(x: Buffer, dim: int, descending: bool) -> Outputs:
    return _sort_dense_rows(ranges.order, x, dim, descending)


@_cuda_variant(name="sample_sort", supports=_up_to(sample_sort.longest))
@planned
def by_sample_sort(x: Buffer, dim: int, descending: bool) -> Outputs:
    return _sort_dense_rows(sample_sort.order, x, dim, descending)


def _suits_two_levels(case: Case) -> bool:
    return case.n >= counting.SHORTEST and _up_to(two_levels.longest)(case)


@_cuda_variant(name="two_level_sample_sort", supports=_suits_two_levels)
@planned
def by_two_levels(x: Buffer, dim: int, descending: bool) -> Outputs:
    return _sort_dense_rows(lambda task, _: two_levels.sort(task), x, dim, descending)


@_cuda_variant(
    name="radix", dtypes=radix.DTYPES, supports=lambda case: fits_kernels(case) and case.n >= counting.SHORTEST
)
@planned
def by_radix(x: Buffer, dim: int, descending: bool) -> Outputs:
    return _sort_dense_rows(lambda task, _: radix.sort(task), x, dim, descending)


@_cuda_variant(
    name="merge_path",
    supports=fits_kernels,
    params=[
        {"block": threads, "work": each} | ({"tiles": "odd_even"} if odd_even else {})
        for threads, each, odd_even in merge_path.SETTINGS
    ],
)
@planned
def by_merge_path(x: Buffer, dim: int, descending: bool, block: int, work: int, tiles: str = "merge") -> Outputs:
    order = partial(merge_path.order, setting=(block, work, tiles == "odd_even"))
    return _sort_dense_rows(order, x, dim, descending)
