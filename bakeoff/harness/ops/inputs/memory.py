"""A case's tensors on a device, with the copy that shows whether a variant changed them."""

import ctypes
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from bakeoff.harness.common.bits import INTEGER_OF_WIDTH, bits
from bakeoff.harness.ops.layouts import is_sparse


class Memory:
    """`written` names the in-place tensors."""

    def __init__(self, tensors: Mapping[str, Tensor], written: Sequence[str]) -> None:
        self._tensor_names, self._tensors = list(tensors), list(tensors.values())
        self._views = [tensor.detach() for tensor in self._tensors]
        self._memory = [_whole_storage(tensor) for tensor in self._tensors]
        self._written = written
        self._borrowed: list[Tensor] | None = None  # another case's memory, after `overwrite`

    @cached_property
    def _original(self) -> list[Tensor]:
        return [memory.clone() for memory in self._memory]

    def originals(self) -> list[Tensor]:
        """The tensors as they were built, in memory that no variant sees."""
        return [_laid_like(view, memory) for view, memory in zip(self._views, self._original, strict=True)]

    def protect(self) -> Self:
        """Take the copy that `changed` and `restore` use."""
        _ = self._original
        return self

    def read_only(self) -> Self:
        """Mark data that is only ever copied from, and so needs no protective copy."""
        self._original = self._memory
        return self

    def changed(self, scratch: Collection[str] = ()) -> str:
        """What differs from what was put there, or "". The elements of in-place tensors and of `scratch` may."""
        written = {*self._written, *scratch}
        for at, (memory, wanted) in enumerate(zip(self._memory, self._borrowed or self._original, strict=True)):
            name, view = self._tensor_names[at], self._views[at]
            if _geometry(self._tensors[at]) != _geometry(view):
                return f"it gave {name} another shape, other strides or other memory"
            if name in written:
                wanted = wanted.clone()
                bits(_laid_like(view, wanted)).copy_(bits(view))
            if not torch.equal(memory, wanted):
                return f"it wrote to {'' if name in written else f'{name}, or to '}the memory around {name}"
        return ""

    def restore_some(self, names: Iterable[str]) -> None:
        for at in map(self._tensor_names.index, names):
            _copy(self._memory[at], (self._borrowed or self._original)[at])

    def restore(self) -> None:
        self._borrowed = None
        for tensor, view, memory, original in zip(
            self._tensors, self._views, self._memory, self._original, strict=True
        ):
            tensor.data = view
            memory.copy_(original)

    def overwrite(self, other: "Memory") -> None:
        """Take another input's data. Address, shape and version counter stay, so no cache can tell."""
        self._borrowed = other._original
        for memory, source in zip(self._memory, other._original, strict=True):
            _copy(memory, source)

    def shares_memory_with(self, tensor: Tensor) -> bool:
        return any(tensor.untyped_storage().data_ptr() == x.untyped_storage().data_ptr() for x in self._memory)

    def checksum(self) -> str:
        """A digest of the data, which shows if two builds of torch draw different values from one seed."""
        sums = (memory[:: max(1, len(memory) // 65521)].sum() for memory in self._original)
        return f"{sum(map(int, sums)) % 2**64:016x}"


def _copy(memory: Tensor, source: Tensor) -> None:
    """Copy, on a CPU with one thread. torch's threads would still be spinning while the next call is timed."""
    if memory.is_cpu and memory.nbytes == source.nbytes == memory.untyped_storage().nbytes():
        ctypes.memmove(memory.data_ptr(), source.data_ptr(), memory.nbytes)
    else:
        memory.copy_(source)


def _geometry(x: Tensor) -> tuple[Any, ...]:
    return x.data_ptr(), x.shape, x.stride(), x.dtype


def _whole_storage(x: Tensor) -> Tensor:
    """All the memory under `x`, as the widest integers that fit: they compare and copy fastest.

    Of a sparse tensor it is only the elements.
    """
    if is_sparse(x.shape, x.stride()):
        return bits(x.detach())
    storage = x.untyped_storage()
    integer = INTEGER_OF_WIDTH[math.gcd(storage.nbytes(), 8)]
    return torch.empty(0, dtype=integer, device=x.device).set_(storage)


def _laid_like(x: Tensor, memory: Tensor) -> Tensor:
    if is_sparse(x.shape, x.stride()):
        return memory.view(x.dtype)
    return x.new_empty(0).set_(memory.untyped_storage(), x.storage_offset(), x.shape, x.stride())
