"""A problem's inputs, at other scales, signs and offsets."""

from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff.harness.check.kernelbench import SMALLER_BY
from bakeoff.harness.common.bits import pieces

GIVEN = "given"
# `get_inputs` mostly draws from 0 to 1, where a ReLU does nothing and a sigmoid is nearly straight.
# Each takes some elements, and the mean of their whole tensor.
CHANGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    GIVEN: lambda x, mean: x,
    "centred": lambda x, mean: (x - mean) * 4,
    "large": lambda x, mean: (x - mean) * 64,
    "small": lambda x, mean: (x - mean) / SMALLER_BY,
    "negated": lambda x, mean: -x,
    "offset": lambda x, mean: x + 4,
    "huge": lambda x, mean: (x - mean) * 512,  # past where an exp overflows
}


def changed(x: Tensor, how: str) -> Tensor:
    """The tensor at another scale, sign or offset.

    Zeros stay, so a triangular matrix stays triangular. A symmetric matrix stays symmetric.
    """
    if how == GIVEN or not _is_free(x):
        return x
    other, mean = torch.empty_like(x), x.mean()
    for piece, target in pieces(x, other):
        target.copy_(torch.where(piece == 0, piece, CHANGES[how](piece, mean)))
    return other


def _is_free(x: Tensor) -> bool:
    """Whether any values are valid in this tensor.

    That is not so for labels, masks, indices and probabilities, whatever their dtype.
    """
    if not x.is_floating_point() or x.numel() < 2 or not all(piece.isfinite().all() for (piece,) in pieces(x)):
        return False
    if all(torch.equal(piece, piece.round()) for (piece,) in pieces(x)):
        return False
    return not (x.min() >= 0 and ((x.sum(-1, dtype=torch.float32) - 1).abs() < 0.01).all())
