"""torch's own stable sort."""

import torch
from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common.known_faults import NAN_BY_ITS_BITS


@variant("sort", name="torch", known_faults=[NAN_BY_ITS_BITS])
def torch_sort(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return torch.sort(x, dim=dim, descending=descending, stable=True)
