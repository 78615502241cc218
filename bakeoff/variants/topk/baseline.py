"""torch's own top-k."""

import torch
from torch import Tensor

from bakeoff.harness.core import variant


@variant("topk", name="torch")
def torch_topk(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    return torch.topk(x, k, dim, largest, sorted)
