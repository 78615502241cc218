"""A tensor's memory as integers. This module alone in the package imports torch."""

import torch
from torch import Tensor

INTEGER_OF_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x: Tensor) -> Tensor:
    """The same memory as integers, on which NaN equals itself."""
    return x.view(INTEGER_OF_WIDTH[x.itemsize])
