"""CUB's DeviceSegmentedSort, or DeviceRadixSort row by row."""

import torch
from torch import Tensor

from bakeoff import cuda, variant
from bakeoff.variants.common import cub_call
from bakeoff.variants.common.known_faults import NAN_BY_ITS_BITS
from bakeoff.variants.common.rows import DTYPE_NAMES
from bakeoff.variants.common.task import beside, for_each_dtype

LIBRARY = cuda.Library(beside(__file__), ahead=for_each_dtype({"SEGMENTED": flag} for flag in (0, 1)))

# The segmented sort gives a long row one block, which takes about as long for this many elements as a
# device-wide sort takes to launch.
_ELEMENTS_PER_LAUNCH = 8192


@variant(
    "sort",
    devices="cuda",
    unavailable=cub_call.no_cub,
    known_faults=[NAN_BY_ITS_BITS],
    supports=lambda case: case.elements < 2**31,
)
def cub(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    rows = x.movedim(dim, -1).contiguous()
    values, indices = torch.empty_like(rows), torch.empty_like(rows, dtype=torch.int64)
    if x.numel():
        n = rows.shape[-1]
        count = x.numel() // n
        segmented = count > max(1, n // _ELEMENTS_PER_LAUNCH)
        library = LIBRARY.load(x, DTYPE=DTYPE_NAMES[x.dtype], SEGMENTED=int(segmented))
        narrow = x.new_empty(2 * x.numel(), dtype=torch.int32)
        cub_call.call(library, "sort", rows, values, indices, narrow, count, n, descending)
    return values.movedim(-1, dim), indices.movedim(-1, dim)
