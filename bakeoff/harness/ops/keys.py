"""What an op declares of each size, argument and input, and how a case's value for one is read."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bakeoff.harness.common import DType, InvalidArgument, whole_number
from bakeoff.harness.ops.axes import products
from bakeoff.harness.ops.case import ArgValue

MAX_RANK = 16
# Far above any device's memory, and low enough that no size in bytes overflows 64 bits.
MAX_ELEMENTS = 2**44
FROM_ZERO, FROM_ONE = range(MAX_ELEMENTS + 1), range(1, MAX_ELEMENTS + 1)


@dataclass(frozen=True)
class Size:
    """A whole number that every case gives. For a variadic axis, `values` are those of the product."""

    name: str
    values: range | tuple[int, ...] = FROM_ONE  # ascending

    @property
    def least(self) -> int:
        return self.values[0]

    @property
    def most(self) -> int:
        return self.values[-1]

    @property
    def conditions(self) -> list[str]:
        """Its values, as expressions."""
        name, values = self.name, self.values
        if isinstance(values, tuple):
            return [f"{name} == {values[0]}" if len(values) == 1 else f"{name} in {values}"]
        above = [f"{name} <= {self.most}"] if self.most < MAX_ELEMENTS else []
        steps = [f"{name} % {values.step} == {self.least % values.step}"] if values.step > 1 else []
        return [f"{name} >= {self.least}", *above, *steps]

    def parse(self, value: object, others: Mapping[str, Any]) -> int:
        """It may be written as a share of one of the `others`: "n" or "n/10"."""
        share = re.fullmatch(r"(\w+)(?:/([1-9][0-9]{0,17}))?", value) if isinstance(value, str) else None
        if share and (name := share[1] if share[1] in others else share[1].lower()) in others:
            return products(others)[name] // int(share[2] or 1)
        return whole_number(self.name, value)

    def to_data(self) -> dict[str, Any]:
        if isinstance(self.values, tuple):
            return {"name": self.name, "list": self.values}
        return {"name": self.name, "range": [self.least, self.most + 1, self.values.step]}

    def __str__(self) -> str:
        if isinstance(self.values, tuple):
            return f"one of {', '.join(map(str, self.values))}"
        steps = f" in steps of {self.values.step}" if self.values.step > 1 else ""
        return f"from {self.least} {'up' if self.most >= MAX_ELEMENTS else f'to {self.most}'}{steps}"


class Count(NamedTuple):
    """A size of `bakeoff.op`, with what it adds to the op's conditions."""

    name: str
    where: tuple[str, ...]


@dataclass(frozen=True)
class Arg:
    """One argument of an op. Make it with `Arg.count`, `Arg.flag` or `Arg.choice`.

    args = [Arg.count("k", at_most_n=True), Arg.flag("largest", default=True)]
    """

    name: str
    choices: tuple[ArgValue, ...]  # the default first
    any_value: bool = False  # whether a case may give any value of the default's type
    on_request: bool = False  # whether only a variant that `accepts` it gets anything but the default
    is_varied: bool = False  # whether it was declared by one number, so that the fuzzer tries others

    @staticmethod
    def count(name: str, *, at_most_n: bool = False, needs_elements: bool = False, at_least: int = 0) -> Count:
        """A whole number that every case gives. With `needs_elements` it must be 0 where n is."""
        where = (f"{name} <= n",) if at_most_n else (f"n > 0 or {name} == 0",) if needs_elements else ()
        return Count(name, (*where, f"{name} >= {at_least}") if at_least > 0 else where)

    @classmethod
    def flag(cls, name: str, *, default: bool) -> Arg:
        return cls(name, (default, not default))

    @classmethod
    def choice(cls, name: str, *choices: str, on_request: bool = False) -> Arg:
        """One of several words. The first is the default.

        An argument `on_request` can be added to an op that is in use: a case with the default keeps its key, and any
        other reaches only the variants that name the argument in `accepts`.
        """
        return cls(name, choices, on_request=on_request)

    @property
    def default(self) -> ArgValue:
        return self.choices[0]

    def parse(self, value: object) -> ArgValue:
        if value is None:
            return self.default
        for choice in self.choices:
            if value == choice and isinstance(value, bool) == isinstance(choice, bool):
                return choice
        if not self.any_value:
            words = (str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in self.choices)
            raise InvalidArgument(f"{self.name} must be {' or '.join(words)}, not {value!r}")
        if isinstance(self.default, int):
            return whole_number(self.name, value, least=-(2**63))
        if isinstance(self.default, str):
            if isinstance(value, str):
                return value
            raise InvalidArgument(f"{self.name} must be text, not {value!r}")
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max:
            return float(value)
        raise InvalidArgument(f"{self.name} must be a finite number, not {value!r}")


@dataclass(frozen=True)
class TensorSpec:
    """What the declaration says of one input."""

    name: str
    axes: tuple[str, ...]
    dtypes: tuple[DType, ...] = ()  # empty if it has the case's dtype
    values: tuple[str, ...] = ()  # empty if it takes the default patterns
    below: str | None = None
    inplace: bool = False
    made: bool = False
    # Whether it takes no other patterns. A case then names its pattern even if that is the default.
    is_strict: bool = False
    padding: str | None = None  # the index that stands for no element

    @property
    def form(self) -> str:
        return " ".join(self.axes) + (f":{self.dtypes[0]}" if self.dtypes else "")

    @property
    def factors(self) -> list[str]:
        """The expressions whose product is the number of its elements."""
        return [axis.lstrip("*") for axis in self.axes]

    @property
    def needs_own_elements(self) -> bool:
        return self.inplace or self.made or self.values == ("distinct",)


def parse_axes(name: str, value: object) -> tuple[int, ...]:
    """A shape, or the lengths of a variadic axis: a list, one number, or text such as "39x222075"."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})*", plain_word(value)):
        value = [int(size) for size in plain_word(value).split("x")]
    sizes = value if isinstance(value, list | tuple) else [value]
    if len(sizes) > MAX_RANK:
        raise InvalidArgument(f"{name} must have at most {MAX_RANK} dimensions, not {len(sizes)}")
    return tuple(whole_number(f"each size in {name}", size) for size in sizes)


def plain_word(value: object) -> str:
    return str(value).lower().replace(" ", "")
