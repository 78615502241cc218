"""What a rule may know of a call: some parameters, and facts that are defined from them by expressions.

This is the one definition. Fits evaluate it, and the Python and C++ exports are translations of it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, Literal, NamedTuple

from bakeoff.harness.common import DType
from bakeoff.harness.ops import Arg, Case, Signature, inputs_of
from bakeoff.harness.ops.case import ArgValue
from bakeoff.harness.ops.named import NamedSignature, Size
from bakeoff.harness.ops.rules.conditions import Facts, all_of, one_of, parse, spelt
from bakeoff.harness.ops.signature import MAX_ELEMENTS

ALIGNMENT = 16
ITEMSIZES = {str(dtype): dtype.itemsize for dtype in DType}

Kind = Literal["int", "float", "bool", "word", "dtype", "ints"]

# The functions that definitions call, as source. No name of a user's starts with an underscore.
PRIMITIVES = {
    "_len": "_len = len",
    "_min": "_min = min",
    "_max": "_max = max",
    "_itemsize": f"_itemsize = {ITEMSIZES!r}.get",
    "_pow": """\
def _pow(base, exponent):
    if abs(exponent) > 128:
        raise OverflowError(f"the exponent {exponent} is too large")
    return base**exponent""",
    "_product": """\
def _product(sizes, start, stop):
    product = 1
    for size in sizes[start:stop]:
        product *= size
    return product""",
    "_is_dense": """\
def _is_dense(shape, strides, rank):
    dense = 1
    for axis in range(rank - 1, -1, -1):
        if shape[axis] != 1 and strides[axis] != dense:
            return False
        dense *= shape[axis]
    return True""",
}
_GLOBALS: dict[str, Any] = {}
exec("\n".join(PRIMITIVES.values()), _GLOBALS)

_ALONG_DIM = {
    "rank": "_len(shape)",
    "dim": "dim % rank",
    "n": "shape[dim]",
    "stride": "strides[dim] if n > 1 else 1",
    "inner": "_product(shape, dim + 1, rank)",
    "rows": "_product(shape, 0, dim) * inner",
    "elements": "rows * n",
    "contiguous": "_is_dense(shape, strides, rank)",
    "itemsize": "_itemsize(dtype)",
}


class Parameter(NamedTuple):
    name: str
    kind: Kind
    default: ArgValue | None = None  # None if every call gives it
    words: tuple[ArgValue, ...] = ()  # all that a word may be; empty for any


_DTYPE = Parameter("dtype", "dtype", words=tuple(ITEMSIZES))
_ALIGNED = Parameter("aligned", "bool", True)


@dataclass(frozen=True)
class CallFacts:
    """The facts that a rule can see of one op's calls. Make it with `call_facts`."""

    op: Signature
    parameters: tuple[Parameter, ...]  # as an exported function takes them
    definitions: Mapping[str, str]  # each may use the parameters and those before it
    declared: str  # the condition that a call is one which the op declares. It uses only parameters.

    def evaluate(self, parameters: Mapping[str, Any]) -> Facts:
        known = dict(parameters)
        exec(self._assignments, _GLOBALS, known)
        return known

    def is_declared(self, known: Facts) -> bool:
        return bool(eval(self._declared, _GLOBALS, known))

    def of_case(self, case: Case) -> Facts:
        inputs = inputs_of(case)
        aligned = all(x.placement.offset * x.dtype.itemsize % ALIGNMENT == 0 for x in inputs.values())
        geometry: dict[str, Any]
        if isinstance(self.op, NamedSignature):
            geometry = {fact: inputs[name].is_contiguous for name, fact in contiguity_names(self.op).items()}
        else:
            geometry = {"shape": case.shape, "strides": case.strides, "dim": case.dim}
        return self.evaluate({**geometry, **dict(case.args), "dtype": str(case.dtype), "aligned": aligned})

    def needed_by(self, conditions: Iterable[str]) -> dict[str, str]:
        """The definitions that these conditions rest on, in order."""
        needed = set().union(*map(names_in, conditions))
        for name in reversed(list(self.definitions)):
            if name in needed:
                needed |= names_in(self.definitions[name])
        return {name: text for name, text in self.definitions.items() if name in needed}

    @cached_property
    def _assignments(self) -> CodeType:
        lines = (f"{name} = {runnable(text)}" for name, text in self.definitions.items())
        return compile("\n".join(lines), "<facts of a call>", "exec")

    @cached_property
    def _declared(self) -> CodeType:
        return compile(runnable(self.declared), "<declared calls>", "eval")


