"""A tensor's memory as integers, and a large tensor in pieces."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

INTEGER_OF_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x: Tensor) -> Tensor:
    """The same memory as integers, on which NaN equals itself."""
    return x.view(INTEGER_OF_WIDTH[x.itemsize])


if TYPE_CHECKING:
    from torch import Tensor

MOST_ELEMENTS = 2**25


def pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Views of the same elements of each tensor, in order. The tensors have one shape, whose first axes are cut."""
    shape = tensors[0].shape
    if shape.numel() <= MOST_ELEMENTS:
        yield tensors
        return
    axis = next(axis for axis, length in enumerate(shape) if length > 1)
    length = max(MOST_ELEMENTS * shape[axis] // shape.numel(), 1)
    for parts in zip(*(tensor.split(length, axis) for tensor in tensors), strict=True):
        yield from pieces(*parts)
