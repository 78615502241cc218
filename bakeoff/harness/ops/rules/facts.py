"""What a rule may know of a call: some parameters, and facts that are defined from them by expressions.

This is the one definition. Fits evaluate it, and the Python and C++ exports are translations of it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any, Literal, NamedTuple

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Arg, Case, Signature, expression, inputs_of, products, values_of
from bakeoff.harness.ops.case import ArgValue
from bakeoff.harness.ops.expressions import GLOBALS, ITEMSIZES, names_in, parse, runnable, spelt, substituted
from bakeoff.harness.ops.rules.conditions import Facts, all_of, one_of

ALIGNMENT = 16

Kind = Literal["int", "float", "bool", "word", "dtype", "ints"]


class Parameter(NamedTuple):
    name: str
    kind: Kind
    default: ArgValue | None = None  # None if every call gives it
    words: tuple[ArgValue, ...] = ()  # all that a word may be; empty for any


class CallFacts:
    """The facts that a rule can see of one op's calls.

    parameters:  as an exported function takes them
    definitions: each may use the parameters and the definitions before it
    sizes:       the names that say how large a call is
    contiguity:  for each input, the fact that it is dense
    layouts:     conditions that tell apart the ways in which the inputs lie in memory
    """

    def __init__(self, op: Signature) -> None:
        self.op, self.contiguity = op, dict[str, str]()
        self.definitions, self.layouts = dict[str, str](), list[str]()
        sizes = [name for name in op.size_names if name not in op.hidden]
        dtype = Parameter("dtype", "dtype", words=tuple(ITEMSIZES))
        if dim := op.dim:
            self.definitions = {
                "rank": "_len(shape)",
                "dim": "dim % rank",
                dim.length: "shape[dim]",
                "stride": f"strides[dim] if {dim.length} > 1 else 1",
                dim.outer: "_product(shape, 0, dim)",
                dim.inner: "_product(shape, dim + 1, rank)",
                "rows": f"{dim.outer} * {dim.inner}",
                "contiguous": "_is_dense(shape, strides, rank)",
            }
            self.contiguity, self.layouts = {dim.tensor: "contiguous"}, ["stride == 1", f"{dim.inner} == 1"]
            geometry = Parameter("shape", "ints"), Parameter("strides", "ints"), Parameter("dim", "int")
            leading = [*geometry, dtype, *(Parameter(name, "int") for name in sizes if name not in dim[1:])]
        else:
            leading = [*(Parameter(name, "int") for name in sizes), dtype]
        for spec in (spec for spec in op.inputs if spec.name not in self.contiguity):
            name = f"{spec.name.lstrip('_') or 'input'}_contiguous"
            while name in (*op.keys, *self.contiguity.values()):
                name += "_"
            self.contiguity[spec.name] = name
            self.layouts.append(name)
        self.parameters = (
            *leading,
            *(_parameter(arg, op) for arg in op.args if arg.name not in op.hidden),
            *(Parameter(name, "bool", True) for name in self.contiguity.values() if name not in self.definitions),
            *(Parameter(f"{name}_rank", "int", 1) for name in op.variadic if name not in self.definitions),
            Parameter("aligned", "bool", True),
        )
        self.definitions |= {"elements": spelt(parse(op.elements_text)), "itemsize": "_itemsize(dtype)"}
        self.sizes = [*({"rows"} & self.definitions.keys()), *sizes, "elements"]

    @cached_property
    def declared(self) -> str:
        """The condition that a call is one which the op declares."""
        op = self.op
        never_zero = {size.name for size in op.sizes if size.least}
        listed = (one_of(a.name, a.choices) for a in op.args if not a.any_value and not isinstance(a.default, bool))
        sizes = (one for size in op.sizes for one in size.conditions)
        constraints = (spelt(_Divisible(never_zero).visit(parse(text))) for text in op.conditions)
        certain = {f"{name} >= 0" for name in self.definitions}
        seen = (
            one for one in (*sizes, *listed, *constraints) if one not in certain and names_in(one).isdisjoint(op.hidden)
        )
        return all_of(
            *(["rank > 0"] if "rank" in self.definitions else []), one_of("dtype", list(map(str, op.dtypes))), *seen
        )

    @cached_property
    def guard(self) -> str:
        """`declared` in terms of the parameters, since the definitions can be worked out only where it holds."""
        text = self.declared
        for name, definition in reversed(self.definitions.items()):
            text = substituted(text, {name: definition})
        return text

    def of_case(self, case: Case) -> Facts:
        inputs, values = inputs_of(case), values_of(case)
        known = products(values) | {fact: inputs[name].is_contiguous for name, fact in self.contiguity.items()}
        known |= {f"{name}_rank": len(values[name]) for name in self.op.variadic}
        known |= {"shape": case.shape, "strides": inputs[self.op.dim.tensor].strides} if self.op.dim else {}
        known["aligned"] = all(x.placement.offset * x.dtype.itemsize % ALIGNMENT == 0 for x in inputs.values())
        return self.evaluate(known)

    def evaluate(self, parameters: Mapping[str, Any]) -> Facts:
        known = dict(parameters)
        exec(self._assignments, GLOBALS, known)
        return known

    def needed_by(self, conditions: Iterable[str]) -> dict[str, str]:
        """The definitions that these conditions rest on, in order."""
        needed = set[str]().union(*map(names_in, conditions))
        for name in reversed(list(self.definitions)):
            if name in needed:
                needed |= names_in(self.definitions[name])
        return {name: text for name, text in self.definitions.items() if name in needed}

    def checked(self, condition: object) -> str:
        """The plain spelling of a condition that comes from a file, before it is written into generated code."""
        words = {one.name: one.words for one in self.parameters if one.kind in ("word", "dtype")}
        lists = {one.name for one in self.parameters if one.kind == "ints"}
        numbers = {*(one.name for one in self.parameters), *self.definitions} - set(words) - lists

        def is_sound(node: ast.AST) -> bool:
            """Words are only compared with words, and lists are only indexed."""
            match node:
                case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], [right]) if (
                    name in words
                ):
                    listed = [getattr(one, "value", None) for one in getattr(right, "elts", [right])]
                    return all(word in words[name] if words[name] else isinstance(word, str) for word in listed)
                case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.Tuple(listed)]):
                    return all(map(is_sound, [left, *listed]))
                case ast.Subscript(ast.Name(name), at):
                    return name in lists and is_sound(at)
                case ast.Name(name):
                    return name in numbers
                case ast.Constant(value):
                    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)
            return not isinstance(node, ast.Pow | ast.Tuple | ast.List) and all(
                map(is_sound, ast.iter_child_nodes(node))
            )

        with suppress(InvalidArgument, RecursionError):
            if isinstance(condition, str) and is_sound(tree := expression(condition).tree):
                return spelt(tree)
        raise InvalidArgument(f"{condition!r} is not a condition on a call of {self.op.name}")

    @cached_property
    def _assignments(self) -> CodeType:
        lines = (f"{name} = {runnable(text)}" for name, text in self.definitions.items())
        return compile("\n".join(lines), "<facts of a call>", "exec")


call_facts = lru_cache(maxsize=256)(CallFacts)


def is_aligned(x: Any) -> bool:
    """Whether a tensor's address is aligned. For a tensor without memory, its offset decides."""
    has_memory = x.untyped_storage().device.type != "meta"
    return not (x.data_ptr() if has_memory else x.storage_offset() * x.itemsize) % ALIGNMENT


def misalignment(x: Any) -> int:
    """By how many elements a tensor starts past an aligned address."""
    return x.data_ptr() % ALIGNMENT // x.itemsize


def _parameter(arg: Arg, op: Signature) -> Parameter:
    types = set(map(type, arg.choices))
    if str in types:
        kind: Kind = "dtype" if arg.name in op.dtype_keys else "word"
        return Parameter(arg.name, kind, arg.default, () if arg.any_value else arg.choices)
    return Parameter(arg.name, "float" if float in types else "int" if int in types else "bool", arg.default)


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
