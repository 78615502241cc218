"""Where a case's elements lie in memory.

A layout is one or more steps joined by "+", each with optional numbers: "transposed+offset:3".
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from bakeoff.harness.common import InvalidArgument, unknown

STEPS = (
    "contiguous",
    "transposed",
    "permuted",
    "stepped",
    "sliced",
    "padded",
    "offset",
    "expanded",
    "strides",
)


@dataclass(frozen=True)
class Placement:
    """A view's strides and offset, and the length of the buffer under it, all in elements."""

    strides: tuple[int, ...]
    offset: int
    length: int


@lru_cache(maxsize=4096)
def place(layout: str, shape: tuple[int, ...]) -> Placement:
    steps = _parse(layout)
    offset = _number(steps, "offset", default=1) if "offset" in steps else 0
    if "strides" in steps:
        strides = steps["strides"]
        if len(strides) != len(shape) or set(steps) - {"strides", "offset"}:
            raise InvalidArgument(f"layout {layout!r} needs {len(shape)} strides, and no step but offset")
        reach = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        return Placement(strides, offset, offset + reach + 1)

    if not shape:
        if set(steps) - {"contiguous", "offset"}:
            raise InvalidArgument(f"layout {layout!r} needs a tensor with at least one dimension")
        return Placement((), offset, offset + 1)

    # The view is cut from a dense array of these extents, whose axes lie in `order`, outermost first.
    order = _memory_order(steps, len(shape))
    skips = [1] * len(shape)
    if "stepped" in steps:
        skips[order[-1]] = _number(steps, "stepped", default=2, least=1)
    if "sliced" in steps:
        skips[_axis(steps, "sliced", len(shape))] *= 2
    if "expanded" in steps:
        skips[_axis(steps, "expanded", len(shape))] = 0
    extents = [max(size * skip, 1) for size, skip in zip(shape, skips, strict=True)]
    if "padded" in steps:
        multiple = _number(steps, "padded", default=256, least=1)
        extents[order[-1]] = (extents[order[-1]] // multiple + 1) * multiple

    pitch = {axis: math.prod(extents[inner] for inner in order[at + 1 :]) for at, axis in enumerate(order)}
    strides = tuple(pitch[axis] * skip for axis, skip in enumerate(skips))
    return Placement(strides, offset, offset + math.prod(extents))


def layout_of(shape: Sequence[int], strides: Sequence[int], offset: int) -> str:
    """The simplest layout that gives these strides, on every axis whose stride matters."""
    axes = list(range(len(shape)))
    if _is_dense(shape, strides, axes):
        layout = "contiguous"
    elif _is_dense(shape, strides, axes[:-2] + axes[:-3:-1]):
        layout = "transposed"
    elif _is_dense(shape, strides, order := sorted(axes, key=lambda axis: -strides[axis])):
        layout = f"permuted:{','.join(map(str, order))}"
    else:
        layout = f"strides:{','.join(map(str, strides))}"
    return f"{layout}+offset:{offset}".removeprefix("contiguous+") if offset else layout


def _is_dense(shape: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    """Whether the elements lie without gaps, with the axes in this order, outermost first."""
    pitch = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != pitch:
            return False
        pitch *= max(shape[axis], 1)
    return True


def overlaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two elements may lie at one address."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of memory lie from a view's first to its last, with both. The view must not be empty."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_sparse(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a few elements lie so far apart that the memory between them is reserved, but never touched."""
    return all(shape) and span(shape, strides) > max(2**27, 256 * math.prod(shape)) and not overlaps(shape, strides)


def step_names(layout: str) -> list[str]:
    return [step.partition(":")[0] for step in layout.split("+")]


def _parse(layout: str) -> dict[str, tuple[int, ...]]:
    steps = {}
    for step in layout.split("+"):
        name, colon, numbers = step.partition(":")
        if name not in STEPS:
            raise unknown("layout", name, STEPS)
        if colon and not re.fullmatch(r"[0-9]{1,18}(,[0-9]{1,18})*", numbers):
            raise InvalidArgument(f"layout {step!r} needs whole numbers after the colon, joined by commas")
        if name in steps:
            raise InvalidArgument(f"layout {layout!r} names {name} twice")
        steps[name] = tuple(map(int, numbers.split(","))) if colon else ()
        if colon and name in ("contiguous", "transposed"):
            raise InvalidArgument(f"layout {name} takes no number")
    return steps


def _memory_order(steps: dict[str, tuple[int, ...]], rank: int) -> Sequence[int]:
    order = list(range(rank))
    if "permuted" in steps:
        order = list(steps["permuted"] or reversed(order))
        if sorted(order) != list(range(rank)):
            raise InvalidArgument(f"layout permuted needs each of the axes 0 to {rank - 1} once")
    if "transposed" in steps:
        order[-2:] = reversed(order[-2:])
    return order


def _number(steps: dict[str, tuple[int, ...]], name: str, *, default: int, least: int = 0) -> int:
    number, *rest = steps[name] or (default,)
    if rest or number < least:
        raise InvalidArgument(f"layout {name} takes one number, at least {least}")
    return number


def _axis(steps: dict[str, tuple[int, ...]], name: str, rank: int) -> int:
    axis = _number(steps, name, default=0)
    if axis >= rank:
        raise InvalidArgument(f"layout {name} names axis {axis} of a shape with {rank} dimensions")
    return axis
