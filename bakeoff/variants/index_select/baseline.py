"""torch's own index_select, on the input as it lies and on a contiguous copy (pytorch PR 23055)."""

import torch
from torch import Tensor

from bakeoff import variant


@variant("index_select", name="torch")
def torch_index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return torch.index_select(x, dim, index)


@variant("index_select")
def contiguous_first(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return torch.index_select(x.contiguous(), dim, index)
