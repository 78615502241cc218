"""Sort the whole row with torch, and keep the front. Simple, and hungry for memory."""

import torch
from torch import Tensor

from bakeoff import variant
from bakeoff.variants.common.known_faults import NAN_BY_ITS_BITS


@variant("topk", known_faults=[NAN_BY_ITS_BITS])
def sort_slice(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    values, indices = torch.sort(x, dim=dim, descending=largest)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)
