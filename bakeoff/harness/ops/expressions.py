"""Arithmetic and conditions on a case's sizes and arguments, in a declaration or in a rule: "heads % groups == 0"."""

import ast
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bakeoff.harness.common import DType, InvalidArgument

_NODES = (
    *(ast.Name, ast.Load, ast.Constant, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Subscript),
    *(ast.Tuple, ast.List, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Div, ast.Pow, ast.USub, ast.Not),
    *(ast.BitAnd, ast.BitOr, ast.BitXor),
    *(ast.And, ast.Or, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
ITEMSIZES = {str(dtype): dtype.itemsize for dtype in DType}
# The functions that a runnable expression calls, as source, since exports hold them too. No name of a user's starts
# with an underscore. A power with a larger exponent could take minutes to work out, and no size is that large.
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
GLOBALS: dict[str, Any] = {}
exec("\n".join(PRIMITIVES.values()), GLOBALS)


class Expression:
    """A checked piece of Python. Evaluating it can do nothing but compute."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        try:
            self.tree = parse(self.text)
            is_allowed = all(map(_is_allowed, ast.walk(self.tree)))
            self._code = compile(runnable(self.text) if is_allowed else "0", "<expression>", "eval")
        except (SyntaxError, ValueError, RecursionError):
            raise InvalidArgument(f"{text!r} is not an expression") from None
        if not is_allowed:
            raise InvalidArgument(
                f"{text!r} may hold only names, constants, arithmetic, comparisons, and, or, not, min and max"
            )
        self.names = names_in(self.text)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        return eval(self._code, _PRIMITIVES_ALONE, values)

    def holds(self, values: Mapping[str, Any]) -> bool:
        """A condition that divides by zero, or asks for an axis that a shape lacks, does not hold."""
        try:
            return bool(self.evaluate(values))
        except (ArithmeticError, IndexError):
            return False


_PRIMITIVES_ALONE: dict[str, Any] = GLOBALS | {"__builtins__": {}}
expression = lru_cache(maxsize=8192)(Expression)


def parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def spelt(node: ast.expr) -> str:
    """The expression as text, with brackets around every `and` inside an `or`, and around no comparison."""
    if not isinstance(node, ast.BoolOp):
        return ast.unparse(node)
    parts = (f"({spelt(part)})" if isinstance(part, ast.BoolOp | ast.IfExp) else spelt(part) for part in node.values)
    return (" and " if isinstance(node.op, ast.And) else " or ").join(parts)


def names_in(text: str) -> frozenset[str]:
    """The names of values. Those of functions are left out."""
    nodes = list(ast.walk(parse(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and node not in called)


def runnable(text: str) -> str:
    """The expression with primitives for min, max and **, so that an argument may be called `min`."""
    return spelt(_ToPrimitives().visit(parse(text)))


def substituted(text: str, meanings: Mapping[str, str]) -> str:
    """The expression with other expressions in place of some of its names."""

    class Substitution(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return parse(meanings[node.id]) if node.id in meanings else node

    return spelt(Substitution().visit(parse(text.strip()))) if any(name in text for name in meanings) else text


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in ("min", "max") and len(node.args) > 1
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float | str)
    return isinstance(node, _NODES)


class _ToPrimitives(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = f"_{ast.unparse(node.func).lstrip('_')}"
        return ast.Call(ast.Name(name), [self.visit(argument) for argument in node.args], [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return ast.Call(ast.Name("_pow"), [node.left, node.right], []) if isinstance(node.op, ast.Pow) else node
