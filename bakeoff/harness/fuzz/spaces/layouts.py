"""Draws a tensor's layout, and offers plainer ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bakeoff.harness.ops.layouts import STEPS, place

# Wide padding may make a buffer this long.
_MOST_PADDED = 2**20
# Explicit strides need a shape to fit; only the large tier has them.
_LAYOUTS = ("contiguous",) * 3 + tuple(step for step in STEPS if step != "strides")
CLIFF_LAYOUTS = ("transposed", "stepped", "offset", "padded:4")


def draw_layout(pick: Callable[[Sequence[Any]], Any], shape: Sequence[int]) -> str:
    rank, steps = len(shape), {}
    for name in (pick(_LAYOUTS), pick(("contiguous",) * 30 + _LAYOUTS)):
        numbers: dict[str, Sequence[int]] = {"stepped": (2, 3), "padded": (256, 1, 4), "offset": range(1, 8)}
        if name == "permuted":
            axes = list(range(rank))
            steps[name] = ":" + ",".join(str(axes.pop(pick(range(left)))) for left in range(rank, 0, -1))
        elif name != "contiguous":
            steps[name] = "" if name == "transposed" else f":{pick(numbers.get(name, range(rank)))}"
    layout = "+".join(name + numbers for name, numbers in steps.items()) or "contiguous"
    bloated = place(layout, tuple(shape)).length > max(_MOST_PADDED, 4 * math.prod(shape))
    return layout.replace("padded:256", "padded:4") if bloated else layout


def plainer_layouts(layout: str) -> Iterator[str]:
    steps = layout.split("+")
    yield from (step for step in steps if len(steps) > 1)
    if layout.startswith("permuted"):
        yield "transposed"
    if not layout.startswith("strides"):
        yield "+".join(step.partition(":")[0] for step in steps)
