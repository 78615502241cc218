"""A [random] section: seeded cases, with regular and irregular sizes.

A sweep resumes only if a seed draws the cases that it drew before, so the order of the draws must never change.
"""

import bisect
import math
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, InvalidSizes, unknown, whole_number
from bakeoff.harness.ops import MAX_ELEMENTS, Signature, TensorFile, is_file, nearest_sizes, products, settings
from bakeoff.harness.ops.keys import MAX_RANK, Size
from bakeoff.harness.runs.specs.choices import choices, pop_option, singular
from bakeoff.harness.runs.specs.sizes import SIZE_KINDS, draw_size, factors

_MAX_ELEMENTS = 50_000_000
# Draws that repeat an earlier case, in a row, before the section counts as having no more to give.
_PATIENCE = 1000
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


def size(table: Keys, op: Signature) -> int:
    key = _count_key(table, op)
    if key not in table:
        raise InvalidArgument(f"{key}, the number of cases to draw, is missing")
    return whole_number(key, table[key], least=1)


def draw(table: Keys, op: Signature, rng: random.Random, folder: Path, overrides: Keys) -> Iterator[Keys]:
    wanted, rest = size(table, op), {key: value for key, value in table.items() if key != _count_key(table, op)}
    section = _Shapes(rest, op, folder) if op.dim else _Sizes(rest, op, folder, overrides)
    seen: set[str] = set()
    wasted = 0
    while len(seen) < wanted and wasted < _PATIENCE:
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


def _count_key(table: Keys, op: Signature) -> str:
    """An op may have a size called count. `cases` then says how many to draw, and count is that size's range."""
    is_taken = "count" in op.keys and not isinstance(table.get("count"), int | float)
    return "cases" if "cases" not in op.keys and ("cases" in table or is_taken) else "count"


class _Section:
    """`lists` has the settings to draw from for each key that is no size."""

    lists: dict[str, list[Any]]

    def __init__(self, table: Keys, op: Signature, folder: Path, known: list[str]) -> None:
        self.op, self.folder = op, folder
        self.table = singular(table, (*known, *(f"{name}_rank" for name in op.variadic), "max_elements", "sizes"))
        most = pop_option(self.table, "max_elements", _MAX_ELEMENTS, op)
        self.max_elements = whole_number("max_elements", most, least=1)
        self.kinds = choices("sizes", pop_option(self.table, "sizes", list(SIZE_KINDS), op))
        for kind in self.kinds:
            if kind not in SIZE_KINDS:
                raise unknown("kind of sizes", kind, SIZE_KINDS)
        self._ranks = {name: self.ranks(f"{name}_rank", [1, 2, 3]) for name in op.variadic if name in op.keys}

    def ranks(self, key: str, default: list[int], least: int = 0) -> list[int]:
        ranks = [whole_number(key, rank, least=least) for rank in choices(key, self.table.pop(key, default))]
        if max(ranks) > MAX_RANK:
            raise InvalidArgument(f"{key} must be at most {MAX_RANK}")
        return ranks

    def with_axes(self, sizes: Keys, rng: random.Random) -> Keys:
        """The sizes, with the product of each variadic axis split into axes."""
        ranks = {name: rng.choice(listed) for name, listed in self._ranks.items()}
        return sizes | {name: factors(rng, sizes[name], max(rank, sizes[name] != 1)) for name, rank in ranks.items()}

    def refuse_bad_settings(self, valid: Keys) -> None:
        """A misspelt setting is refused whether or not this seed draws it."""
        for key, listed in self.lists.items():
            for changed in (valid | {key: setting} for setting in listed):
                if self.file_conditions(changed) == self.file_conditions(valid):
                    with suppress(InvalidSizes):
                        self.op.case(changed, self.folder)

    def file_conditions(self, keys: Keys) -> list[str]:
        """A file sets the axes of its tensor."""
        conditions: list[str] = []
        for tensor, word in settings.given_words("values", keys, self.op.tensor_names).items():
            if is_file(word):
                spec = self.op.spec_of(tensor)
                if spec.factors != list(spec.axes):
                    raise InvalidArgument("a file has one shape, so give it in a [[case]] or a [[grid]]")
                axes = zip(spec.axes, TensorFile.find(word, tensor, self.folder).shape, strict=False)
                conditions += (f"({axis}) == {length}" for axis, length in axes)
        return conditions


