"""Reads the parameters of a rule off a call of an op from a reference: its sizes come from the tensors' shapes."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops.expressions import Expression, expression
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.rules.facts import Parameter, call_facts, contiguity_names, is_aligned
from bakeoff.harness.ops.signature import MAX_ELEMENTS

if TYPE_CHECKING:
    import torch

_TYPES: dict[str, Any] = {"int": int, "float": int | float, "bool": bool, "word": str}


class TensorFacts(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    contiguous: bool
    aligned: bool


class Call(NamedTuple):
    """All that a choice depends on."""

    device: torch.device
    tensors: tuple[TensorFacts, ...]
    others: tuple[tuple[str, Any], ...]


class CallReader:
    def __init__(self, op: NamedSignature) -> None:
        self._op, self._contiguity = op, contiguity_names(op)
        self._parameters = {one.name: one for one in call_facts(op).parameters}
        self._keywords = {*op.parameters, *op.size_names, *(arg.name for arg in op.args), "dtype"}

    def read(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Call:
        """The reference's arguments. Any size, `backward` and `dtype` may be given by name too."""
        op = self._op
        given = dict(zip(op.parameters, arguments, strict=False))
        if len(arguments) > len(op.parameters) or not given.keys().isdisjoint(named):
            raise self._misgiven()
        given |= named
        inputs = [given.pop(spec.name, None) for spec in op.inputs]
        if not (self._keywords.issuperset(given) and all(hasattr(x, "storage_offset") for x in inputs)):
            raise self._misgiven()
        tensors = tuple(TensorFacts(tuple(x.shape), _plain(x.dtype), x.is_contiguous(), is_aligned(x)) for x in inputs)
        device = next((x.device for x in inputs if x.device.type != "cpu"), inputs[0].device)
        seen = (self._parameters[name] for name in given if name in self._parameters)
        return Call(device, tensors, tuple((one.name, _checked(one, given[one.name])) for one in seen))

    def parameters(self, call: Call) -> dict[str, Any] | None:
        """None if a tensor does not have the dtype that the op declares for it."""
        op = self._op
        known = {arg.name: arg.choices[0] for arg in op.args} | dict(call.others)
        declared = True
        for spec, x in zip(op.inputs, call.tensors, strict=True):
            known[self._contiguity[spec.name]] = x.contiguous
            if len(spec.dtypes) > 1:
                known[f"{spec.name}_dtype"] = x.dtype
            else:
                declared &= x.dtype == (spec.dtypes[0] if spec.dtypes else known.setdefault("dtype", x.dtype))
        known.setdefault("dtype", str(op.dtypes[0]))
        known["aligned"] = all(x.aligned for x in call.tensors)
        self._infer_sizes(call.tensors, known)
        return known if declared else None

    def _infer_sizes(self, tensors: Sequence[TensorFacts], known: dict[str, Any]) -> None:
        op, axes = self._op, []
        for spec, x in zip(op.inputs, tensors, strict=True):
            if len(spec.axes) != len(x.shape):
                raise InvalidArgument(f"{spec.name} has the shape {list(x.shape)}, but the axes {list(spec.axes)}")
            axes += [(spec, expression(axis), length) for axis, length in zip(spec.axes, x.shape, strict=True)]
        for _, axis, length in axes:
            if axis.text in op.size_names:
                known.setdefault(axis.text, length)
        for size in op.sizes:
            if size.least == size.most:
                known.setdefault(size.name, size.least)
        while solvable := [(axis, length) for _, axis, length in axes if len(axis.names - known.keys()) == 1]:
            known |= _solved(*solvable[0], known)
        if missing := [name for name in op.size_names if name not in known]:
            raise InvalidArgument(f"the tensors of {op.name} do not show {', '.join(missing)}; give {missing[0]}= too")
        for spec, axis, length in axes:
            if _length(axis, known) != length:
                sizes = "".join(f", {name} = {known[name]}" for name in sorted(axis.names))
                raise InvalidArgument(f"the axis {axis.text} of {spec.name} cannot be {length} long{sizes}")

    def _misgiven(self) -> InvalidArgument:
        return InvalidArgument(f"a call of {self._op.name} is given as ({', '.join(self._op.parameters)})")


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
        return float("inf")


def _checked(parameter: Parameter, value: Any) -> Any:
    if parameter.kind == "dtype":
        return _plain(value)
    if not isinstance(value, _TYPES[parameter.kind]):
        kind = "str" if parameter.kind == "word" else parameter.kind
        raise InvalidArgument(f"{parameter.name} must be of type {kind}, not {value!r}")
    return value


def _plain(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
