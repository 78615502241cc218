"""The element types of a case, usable without importing torch."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING

from bakeoff.harness.common.errors import InvalidArgument, unknown

if TYPE_CHECKING:
    import torch

_ALIASES = {
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "fp64": "float64",
    "f64": "float64",
    "double": "float64",
    "i32": "int32",
    "i64": "int64",
    "long": "int64",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
    "e2m1": "float4_e2m1fn_x2",
    "float4_e2m1": "float4_e2m1fn_x2",
}


class DType(StrEnum):
    """A dtype's name. It equals the torch dtype too, so a `supports` rule can be written either way."""

    FLOAT32 = "float32"
    FLOAT64 = "float64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    INT32 = "int32"
    INT64 = "int64"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    BOOL = "bool"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz"
    FLOAT8_E8M0FNU = "float8_e8m0fnu"
    FLOAT4_E2M1FN_X2 = "float4_e2m1fn_x2"  # an element is a byte, which holds two values

    @classmethod
    def parse(cls, spelling: object) -> DType:
        """Accepts a name, a common alias such as fp16, or a torch dtype."""
        name = str(spelling).strip().lower().removeprefix("torch.")
        try:
            return cls(_ALIASES.get(name, name))
        except ValueError:
            raise unknown("dtype", spelling, map(str, cls)) from None

    @property
    def itemsize(self) -> int:
        return {"16": 2, "32": 4, "64": 8}.get(self[-2:], 1)

    @property
    def is_floating_point(self) -> bool:
        return "float" in self

    @property
    def torch(self) -> torch.dtype:
        import torch

        return getattr(torch, self)

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other).removeprefix("torch.")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


# The dtypes of an op made with `bakeoff.op`, unless it lists its own.
STANDARD = (DType.FLOAT32, DType.FLOAT64, DType.FLOAT16, DType.BFLOAT16, DType.INT32, DType.INT64)


def parse_dtypes(listed: object) -> tuple[DType, ...]:
    """Parse one dtype or several."""
    several = listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    dtypes = tuple(dict.fromkeys(map(DType.parse, several)))
    if not dtypes:
        raise InvalidArgument("dtypes lists nothing")
    return dtypes
