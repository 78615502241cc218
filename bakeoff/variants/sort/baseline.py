"""torch's own stable sort."""

import torch
from torch import Tensor

from bakeoff.harness.core import variant


@variant("sort", name="torch")
def torch_sort(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return torch.sort(x, dim=dim, descending=descending, stable=True)
