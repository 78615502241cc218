"""What an op's declaration leaves out, and callers pass all the same. The reference decides which of it is meant."""

import dataclasses
import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from bakeoff.harness.common import DType
from bakeoff.harness.fuzz.cases.draws import ordinary
from bakeoff.harness.fuzz.cases.limits import NO_LIMIT
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.ops import GRAD, Case, Meaning, Signature
from bakeoff.harness.ops.values import MASKS, PADDED, POISONED, WHOLE_RANGE, ZERO_BLOCKS
from bakeoff.harness.workers import Worker, WorkerLost
from bakeoff.harness.workers.protocol import AskReference

# Padding in a table of slots or experts, and the label that a loss ignores.
_PADDINGS = (PADDED, f"{PADDED}-100")
# An int64 is a count or a position, and is not expected to fill its range.
_QUANTISED = (DType.INT8, DType.UINT8, DType.INT16, DType.INT32)
# A tiny case may take anything by luck, so a guess is put to the reference on this many ordinary ones.
_CASES = 3


def with_guesses(worker: Worker, space: Space, lacks_an_answer: Callable[[Case], None]) -> Space:
    """The space with the guesses that the reference takes. `lacks_an_answer` hears where it should, and gives NaN."""
    op, pins, rng = space.op, space.steering.pins, random.Random(0)

    def meanings(keys: Mapping[str, Any]) -> Iterator[tuple[Case, Meaning]]:
        for case in filter(None, (ordinary(space, rng, NO_LIMIT, keys) for _ in range(_CASES))):
            yield case, ask_reference(worker, case)

    def is_meant(key: str, value: Any, *, is_expected: bool = False) -> bool:
        found = {meaning: case for case, meaning in meanings({key: value})}
        if is_expected and Meaning.NOT_FINITE in found:
            lacks_an_answer(found[Meaning.NOT_FINITE])
        return Meaning.MEANT in found and Meaning.NOT_FINITE not in found

    args = []
    for arg in op.args:
        is_free = arg.is_varied and arg.name not in pins and not space.steering.cases
        others = [value for value in other_values(arg.default) if is_meant(arg.name, value)] if is_free else []
        args.append(dataclasses.replace(arg, choices=(*arg.choices, *others)))
    patterns: dict[str, list[str]] = {}
    for name in (name for name in op.tensor_names if f"values.{name}" not in pins):
        own = patterns[name] = []
        for word in candidates(op, name):
            # Whole rows are masked only where parts of rows may be, and one index is enough to pad with.
            if (word == MASKS[1] and MASKS[0] not in own) or (word in _PADDINGS and own):
                continue
            if name == GRAD or is_meant(f"values.{name}", word, is_expected=word in (ZERO_BLOCKS, MASKS[1])):
                own.append(word)
    return space.widened(dataclasses.replace(op, args=tuple(args)), patterns)


def ask_reference(worker: Worker, case: Case) -> Meaning:
    with suppress(WorkerLost):
        return worker.request(AskReference(case))
    return Meaning.REFUSED


def candidates(op: Signature, tensor: str) -> list[str]:
    """The value patterns to ask the reference about. A tensor that lists its own gets no masks and no zeros."""
    spec = op.spec_of(tensor)
    if spec.made or spec.is_strict:
        return []
    if spec.below:
        return [] if spec.padding else list(_PADDINGS)
    if tensor == GRAD:
        return [ZERO_BLOCKS]
    if all(dtype in _QUANTISED for dtype in spec.dtypes or op.dtypes):
        return [] if spec.values else list(WHOLE_RANGE)
    is_wide = all(dtype.is_floating_point and dtype.itemsize > 1 for dtype in spec.dtypes or op.dtypes[:1])
    return [*MASKS * (is_wide and op.scalable(tensor)), *[ZERO_BLOCKS] * op.scalable(tensor), *[POISONED] * is_wide]


def other_values(default: Any) -> list[Any]:
    """What a caller may pass for an argument with this default. A float keeps its sign, and a share stays a share."""
    values: list[Any]
    if isinstance(default, float):
        size = abs(default)
        if size > 1:
            values = [max(size / 8, 1.0), size * 0.7]
        else:
            values = {0.0: [0.125, 0.7], 1.0: [1 / 32, 0.7, 2.5]}.get(size, [size / 16, math.sqrt(size), 0.3])
        values = [math.copysign(float(f"{value:.4g}"), default) for value in values]
    elif default >= 8 and default.bit_count() == 1:  # often the length of a tile, which must be a power of two
        values = [min(16, default // 2), default // 2, 2 * default]
    else:
        values = [1, 2, 3, default // 2 or 1, default + 1] if default > 0 else [0, 1, 2, 7]
    return [value for value in dict.fromkeys(values) if value != default]
