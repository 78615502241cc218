"""Dtypes that torch stores and hardly computes with: two 4-bit floats in a byte, and scales that are powers of two."""

import torch
from torch import Tensor

from bakeoff.harness.common.errors import InvalidArgument

FLOAT4, POWER_OF_TWO = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # by the three low bits of a code. The fourth is the sign.
_EXPONENT_BIAS = 127


def unpack_float4(x: Tensor) -> Tensor:
    """The float32 values of a `float4_e2m1fn_x2` tensor, or of its bytes. The last axis doubles, low bits first."""
    if x.dtype not in (FLOAT4, torch.uint8):
        raise InvalidArgument(f"unpack_float4 takes float4_e2m1fn_x2 or uint8, not {x.dtype}")
    pairs = torch.atleast_1d(x.view(torch.uint8))
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)
    return torch.tensor([*_SIZES, *(-size for size in _SIZES)], dtype=torch.float32, device=x.device)[codes.int()]


def pack_float4(x: Tensor) -> Tensor:
    """Round to the nearest 4-bit float, with ties to even and nothing beyond 6. The last axis halves."""
    if not x.ndim or x.shape[-1] % 2:
        raise InvalidArgument(f"pack_float4 needs a last axis of even length, and the shape is {list(x.shape)}")
    size, codes = x.abs(), x.signbit().to(torch.uint8) * 8
    for code in range(1, len(_SIZES)):
        middle = (_SIZES[code - 1] + _SIZES[code]) / 2
        codes = codes + (size > middle if code % 2 else size >= middle)
    return (codes[..., 0::2] | codes[..., 1::2] << 4).contiguous().view(FLOAT4)


def nearest_power_of_two(x: Tensor) -> Tensor:
    """Of each element's size, as a `float8_e8m0fnu`. Zero and infinity get the ends of its range."""
    codes = (x.abs().log2().round() + _EXPONENT_BIAS).clamp(0, 2 * _EXPONENT_BIAS).nan_to_num(2 * _EXPONENT_BIAS + 1)
    return codes.to(torch.uint8).view(POWER_OF_TWO)


def comparable(x: Tensor) -> Tensor:
    """A result as the oracle compares it: 4-bit floats one by one, and a power of two by its exponent."""
    if x.dtype == FLOAT4:
        return unpack_float4(x).to(torch.float8_e4m3fn)
    return x.view(torch.uint8) if x.dtype == POWER_OF_TWO else x
