"""Thrust's way to sort rows: two stable sorts of the whole array."""

import torch
from torch import Tensor

from bakeoff import cuda, variant
from bakeoff.variants.common import cub_call
from bakeoff.variants.common.rows import DTYPE_NAMES
from bakeoff.variants.common.task import beside, for_each_dtype

LIBRARY = cuda.Library(beside(__file__), ahead=for_each_dtype())


@variant("sort", devices="cuda", unavailable=cub_call.no_cub, supports=lambda case: case.elements < 2**31)
def thrust(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    rows = x.movedim(dim, -1).contiguous()
    values, indices = torch.empty_like(rows), torch.empty_like(rows, dtype=torch.int64)
    if x.numel():
        n, library = rows.shape[-1], LIBRARY.load(x, DTYPE=DTYPE_NAMES[x.dtype])
        cub_call.call(library, "sort", rows, values, indices, x.numel() // n, n, descending)
    return values.movedim(-1, dim), indices.movedim(-1, dim)
