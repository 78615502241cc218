"""What an op's cases look like, as plain data: enough to read specs and to fuzz without loading the op."""

from __future__ import annotations

import dataclasses
import keyword
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bakeoff.harness.common import DType, InvalidArgument, InvalidSizes, located, unknown, whole_number
from bakeoff.harness.ops import settings
from bakeoff.harness.ops.axes import Dim, Values, default_axes, dim_of, matched, products, shape_of, variadic_names
from bakeoff.harness.ops.case import FIELDS, GRAD, Case, Operand, inputs_of, shape_text
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.keys import (
    FROM_ZERO,
    MAX_ELEMENTS,
    MAX_RANK,
    Arg,
    Count,
    Size,
    TensorSpec,
    parse_axes,
    plain_word,
)
from bakeoff.harness.ops.layouts import overlaps, step_names
from bakeoff.harness.ops.tensor_files import TensorFile, is_file
from bakeoff.harness.ops.values import BOOL_PATTERNS, FINITE_PATTERNS, INDEX_PATTERNS, PADDED, parse_pattern

MAX_CALLS = 10**13
# The outputs' ranks are not declared, so their gradients take the layouts that fit any rank.
GRAD_LAYOUTS = ("contiguous", "transposed", "stepped", "offset", "expanded", "padded", "sliced", "permuted")
# Words that mean something else in a spec, in the rows of a run or in a dispatch rule.
RESERVED = {*FIELDS, "shape", "args", "elements", "placement", "strides", "input_bytes", "resized", "replace", "key"}
RESERVED |= {"to_data", "from_data", "to_toml", "status", "variant", "message", "contiguous", "aligned", "itemsize"}
RESERVED |= {"graph", *keyword.kwlist}
# What follows from a shape and its dim.
FACTS_OF_A_DIM = {"dim", "rows", "rank", "stride"}


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[TensorSpec, ...]
    sizes: tuple[Size, ...]
    args: tuple[Arg, ...]
    dtypes: tuple[DType, ...]
    # A variant's parameters, each with the input or the key that it gives. A tensor gives a size by its length.
    call: tuple[tuple[str, str], ...] = ()
    where: tuple[str, ...] = ()
    backward: tuple[str, ...] = ()
    flops: str | None = None
    dtypes_on_request: tuple[DType, ...] = ()  # for the variants that list them
    order: tuple[str, ...] = ()  # of the op's own keys in a case; by default the sizes, and then the arguments
    hidden: tuple[str, ...] = ()  # keys that cannot be read off a call, since they show only in the data

    @classmethod
    def of_one_tensor(
        cls, name: str, keys: Iterable[Arg | Count], patterns: Iterable[str], call: Mapping[str, str], **fields: Any
    ) -> Signature:
        """The signature that `bakeoff.op` declares: the input `x` with a dim, and then the parameters in `call`."""
        own = {key.name: key for key in keys}
        x = TensorSpec("x", tuple(default_axes(own).split()), values=tuple(patterns), is_strict=True)
        counts = [key for key in own.values() if isinstance(key, Count)]
        return cls(
            name,
            inputs=(x,),
            sizes=tuple(Size(size, FROM_ZERO) for size in (*x.factors, *(count.name for count in counts))),
            args=tuple(key for key in own.values() if isinstance(key, Arg)),
            call=(("x", "x"), *call.items()),
            where=tuple(condition for count in counts for condition in count.where),
            order=tuple(own),
            hidden=tuple(key for key in own if key not in call.values()),
            **fields,
        )

    @cached_property
    def dim(self) -> Dim | None:
        return dim_of(tuple((spec.name, spec.axes) for spec in self.inputs))

    @cached_property
    def size_names(self) -> tuple[str, ...]:
        return tuple(size.name for size in self.sizes)

    @cached_property
    def variadic(self) -> tuple[str, ...]:
        """The names of the variadic axes."""
        return tuple(dict.fromkeys(variadic_names(axis for spec in self.inputs for axis in spec.axes)))

    @cached_property
    def counts(self) -> tuple[str, ...]:
        """The sizes that stand in no axis, such as the k of a top-k."""
        used = {name for spec in self.inputs for factor in spec.factors for name in expression(factor).names}
        return tuple(name for name in self.size_names if name not in used)

    @cached_property
    def own_keys(self) -> tuple[str, ...]:
        """The keys of its sizes and arguments."""
        names = self.order or (*self.size_names, *(arg.name for arg in self.args))
        return ("shape", "dim", *(name for name in names if name not in self.dim[1:])) if self.dim else names

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The keys that a case of this op may have."""
        return (FIELDS[0], *self.own_keys, *FIELDS[1:])

    @cached_property
    def defaults(self) -> Values:
        return {arg.name: arg.default for arg in self.args}

    @cached_property
    def dtype_keys(self) -> set[str]:
        return {"dtype", *(f"{spec.name}_dtype" for spec in self.inputs if len(spec.dtypes) > 1)}

    @cached_property
    def tensor_names(self) -> tuple[str, ...]:
        """The tensors that a case's `layout` and `values` may name."""
        return (*(spec.name for spec in self.inputs), *([GRAD] if self.backward else []))

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        """`where`, and what the axes imply: an axis is empty only if one of its sizes may be 0."""
        may_be_zero = {size.name for size in self.sizes if size.least == 0}
        axes = (axis for spec in self.inputs for axis in spec.factors if axis not in self.size_names)
        implied = [f"{axis} >= {0 if names & may_be_zero else 1}" for axis in axes if (names := expression(axis).names)]
        implied += (f"{spec.below} >= 1" for spec in self.inputs if spec.below)
        for spec in self.inputs:
            if spec.below and len(spec.dtypes) == 1 and spec.dtypes[0].itemsize < 4:
                implied.append(f"{spec.below} <= {2 ** (8 * spec.dtypes[0].itemsize - (spec.dtypes[0] != 'uint8'))}")
            if spec.values == ("distinct",) and spec.axes:
                implied.append(f"{self.length_of(spec)} <= {spec.below}")
        return tuple(dict.fromkeys([*self.where, *implied]))

    @cached_property
    def elements_text(self) -> str:
        """An expression for the number of elements in all inputs."""
        return " + ".join(" * ".join(f"({factor})" for factor in spec.factors) or "1" for spec in self.inputs)

    def elements(self, values: Mapping[str, Any]) -> int:
        return expression(self.elements_text).evaluate(products(values))

    def has_the_dim(self, spec: TensorSpec) -> bool:
        return self.dim is not None and spec.axes == self.spec_of(self.dim.tensor).axes

    def length_of(self, spec: TensorSpec) -> str:
        """The axis of an input along which value patterns run: the dim, or else the last."""
        return self.dim.length if self.dim and self.has_the_dim(spec) else spec.factors[-1]

    def broken_condition(self, values: Mapping[str, Any]) -> str | None:
        """What is wrong with these sizes, arguments and dtype, if anything."""
        numbers = products(values)
        for size in self.sizes:
            if numbers[size.name] > MAX_ELEMENTS:
                return f"{size.name} is past the limit of {MAX_ELEMENTS:,} elements"
            if numbers[size.name] not in size.values:
                return f"{size.name} must be {size}, not {numbers[size.name]}"
        for condition in map(expression, self.conditions):
            if not condition.holds(numbers):
                found = ", ".join(f"{name} = {numbers[name]}" for name in sorted(condition.names))
                return f"{condition.text} does not hold for {found}"
        for spec in self.inputs:
            if len(shape := shape_of(spec.axes, values)) > MAX_RANK:
                return f"{spec.name} has more than {MAX_RANK} dimensions"
            if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
                return f"{spec.name} is past the limit of {MAX_ELEMENTS:,} elements"
        return None

    def spec_of(self, tensor: str) -> TensorSpec:
        return next((spec for spec in self.inputs if spec.name == tensor), TensorSpec(GRAD, ()))

    def patterns_of(self, tensor: str, dtype: DType | None = None) -> tuple[str, ...]:
        """What the fuzzer draws for a tensor in a case of `dtype`, the default first."""
        spec = self.spec_of(tensor)
        if spec.made:
            return (Case.values,)
        if spec.values or spec.below:
            return tuple(dict.fromkeys([*(spec.values or INDEX_PATTERNS), *[PADDED] * bool(spec.padding)]))
        return BOOL_PATTERNS if (spec.dtypes or [dtype])[0] == DType.BOOL else FINITE_PATTERNS

    def default_values(self, spec: TensorSpec) -> str:
        """The word in a case for an input's default pattern."""
        return spec.values[0] if spec.is_strict else Case.values

    def scalable(self, tensor: str) -> bool:
        """Whether its values may be scaled and shifted at will."""
        spec = self.spec_of(tensor)
        is_float = all(dtype.is_floating_point for dtype in spec.dtypes)
        return is_float and not (spec.made or spec.below or spec.is_strict) and spec.values in ((), FINITE_PATTERNS)

    def case(self, given: Mapping[str, Any], folder: Path | None = None) -> Case:
        """Validate what a user wrote, and fill in the defaults. A relative `file:` lies in `folder`."""
        given = {key: value for key, value in given.items() if not (key == "inputs" and isinstance(value, dict))}
        for key in given:
            if key not in self.keys and not key.startswith(("layout.", "values.")):
                raise unknown("key", key, self.keys)
        given = self.with_other_layouts(given)
        layouts, words = (settings.given_words(key, given, self.tensor_names) for key in ("layout", "values"))
        files = {name: TensorFile.find(word, name, folder) for name, word in words.items() if is_file(word)}
        given = self.keys_from(files) | given
        values = self.parse_sizes(given) | self.parse_settings(given)
        dtype = DType(values["dtype"])
        layouts = {name: plain_word(word) for name, word in layouts.items()}
        words = {
            name: str(files.get(name) or self._pattern(name, words.get(name), dtype)) for name in self.tensor_names
        }
        if self.backward and not set(step_names(layouts.get(GRAD, Case.layout))) <= set(GRAD_LAYOUTS):
            raise InvalidArgument(f"the layout of {GRAD} must be one of {', '.join(GRAD_LAYOUTS)}")
        if problem := self.broken_condition(values):
            raise InvalidSizes(problem)

        keys = self.as_keys(values)
        unasked = [arg.name for arg in self.args if arg.on_request and keys[arg.name] == arg.default]
        case = Case(
            self.name,
            tuple((key, keys[key]) for key in self.own_keys if key not in unasked),
            dtype,
            settings.join("layout", layouts, self.tensor_names),
            settings.join("values", words, self.tensor_names),
            whole_number("seed", given.get("seed", 0)),
            whole_number("calls", given.get("calls", 1), least=1),
            tuple((spec.name, spec.form) for spec in self.inputs),
        )
        if case.calls > MAX_CALLS:
            raise InvalidArgument(f"calls must be at most {MAX_CALLS:,}")
        for spec, operand in zip(self.inputs, inputs_of(case).values(), strict=True):
            with located(spec.name):
                _require_buildable(spec, operand, files.get(spec.name))
        return case

    def parse_sizes(self, given: Mapping[str, Any]) -> Values:
        sizes: Values = {}
        if missing := [key for key in self.own_keys if key not in (*given, *self.defaults, "dim")]:
            needed = (key for key in self.own_keys if key not in self.defaults)
            raise InvalidArgument(f"{missing[0]} is missing; {self.name} has the sizes {', '.join(needed)}")
        if self.dim:
            shape, dim = parse_axes("shape", given["shape"]), whole_number("dim", given.get("dim", -1), least=-(2**63))
            if not -len(shape) <= dim < len(shape):
                raise InvalidArgument(f"dim = {dim} is out of range for shape {shape_text(shape)}")
            sizes = self.dim.sizes(shape, dim % len(shape))
        for size in (size for size in self.sizes if size.name not in sizes):
            value = given[size.name]
            sizes[size.name] = parse_axes(size.name, value) if size.name in self.variadic else size.parse(value, sizes)
        return sizes

    def parse_settings(self, given: Mapping[str, Any]) -> Values:
        """The arguments and the dtype. A dtype may be given by any of its names."""
        given = {**given, **{key: str(DType.parse(given[key])) for key in self.dtype_keys & given.keys()}}
        dtype, dtypes = given.get("dtype", str(self.dtypes[0])), self.dtypes + self.dtypes_on_request
        if dtype not in dtypes:
            raise InvalidArgument(f"{self.name} takes {', '.join(dtypes)}, not {dtype}")
        return {arg.name: arg.parse(given.get(arg.name)) for arg in self.args} | {"dtype": dtype}

    def with_other_layouts(self, given: Mapping[str, Any]) -> Values:
        """`layout.index` is another spelling of an argument on request called `index_layout`."""
        others = [arg.name.removesuffix("_layout") for arg in self.args if arg.on_request and "_layout" in arg.name]
        words = settings.given_words("layout", given, [*self.tensor_names, *others])
        rest = {key: value for key, value in given.items() if key.partition(".")[0] != "layout"}
        return rest | {f"{name}_layout" if name in others else f"layout.{name}": word for name, word in words.items()}

    def keys_from(self, files: Mapping[str, TensorFile]) -> Values:
        """The sizes and the dtype that a case need not repeat, since a file that holds one of its tensors has them."""
        keys: Values = {}
        for name, file in files.items():
            spec = self.spec_of(name)
            if spec not in self.inputs:
                raise InvalidArgument(f"{name} cannot come from a file")
            pairs = (
                [("shape", file.shape)] if self.dim and name == self.dim.tensor else matched(spec.axes, file.shape, {})
            )
            if pairs is None and len(variadic_names(spec.axes)) < 2:
                raise InvalidArgument(f"{name} has the axes {spec.form!r}, but {file.path} holds {list(file.shape)}")
            keys |= {axis: size for axis, size in pairs or () if axis in self.keys}
            if not spec.dtypes and file.dtype in self.dtypes + self.dtypes_on_request:
                keys.setdefault("dtype", file.dtype)
        return keys

    def _pattern(self, tensor: str, written: str | None, dtype: DType) -> str:
        spec, default = self.spec_of(tensor), self.patterns_of(tensor, dtype)[0]
        word = default if written is None else plain_word(written)
        if spec.is_strict and word not in spec.values:
            raise unknown("value pattern", word, spec.values)
        if spec.is_strict:
            return word
        if word in (Case.values, default):
            return Case.values
        if spec.made:
            raise InvalidArgument(f"{tensor} is built by its `make` function, and takes no value pattern")
        pattern = str(parse_pattern(word, index=bool(spec.below)))
        # Plain "normal" stands for the default, which for this tensor is another pattern.
        return "normal*1" if pattern == Case.values != default else pattern

    def as_keys(self, values: Mapping[str, Any]) -> Values:
        """The keys of a case with these sizes, and with whatever else of a case `values` holds."""
        return {key: values[key] for key in self.keys if key in values} | (self.dim.keys(values) if self.dim else {})

    def with_all_dtypes(self) -> Signature:
        return dataclasses.replace(self, dtypes=self.dtypes + self.dtypes_on_request, dtypes_on_request=())

    def with_defaults(self, case: Case) -> Case:
        """The case with all its arguments on request, which it stores only where they differ from their defaults."""
        lacking = tuple((name, value) for name, value in self.defaults.items() if name not in dict(case.args))
        return dataclasses.replace(case, args=case.args + lacking) if lacking else case

    def to_data(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"sizes": [size.to_data() for size in self.sizes]}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Signature:
        """Also reads the two kinds of signature that runs before format 7 and tables before format 4 hold."""
        keys = list(map(_key, data["args"]))
        if "inputs" not in data:
            dtypes = _fields(cls, {key: data.get(key, ()) for key in ("dtypes", "dtypes_on_request")})
            return cls.of_one_tensor(data["name"], keys, data["patterns"], dict(data["call"]), **dtypes)
        pairs = [(name, name) for name in data["parameters"]] if "parameters" in data else data["call"]
        sizes = (Size(s["name"], tuple(s["list"]) if "list" in s else range(*s["range"])) for s in data["sizes"])
        inputs = (TensorSpec(**_fields(TensorSpec, spec)) for spec in data["inputs"])
        parts: dict[str, Any] = {"args": keys, "call": map(tuple, pairs), "sizes": sizes, "inputs": inputs}
        return cls(**_fields(cls, {**data, **{name: list(part) for name, part in parts.items()}}))


