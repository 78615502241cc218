"""Turns Python arguments into the bytes of a kernel's parameters, at the types that the kernel declares."""

import ctypes
import enum
import itertools
import math
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.launch.plans import Address

_FLOATS = {2: "e", 4: "f", 8: "d"}


class Kind(enum.IntEnum):
    """What sort of value a parameter takes. The compile cache stores these numbers, so do not change them."""

    UNKNOWN = 0
    SIGNED = 1
    UNSIGNED = 2
    BOOL = 3
    FLOAT = 4
    BFLOAT16 = 5
    POINTER = 6
    ENUM = 7
    STRUCT = 8


class Parameters:
    """One buffer serves every launch, so hold `lock` from `pack` until the launch has returned."""

    def __init__(self, kernel: str, sizes: Sequence[int], kinds: Sequence[int] | None = None) -> None:
        self._kernel, self._sizes = kernel, sizes
        self._kinds = [Kind(kind) for kind in kinds or [Kind.UNKNOWN] * len(sizes)]
        self._encoders = [_ENCODERS[kind] for kind in self._kinds]
        self.lock = threading.Lock()
        self._buffer = ctypes.create_string_buffer(sum(sizes) + 1)
        self.offsets = list(itertools.accumulate(sizes, initial=0))[:-1]
        addresses = (ctypes.addressof(self._buffer) + offset for offset in self.offsets)
        self._pointers = (ctypes.c_void_p * (len(sizes) + 1))(*addresses)

    def pack(self, arguments: Sequence[Any]) -> ctypes.Array[ctypes.c_void_p]:
        """A pointer to each argument's bytes."""
        self._buffer.raw = self.encode(arguments)
        return self._pointers

    def encode(self, arguments: Sequence[Any]) -> bytes:
        """The arguments, one after another. A plan's address gives its offset within its region."""
        if len(arguments) != len(self._sizes):
            raise TypeError(f"{self._kernel} takes {len(self._sizes)} arguments, not {len(arguments)}")
        parts: list[bytes] = []
        for argument, size, encode in zip(arguments, self._sizes, self._encoders, strict=True):
            try:
                part = argument if isinstance(argument, bytes) else encode(argument, size)
            except (KeyError, OverflowError, struct.error):
                part = b""
            if len(part) != size:
                raise self._misfit(argument, len(parts))
            parts.append(part)
        return b"".join(parts)

    def _misfit(self, argument: Any, at: int) -> TypeError:
        what = argument if isinstance(argument, int | float) else type(argument).__name__
        kind = f" ({self._kinds[at].name.lower() if self._kinds[at] else 'of unknown type, so pass its bytes'})"
        return TypeError(f"{self._kernel}: {what} does not fit parameter {at + 1}, of {self._sizes[at]} bytes{kind}")


# Each returns no bytes, or raises, for an argument whose value the parameter cannot hold.


def _signed(argument: Any, size: int, signed: bool = True) -> bytes:
    if isinstance(argument, int):
        return argument.to_bytes(size, "little", signed=signed)
    return _signed(int(argument), size, signed) if isinstance(argument, float) and argument.is_integer() else b""


def _unsigned(argument: Any, size: int) -> bytes:
    """Encodes an unsigned number, or an address that the kernel takes as a number."""
    return _signed(argument, size, False) if isinstance(argument, int | float) else _pointer(argument, size)


def _bool(argument: Any, size: int) -> bytes:
    return bytes([int(argument)]) if isinstance(argument, int | float) and argument in (0, 1) else b""


def _float(argument: Any, size: int) -> bytes:
    return struct.pack("<" + _FLOATS[size], argument) if isinstance(argument, int | float) else b""


def _bfloat16(argument: Any, size: int) -> bytes:
    if not isinstance(argument, int | float):
        return b""
    rounded = torch.tensor(float(argument), dtype=torch.bfloat16, device="cpu")
    return _signed(int(rounded.view(torch.int16)), size) if rounded.isinf() == math.isinf(argument) else b""


def _pointer(argument: Any, size: int) -> bytes:
    if isinstance(argument, Address):
        return argument.offset.to_bytes(8, "little", signed=True)
    if isinstance(argument, Tensor):
        return argument.data_ptr().to_bytes(8, "little")
    if argument is None:
        return bytes(8)
    return argument.to_bytes(size, "little") if isinstance(argument, int) else b""


def _enum(argument: Any, size: int) -> bytes:
    return _signed(argument, size, argument < 0) if isinstance(argument, int) else b""


def _struct(argument: Any, size: int) -> bytes:
    """Encodes a struct.

    One that only wraps a pointer may be given as that pointer. A number is refused, since it would not say which member
    it is for.
    """
    return b"" if isinstance(argument, int | float) else _pointer(argument, size)


_ENCODERS: dict[Kind, Callable[[Any, int], bytes]] = {
    Kind.UNKNOWN: _struct,  # a number is refused, since it could be meant as an integer or as a float
    Kind.SIGNED: _signed,
    Kind.UNSIGNED: _unsigned,
    Kind.BOOL: _bool,
    Kind.FLOAT: _float,
    Kind.BFLOAT16: _bfloat16,
    Kind.POINTER: _pointer,
    Kind.ENUM: _enum,
    Kind.STRUCT: _struct,
}
