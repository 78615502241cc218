"""torch's own cumsum."""

import torch
from torch import Tensor

from bakeoff import KnownFault, variant

KNOWN_FAULTS = [
    KnownFault(
        "torch may add a long row to one running total of float32",
        when=lambda case: case.dtype.is_floating_point and case.dtype.itemsize <= 4 and case.n > 8192,
        symptoms=("a total is off",),
    ),
    KnownFault(
        "on a GPU, torch adds 16-bit floats in their own type",
        when=lambda case: case.dtype.is_floating_point and case.dtype.itemsize == 2,
        symptoms=("a total is off",),
        device="cuda",
    ),
    KnownFault(
        "on a GPU, torch scans one row by CUB, whose order of additions varies",
        when=lambda case: case.dtype.is_floating_point and case.rows == 1,
        symptoms=("not reproducible",),
        device="cuda",
    ),
]


@variant("cumsum", name="torch", known_faults=KNOWN_FAULTS)
def torch_cumsum(x: Tensor, dim: int) -> Tensor:
    return torch.cumsum(x, dim)
