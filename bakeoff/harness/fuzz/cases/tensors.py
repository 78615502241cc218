"""Draws each tensor's layout and values, and offers plainer ones."""

import math
import random
from collections.abc import Iterator, Sequence

from bakeoff.harness.common import DType
from bakeoff.harness.ops import Case, Signature, inputs_of, is_file
from bakeoff.harness.ops.layouts import STEPS, overlaps, place
from bakeoff.harness.ops.rules.coverage import FAR
from bakeoff.harness.ops.signature import GRAD_LAYOUTS
from bakeoff.harness.ops.values import DEEP_SHIFTS, PADDED, Pattern

# Repeated entries are weights.
_VARIED = ("none",) * 3 + ("one",) * 4 + ("each",) * 3
_SCALES = (1e-4, 1e-4, 1e-3, 1e-2, 0.1, 4, 10, 30, 100, 100)
# A spread and a mean.
_SHIFTS = ((1, 1000), (1, 1000), (1, -1000), (1, 100), (1, -100), (1, 10), (0.1, 30), (0.1, 1), (0.01, 10))
# Eight-bit floats have too little range for more.
_FLOAT8_SCALES = (0.01, 0.1, 10)
# Wide padding may make a buffer this long.
_MOST_PADDED = 2**20
# Explicit strides need a shape to fit; only the large trials have them.
_LAYOUTS = ("contiguous",) * 3 + tuple(step for step in STEPS if step != "strides")


def draw_layouts(rng: random.Random, op: Signature, case: Case) -> dict[str, str]:
    if rng.random() < 0.08:  # as when a caller keeps every matrix column by column
        return {name: "transposed" for name, operand in inputs_of(case).items() if len(operand.shape) > 1}
    return {name: _layout(rng, op, case, name) for name in _varied(rng, op)}


def with_a_wide_stride(case: Case, tensor: str, axis: int) -> dict[str, str]:
    """The layout in which the last index of this axis lies past 2^31 elements, by a stride that fits in 32 bits."""
    shape = inputs_of(case)[tensor].shape
    if len(shape) < 2 or shape[axis] < 3:
        return {}
    strides = list(place(Case.layout, shape).strides)
    strides[axis] = (FAR // (shape[axis] - 1) // 256 + 1) * 256
    return {f"layout.{tensor}": f"strides:{','.join(map(str, strides))}"}


def draw_values(rng: random.Random, op: Signature, case: Case) -> dict[str, str]:
    wide = [name for name in op.tensor_names if _is_scalable(op, case, name) and _dtype(case, name).itemsize > 1]
    if wide and rng.random() < 0.15:  # a sum or a product is only tiny, or huge, if all its terms are
        return dict.fromkeys(wide, str(Pattern(Case.values, rng.choice(_SCALES))))
    return {name: _values(rng, op, case, name) for name in _varied(rng, op)}


def deep_shifts(op: Signature, case: Case) -> list[dict[str, str]]:
    """Values that put one input far below zero. With the others positive, so is a product with it."""
    scalable = [name for name, x in inputs_of(case).items() if _is_scalable(op, case, name) and x.dtype.itemsize > 1]
    return [dict.fromkeys(scalable, "uniform+0.5") | {name: word} for name in scalable for word in DEEP_SHIFTS]


def kind_of_values(word: str) -> str:
    """A key that is equal for two value patterns which are likely to show the same faults."""
    if not word or is_file(word):
        return word or Case.values
    pattern = Pattern.parse(word)
    if pattern.is_plain or pattern.name == PADDED:
        return pattern.name
    return "shifted" if pattern.offset else "large" if abs(pattern.scale) > 1 else "small"


def plainer_layouts(layout: str) -> Iterator[str]:
    steps = layout.split("+")
    yield from (step for step in steps if len(steps) > 1)
    if layout.startswith("permuted"):
        yield "transposed"
    yield "padded" if layout.startswith("strides") else "+".join(step.partition(":")[0] for step in steps)


def plainer_values(word: str) -> Iterator[str]:
    if word and not is_file(word) and not (pattern := Pattern.parse(word)).is_plain:
        yield pattern.name
        yield from map(str, (pattern._replace(name=Case.values), pattern._replace(offset=0), pattern._replace(scale=1)))


def _varied(rng: random.Random, op: Signature) -> list[str]:
    how = rng.choice(_VARIED[2:] if len(op.tensor_names) == 1 else _VARIED)
    if how == "each":
        return [name for name in op.tensor_names if rng.random() < 0.7]
    return [rng.choice(op.tensor_names)] if how == "one" else []


def _layout(rng: random.Random, op: Signature, case: Case, name: str) -> str:
    if name not in inputs_of(case):
        return rng.choice(GRAD_LAYOUTS)
    shape = inputs_of(case)[name].shape
    if not shape:
        return "offset"
    layout = _steps(rng, shape)
    # Most layouts do nothing to a vector.
    if len(shape) == 1 and layout != Case.layout and place(layout, shape).strides == (1,) and "offset" not in layout:
        layout = rng.choice(("stepped", "stepped:3", "offset"))
    needs_own_elements = op.spec_of(name).needs_own_elements
    return "stepped" if needs_own_elements and overlaps(shape, place(layout, shape).strides) else layout


def _steps(rng: random.Random, shape: Sequence[int]) -> str:
    rank, steps = len(shape), {}
    for name in (rng.choice(_LAYOUTS), rng.choice(("contiguous",) * 30 + _LAYOUTS)):
        numbers: dict[str, Sequence[int]] = {"stepped": (2, 3), "padded": (256, 1, 4), "offset": range(1, 8)}
        if name == "permuted":
            axes = list(range(rank))
            steps[name] = ":" + ",".join(str(axes.pop(rng.choice(range(left)))) for left in range(rank, 0, -1))
        elif name != "contiguous":
            steps[name] = "" if name == "transposed" else f":{rng.choice(numbers.get(name, range(rank)))}"
    layout = "+".join(name + numbers for name, numbers in steps.items()) or "contiguous"
    bloated = place(layout, tuple(shape)).length > max(_MOST_PADDED, 4 * math.prod(shape))
    return layout.replace("padded:256", "padded:4") if bloated else layout


def _values(rng: random.Random, op: Signature, case: Case, name: str) -> str:
    word = rng.choice(op.patterns_of(name, _dtype(case, name)))
    if not _is_scalable(op, case, name) or rng.random() < 0.3:
        return word
    if _dtype(case, name).itemsize == 1:
        return str(Pattern(Case.values, rng.choice(_FLOAT8_SCALES)))
    word = rng.choice((Case.values, Case.values, word))
    return str(Pattern(word, *rng.choice(_SHIFTS)) if rng.random() < 0.35 else Pattern(word, rng.choice(_SCALES)))


def _dtype(case: Case, name: str) -> DType:
    return inputs_of(case)[name].dtype if name in inputs_of(case) else case.dtype


def _is_scalable(op: Signature, case: Case, name: str) -> bool:
    return op.scalable(name) and _dtype(case, name).is_floating_point
