"""What a `supports` function is given in place of a case, while its limits are traced."""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any

from bakeoff.harness.common import DType
from bakeoff.harness.ops import Arg, Signature, expression
from bakeoff.harness.ops.axes import is_variadic
from bakeoff.harness.ops.keys import TensorSpec
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.ops.rules.symbols import RANKS, Branch, Factor, Number, Opaque, Word


class SymbolicCase:
    """`decided` has the outcomes of the forks so far."""

    def __init__(self, op: Signature, decided: dict[str, Any]) -> None:
        floats = {arg.name for arg in op.args if float in map(type, arg.choices)}
        self.op, self._signature, self._branch = op.name, op, Branch(decided, floats, has_dim=bool(op.dim))
        self._numbers = {name: Number(self._branch, name) for name in call_facts(op).sizes}

    def __getattr__(self, name: str) -> Any:
        op, branch = self._signature, self._branch
        if name in op.variadic:
            return self._axes_of(name)
        if name in self._numbers:
            return self._numbers[name]
        for arg in op.args:
            if arg.name == name and (arg.on_request or name not in op.hidden):
                return _argument(arg, branch)
        inputs = {spec.name: _Input(spec, self) for spec in op.inputs}
        match name:
            case "dtype":
                return DType(branch.pick(name, list(map(str, op.dtypes))))
            case "dim" if op.dim:
                return Number(branch, name)
            case "shape" if op.dim:
                return inputs[op.dim.tensor].shape
            case "inputs":
                return inputs
            case "input_bytes":
                return reduce(add, (x.bytes for x in inputs.values()))
            case "strides":
                return inputs[op.inputs[0].name].strides
            case "layout" if all(x.is_contiguous for x in inputs.values()) and branch.pick("aligned"):
                return "contiguous"
        raise _unknowable(f"case.{name}")

    def _axes_of(self, name: str) -> tuple[Any, ...]:
        if (dim := self._signature.dim) and name in (dim.outer, dim.inner):
            return tuple(self.shape)[: self.dim] if name == dim.outer else tuple(self.shape)[self.dim + 1 :]
        rank, whole = self._branch.pick(f"{name}_rank", range(RANKS.stop - 1)), self._numbers[name]
        return (whole,) if rank == 1 else tuple(Factor(whole, rank, frozenset([axis])) for axis in range(rank))


class _Input:
    """A rule sees the shape and the strides of the input that has the dim. Of any other, only whether it is dense."""

    def __init__(self, spec: TensorSpec, case: SymbolicCase) -> None:
        self.name, self._spec, self._case, self._branch = spec.name, spec, case, case._branch

    def __getattr__(self, name: str) -> Any:
        op, spec, case = self._case._signature, self._spec, self._case
        match name:
            case "shape" | "strides" if op.dim and spec.name == op.dim.tensor:
                axes = range(self._branch.pick("rank", RANKS))
                return _Sizes((Number(self._branch, f"{name}[{axis}]") for axis in axes), op.dim.length)
            case "shape":
                parts = (getattr(case, axis[1:]) if is_variadic(axis) else [self._length(axis)] for axis in spec.axes)
                return tuple(length for part in parts for length in part)
            case "dtype" if len(spec.dtypes) > 1:
                return DType(getattr(case, f"{self.name}_dtype"))
            case "dtype":
                return spec.dtypes[0] if spec.dtypes else case.dtype
            case "elements":
                return _product([self._length(factor) for factor in spec.factors])
            case "is_contiguous":
                return self._branch.pick(call_facts(op).contiguity[self.name])
            case "strides" if self.is_contiguous:
                return tuple(_product(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
            case "bytes" if self.is_contiguous:
                return self.elements * self.dtype.itemsize
            case "layout" if self.is_contiguous and self._branch.pick("aligned"):
                return "contiguous"
        raise _unknowable(f"case.inputs[{self.name!r}].{name}")

    def _length(self, axis: str) -> Any:
        numbers = self._case._numbers
        names = expression(axis).names
        return expression(axis).evaluate(
            {key: numbers[key] if key in numbers else getattr(self._case, key) for key in names}
        )


class _Sizes(tuple[Number, ...]):
    """The shape or the strides. An index from the end, or by dim, reads the same at every rank."""

    length: str

    def __new__(cls, sizes: Any, length: str) -> "_Sizes":
        new = super().__new__(cls, sizes)
        new.length = length
        return new

    def __getitem__(self, at: Any) -> Any:
        branch, name = tuple.__getitem__(self, 0).branch, tuple.__getitem__(self, 0).text.partition("[")[0]
        if isinstance(at, Number) and at.text == "dim":
            return Number(branch, self.length if name == "shape" else "strides[dim]")
        size = super().__getitem__(at)
        return Number(branch, f"{name}[rank - {-at}]") if isinstance(at, int) and at < 0 else size


def _argument(arg: Arg, branch: Branch) -> Any:
    if arg.on_request:  # a table answers only for the default
        return arg.default
    if arg.any_value:
        return Word(branch, arg.name) if isinstance(arg.default, str) else Number(branch, arg.name)
    return branch.pick(arg.name, arg.choices)


def _unknowable(what: str) -> Opaque:
    return Opaque(f"it reads {what}, which cannot be told from a call")


def _product(sizes: Sequence[Any]) -> Any:
    return reduce(mul, sizes) if sizes else 1