def _require_buildable(spec: TensorSpec, operand: Operand, file: TensorFile | None) -> None:
    if operand.placement.length > MAX_ELEMENTS:
        raise InvalidArgument(f"layout {operand.layout!r} spans more than the limit of {MAX_ELEMENTS:,} elements")
    if file and file.shape != operand.shape:
        raise InvalidArgument(f"is {shape_text(operand.shape)}, but {file.path} holds {shape_text(file.shape)}")
    if (file or spec.needs_own_elements) and overlaps(operand.shape, operand.strides):
        reason = "is written in place" if spec.inplace else "has given values"
        raise InvalidArgument(f"{reason}, so its elements cannot overlap as in {operand.layout!r}")


def _key(data: Mapping[str, Any]) -> Arg | Count:
    if data["choices"]:
        return Arg(**_fields(Arg, data))
    return Arg.count(data["name"], at_most_n=data["at_most_n"], needs_elements=data["needs_elements"])


def _fields(kind: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a dataclass that `data` has, with tuples for lists."""
    found = {field.name: data[field.name] for field in dataclasses.fields(kind) if field.name in data}
    found |= {name: list(map(DType, value)) for name, value in found.items() if name.startswith("dtypes")}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in found.items()}


def is_free_name(name: str) -> bool:
    """Whether a size or an argument may have it."""
    return name not in RESERVED and bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name))


def find_op(name: str, ops: Mapping[str, Signature]) -> Signature:
    """Look an op up by name, in any letter case, and also with hyphens as in index-select."""
    for op in sorted(ops.values(), key=lambda op: op.name != name):
        if plain_word(op.name) == plain_word(name).replace("-", "_") or op.name == name:
            return op
    raise unknown("op", name, ops)
