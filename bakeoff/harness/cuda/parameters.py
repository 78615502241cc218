"""Turns Python arguments into the bytes of a kernel's parameters, at the sizes that the kernel declares."""

import ctypes
import itertools
import struct
import threading
from collections.abc import Sequence
from typing import Any

from torch import Tensor

_FLOATS = {2: "e", 4: "f", 8: "d"}


class Parameters:
    """One buffer serves every launch, so hold `lock` from `pack` until the launch has returned."""

    def __init__(self, kernel: str, sizes: Sequence[int]) -> None:
        self._kernel, self._sizes = kernel, sizes
        self.lock = threading.Lock()
        self._buffer = ctypes.create_string_buffer(sum(sizes) + 1)
        addresses = itertools.accumulate(sizes, initial=ctypes.addressof(self._buffer))
        self._pointers = (ctypes.c_void_p * (len(sizes) + 1))(*addresses)

    def pack(self, arguments: Sequence[Any]) -> ctypes.Array[ctypes.c_void_p]:
        """A pointer to each argument's bytes."""
        if len(arguments) != len(self._sizes):
            raise TypeError(f"{self._kernel} takes {len(self._sizes)} arguments, not {len(arguments)}")
        parts: list[bytes] = []
        for argument, size in zip(arguments, self._sizes, strict=True):
            try:
                part = _encode(argument, size)
            except (KeyError, OverflowError, struct.error):
                part = b""
            if len(part) != size:
                what = argument if isinstance(argument, int | float) else type(argument).__name__
                raise TypeError(f"{self._kernel}: {what} does not fit parameter {len(parts) + 1}, of {size} bytes")
            parts.append(part)
        self._buffer.raw = b"".join(parts)
        return self._pointers


def _encode(argument: Any, size: int) -> bytes:
    if isinstance(argument, int):
        return argument.to_bytes(size, "little", signed=argument < 0)
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, Tensor):
        return argument.data_ptr().to_bytes(8, "little")
    if argument is None:
        return bytes(8)
    return struct.pack(_FLOATS[size], argument) if isinstance(argument, float) else b""
