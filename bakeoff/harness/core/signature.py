"""What an op's cases look like, as plain data: enough to read specs and to fuzz without loading the op."""

from __future__ import annotations

import dataclasses
import keyword
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bakeoff.harness.core.case import FIELDS, PATTERNS, ArgValue, Case, shape_text
from bakeoff.harness.core.dtypes import DType
from bakeoff.harness.core.errors import InvalidArgument, unknown, whole_number
from bakeoff.harness.core.layouts import place

MAX_RANK = 16
# Far above any device's memory, and low enough that no size in bytes overflows 64 bits.
MAX_ELEMENTS = 2**44
MAX_CALLS = 10**13

# Words that mean something else in a spec, in the rows of a run or in a dispatch rule.
_RESERVED = {*dir(Case), *Case.__annotations__, "count", "rank", "sizes", "status", "variant", "message"}
_RESERVED |= {"x", "stride", "inner", "contiguous", "aligned", "itemsize", "graph", *keyword.kwlist}


@dataclass(frozen=True)
class Arg:
    """One argument of an op. Make it with `Arg.count`, `Arg.flag` or `Arg.choice`."""

    name: str
    choices: tuple[ArgValue, ...] = ()  # the default first; empty for a count
    at_most_n: bool = False
    needs_elements: bool = False

    @classmethod
    def count(cls, name: str, *, at_most_n: bool = False, needs_elements: bool = False) -> Arg:
        """A whole number that every case gives. With `needs_elements` it must be 0 where n is."""
        return cls(name, at_most_n=at_most_n, needs_elements=needs_elements)

    @classmethod
    def flag(cls, name: str, *, default: bool) -> Arg:
        return cls(name, (default, not default))

    @classmethod
    def choice(cls, name: str, *choices: str) -> Arg:
        """One of several words. The first is the default."""
        return cls(name, choices)

    @property
    def is_count(self) -> bool:
        return not self.choices

    def most(self, n: int) -> int:
        """The largest value of a count on rows of length `n`."""
        return n if self.at_most_n or (self.needs_elements and n == 0) else MAX_ELEMENTS

    def parse(self, value: object, n: int) -> ArgValue:
        if self.is_count:
            return self._parse_count(value, n)
        if value is None:
            return self.choices[0]
        for choice in self.choices:
            if value == choice and type(value) is type(choice):
                return choice
        spellings = " or ".join(str(choice).lower() for choice in self.choices)
        raise InvalidArgument(f"{self.name} must be {spellings}, not {value!r}")

    def _parse_count(self, value: object, n: int) -> int:
        if value is None:
            raise InvalidArgument(f"{self.name} is missing")
        if isinstance(value, str) and (share := re.fullmatch(r"n(?:/([1-9][0-9]{0,17}))?", value)):
            value = n // int(share[1] or 1)
        count = whole_number(self.name, value)
        if count > self.most(n):
            raise InvalidArgument(f"{self.name} = {count} is too large for n = {n}; at most {self.most(n)}")
        return count


@dataclass(frozen=True)
class Signature:
    name: str
    args: tuple[Arg, ...] = ()
    dtypes: tuple[DType, ...] = tuple(DType)
    patterns: tuple[str, ...] = PATTERNS
    # A variant's parameters after x, each with the key of the case that it gives. A tensor gives its length.
    call: tuple[tuple[str, str], ...] = (("dim", "dim"),)

    @property
    def visible_args(self) -> list[Arg]:
        """Those that can be read off a call. The others, like the value pattern, lie in the data."""
        return [arg for arg in self.args if arg.name in dict(self.call).values()]

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys that a case of this op may have."""
        return (*FIELDS, *(arg.name for arg in self.args))

    def case(self, given: Mapping[str, Any]) -> Case:
        """Validate what a user wrote, and fill in the defaults."""
        for key in given:
            if key not in self.keys:
                raise unknown("key", key, self.keys)
        shape = _parse_shape(given.get("shape"))
        dim = whole_number("dim", given.get("dim", -1), least=-MAX_ELEMENTS)
        if not -len(shape) <= dim < len(shape):
            raise InvalidArgument(f"dim = {dim} is out of range for shape {shape_text(shape)}")
        dtype = DType.parse(given.get("dtype", self.dtypes[0]))
        if dtype not in self.dtypes:
            raise InvalidArgument(f"{self.name} takes {', '.join(self.dtypes)}, not {dtype}")
        values = _word(given.get("values", self.patterns[0]))
        if values not in self.patterns:
            raise unknown("value pattern", values, self.patterns)
        layout = _word(given.get("layout", Case.layout))
        if place(layout, shape).length > MAX_ELEMENTS:
            raise InvalidArgument(f"layout {layout!r} spans more than the limit of {MAX_ELEMENTS:,} elements")
        args = tuple((arg.name, arg.parse(given.get(arg.name), shape[dim])) for arg in self.args)
        seed = whole_number("seed", given.get("seed", 0))
        calls = whole_number("calls", given.get("calls", 1), least=1)
        if calls > MAX_CALLS:
            raise InvalidArgument(f"calls must be at most {MAX_CALLS:,}")
        return Case(self.name, shape, dim % len(shape), args, dtype, layout, values, seed, calls)

    def to_data(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Signature:
        args = tuple(Arg(**arg | {"choices": tuple(arg["choices"])}) for arg in data["args"])
        call = tuple((parameter, key) for parameter, key in data["call"])
        return cls(data["name"], args, tuple(map(DType, data["dtypes"])), tuple(data["patterns"]), call)


def require_free_name(name: str) -> None:
    if name in _RESERVED or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InvalidArgument(f"{name!r} cannot be the name of an op's argument")


def find_op(name: str, ops: Mapping[str, Signature]) -> Signature:
    """Also by the spelling that a spec's name has, as in index-select, and in any letter case."""
    for op in sorted(ops.values(), key=lambda op: op.name != name):
        if _word(op.name) == _word(name).replace("-", "_") or op.name == name:
            return op
    raise unknown("op", name, ops)


def _word(value: object) -> str:
    return str(value).lower().replace(" ", "")


def _parse_shape(value: object) -> tuple[int, ...]:
    if value is None:
        raise InvalidArgument("shape is missing")
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})*", _word(value)):
        value = [int(size) for size in _word(value).split("x")]
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= MAX_RANK:
        raise InvalidArgument(f"shape must have 1 to {MAX_RANK} dimensions, not {len(sizes)}")
    shape = tuple(whole_number("each size in shape", size) for size in sizes)
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise InvalidArgument(f"shape {shape_text(shape)} is past the limit of {MAX_ELEMENTS:,} elements")
    return shape
