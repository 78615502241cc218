"""Draws each tensor's layout and values for an op from a reference, and offers plainer ones."""

import random
from collections.abc import Iterator

from bakeoff.harness.common import DType
from bakeoff.harness.fuzz.spaces.layouts import draw_layout
from bakeoff.harness.ops import Case, inputs_of
from bakeoff.harness.ops.layouts import overlaps, place
from bakeoff.harness.ops.named import GRAD_LAYOUTS, NamedSignature
from bakeoff.harness.ops.tensor_files import is_file
from bakeoff.harness.ops.values import Pattern

# Repeated entries are weights.
_VARIED = ("none",) * 3 + ("one",) * 4 + ("each",) * 3
_SCALES = (1e-4, 1e-4, 1e-3, 1e-2, 0.1, 4, 10, 30, 100, 100)
# A spread and a mean.
_SHIFTS = ((1, 1000), (1, 1000), (1, -1000), (1, 100), (1, -100), (1, 10), (0.1, 30), (0.1, 1), (0.01, 10))
# Eight-bit floats have too little range for more.
_FLOAT8_SCALES = (0.01, 0.1, 10)


def draw_layouts(rng: random.Random, op: NamedSignature, case: Case) -> dict[str, str]:
    if rng.random() < 0.08:  # as when a caller keeps every matrix column by column
        return {name: "transposed" for name, operand in inputs_of(case).items() if len(operand.shape) > 1}
    return {name: _layout(rng, op, case, name) for name in _varied(rng, op)}


def draw_values(rng: random.Random, op: NamedSignature, case: Case) -> dict[str, str]:
    wide = [name for name in op.tensor_names if _is_scalable(op, case, name) and _dtype(case, name).itemsize > 1]
    if wide and rng.random() < 0.15:  # a sum or a product is only tiny, or huge, if all its terms are
        return dict.fromkeys(wide, str(Pattern(Case.values, rng.choice(_SCALES))))
    return {name: _values(rng, op, case, name) for name in _varied(rng, op)}


def kind_of_values(word: str) -> str:
    """A key that is equal for two value patterns which are likely to show the same faults."""
    if not word or is_file(word):
        return word or Case.values
    pattern = Pattern.parse(word)
    if pattern.is_plain:
        return pattern.name
    return "shifted" if pattern.offset else "large" if abs(pattern.scale) > 1 else "small"


def plainer_values(word: str) -> Iterator[str]:
    if word and not is_file(word) and not (pattern := Pattern.parse(word)).is_plain:
        yield pattern.name
        yield from map(str, (pattern._replace(name=Case.values), pattern._replace(offset=0), pattern._replace(scale=1)))


def _varied(rng: random.Random, op: NamedSignature) -> list[str]:
    how = rng.choice(_VARIED)
    if how == "each":
        return [name for name in op.tensor_names if rng.random() < 0.7]
    return [rng.choice(op.tensor_names)] if how == "one" else []


def _layout(rng: random.Random, op: NamedSignature, case: Case, name: str) -> str:
    if name not in inputs_of(case):
        return rng.choice(GRAD_LAYOUTS)
    shape = inputs_of(case)[name].shape
    if not shape:
        return "offset"
    layout = draw_layout(rng.choice, shape)
    if (
        len(shape) == 1 and place(layout, shape).strides == (1,) and "offset" not in layout
    ):  # most layouts do nothing to a vector
        layout = rng.choice(("stepped", "stepped:3", "offset"))
    spec = op.spec_of(name)
    needs_own_elements = spec.inplace or spec.made or spec.values == ("distinct",)
    return "stepped" if needs_own_elements and overlaps(shape, place(layout, shape).strides) else layout


def _values(rng: random.Random, op: NamedSignature, case: Case, name: str) -> str:
    word = rng.choice(op.patterns_of(name, _dtype(case, name)))
    if not _is_scalable(op, case, name) or rng.random() < 0.3:
        return word
    if _dtype(case, name).itemsize == 1:
        return str(Pattern(Case.values, rng.choice(_FLOAT8_SCALES)))
    word = rng.choice((Case.values, Case.values, word))
    return str(Pattern(word, *rng.choice(_SHIFTS)) if rng.random() < 0.35 else Pattern(word, rng.choice(_SCALES)))


def _dtype(case: Case, name: str) -> DType:
    return inputs_of(case)[name].dtype if name in inputs_of(case) else case.dtype


def _is_scalable(op: NamedSignature, case: Case, name: str) -> bool:
    return op.scalable(name) and _dtype(case, name).is_floating_point