def call_facts(op: Signature) -> CallFacts:
    dtypes = one_of("dtype", list(map(str, op.dtypes)))
    if not isinstance(op, NamedSignature):
        geometry = Parameter("shape", "ints"), Parameter("strides", "ints"), Parameter("dim", "int")
        parameters = (*geometry, _DTYPE, *map(_parameter, ordered_args(op)), _ALIGNED)
        return CallFacts(op, parameters, _ALONG_DIM, f"_len(shape) > 0 and {dtypes}")

    own_dtypes = {f"{spec.name}_dtype" for spec in op.inputs if len(spec.dtypes) > 1}
    args = [_parameter(arg)._replace(kind="dtype") if arg.name in own_dtypes else _parameter(arg) for arg in op.args]
    contiguity = (Parameter(name, "bool", True) for name in contiguity_names(op).values())
    parameters = (*(Parameter(name, "int") for name in op.size_names), _DTYPE, *args, *contiguity, _ALIGNED)
    products = (" * ".join(f"({spelt(parse(axis))})" for axis in spec.axes) or "1" for spec in op.inputs)
    definitions = {"elements": spelt(parse(" + ".join(products))), "itemsize": "_itemsize(dtype)"}
    listed = (one_of(a.name, a.choices) for a in op.args if not a.any_value and not isinstance(a.choices[0], bool))
    never_zero = {size.name for size in op.sizes if size.least}
    constraints = (spelt(_Divisible(never_zero).visit(parse(text))) for text in op.conditions)
    return CallFacts(op, parameters, definitions, all_of(dtypes, *map(_domain, op.sizes), *listed, *constraints))


def ordered_args(op: Signature) -> list[Arg]:
    """The arguments in the order in which an exported function takes them: those with no default first."""
    return sorted(op.visible_args, key=lambda arg: not arg.is_count)


def contiguity_names(op: NamedSignature) -> dict[str, str]:
    """For each input, the fact that it is contiguous: `x_contiguous`, with underscores after it if that is taken."""
    names: dict[str, str] = {}
    for spec in op.inputs:
        name = f"{spec.name.lstrip('_') or 'input'}_contiguous"
        while name in (*op.keys, *names.values()):
            name += "_"
        names[spec.name] = name
    return names


def is_aligned(x: Any) -> bool:
    """Whether a tensor's address is aligned. For a tensor without memory, its offset decides."""
    has_memory = x.untyped_storage().device.type != "meta"
    return not (x.data_ptr() if has_memory else x.storage_offset() * x.itemsize) % ALIGNMENT


def misalignment(x: Any) -> int:
    """By how many elements a tensor starts past an aligned address."""
    return x.data_ptr() % ALIGNMENT // x.itemsize


def names_in(text: str) -> set[str]:
    return {node.id for node in ast.walk(parse(text)) if isinstance(node, ast.Name)}


def runnable(text: str) -> str:
    """The expression with primitives for min, max and **, so that an argument may be called `min`."""
    return spelt(_ToPrimitives().visit(parse(text)))


def _parameter(arg: Arg) -> Parameter:
    if arg.is_count:
        return Parameter(arg.name, "int")
    default, types = arg.choices[0], set(map(type, arg.choices))
    if str in types:
        return Parameter(arg.name, "word", default, () if arg.any_value else arg.choices)
    return Parameter(arg.name, "float" if float in types else "int" if int in types else "bool", default)


def _domain(size: Size) -> str:
    if isinstance(size.values, tuple):
        return one_of(size.name, size.values)
    step = size.values.step
    return all_of(
        f"{size.name} >= {size.least}",
        f"{size.name} <= {size.most}" if size.most < MAX_ELEMENTS else "True",
        f"{size.name} % {step} == {size.least % step}" if step > 1 else "True",
    )


class _Divisible(ast.NodeTransformer):
    """Makes a comparison false where it would divide by zero."""

    def __init__(self, never_zero: set[str]) -> None:
        self._never_zero = never_zero

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        checks: list[ast.expr] = []
        for part in ast.walk(node):
            if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Div | ast.FloorDiv | ast.Mod):
                divisor = spelt(part.right)
                if names_in(divisor) and divisor not in self._never_zero:
                    checks.insert(0, ast.Compare(part.right, [ast.NotEq()], [ast.Constant(0)]))
        return ast.BoolOp(ast.And(), [*checks, node]) if checks else node


class _ToPrimitives(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = f"_{ast.unparse(node.func).lstrip('_')}"
        return ast.Call(ast.Name(name), [self.visit(argument) for argument in node.args], [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return ast.Call(ast.Name("_pow"), [node.left, node.right], []) if isinstance(node.op, ast.Pow) else node
