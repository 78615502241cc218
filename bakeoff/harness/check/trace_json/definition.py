"""A definition: the axes, the tensors and the reference of an op. Reading it needs no torch."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from bakeoff.harness.check.trace_json.fields import field, read_object, strings
from bakeoff.harness.common import DType, InvalidArgument, located, unknown
from bakeoff.harness.ops import expression
from bakeoff.harness.ops.expressions import parse, substituted
from bakeoff.harness.ops.signature import RESERVED


class TensorForm(NamedTuple):
    axes: tuple[str, ...] | None  # expressions over the variable axes; None for a Python scalar
    dtype: DType
    description: str

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(expression(axis).evaluate(sizes) for axis in self.axes or ())


@dataclass(frozen=True)
class Definition:
    path: Path
    name: str
    op_type: str
    variables: tuple[str, ...]
    axes: dict[str, str]  # every axis, as an expression over the variable ones
    inputs: dict[str, TensorForm]
    outputs: dict[str, TensorForm]
    constraints: tuple[str, ...]  # over the variable axes. Those on the contents of tensors are left out.
    reference: str
    custom_inputs: str | None  # the function in `reference` that makes them

    def all_axes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {name: expression(text).evaluate(sizes) for name, text in self.axes.items()}


def is_definition(data: Mapping[str, Any]) -> bool:
    return "reference" in data and "axes" in data


def read_definition(path: Path) -> Definition:
    with located(path):
        data = read_object(path)
        if not is_definition(data):
            raise InvalidArgument("is not a definition, which has the fields 'axes' and 'reference'")
        declared = field(data, "axes", dict)
        axes = {name: _resolved(name, declared, ()) for name in declared}
        variables = tuple(name for name in declared if declared[name]["type"] == "var")
        inputs, outputs = (
            {name: _form(name, form, axes) for name, form in field(data, side, dict).items()}
            for side in ("inputs", "outputs")
        )
        constraints = filter(None, (_constraint(text, axes) for text in strings(data, "constraints")))
        return Definition(
            path,
            field(data, "name", str),
            field(data, "op_type", str, ""),
            variables,
            axes,
            inputs,
            outputs,
            tuple(constraints),
            field(data, "reference", str),
            field(data, "custom_inputs_entrypoint", str, None),
        )


def as_axis(text: str, meanings: Mapping[str, str]) -> str:
    """An expression with other expressions for its names, and no spaces around its arithmetic."""
    tree = parse(substituted(expression(text).text, meanings))
    return ast.unparse(tree).replace(" ", "") if isinstance(tree, ast.BinOp) else ast.unparse(tree)


def _in_whole_numbers(text: str) -> str:
    """SOL-ExecBench divides exactly, takes floats, and needs only the result to be whole: n / 2 * 4 is 10 for n = 5."""

    def fraction(node: ast.expr) -> tuple[str, str]:
        match node:
            case ast.Constant(float(value)):
                return str(Fraction(str(value)).numerator), str(Fraction(str(value)).denominator)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.FloorDiv() as operator, right):
                (a, b), (c, d) = fraction(left), fraction(right)
                if isinstance(operator, ast.Add | ast.Sub):
                    return f"({a})*({d}){'+' if isinstance(operator, ast.Add) else '-'}({c})*({b})", f"({b})*({d})"
                if isinstance(operator, ast.Mult):
                    return f"({a})*({c})", f"({b})*({d})"
                above, below = f"({a})*({d})", f"({b})*({c})"
                return (above, below) if isinstance(operator, ast.Div) else (f"({above})//({below})", "1")
        return re.sub(r"/+", "//", ast.unparse(node)), "1"

    if not re.search(r"(?<!/)/(?!/)|\.", text):
        return text
    return "({})//({})".format(*fraction(expression(text).tree))


def _resolved(name: str, declared: Mapping[str, Any], within: tuple[str, ...]) -> str:
    if name not in declared:
        raise unknown("axis", name, declared)
    if name in within:
        raise InvalidArgument(f"the axis {name} is derived from itself")
    with located(f"axis {name}"):
        match field(declared[name], "type", str):
            case "var":
                return name
            case "const":
                return str(field(declared[name], "value", int))
            case "expr":
                text = field(declared[name], "expression", str)
                used = {other: _resolved(other, declared, (*within, name)) for other in expression(text).names}
                return as_axis(_in_whole_numbers(text), used)
            case other:
                raise unknown("type of axis", other, ["const", "var", "expr"])


def _form(name: str, data: Any, axes: Mapping[str, str]) -> TensorForm:
    with located(name):
        shape, dtype = field(data, "shape", list, None), field(data, "dtype", str)
        if dtype not in [*DType, "float4_e2m1"]:
            raise InvalidArgument(f"the dtype {dtype} is not supported")
        for axis in map(str, shape or ()):
            if axis not in axes and not axis.isdecimal():
                raise unknown("axis", axis, axes)
        resolved = None if shape is None else tuple(axes.get(str(axis), str(axis)) for axis in shape)
        return TensorForm(resolved, DType.parse(dtype), field(data, "description", str, ""))


def _constraint(text: str, axes: Mapping[str, str]) -> str | None:
    try:
        return as_axis(text, axes) if expression(text).names <= axes.keys() else None
    except InvalidArgument:
        return None


# Which workload the inputs come from, and how their values are changed.
ARGUMENTS = ("workload", "data")
_TAKEN = {*RESERVED, *ARGUMENTS, "dim", "inputs", "backward", "case", "generator", "device"}


def keys_of(definition: Definition) -> dict[str, str]:
    """The names as keys of a case: unchanged, or with an underscore after any that a case uses for something else."""
    names = [*definition.variables, *definition.inputs]
    return {name: re.sub(r"\W", "_", name) + "_" * (name in _TAKEN) for name in names}
