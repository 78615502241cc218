"""Our CUDA sorts. The kernels are in common/ordering, since top-k orders its winners with them too."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from bakeoff.harness import cuda
from bakeoff.harness.core import Case, variant
from bakeoff.variants.common import transpose
from bakeoff.variants.common.ordering import block, merge_path, registers, sample_sort
from bakeoff.variants.common.task import Lists, Task, fits_kernels, no_kernels

# A block that has a row to itself uses 4 or 8 bytes of each 32 that it touches along a strided dim.
# From this many elements on, that costs more than turning the rows and the results around.
TRANSPOSE_FROM = 2**19

_cuda_variant = partial(variant, "sort", devices="cuda", unavailable=no_kernels)


def _up_to(longest: Callable[[int, cuda.Gpu], int]) -> Callable[[Case], bool]:
    return lambda case: fits_kernels(case) and case.n <= longest(case.dtype.itemsize, cuda.current_gpu())


def _sort(order: Callable[[Task, Lists], None], x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    task = Task(x, dim, x.shape[dim], descending)
    if not task.is_empty:
        order(task, Lists(task.n))
    return task.outputs


def _sort_dense_rows(
    order: Callable[[Task, Lists], None], x: Tensor, dim: int, descending: bool
) -> tuple[Tensor, Tensor]:
    if x.numel() < TRANSPOSE_FROM or not transpose.pays(x, dim):
        return _sort(order, x, dim, descending)
    values, indices = _sort(order, transpose.to_rows(x, dim), 1, descending)
    return transpose.from_rows(values, x.shape, dim), transpose.from_rows(indices, x.shape, dim)


@_cuda_variant(supports=_up_to(lambda itemsize, gpu: registers.LONGEST))
def in_registers(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return _sort(registers.order, x, dim, descending)


@_cuda_variant(supports=_up_to(block.longest))
def one_block(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return _sort_dense_rows(block.order, x, dim, descending)


@_cuda_variant(name="sample_sort", supports=_up_to(sample_sort.longest))
def by_sample_sort(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return _sort_dense_rows(sample_sort.order, x, dim, descending)


@_cuda_variant(
    name="merge_path",
    supports=fits_kernels,
    params=[
        {"block": threads, "work": each} | ({"tiles": "odd_even"} if odd_even else {})
        for threads, each, odd_even in merge_path.SETTINGS
    ],
)
def by_merge_path(
    x: Tensor, dim: int, descending: bool, block: int, work: int, tiles: str = "merge"
) -> tuple[Tensor, Tensor]:
    order = partial(merge_path.order, setting=(block, work, tiles == "odd_even"))
    return _sort_dense_rows(order, x, dim, descending)
