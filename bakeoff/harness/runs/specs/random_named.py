"""A [random] section of an op with named sizes. Each size is drawn by itself, and the solver makes them valid."""

import bisect
import math
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bakeoff.harness.common import DType, InvalidArgument, InvalidSizes, unknown, whole_number
from bakeoff.harness.ops import settings
from bakeoff.harness.ops.named import NamedSignature, Size
from bakeoff.harness.ops.signature import MAX_ELEMENTS
from bakeoff.harness.ops.solver import nearest_sizes
from bakeoff.harness.ops.tensor_files import TensorFile, is_file
from bakeoff.harness.runs.specs.choices import choices, pop_option, singular
from bakeoff.harness.runs.specs.random_cases import DEFAULT_MAX_ELEMENTS, PATIENCE
from bakeoff.harness.runs.specs.sizes import SIZE_KINDS, draw_size

# A size without a range is drawn up to this, or further if the op has so few sizes that max_elements leaves room.
_USUAL_MOST = 4096
# The product of the sizes without a range stands for work that the inputs do not show, as in a matmul.
_MOST_PRODUCT = 2**32
# Draws that are too large are repeated this often. After that the solver shrinks the last.
_REDRAWS = 30
# A draw for which the solver finds nothing costs as much patience as this many repeats.
_FAILURE_COST = 20
_SHARE_OF_ZEROS = 0.1

Keys = dict[str, Any]


def size(table: Keys, op: NamedSignature) -> int:
    key = _count_key(table, op)
    if key not in table:
        raise InvalidArgument(f"{key}, the number of cases to draw, is missing")
    return whole_number(key, table[key], least=1)


def draw(table: Keys, op: NamedSignature, rng: random.Random, folder: Path, overrides: Keys) -> Iterator[Keys]:
    wanted, counter = size(table, op), _count_key(table, op)
    section = _Section({key: value for key, value in table.items() if key != counter}, op, folder, overrides)
    seen: set[str] = set()
    wasted = 0
    while len(seen) < wanted and wasted < PATIENCE:
        keys = section.draw(rng)
        if keys is None or repr(keys) in seen:
            wasted += _FAILURE_COST if keys is None else 1
            continue
        if not seen:
            section.refuse_bad_settings(keys)
        seen.add(repr(keys))
        wasted = 0
        yield keys
    if not seen:
        needs = [*op.conditions, f"at most {section.max_elements:,} elements"]
        raise InvalidArgument(f"no sizes within the ranges meet {' and '.join(needs)}")


def _count_key(table: Keys, op: NamedSignature) -> str:
    """An op may have a size called count. `cases` then says how many to draw, and count is that size's range."""
    is_taken = "count" in op.keys and not isinstance(table.get("count"), int | float)
    return "cases" if "cases" not in op.keys and ("cases" in table or is_taken) else "count"


