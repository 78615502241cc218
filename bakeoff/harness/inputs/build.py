"""Builds a case's arguments, and keeps the copy that shows whether a variant changed them."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bakeoff.harness.core import Case, Op
from bakeoff.harness.core.bits import INTEGER_OF_WIDTH, bits
from bakeoff.harness.core.ops import Check
from bakeoff.harness.inputs.patterns import DRAWS, Draw


class Inputs:
    """The arguments of one case on one device, and the check of a result for them.

    `margin` bytes on both sides of the input, like the gaps of a view, hold values that would win.
    """

    def __init__(self, op: Op, case: Case, device: torch.device, *, margin: int = 0) -> None:
        self.op, self.case, self.device = op, case, device
        generator = torch.Generator(device).manual_seed(case.seed % 2**63)
        x = _build(case, generator, margin // case.dtype.itemsize)
        self.arguments = op.arguments(case, x, generator)
        self.check: Check = op.oracle(case, *self.arguments)
        self._tensors = [argument for argument in self.arguments if isinstance(argument, Tensor)]
        self._views = [tensor.detach() for tensor in self._tensors]
        self._memory = [_whole_storage(tensor) for tensor in self._tensors]

    @cached_property
    def _original(self) -> list[Tensor]:
        return [memory.clone() for memory in self._memory]

    def protect(self) -> "Inputs":
        """Take the copy that `changed` and `restore` use."""
        _ = self._original
        return self

    def changed(self, expected: "Inputs | None" = None) -> bool:
        """Whether the arguments differ from their first state, or from what `overwrite(expected)` left."""
        if any(_geometry(now) != _geometry(then) for now, then in self._tensor_pairs()):
            return True
        wanted = expected._memory if expected else self._original
        return not all(map(torch.equal, self._memory, wanted))

    def restore(self) -> None:
        for tensor, view in self._tensor_pairs():
            tensor.data = view
        for memory, original in zip(self._memory, self._original, strict=True):
            memory.copy_(original)

    def overwrite(self, other: "Inputs") -> None:
        """Take another input's data. Address, shape and version counter stay, so no cache can tell."""
        for memory, source in zip(self._memory, other._memory, strict=True):
            memory.copy_(source)

    def shares_memory_with(self, tensor: Tensor) -> bool:
        return any(tensor.untyped_storage().data_ptr() == memory.data_ptr() for memory in self._memory)

    def checksum(self) -> str:
        """Tells apart the data that two builds of torch draw from one seed."""
        sums = (memory[:: max(1, len(memory) // 65521)].sum() for memory in self._original)
        return f"{sum(map(int, sums)) % 2**64:016x}"

    def _tensor_pairs(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self._tensors, self._views, strict=True))


def _geometry(x: Tensor) -> tuple[Any, ...]:
    return x.data_ptr(), x.shape, x.stride(), x.dtype


def _whole_storage(x: Tensor) -> Tensor:
    """All the memory under `x`, as the widest integers that fit: they compare and copy fastest."""
    storage = x.untyped_storage()
    integer = INTEGER_OF_WIDTH[math.gcd(storage.nbytes(), 8)]
    return torch.empty(0, dtype=integer, device=x.device).set_(storage)


def _build(case: Case, generator: torch.Generator, margin: int) -> Tensor:
    placement, dtype, pattern = case.placement, case.dtype.torch, DRAWS[case.values]
    buffer = torch.empty(placement.length + 2 * margin, dtype=dtype, device=generator.device)
    x = buffer.as_strided(case.shape, placement.strides, placement.offset + margin)
    if buffer.nbytes > case.input_bytes:
        _fill_with_winners(buffer)
    if not case.elements:
        return x

    distinct = x[tuple(slice(None if stride else 1) for stride in placement.strides)]
    if _overlaps(distinct):
        buffer.copy_(pattern(Draw(buffer.shape, dtype, generator)))
    else:
        rows = distinct.movedim(case.dim, -1)
        bits(rows).copy_(bits(pattern(Draw(rows.shape, dtype, generator))))
    return x


def _fill_with_winners(buffer: Tensor) -> None:
    """Winners for both directions. A period of 3 leaves both kinds in the gaps of any even step."""
    floats = buffer.is_floating_point()
    buffer.fill_(math.nan if floats else torch.iinfo(buffer.dtype).max)
    buffer[1::3] = -math.inf if floats else torch.iinfo(buffer.dtype).min


def _overlaps(x: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False
