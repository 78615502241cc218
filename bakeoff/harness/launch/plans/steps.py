"""The bytes of a plan as launcher.ll reads them."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

# The regions that every plan has: the body of the step that is running, and the stream's handle.
BODY, STREAM = 0, 1
# A body starts with a function and its four arguments. The rest of it starts here.
CALL_BYTES = 40

_HEAD = struct.Struct("7Q")
_STEP = struct.Struct("IIQ5Q")
relocation = struct.Struct("II").pack  # of a byte position in the body, and a region


class Step(NamedTuple):
    data: bytes
    failure: Callable[[int], Exception] | None  # what to raise if the function returns a 32-bit number other than 0


class Target(Protocol):
    """The device that a plan runs on."""

    context: tuple[int, ...]  # as in the head of a plan
    stream: Callable[[], int]
    empty: Callable[[Any, Any, Any], Tensor]  # from sizes, strides and a dtype

    def zeroing(self, region: int, size: int) -> Step: ...

    def counters(self, stream: int) -> int:
        """The address of `KEPT_COUNTER_BYTES` that stay zero between calls on this stream, or 0 if there are none."""


KEPT_COUNTER_BYTES = 16384


def step(call: Sequence[int], rest: bytes, relocations: bytes, failure: Callable[[int], Exception] | None) -> Step:
    """`call` is a function's address and four arguments."""
    padding = -len(rest) % 8
    head = _STEP.pack((CALL_BYTES + len(rest) + padding) // 8, len(relocations) // 8, 0xFFFFFFFF * bool(failure), *call)
    return Step(b"".join((head, rest, bytes(padding), relocations)), failure)


def argument_at(number: int) -> int:
    """The position in a body of one of its function's arguments."""
    return 8 * (number + 1)


def image(target: Target, places: Sequence[int], steps: Sequence[Step]) -> bytes:
    """`places` has two numbers for each region: which of a call's addresses it lies at, and how far past that."""
    bodies = [step.data for step in steps]
    head = _HEAD.pack(*target.context, len(places) // 2, len(steps), max(map(len, bodies)) // 8)
    return b"".join((head, struct.pack(f"{len(places)}Q", *places), *bodies))
