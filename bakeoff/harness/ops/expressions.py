"""Arithmetic and conditions on a case's sizes and arguments, as users write them: "heads % groups == 0"."""

import ast
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bakeoff.harness.common import InvalidArgument

_FUNCTIONS = {"min": min, "max": max}
_NODES = (
    *(ast.Name, ast.Load, ast.Constant, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Tuple, ast.List, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Div, ast.Pow, ast.USub, ast.Not),
    *(ast.BitAnd, ast.BitOr, ast.BitXor),
    *(ast.And, ast.Or, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
# A power with a larger exponent could take minutes to work out, and no size is that large.
_LARGEST_EXPONENT = 128


class Expression:
    """A checked piece of Python. Evaluating it can do nothing but compute."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        try:
            self.tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            raise InvalidArgument(f"{text!r} is not an expression") from None
        nodes = list(ast.walk(self.tree))
        for node in nodes:
            if not _is_allowed(node):
                raise InvalidArgument(
                    f"{text!r} may hold only names, constants, arithmetic, comparisons, and, or, not, min and max"
                )
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        self.names = frozenset(node.id for node in nodes if isinstance(node, ast.Name) and node not in called)
        runnable = _CallsApart().visit(ast.parse(self.text, mode="eval"))
        self._code = compile(ast.fix_missing_locations(runnable), "<expression>", "eval")

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        return eval(self._code, _GLOBALS, values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text,)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"


@lru_cache(maxsize=4096)
def expression(text: str) -> Expression:
    return Expression(text)


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS and len(node.args) > 1
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float | str)
    return isinstance(node, _NODES)


def _power(base: float, exponent: float) -> float:
    if abs(exponent) > _LARGEST_EXPONENT:
        raise OverflowError(f"the exponent {exponent} is too large")
    return base**exponent


_GLOBALS = {"__builtins__": {}, "_pow": _power} | {f"_{name}": function for name, function in _FUNCTIONS.items()}


class _CallsApart(ast.NodeTransformer):
    """Gives the functions names that no size has, so that an argument may be called `min`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.Name(f"_{ast.unparse(node.func)}", ast.Load())
        return ast.Call(name, [self.visit(argument) for argument in node.args], [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_power = isinstance(node.op, ast.Pow)
        return ast.Call(ast.Name("_pow", ast.Load()), [node.left, node.right], []) if is_power else node
