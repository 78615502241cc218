"""The signature of an op from a reference: several tensors, whose axes have named sizes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bakeoff.harness.common import DType, InvalidArgument, InvalidSizes, located, unknown, whole_number
from bakeoff.harness.ops import settings
from bakeoff.harness.ops.case import GRAD, Case, Operand, inputs_of, shape_text
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.layouts import overlaps, step_names
from bakeoff.harness.ops.signature import MAX_ELEMENTS, Arg, Signature, parse_layout, plain_word, seed_and_calls
from bakeoff.harness.ops.tensor_files import TensorFile, is_file
from bakeoff.harness.ops.values import BOOL_PATTERNS, FINITE_PATTERNS, INDEX_PATTERNS, PATTERNS, Pattern

# The outputs' ranks are not declared, so their gradients take the layouts that fit any rank.
GRAD_LAYOUTS = ("contiguous", "transposed", "stepped", "offset", "expanded")


@dataclass(frozen=True)
class Size:
    name: str
    values: range | tuple[int, ...] = range(1, MAX_ELEMENTS + 1)  # ascending

    @property
    def least(self) -> int:
        return self.values[0]

    @property
    def most(self) -> int:
        return self.values[-1]

    def __str__(self) -> str:
        if isinstance(self.values, tuple):
            return f"one of {', '.join(map(str, self.values))}"
        steps = f" in steps of {self.values.step}" if self.values.step > 1 else ""
        return f"from {self.least} {'up' if self.most >= MAX_ELEMENTS else f'to {self.most}'}{steps}"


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

    @property
    def form(self) -> str:
        return " ".join(self.axes) + (f":{self.dtypes[0]}" if self.dtypes else "")

    def shape(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(expression(axis).evaluate(values) for axis in self.axes)


@dataclass(frozen=True)
class NamedSignature(Signature, form="named"):
    call: tuple[tuple[str, str], ...] = ()
    inputs: tuple[TensorSpec, ...] = ()
    sizes: tuple[Size, ...] = ()
    where: tuple[str, ...] = ()
    backward: tuple[str, ...] = ()
    flops: str | None = None
    parameters: tuple[str, ...] = ()  # the reference's, in order

    @property
    def visible_args(self) -> list[Arg]:
        return list(self.args)

    @cached_property
    def size_names(self) -> tuple[str, ...]:
        return tuple(size.name for size in self.sizes)

    @property
    def tensor_names(self) -> tuple[str, ...]:
        return (*(spec.name for spec in self.inputs), *([GRAD] if self.backward else []))

    @property
    def keys(self) -> tuple[str, ...]:
        own = (*self.size_names, *(arg.name for arg in self.args))
        return ("op", *own, "dtype", "layout", "values", "seed", "calls")

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        """`where`, and what the axes imply: an axis is empty only if one of its sizes may be 0."""
        may_be_zero = {size.name for size in self.sizes if size.least == 0}
        axes = (axis for spec in self.inputs for axis in spec.axes if axis not in self.size_names)
        implied = [f"{axis} >= {0 if names & may_be_zero else 1}" for axis in axes if (names := expression(axis).names)]
        implied += (f"{spec.below} >= 1" for spec in self.inputs if spec.below)
        for spec in self.inputs:
            if spec.below and len(spec.dtypes) == 1 and spec.dtypes[0].itemsize < 4:
                implied.append(f"{spec.below} <= {2 ** (8 * spec.dtypes[0].itemsize - (spec.dtypes[0] != 'uint8'))}")
            if spec.values == ("distinct",) and spec.axes:
                implied.append(f"{spec.axes[-1]} <= {spec.below}")
        return tuple(dict.fromkeys([*self.where, *implied]))

    def elements(self, values: Mapping[str, Any]) -> int:
        return sum(math.prod(spec.shape(values)) for spec in self.inputs)

    def broken_condition(self, values: Mapping[str, Any]) -> str | None:
        """What is wrong with these sizes, arguments and dtype, if anything."""
        for size in self.sizes:
            if values[size.name] not in size.values:
                return f"{size.name} must be {size}, not {values[size.name]}"
        for condition in map(expression, self.conditions):
            try:
                holds = condition.evaluate(values)
            except ArithmeticError:
                holds = False
            if not holds:
                found = ", ".join(f"{name} = {values[name]}" for name in sorted(condition.names))
                return f"{condition.text} does not hold for {found}"
        for spec in self.inputs:
            if math.prod(max(size, 1) for size in spec.shape(values)) > MAX_ELEMENTS:
                return f"{spec.name} is past the limit of {MAX_ELEMENTS:,} elements"
        return None

    def patterns_of(self, tensor: str, dtype: DType | None = None) -> tuple[str, ...]:
        """What the fuzzer draws for a tensor in a case of `dtype`, the default first."""
        spec = self.spec_of(tensor)
        if spec.made:
            return (Case.values,)
        if spec.values or spec.below:
            return spec.values or INDEX_PATTERNS
        return BOOL_PATTERNS if (spec.dtypes or [dtype])[0] == DType.BOOL else FINITE_PATTERNS

    def scalable(self, tensor: str) -> bool:
        """Whether the fuzzer may scale and shift its values."""
        spec = self.spec_of(tensor)
        is_float = all(dtype.is_floating_point for dtype in spec.dtypes)
        return is_float and not (spec.made or spec.below) and spec.values in ((), FINITE_PATTERNS)

    def spec_of(self, tensor: str) -> TensorSpec:
        return next((spec for spec in self.inputs if spec.name == tensor), TensorSpec(GRAD, ()))

    def case(self, given: Mapping[str, Any], folder: Path | None = None) -> Case:
        given = {key: value for key, value in given.items() if not (key == "inputs" and isinstance(value, dict))}
        self._require_known_keys(given)
        layouts, values = (settings.given_words(key, given, self.tensor_names) for key in ("layout", "values"))
        files = {name: TensorFile.find(word, name, folder) for name, word in values.items() if is_file(word)}
        given = self._keys_from(files) | given
        for name in self.size_names:
            if name not in given:
                raise InvalidArgument(f"{name} is missing; {self.name} has the sizes {', '.join(self.size_names)}")
        keys: dict[str, Any] = {name: whole_number(name, given[name]) for name in self.size_names}
        keys |= {arg.name: arg.parse(self._spelt(arg, given.get(arg.name)), 0) for arg in self.args}
        dtype, (seed, calls) = self._dtype(given), seed_and_calls(given)
        layouts = {name: plain_word(word) for name, word in layouts.items()}
        values = {name: str(files.get(name) or self._pattern(name, word, dtype)) for name, word in values.items()}
        if not set(step_names(layouts.get(GRAD, Case.layout) if self.backward else Case.layout)) <= set(GRAD_LAYOUTS):
            raise InvalidArgument(f"the layout of {GRAD} must be one of {', '.join(GRAD_LAYOUTS)}")
        if problem := self.broken_condition(keys | {"dtype": str(dtype)}):
            raise InvalidSizes(problem)

        layout, words = (
            settings.join(*setting, self.tensor_names) for setting in (("layout", layouts), ("values", values))
        )
        forms = tuple((spec.name, spec.form) for spec in self.inputs)
        case = Case(self.name, (), 0, tuple(keys.items()), dtype, layout, words, seed, calls, forms)
        for operand in inputs_of(case).values():
            with located(operand.name):
                self._require_buildable(operand, files.get(operand.name))
        return case

    def _spelt(self, arg: Arg, value: object) -> object:
        """An input's dtype may be given by any of its names."""
        is_dtype = any(len(spec.dtypes) > 1 and arg.name == f"{spec.name}_dtype" for spec in self.inputs)
        return str(DType.parse(value)) if is_dtype and value is not None else value

    def _keys_from(self, files: Mapping[str, TensorFile]) -> dict[str, Any]:
        """The sizes and the dtype that a case need not repeat."""
        keys: dict[str, Any] = {}
        for name, file in files.items():
            spec = self.spec_of(name)
            if spec not in self.inputs:
                raise InvalidArgument(f"{name} cannot come from a file")
            if len(spec.axes) != len(file.shape):
                raise InvalidArgument(f"{name} has the axes {spec.form!r}, but {file.path} holds {list(file.shape)}")
            keys |= {axis: size for axis, size in zip(spec.axes, file.shape, strict=True) if axis in self.keys}
            if not spec.dtypes and file.dtype in self.dtypes:
                keys.setdefault("dtype", file.dtype)
        return keys

    def _pattern(self, tensor: str, written: str, dtype: DType) -> str:
        spec, word = self.spec_of(tensor), plain_word(written)
        if word in (Case.values, self.patterns_of(tensor, dtype)[0]):
            return Case.values
        if spec.made:
            raise InvalidArgument(f"{tensor} is built by its `make` function, and takes no value pattern")
        pattern = parse_pattern(word, index=bool(spec.below))
        # Plain "normal" stands for the default, which for this tensor is another pattern.
        return "normal*1" if str(pattern) == Case.values != self.patterns_of(tensor, dtype)[0] else str(pattern)

    def _require_buildable(self, operand: Operand, file: TensorFile | None) -> None:
        parse_layout(operand.layout, operand.shape)
        spec = self.spec_of(operand.name)
        if spec.inplace and overlaps(operand.shape, operand.strides):
            raise InvalidArgument(f"is written in place, so its elements cannot overlap as in {operand.layout!r}")
        if file and file.shape != operand.shape:
            raise InvalidArgument(f"is {shape_text(operand.shape)}, but {file.path} holds {shape_text(file.shape)}")
        if (file or spec.made or spec.values == ("distinct",)) and overlaps(operand.shape, operand.strides):
            raise InvalidArgument(f"has given values, so its elements cannot overlap as in {operand.layout!r}")

    def to_data(self) -> dict[str, Any]:
        sizes = [
            {"name": size.name, "list": size.values}
            if isinstance(size.values, tuple)
            else {"name": size.name, "range": [size.least, size.most + 1, size.values.step]}
            for size in self.sizes
        ]
        return dataclasses.asdict(self) | {"form": "named", "sizes": sizes}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> NamedSignature:
        def tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
            plain = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
            return plain | ({"dtypes": tuple(map(DType, plain["dtypes"]))} if "dtypes" in plain else {})

        fields = tuples({key: value for key, value in data.items() if key != "form"})
        fields["args"] = tuple(Arg(**tuples(arg)) for arg in data["args"])
        fields["inputs"] = tuple(TensorSpec(**tuples(spec)) for spec in data["inputs"])
        fields["sizes"] = tuple(
            Size(size["name"], tuple(size["list"]) if "list" in size else range(*size["range"]))
            for size in data["sizes"]
        )
        return cls(**fields)


def parse_pattern(word: str, *, index: bool) -> Pattern:
    pattern, known = Pattern.parse(word), INDEX_PATTERNS if index else PATTERNS
    if pattern.name not in known:
        raise unknown("index pattern" if index else "value pattern", pattern.name, known)
    if index and not pattern.is_plain:
        raise InvalidArgument(f"the index pattern {pattern.name} cannot be scaled or shifted")
    return pattern
