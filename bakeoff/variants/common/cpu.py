"""How the CPU kernels see a dtype. They work on its bits, as integers, since numba has no 16-bit floats."""

import torch

from bakeoff import Buffer, cpu
from bakeoff.variants.common.dtypes import NARROW_INTEGERS, STANDARD

# A CPU kernel's index has 31 bits, with room to spare for the positions that a last vector pads.
MAX_N = 2**31 - 64
DTYPES = (*STANDARD, *NARROW_INTEGERS)
# For a program that ranks elements by their keys (host/keys.py).
KEYED_TYPES = [
    {"Element": element, "Key": "int64" if element == "int64" else "int32"}
    for element in ("int8", "uint8", "int16", "int32", "int64")
]
_INFINITY_BITS = {
    torch.float16: 0x7C00,
    torch.bfloat16: 0x7F80,
    torch.float32: 0x7F80_0000,
    torch.float64: 0x7FF0_0000_0000_0000,
}


def keyed_types(dtype: torch.dtype) -> dict[str, str]:
    element = "uint8" if dtype == torch.uint8 else f"int{8 * dtype.itemsize}"
    return {"Element": element, "Key": "int64" if element == "int64" else "int32"}


def new_keys(x: Buffer, count: int) -> Buffer:
    return x.new_empty(count, dtype=torch.int64 if x.itemsize == 8 else torch.int32)


def order(dtype: torch.dtype, larger_first: bool) -> tuple[int, int]:
    """The `infinity` and `flip` of a row."""
    return _INFINITY_BITS.get(dtype, 0), -larger_first


def no_half_conversions() -> str | None:
    return "needs a processor with F16C" if cpu.lacks("f16c") else None
