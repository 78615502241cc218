"""A problem's inputs, at other scales, signs and offsets."""

from collections.abc import Callable

import torch
from torch import Tensor

GIVEN = "given"
# `get_inputs` mostly draws from 0 to 1, where a ReLU does nothing and a sigmoid is nearly straight.
CHANGES: dict[str, Callable[[Tensor], Tensor]] = {
    GIVEN: lambda x: x,
    "centred": lambda x: (x - x.mean()) * 4,
    "large": lambda x: (x - x.mean()) * 64,
    "small": lambda x: (x - x.mean()) / 16,
    "negated": lambda x: -x,
    "offset": lambda x: x + 4,
}


def changed(x: Tensor, how: str) -> Tensor:
    """Zeros stay, so a triangular matrix stays triangular. A symmetric one stays symmetric."""
    return x if how == GIVEN or not _is_free(x) else torch.where(x == 0, x, CHANGES[how](x))


def _is_free(x: Tensor) -> bool:
    """Labels, masks, indices and probabilities are not, whatever their dtype."""
    if not x.is_floating_point() or x.numel() < 2 or torch.equal(x, x.round()) or not x.isfinite().all():
        return False
    return not (x.min() >= 0 and ((x.sum(-1, dtype=torch.float32) - 1).abs() < 0.01).all())
