"""The first trials of a search: one ordinary case, changed in one way at a time. Most faults need no more."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

from bakeoff.harness.fuzz.cases.draws import ordinary, some_limit
from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.fuzz.cases.tensors import deep_shifts, with_a_wide_stride
from bakeoff.harness.ops import GRAD, Case, Trial, inputs_of
from bakeoff.harness.ops.signature import GRAD_LAYOUTS
from bakeoff.harness.ops.tensor_files import PREFIX as FILE_PREFIX
from bakeoff.harness.ops.values import DEEP_SHIFTS

_LAYOUTS = ("transposed", "padded:4", "offset", "stepped")
# Rows of these lengths. Where they may, they have close values, which cancel and which share their leading bits.
_CLOSE, _LONG_ROWS = "narrow", (2**12 + 1, 2**15 + 3)
# Only so many tensors get the changes that are made to one at a time, and need no asking.
_MOST_TENSORS = 3
# No ordinary case has a size this long, so none has filled a cache for it.
_UNUSED_LENGTH = 41


def opening(space: Space, rng: random.Random, most_work: int) -> list[Trial]:
    """The cheap ones first. Sizes around an argument's own value may take up to `most_work`."""
    if space.steering.cases:  # real data is what the drawn cases are least likely to resemble
        return [Trial(case) for case in space.steering.cases if FILE_PREFIX in case.values]
    cases = dict.fromkeys(filter(None, _cases(space, rng)))
    trials = [*map(Trial, cases), *_with_state(space, rng)]
    affordable = (trial for trial in trials if space.work(trial) <= most_work)
    return sorted(affordable, key=lambda trial: max(space.work(trial), 2**15))


def _with_state(space: Space, rng: random.Random) -> Iterator[Trial]:
    """A cache whose key leaves something out shows on two calls that differ in that alone."""
    op = space.op
    changes: list[dict[str, Any]] = [{arg.name: choice} for arg in op.args for choice in arg.choices[1:2]]
    changes += [{"dtype": dtype} for dtype in op.dtypes[1:2]] + [{"layout": "stepped"}]
    if not (base := ordinary(space, rng, some_limit(space, rng))):
        return
    yield Trial(base, swap=True)
    names = space.sizer_for(base).free[-1:]
    for length, change in enumerate(changes, _UNUSED_LENGTH):
        case = ordinary(space, rng, some_limit(space, rng), {}, dict.fromkeys(names, length)) or base
        if (earlier := space.changed(case, change)) and earlier != case:
            yield Trial(case, (earlier,))


def _cases(space: Space, rng: random.Random) -> Iterator[Case | None]:
    op = space.op

    def case(keys: Mapping[str, Any] = {}, sizes: Mapping[str, int] = {}) -> Case | None:
        return ordinary(space, rng, some_limit(space, rng), keys, sizes)

    yield (base := case())
    if base is None:
        return
    for arg in op.args:
        yield from (case({arg.name: choice}) for choice in arg.choices[1:5])
    yield from (case({"dtype": dtype}) for dtype in op.dtypes[1:])
    yield from (case({f"values.{name}": word}) for name, words in space.guesses.items() for word in words)
    yield from (case({f"values.{spec.name}": op.patterns_of(spec.name)[-1]}) for spec in op.inputs if spec.padding)
    for layout in _LAYOUTS:
        yield case({f"layout.{name}": layout for name, x in inputs_of(base).items() if x.shape})
    yield from (case({f"layout.{GRAD}": layout}) for layout in GRAD_LAYOUTS[1:] if op.backward)
    for name in list(inputs_of(base))[: _MOST_TENSORS + 1]:
        yield (plain := case()) and space.changed(plain, with_a_wide_stride(plain, name, 0))
    shifts = [{f"values.{name}": word for name, word in values.items()} for values in deep_shifts(op, base)]
    yield from map(case, shifts[: len(DEEP_SHIFTS) * _MOST_TENSORS])
    # A flag may turn on a mask, whose finite stand-in for -inf shows only below it.
    flags = [{arg.name: choice} for arg in op.args for choice in arg.choices[1:] if isinstance(choice, bool)]
    yield from (case(flag | shift) for flag in flags for shift in shifts[: len(DEEP_SHIFTS)])
    scalable = [name for name, x in inputs_of(base).items() if op.scalable(name) and x.dtype.itemsize > 1]
    sizer, close = space.sizer_for(base), {f"values.{name}": _CLOSE for name in scalable[:1]}
    for name in [*scalable, *inputs_of(base)][:1]:
        for length in (length for length in sizer.lengths_of(name)[:1] if length in sizer.free):
            yield from (case(close, {length: n}) for n in _LONG_ROWS)
    yield from (case(keys, sizes) for keys, sizes in _around_whole_numbers(space, base))


def _around_whole_numbers(space: Space, base: Case) -> Iterator[tuple[dict[str, int], dict[str, int]]]:
    """A window or a chunk shows its edge only in a size that just passes it."""
    sizer = space.sizer_for(base)
    names = [size.name for size in sizer.op.sizes if size.name in sizer.free and isinstance(size.values, range)]
    for name, listed in sizer.whole_numbers.items():
        least = min((value for value in listed if value > 2), default=0)
        if least:
            yield {name: least}, dict.fromkeys(names, least + 2)
        for value in {least, listed[0], max(listed)} - {0}:
            # The shorter ones show a variant's pace, without which it would be spared the longest.
            for length in (value // 16, value // 4, value) if value > 256 else (value,) * (value > 2):
                yield from (({name: value}, {size: length + 2}) for size in names)
