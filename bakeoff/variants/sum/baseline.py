"""torch's own sum."""

import torch
from torch import Tensor

from bakeoff.harness.core import variant


@variant("sum", name="torch")
def torch_sum(x: Tensor, dim: int) -> Tensor:
    return torch.sum(x, dim)