class _Sizes(_Section):
    """Each size is drawn by itself, and the solver makes them valid."""

    def __init__(self, table: Keys, op: Signature, folder: Path, overrides: Keys) -> None:
        super().__init__(table, op, folder, list(op.keys))
        pinned = {key: [value] for key, value in overrides.items() if key not in op.variadic}
        table = self.table | singular(pinned, op.keys)
        self._given = {size.name: _allowed(size, table.pop(size.name)) for size in op.sizes if size.name in table}
        self.lists = {key: choices(key, value) for key, value in table.items()}
        usual = max(_USUAL_MOST, round(self.max_elements ** (1 / max(len(op.sizes), 1))))
        self._drawn = {size.name: self._given.get(size.name) or _usual(size, usual) for size in op.sizes}

    def draw(self, rng: random.Random) -> Keys | None:
        op = self.op
        keys = {key: rng.choice(listed) for key, listed in self.lists.items()}
        fixed, kind = op.parse_settings(keys), rng.choice(self.kinds)
        for _ in range(_REDRAWS):
            target = fixed | {name: _draw_from(values, kind, rng) for name, values in self._drawn.items()}
            if self._is_small(target):
                break
        listed = (f"{name} in {values}" for name, values in self._given.items() if isinstance(values, tuple))
        found = nearest_sizes(
            op,
            target,
            bounds={name: (values[0], values[-1]) for name, values in self._given.items()},
            conditions=[*listed, *self.file_conditions(keys)],
            most_elements=self.max_elements,
            rng=rng,
        )
        return found and self.with_axes({name: found[name] for name in op.size_names}, rng) | keys

    def _is_small(self, target: Keys) -> bool:
        product = math.prod(target[name] for name in self._drawn if name not in self._given)
        try:
            return product <= _MOST_PRODUCT and self.op.elements(target) <= self.max_elements
        except ArithmeticError:
            return False


class _Shapes(_Section):
    """A shape is drawn as the length of its dim and a number of rows, and then each other size as far as it fits."""

    def __init__(self, table: Keys, op: Signature, folder: Path) -> None:
        assert op.dim
        self._dim, others = op.dim, [name for name in op.size_names if name in op.keys]
        ranges = {"rows": [1, 4096], op.dim.length: [100, 1_000_000]} | dict.fromkeys(others, [1, 2048])  # noqa: RUF024
        super().__init__(table, op, folder, [*(key for key in op.keys if key != "shape"), *ranges, "rank"])
        self._ranges = {key: _range(key, self.table.pop(key, default)) for key, default in ranges.items()}
        ranks, dims = self.ranks("rank", [2], least=1), choices("dim", self.table.pop("dim", -1))
        if 1 in ranks and self._ranges["rows"][0] > 1:
            raise InvalidArgument(f"rank 1 has one row, but rows starts at {self._ranges['rows'][0]}")
        for dim in dims:
            if not -max(ranks) <= whole_number("dim", dim, least=-MAX_RANK) < max(ranks):
                raise InvalidArgument(f"dim = {dim} is out of range for rank {max(ranks)}")
        self._axes = [(rank, int(dim) % rank) for rank in ranks for dim in dims if -rank <= dim < rank]
        self.lists = {key: choices(key, value) for key, value in self.table.items()}
        self._least = {name: self._ranges.get(name, (1, 1))[0] for name in op.size_names} | op.parse_settings({})
        least_n = self._fitting(op.dim.length, self._least)
        most_n = min(self._ranges[op.dim.length][1], self.max_elements // self._ranges["rows"][0])
        if least_n > most_n:
            raise InvalidArgument(f"no shape fits: the ranges need n >= {least_n} and n <= {most_n}")
        self._lengths = least_n, most_n

    def draw(self, rng: random.Random) -> Keys | None:
        op, (least_rows, most_rows) = self.op, self._ranges["rows"]
        kind, (rank, dim) = rng.choice(self.kinds), rng.choice(self._axes)
        n = draw_size(rng, *self._lengths, kind)
        rows = factors(rng, draw_size(rng, least_rows, min(most_rows, self.max_elements // n), kind), rank - 1)
        keys = {key: rng.choice(listed) for key, listed in self.lists.items()}
        self.file_conditions(keys)
        sizes = self._dim.sizes([*rows[:dim], n, *rows[dim:]], dim)
        target = self._least | op.parse_settings(op.with_other_layouts(keys)) | products(sizes)
        others = [name for name in op.size_names if name not in sizes]
        for name in others:
            least, most = self._ranges[name]
            target[name] = draw_size(rng, least, max(least, self._fitting(name, target | {name: most})), kind)
        found = nearest_sizes(op, target, free=[self._dim.length, *others], bounds=self._ranges, rng=rng)
        if found is None:
            return None
        sizes |= {name: found[name] for name in (self._dim.length, *others)}
        return op.as_keys(self.with_axes(sizes, rng)) | keys

    def _fitting(self, name: str, values: Keys) -> int:
        """The valid value of one size that is nearest to the given one."""
        return (nearest_sizes(self.op, values, free=[name]) or values)[name]


def _range(key: str, value: object) -> tuple[int, int]:
    bounds = [whole_number(key, bound, least=1) for bound in choices(key, value)]
    if len(bounds) > 2 or bounds[0] > bounds[-1] or bounds[-1] > MAX_ELEMENTS:
        raise InvalidArgument(f"{key} must be a range [least, most] within 1 to {MAX_ELEMENTS:,}")
    return bounds[0], bounds[-1]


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