class _Section:
    def __init__(self, table: Keys, op: NamedSignature, folder: Path, overrides: Keys) -> None:
        self._op, self._folder = op, folder
        table = singular(table, (*op.keys, "max_elements", "sizes"))
        most = pop_option(table, "max_elements", DEFAULT_MAX_ELEMENTS, op)
        self.max_elements = whole_number("max_elements", most, least=1)
        self._kinds = choices("sizes", pop_option(table, "sizes", list(SIZE_KINDS), op))
        for kind in self._kinds:
            if kind not in SIZE_KINDS:
                raise unknown("kind of sizes", kind, SIZE_KINDS)
        table |= singular({key: [value] for key, value in overrides.items()}, op.keys)
        self._given = {size.name: _allowed(size, table.pop(size.name)) for size in op.sizes if size.name in table}
        self._lists = {key: choices(key, value) for key, value in table.items()}
        usual = max(_USUAL_MOST, round(self.max_elements ** (1 / max(len(op.sizes), 1))))
        self._drawn = {size.name: self._given.get(size.name) or _usual(size, usual) for size in op.sizes}

    def draw(self, rng: random.Random) -> Keys | None:
        op = self._op
        keys = {key: rng.choice(listed) for key, listed in self._lists.items()}
        fixed, kind = self._fixed(keys), rng.choice(self._kinds)
        for _ in range(_REDRAWS):
            target = fixed | {name: _draw_from(values, kind, rng) for name, values in self._drawn.items()}
            if self._is_small(target):
                break
        listed = (f"{name} in {values}" for name, values in self._given.items() if isinstance(values, tuple))
        found = nearest_sizes(
            op,
            target,
            bounds={name: (values[0], values[-1]) for name, values in self._given.items()},
            conditions=[*listed, *self._file_conditions(keys)],
            most_elements=self.max_elements,
            rng=rng,
        )
        return None if found is None else {name: found[name] for name in op.size_names} | keys

    def refuse_bad_settings(self, valid: Keys) -> None:
        """A misspelt setting is refused whether or not this seed draws it."""
        for key, listed in self._lists.items():
            for changed in (valid | {key: setting} for setting in listed):
                if self._file_conditions(changed) == self._file_conditions(valid):
                    with suppress(InvalidSizes):
                        self._op.case(changed, self._folder)

    def _fixed(self, keys: Keys) -> Keys:
        """The arguments and the dtype, as conditions see them."""
        op = self._op
        dtype_keys = {"dtype", *(f"{tensor.name}_dtype" for tensor in op.inputs if len(tensor.dtypes) > 1)}
        keys = keys | {key: str(DType.parse(keys[key])) for key in dtype_keys & keys.keys()}
        args = {arg.name: arg.parse(keys.get(arg.name), 0) for arg in op.args}
        return args | {"dtype": keys.get("dtype", str(op.dtypes[0]))}

    def _is_small(self, target: Keys) -> bool:
        product = math.prod(target[name] for name in self._drawn if name not in self._given)
        try:
            return product <= _MOST_PRODUCT and self._op.elements(target) <= self.max_elements
        except ArithmeticError:
            return False

    def _file_conditions(self, keys: Keys) -> list[str]:
        """A file sets the axes of its tensor."""
        conditions: list[str] = []
        for tensor, word in settings.given_words("values", keys, self._op.tensor_names).items():
            if is_file(word):
                shape = TensorFile.find(word, tensor, self._folder).shape
                axes = zip(self._op.spec_of(tensor).axes, shape, strict=False)
                conditions += (f"({axis}) == {length}" for axis, length in axes)
        return conditions


def _allowed(size: Size, written: Any) -> range | tuple[int, ...]:
    """The size's own values within [least, most], or the ones that are listed."""
    name, is_table = size.name, isinstance(written, dict) and list(written) == ["choices"]
    numbers = [whole_number(name, number) for number in choices(name, written["choices"] if is_table else written)]
    if is_table or len(numbers) != 2:
        for number in numbers:
            if number not in size.values:
                raise InvalidArgument(f"{name} must be {size}, not {number}")
        return tuple(sorted(set(numbers)))
    least, most = numbers
    if least > most or most > MAX_ELEMENTS:
        raise InvalidArgument(f"{name} must be a range [least, most] within 0 to {MAX_ELEMENTS:,}")
    if not (within := size.values[bisect.bisect_left(size.values, least) : bisect.bisect_right(size.values, most)]):
        raise InvalidArgument(f"{name} must be {size}, and none of those lies from {least} to {most}")
    return within


def _usual(size: Size, most: int) -> range | tuple[int, ...]:
    """All the values that the op declares, unless they have no end."""
    if isinstance(size.values, tuple) or size.most + size.values.step <= MAX_ELEMENTS:
        return size.values
    return size.values[: bisect.bisect_right(size.values, max(most, 16 * size.least, 16 * size.values.step))]


def _draw_from(values: range | tuple[int, ...], kind: str, rng: random.Random) -> int:
    """Draw log-uniformly from a range. The solver then moves the value onto the range's steps."""
    if isinstance(values, tuple) or len(values) == 1:
        return rng.choice(values)
    if values[0] == 0 and rng.random() < _SHARE_OF_ZEROS:
        return 0
    return draw_size(rng, values[0] or values[1], values[-1], kind)
