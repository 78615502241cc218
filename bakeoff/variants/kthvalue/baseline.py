"""torch's own kthvalue, median and nanmedian. At another k, its quantiles sort."""

from dataclasses import replace

import torch
from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common.known_faults import NAN_BY_ITS_BITS
from bakeoff.variants.kthvalue.contract import ranks

KNOWN_FAULTS = [replace(NAN_BY_ITS_BITS, symptoms=("another rank",))]


@variant("kthvalue", name="torch", known_faults=KNOWN_FAULTS)
def torch_kthvalue(x: Tensor, k: int, dim: int, nan_wins: bool, skips_nan: bool) -> tuple[Tensor, Tensor]:
    if not (nan_wins or skips_nan):
        return torch.kthvalue(x, k, dim, keepdim=True)
    if k == (x.shape[dim] + 1) // 2:
        return (torch.median if nan_wins else torch.nanmedian)(x, dim, keepdim=True)
    values, indices = x.sort(dim)
    places = ranks(x, k, dim, nan_wins, skips_nan) - 1
    return values.gather(dim, places), indices.gather(dim, places)
