"""torch's own top-k."""

import torch
from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common.known_faults import NAN_BY_ITS_BITS


@variant("topk", name="torch", known_faults=[NAN_BY_ITS_BITS])
def torch_topk(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    return torch.topk(x, k, dim, largest, sorted)
