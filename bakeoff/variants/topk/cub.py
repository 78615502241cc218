"""CUB's DeviceBatchedTopK and DeviceTopK, on contiguous rows."""

import torch
from torch import Tensor

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common import cub_call, ordering
from bakeoff.variants.common.known_faults import NAN_BY_ITS_BITS
from bakeoff.variants.common.rows import DTYPE_NAMES
from bakeoff.variants.common.task import Lists, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels

# DeviceBatchedTopK picks its kernel by a bound on n that is fixed at compile time, so a tight one matters.
# The last is its limit, and needs thread block clusters.
_BOUNDS = (256, 1024, 2**21)
_ROW_BY_ROW = 0
# A single row this long is quicker on the whole device than on one cluster.
_LONG_ROW = 2**18

LIBRARY = cuda.Library(
    beside(__file__),
    ahead=for_each_dtype(
        {"LARGEST": largest, "LONGEST": bound} for largest in (1, 0) for bound in (*_BOUNDS, _ROW_BY_ROW)
    ),
)


@variant(
    "topk",
    devices="cuda",
    unavailable=lambda: no_kernels() or cub_call.no_cub(),
    supports=fits_kernels,
    known_faults=[NAN_BY_ITS_BITS],
    deterministic=False,
)
def cub(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    rows = x.movedim(dim, -1).contiguous()
    n, shape = rows.shape[-1], (*rows.shape[:-1], k)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if values.numel():
        count = rows.numel() // n
        bounds = _BOUNDS if cuda.gpu_of(x).capability >= 90 else _BOUNDS[:-1]
        alone = count == 1 and n >= _LONG_ROW
        bound = next((bound for bound in bounds if n <= bound and not alone), _ROW_BY_ROW)
        library = LIBRARY.load(x, DTYPE=DTYPE_NAMES[x.dtype], LARGEST=int(largest), LONGEST=bound)
        cub_call.call(library, "topk", rows, values, indices, count, n, k)
        if sorted and k > 1:
            values, indices = _in_order(values, indices, largest)
    return values.movedim(-1, dim), indices.movedim(-1, dim)


def _in_order(values: Tensor, indices: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    """Order the winners with our sort.

    DeviceTopK has no sorted mode, and DeviceBatchedTopK has one for small k alone.
    """
    values, order = _sorted_rows(values, largest)
    return values, indices.gather(-1, order)


@planned
def _sorted_rows(values: Buffer, largest: bool) -> Outputs:
    task = Task(values, values.ndim - 1, values.shape[-1], largest)
    ordering.order(task, Lists(task.n))
    return task.outputs
