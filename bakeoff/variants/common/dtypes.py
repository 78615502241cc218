"""The dtypes that the built-in ops take, and a tensor's elements as integers."""

import torch
from torch import Tensor

STANDARD = ("float32", "float64", "float16", "bfloat16", "int32", "int64")
# These reach only the variants that list them.
NARROW_INTEGERS = ("int8", "uint8", "int16")


def bits(x: Tensor) -> Tensor:
    return x.view(getattr(torch, f"int{8 * x.itemsize}"))
