"""Reads a call of an op: its sizes come from the tensors' shapes."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import MAX_ELEMENTS, Signature, Values, expression, products
from bakeoff.harness.ops.axes import matched, variadic_names
from bakeoff.harness.ops.expressions import Expression
from bakeoff.harness.ops.layouts import layout_of, span
from bakeoff.harness.ops.rules.coverage import FAR
from bakeoff.harness.ops.rules.facts import call_facts, is_aligned, misalignment

_TYPES: dict[str, Any] = {"int": int, "float": int | float, "bool": int, "word": str}


class Call:
    """A variant's arguments. Any size, `backward` and `dtype` may be given by name too.

    `values` has its sizes and arguments. It is None if a tensor has a dtype that the op does not declare, or no dim.
    """

    def __init__(self, op: Signature, arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
        self._op, self._facts, keys = op, call_facts(op), dict(op.call)
        given = dict(zip(keys.values(), arguments, strict=False))
        given |= {keys.get(name, name): value for name, value in named.items()}
        is_bound = len(given) == len(arguments) + len(named) and {*keys.values(), *op.own_keys, "dtype"} >= set(given)
        self.tensors: dict[str, Any] = {spec.name: given.pop(spec.name, None) for spec in op.inputs}
        if not (is_bound and all(hasattr(x, "storage_offset") for x in self.tensors.values())):
            raise InvalidArgument(f"a call of {op.name} is given as ({', '.join(keys)})")
        self.device = max((x.device for x in self.tensors.values()), key=lambda device: device.type != "cpu")
        kinds = {one.name: one.kind for one in self._facts.parameters}
        self.values = self._read(
            op.defaults | {key: _checked(key, kinds[key], given[key]) for key in given.keys() & kinds}
        )

    @property
    def parameters(self) -> Values:
        """The arguments of an exported function."""
        assert self.values is not None
        known = products(self.values) | {f"{name}_rank": len(self.values[name]) for name in self._op.variadic}
        known |= {fact: self.tensors[name].is_contiguous() for name, fact in self._facts.contiguity.items()}
        known["aligned"] = all(map(is_aligned, self.tensors.values()))
        if dim := self._op.dim:
            known |= dim.keys(self.values) | {"strides": self.tensors[dim.tensor].stride()}
        return {one.name: known[one.name] for one in self._facts.parameters}

    @property
    def has_far_strides(self) -> bool:
        """Whether an input's offsets overflow 32 bits although its elements are fewer, which no rule can see."""
        strided = (x for x in self.tensors.values() if not x.is_contiguous() and x.numel() < FAR)
        return any(span(x.shape, x.stride()) > FAR for x in strided)

    @property
    def keys(self) -> Values:
        """The keys of its case."""
        if self.values is None:
            raise InvalidArgument(f"the call is not one that {self._op.name} declares")
        layouts = {
            f"layout.{name}": layout_of(x.shape, x.stride(), misalignment(x)) for name, x in self.tensors.items()
        }
        return self._op.as_keys(self.values) | layouts

    def _read(self, known: Values) -> Values | None:
        op, is_declared = self._op, True
        for spec in op.inputs:
            dtype = dtype_name(self.tensors[spec.name].dtype)
            if len(spec.dtypes) > 1:
                known[f"{spec.name}_dtype"] = dtype
            else:
                is_declared &= dtype == (spec.dtypes[0] if spec.dtypes else known.setdefault("dtype", dtype))
        known.setdefault("dtype", str(op.dtypes[0]))
        if op.dim:
            shape, dim = self.tensors[op.dim.tensor].shape, known.get("dim", -1)
            if not shape:
                return None
            if not -len(shape) <= dim < len(shape):
                raise InvalidArgument(f"dim = {dim} is out of range for {len(shape)} dimensions")
            known |= op.dim.sizes(shape, dim % len(shape))
        self._infer_sizes(known)
        return known if is_declared else None

    def _infer_sizes(self, known: Values) -> None:
        op, axes = self._op, []
        unread = (spec for spec in op.inputs if not op.dim or spec.name != op.dim.tensor)
        for spec in sorted(unread, key=lambda spec: len(variadic_names(spec.axes))):
            shape = tuple(self.tensors[spec.name].shape)
            if (pairs := matched(spec.axes, shape, known)) is None:
                raise InvalidArgument(f"{spec.name} has the shape {list(shape)}, but the axes {list(spec.axes)}")
            known |= {axis: length for axis, length in pairs if axis in op.size_names and axis not in known}
            axes += [(spec, expression(axis), length) for axis, length in pairs]
        known |= {size.name: size.least for size in op.sizes if size.least == size.most and size.name not in known}
        while solvable := [(axis, length) for _, axis, length in axes if len(axis.names - known.keys()) == 1]:
            known |= _solved(*solvable[0], products(known))
        if missing := [name for name in op.size_names if name not in (*known, *op.hidden)]:
            raise InvalidArgument(f"the tensors of {op.name} do not show {', '.join(missing)}; give {missing[0]}= too")
        for spec, axis, length in axes:
            if (known[axis.text] if axis.text in known else _length(axis, products(known))) != length:
                sizes = "".join(f", {name} = {known[name]}" for name in sorted(axis.names))
                raise InvalidArgument(f"the axis {axis.text} of {spec.name} cannot be {length} long{sizes}")


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _solved(axis: Expression, length: int, known: Mapping[str, Any]) -> dict[str, int]:
    """The one unknown size of an axis that rises or falls with it."""
    (name,) = axis.names - known.keys()

    def length_at(size: int) -> float:
        return _length(axis, {**known, name: size})

    sign = 1 if length_at(MAX_ELEMENTS) >= length_at(1) else -1
    size = 1 + bisect.bisect_left(range(1, MAX_ELEMENTS), float(sign * length), key=lambda size: sign * length_at(size))
    return {name: 0 if length_at(size) != length == length_at(0) else size}


def _length(axis: Expression, known: Mapping[str, Any]) -> float:
    try:
        return axis.evaluate(known)
    except ArithmeticError:
        return math.inf


def _checked(key: str, kind: str, value: Any) -> Any:
    """A tensor gives a size by its length, and a variadic axis is a tuple."""
    if kind == "dtype":
        return dtype_name(value)
    if kind == "int" and isinstance(value, tuple):
        return tuple(value)
    value = value.numel() if kind == "int" and hasattr(value, "numel") else value
    if not isinstance(value, _TYPES[kind]):
        raise InvalidArgument(f"{key} must be of type {'str' if kind == 'word' else kind}, not {value!r}")
    return value
