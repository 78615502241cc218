"""torch's own sum."""

import torch
from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common.known_faults import HALF_PRECISION_PARTIAL_SUMS


@variant("sum", name="torch", known_faults=[HALF_PRECISION_PARTIAL_SUMS])
def torch_sum(x: Tensor, dim: int) -> Tensor:
    return torch.sum(x, dim)
