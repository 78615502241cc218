"""What an op's cases look like, as plain data: enough to read specs and to fuzz without loading the op."""

from __future__ import annotations

import dataclasses
import keyword
import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from bakeoff.harness.common import DType, InvalidArgument, unknown, whole_number
from bakeoff.harness.common.dtypes import STANDARD
from bakeoff.harness.ops import settings
from bakeoff.harness.ops.case import FIELDS, ArgValue, Case, shape_text
from bakeoff.harness.ops.layouts import overlaps, place
from bakeoff.harness.ops.tensor_files import TensorFile, is_file
from bakeoff.harness.ops.values import PATTERNS

MAX_RANK = 16
# Far above any device's memory, and low enough that no size in bytes overflows 64 bits.
MAX_ELEMENTS = 2**44
MAX_CALLS = 10**13

# Words that mean something else in a spec, in the rows of a run or in a dispatch rule.
RESERVED = {*FIELDS, "args", "elements", "placement", "strides", "input_bytes", "resized", "replace", "key", "is_named"}
RESERVED |= {"to_data", "from_data", "to_toml", "status", "variant", "message", "contiguous", "aligned", "itemsize"}
RESERVED |= {"graph", *keyword.kwlist}
_RESERVED_ALONG_DIM = {"n", "rows", "count", "rank", "sizes", "x", "stride", "inner"}


