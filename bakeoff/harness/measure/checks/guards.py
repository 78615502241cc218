"""Makes memory faults visible: what a variant allocates is poisoned, and lies between guard bands."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bakeoff.harness.common import Kind, WrongResult
from bakeoff.harness.common.machine import Device

# A multiple of every allocator's alignment, so that a guarded tensor is aligned as it would have been.
GUARD_BYTES = 1024
# As floats these are NaN and a huge number, as indices -1 and far out of range.
POISONS = (0xFF, 0x7B)

_BAND = 0xA7
_M_PERTURB = -6  # from malloc.h
_UNINITIALISED = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    Tensor.new_empty,
    Tensor.new_empty_strided,
}
_INITIALISED = {torch.zeros, torch.zeros_like, torch.ones, torch.ones_like, torch.full, torch.full_like}
_INITIALISED |= {Tensor.new_zeros, Tensor.new_ones, Tensor.new_full}
# A variant that allocates in a loop is guarded only this often, and this much: guarded memory is not reused.
_MOST_GUARDED = 64
_MOST_GUARDED_BYTES = 2**30


class Guards(TorchFunctionMode):
    """While active, torch's factory functions return tensors with a band on either side."""

    def __init__(self, poison: int) -> None:
        super().__init__()
        self._poison = poison
        self._guarded: list[tuple[Tensor, str]] = []
        self._bytes = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling():  # torch.compile would trace the guards into the variant's graph
            return result
        if (func in _UNINITIALISED or func in _INITIALISED) and not (kwargs or {}).get("pin_memory"):
            return self._guard(result, func in _INITIALISED) if "out" not in (kwargs or {}) else result
        return result

    def _guard(self, plain: Tensor, initialised: bool) -> Tensor:
        size = plain.untyped_storage().nbytes()
        if not size or plain.is_meta or plain.requires_grad or len(self._guarded) >= _MOST_GUARDED:
            return plain
        if self._bytes + size > _MOST_GUARDED_BYTES:
            return plain
        self._bytes += size
        block = torch.full([size + 2 * GUARD_BYTES], _BAND, dtype=torch.uint8, device=plain.device)
        self._guarded.append((block, f"a {plain.dtype} tensor of shape {list(plain.shape)}"))
        # A slice of a storage is a storage, so the tensor's offset is 0 as the variant may assume.
        inside = block.untyped_storage()[GUARD_BYTES : GUARD_BYTES + size]
        guarded = plain.new_empty(0).set_(inside, 0, plain.shape, plain.stride())
        if initialised:
            return guarded.copy_(plain)
        block[GUARD_BYTES:-GUARD_BYTES] = self._poison
        return guarded

    def require_intact(self) -> None:
        if not self._guarded:
            return
        bands = [block.as_strided([2, GUARD_BYTES], [len(block) - GUARD_BYTES, 1]) for block, _ in self._guarded]
        damage = (torch.stack([band.to(bands[0].device) for band in bands]) != _BAND).sum(2).tolist()
        for (before, after), (_, what) in zip(damage, self._guarded, strict=True):
            if before or after:
                where = f"{after} bytes after the end" if after else f"{before} bytes before the start"
                raise WrongResult(
                    f"a write went out of bounds: it changed {where} of {what} that the variant allocated",
                    Kind.OUT_OF_BOUNDS,
                )


@contextmanager
def poisoned_free_memory(device: Device, poison: int, sizes: Sequence[int]) -> Iterator[None]:
    """Poison free memory, for allocations of about these sizes that `Guards` cannot see, such as NumPy's."""
    if not device.is_cpu:
        # The caching allocator hands these very blocks out next.
        blocks = [torch.full([size], poison, dtype=torch.uint8, device=device.torch) for size in sizes]
        del blocks
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_PERTURB, (poison ^ 0xFF) or 0x100)  # new memory gets the complement of the low byte
    try:
        yield
    finally:
        libc.mallopt(_M_PERTURB, 0)
