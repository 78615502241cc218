"""What a `supports` function is given in place of a case, while its limits are traced."""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any

from bakeoff.harness.common import DType
from bakeoff.harness.ops import Arg, Signature
from bakeoff.harness.ops.expressions import expression
from bakeoff.harness.ops.named import NamedSignature, TensorSpec
from bakeoff.harness.ops.rules.facts import contiguity_names
from bakeoff.harness.ops.rules.symbols import RANKS, Number, Opaque, Run, Word


def symbolic_case(op: Signature, decided: dict[str, Any]) -> Any:
    """`decided` has the outcomes of the forks so far."""
    floats = {arg.name for arg in op.args if float in map(type, arg.choices)}
    if isinstance(op, NamedSignature):
        return _NamedCase(op, Run(decided, floats, has_dim=False))
    return _CaseAlongDim(op, Run(decided, floats, has_dim=True))


def _argument(arg: Arg, run: Run) -> Any:
    if arg.is_count or (arg.any_value and not isinstance(arg.choices[0], str | bool)):
        return Number(run, arg.name)
    return Word(run, arg.name) if arg.any_value else run.pick(arg.name, arg.choices)


def _dtype(name: str, dtypes: Sequence[DType], run: Run) -> DType:
    return DType(run.pick(name, list(map(str, dtypes))))


def _unknowable(what: str) -> Opaque:
    return Opaque(f"it reads {what}, which cannot be told from a call")


class _Sizes(tuple[Number, ...]):
    """The shape or the strides. An index from the end, or by dim, reads the same at every rank."""

    def __getitem__(self, at: Any) -> Any:
        run, name = tuple.__getitem__(self, 0).run, tuple.__getitem__(self, 0).text.partition("[")[0]
        if isinstance(at, Number) and at.text == "dim":
            return Number(run, "n" if name == "shape" else "strides[dim]")
        size = super().__getitem__(at)
        return Number(run, f"{name}[rank - {-at}]") if isinstance(at, int) and at < 0 else size


class _CaseAlongDim:
    is_named = False

    def __init__(self, op: Signature, run: Run) -> None:
        self.op, self._signature, self._run = op.name, op, run

    def __getattr__(self, name: str) -> Any:
        run, args = self._run, {arg.name: arg for arg in self._signature.visible_args}
        if name in ("n", "rows", "elements", "dim"):
            return Number(run, name)
        if name in args:
            return _argument(args[name], run)
        for arg in self._signature.args:
            if arg.on_request and arg.name == name:  # a table answers only for the default
                return arg.choices[0]
        if name == "dtype":
            return _dtype(name, self._signature.dtypes, run)
        if name in ("shape", "strides"):
            return _Sizes(Number(run, f"{name}[{axis}]") for axis in range(run.pick("rank", RANKS)))
        if name == "layout" and run.pick("contiguous and aligned"):
            return "contiguous"
        if name == "inputs":
            return {"x": _OnlyInput(self, run)}
        raise _unknowable(f"case.{name}")


class _OnlyInput:
    def __init__(self, case: _CaseAlongDim, run: Run) -> None:
        self.name, self._case, self._run = "x", case, run

    def __getattr__(self, name: str) -> Any:
        return self._run.pick("contiguous") if name == "is_contiguous" else getattr(self._case, name)


class _NamedCase:
    is_named = True

    def __init__(self, op: NamedSignature, run: Run) -> None:
        self.op, self._signature, self._run = op.name, op, run

    def __getattr__(self, name: str) -> Any:
        op, run = self._signature, self._run
        if name in op.size_names:
            return Number(run, name)
        for arg in op.args:
            if arg.name == name:
                return _argument(arg, run)
        if name == "dtype":
            return _dtype(name, op.dtypes, run)
        facts = contiguity_names(op)
        inputs = {spec.name: _NamedInput(spec, facts[spec.name], self, run) for spec in op.inputs}
        match name:
            case "inputs":
                return inputs
            case "elements":
                return reduce(add, (x.elements for x in inputs.values()))
            case "input_bytes":
                return reduce(add, (x.bytes for x in inputs.values()))
            case "strides":
                return inputs[op.inputs[0].name].strides
            case "layout" if all(x.is_contiguous for x in inputs.values()) and run.pick("aligned"):
                return "contiguous"
        raise _unknowable(f"case.{name}")


class _NamedInput:
    """Its strides are known only where it is contiguous."""

    def __init__(self, spec: TensorSpec, contiguous: str, case: _NamedCase, run: Run) -> None:
        self.name, self._spec, self._contiguous, self._case, self._run = spec.name, spec, contiguous, case, run

    def __getattr__(self, name: str) -> Any:
        match name:
            case "shape":
                axes = map(expression, self._spec.axes)
                return tuple(axis.evaluate({key: getattr(self._case, key) for key in axis.names}) for axis in axes)
            case "dtype" if len(self._spec.dtypes) > 1:
                return _dtype(f"{self.name}_dtype", self._spec.dtypes, self._run)
            case "dtype":
                return self._spec.dtypes[0] if self._spec.dtypes else self._case.dtype
            case "elements":
                return _product(self.shape)
            case "is_contiguous":
                return self._run.pick(self._contiguous)
            case "strides" if self.is_contiguous:
                return tuple(_product(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
            case "bytes" if self.is_contiguous:
                return self.elements * self.dtype.itemsize
            case "layout" if self.is_contiguous and self._run.pick("aligned"):
                return "contiguous"
        raise _unknowable(f"case.inputs[{self.name!r}].{name}")


def _product(sizes: Sequence[Any]) -> Any:
    return reduce(mul, sizes) if sizes else 1