@dataclass(frozen=True)
class Arg:
    """One argument of an op. Make it with `Arg.count`, `Arg.flag` or `Arg.choice`.

    args = [Arg.count("k", at_most_n=True), Arg.flag("largest", default=True)]
    """

    name: str
    choices: tuple[ArgValue, ...] = ()  # the default first; empty for a count
    at_most_n: bool = False
    needs_elements: bool = False
    any_value: bool = False  # whether a case may give any value of the default's type
    on_request: bool = False  # whether only a variant that `accepts` it gets anything but the default

    @classmethod
    def count(cls, name: str, *, at_most_n: bool = False, needs_elements: bool = False) -> Arg:
        """A whole number that every case gives. With `needs_elements` it must be 0 where n is."""
        return cls(name, at_most_n=at_most_n, needs_elements=needs_elements)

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
            if value == choice and isinstance(value, bool) == isinstance(choice, bool):
                return choice
        if self.any_value:
            return self._parse_any(value)
        spellings = " or ".join(
            str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in self.choices
        )
        raise InvalidArgument(f"{self.name} must be {spellings}, not {value!r}")

    def _parse_any(self, value: object) -> ArgValue:
        default = self.choices[0]
        if isinstance(default, int):
            return whole_number(self.name, value, least=-(2**63))
        if isinstance(default, str) and isinstance(value, str):
            return value
        if (
            isinstance(default, float)
            and isinstance(value, int | float)
            and not isinstance(value, bool)
            and abs(value) <= sys.float_info.max
        ):
            return float(value)
        raise InvalidArgument(
            f"{self.name} must be {'text' if isinstance(default, str) else 'a finite number'}, not {value!r}"
        )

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
    """The signature of an op on one tensor along a `dim`. An op from a reference has a `NamedSignature`."""

    # The subclasses, by the `form` in their data.
    _forms: ClassVar[dict[str, type[Signature]]] = {}

    name: str
    args: tuple[Arg, ...] = ()
    dtypes: tuple[DType, ...] = STANDARD
    patterns: tuple[str, ...] = PATTERNS
    # A variant's parameters after x, each with the key of the case that it gives. A tensor gives its length.
    call: tuple[tuple[str, str], ...] = (("dim", "dim"),)
    dtypes_on_request: tuple[DType, ...] = ()  # for the variants that list them

    @property
    def visible_args(self) -> list[Arg]:
        """The arguments that can be read off a call. The others, like the value pattern, show only in the data."""
        return [arg for arg in self.args if arg.name in dict(self.call).values()]

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys that a case of this op may have."""
        return (*FIELDS, *(arg.name for arg in self.args))

    @property
    def tensor_names(self) -> tuple[str, ...]:
        """The tensors that a case's `layout` and `values` may name."""
        return ("x",)

    def with_all_dtypes(self) -> Signature:
        return dataclasses.replace(self, dtypes=self.dtypes + self.dtypes_on_request, dtypes_on_request=())

    def with_defaults(self, case: Case) -> Case:
        """The case with all its arguments on request.

        A case stores those only where they differ from their defaults.
        """
        defaults = {arg.name: arg.choices[0] for arg in self.args if arg.on_request}
        lacking = tuple((name, value) for name, value in defaults.items() if name not in dict(case.args))
        return dataclasses.replace(case, args=case.args + lacking) if lacking else case

    def case(self, given: Mapping[str, Any], folder: Path | None = None) -> Case:
        """Validate what a user wrote, and fill in the defaults. A relative `file:` lies in `folder`."""
        self._require_known_keys(given)
        given = self.with_other_layouts(given)
        values = settings.given_words("values", given, ["x"]).get("x", self.patterns[0])
        file = TensorFile.find(values, "x", folder) if is_file(values) else None
        if file:
            given = {"shape": file.shape, "dtype": file.dtype, **given}
        shape = _parse_shape(given.get("shape"))
        if file and file.shape != shape:
            raise InvalidArgument(f"{file.path} holds a tensor of {shape_text(file.shape)}, not {shape_text(shape)}")
        dim = whole_number("dim", given.get("dim", -1), least=-MAX_ELEMENTS)
        if not -len(shape) <= dim < len(shape):
            raise InvalidArgument(f"dim = {dim} is out of range for shape {shape_text(shape)}")
        dtype = self._dtype(given)
        values = str(file) if file else plain_word(values)
        if not file and values not in self.patterns:
            raise unknown("value pattern", values, self.patterns)
        layout = parse_layout(settings.given_words("layout", given, ["x"]).get("x", Case.layout), shape)
        if file and overlaps(shape, place(layout, shape).strides):
            raise InvalidArgument(f"x comes from a file, so its elements cannot overlap as in {layout!r}")
        parsed = ((arg, arg.parse(given.get(arg.name), shape[dim])) for arg in self.args)
        args = tuple((arg.name, value) for arg, value in parsed if not arg.on_request or value != arg.choices[0])
        return Case(self.name, shape, dim % len(shape), args, dtype, layout, values, *seed_and_calls(given))

    def with_other_layouts(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """`layout.index` is another spelling of an argument on request called `index_layout`."""
        others = [
            arg.name.removesuffix("_layout") for arg in self.args if arg.name.endswith("_layout") and arg.on_request
        ]
        if not others:
            return given
        words = settings.given_words("layout", given, ["x", *others])
        rest = {key: value for key, value in given.items() if key.partition(".")[0] != "layout"}
        return rest | {"layout.x" if name == "x" else f"{name}_layout": word for name, word in words.items()}

    def _require_known_keys(self, given: Mapping[str, Any]) -> None:
        keys = self.keys
        for key in given:
            if key not in keys and not key.startswith(("layout.", "values.")):
                raise unknown("key", key, keys)

    def _dtype(self, given: Mapping[str, Any]) -> DType:
        dtype = DType.parse(given.get("dtype", self.dtypes[0]))
        if dtype not in (dtypes := self.dtypes + self.dtypes_on_request):
            raise InvalidArgument(f"{self.name} takes {', '.join(dtypes)}, not {dtype}")
        return dtype

    def __init_subclass__(cls, *, form: str) -> None:
        Signature._forms[form] = cls

    def to_data(self) -> dict[str, Any]:
        data = dataclasses.asdict(self)
        for arg in data["args"]:
            del arg["any_value"]  # only an op from a reference has such arguments
        return data

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Signature:
        if "form" in data:
            return cls._forms[data["form"]].from_data(data)
        args = tuple(Arg(**arg | {"choices": tuple(arg["choices"])}) for arg in data["args"])
        call = tuple((parameter, key) for parameter, key in data["call"])
        dtypes, on_request = (tuple(map(DType, data.get(key, ()))) for key in ("dtypes", "dtypes_on_request"))
        return cls(data["name"], args, dtypes, tuple(data["patterns"]), call, on_request)


def parse_layout(written: str, shape: tuple[int, ...]) -> str:
    layout = plain_word(written)
    if place(layout, shape).length > MAX_ELEMENTS:
        raise InvalidArgument(f"layout {layout!r} spans more than the limit of {MAX_ELEMENTS:,} elements")
    return layout


def seed_and_calls(given: Mapping[str, Any]) -> tuple[int, int]:
    calls = whole_number("calls", given.get("calls", 1), least=1)
    if calls > MAX_CALLS:
        raise InvalidArgument(f"calls must be at most {MAX_CALLS:,}")
    return whole_number("seed", given.get("seed", 0)), calls


def require_free_name(name: str) -> None:
    if name in RESERVED | _RESERVED_ALONG_DIM or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InvalidArgument(f"{name!r} cannot be the name of an op's argument")


def find_op(name: str, ops: Mapping[str, Signature]) -> Signature:
    """Look an op up by name, in any letter case, and also with hyphens as in index-select."""
    for op in sorted(ops.values(), key=lambda op: op.name != name):
        if plain_word(op.name) == plain_word(name).replace("-", "_") or op.name == name:
            return op
    raise unknown("op", name, ops)


def plain_word(value: object) -> str:
    return str(value).lower().replace(" ", "")


def _parse_shape(value: object) -> tuple[int, ...]:
    if value is None:
        raise InvalidArgument("shape is missing")
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})*", plain_word(value)):
        value = [int(size) for size in plain_word(value).split("x")]
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= MAX_RANK:
        raise InvalidArgument(f"shape must have 1 to {MAX_RANK} dimensions, not {len(sizes)}")
    shape = tuple(whole_number("each size in shape", size) for size in sizes)
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise InvalidArgument(f"shape {shape_text(shape)} is past the limit of {MAX_ELEMENTS:,} elements")
    return shape
