"""The language of dispatch rules: Python expressions over what is known before a call, such as `k / n <= 0.1`."""

import ast
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

from bakeoff.harness.core import Case, DType, InvalidArgument, Signature

Facts = dict[str, Any]

ALIGNMENT = 16
ITEMSIZES = {str(dtype): dtype.itemsize for dtype in DType}
_NAMES = {"rank", "dim", "n", "rows", "elements", "stride", "inner", "contiguous", "aligned", "dtype", "itemsize"}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr, ast.BitXor)
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Lt: ast.GtE,
    ast.LtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.In: ast.NotIn,
}
_OPPOSITES |= {after: before for before, after in _OPPOSITES.items()}


def facts(
    shape: Sequence[int], strides: Sequence[int], dim: int, dtype: str, aligned: bool, args: Mapping[str, Any]
) -> Facts:
    """Every name that a condition may use. `dim` is not negative."""
    n, inner = shape[dim], math.prod(shape[dim + 1 :])
    rows = math.prod(shape[:dim]) * inner
    contiguous, dense = True, 1
    for axis in reversed(range(len(shape))):
        contiguous &= shape[axis] == 1 or strides[axis] == dense
        dense *= shape[axis]
    return {
        "shape": shape,
        "strides": strides,
        "rank": len(shape),
        "dim": dim,
        "n": n,
        "rows": rows,
        "elements": rows * n,
        "stride": strides[dim] if n > 1 else 1,
        "inner": inner,
        "contiguous": contiguous,
        "aligned": aligned,
        "dtype": dtype,
        "itemsize": ITEMSIZES[dtype],
        **args,
    }


def facts_of(case: Case) -> Facts:
    aligned = case.placement.offset * case.dtype.itemsize % ALIGNMENT == 0
    return facts(case.shape, case.strides, case.dim, str(case.dtype), aligned, dict(case.args))


@lru_cache(maxsize=4096)
def compiled(condition: str) -> CodeType:
    return compile(condition, "<dispatch rule>", "eval")


def holds(condition: str, known: Facts) -> Any:
    """A condition that comes from a file must have passed `require_valid`."""
    return eval(compiled(condition), {"__builtins__": {}}, known)


def parse(condition: str) -> ast.expr:
    return ast.parse(condition, mode="eval").body


def spelt(node: ast.expr) -> str:
    """With brackets around every `and` inside an `or`, and around no comparison."""
    if not isinstance(node, ast.BoolOp):
        return ast.unparse(node)
    parts = (f"({spelt(part)})" if isinstance(part, ast.BoolOp) else spelt(part) for part in node.values)
    return (" and " if isinstance(node.op, ast.And) else " or ").join(parts)


def negated(condition: str) -> str:
    match node := parse(condition):
        case ast.Compare(left, [operator], right):
            return spelt(ast.Compare(left, [_OPPOSITES[type(operator)]()], right))
        case ast.UnaryOp(ast.Not(), operand):
            return spelt(operand)
    return spelt(ast.UnaryOp(ast.Not(), node))


def terms(condition: str, kind: type[ast.boolop] = ast.And) -> list[str]:
    node = parse(condition)
    return list(map(spelt, node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, kind) else [node]))


def all_of(*conditions: str) -> str:
    """Of several bounds on one side of a quantity, only the tightest is kept."""
    kept: dict[object, tuple[float, str]] = {}
    for term in (term for condition in conditions for term in terms(condition)):
        match parse(term):
            case ast.Compare(left, [ast.LtE() | ast.Gt() as side], [ast.Constant(int() | float() as bound)]):
                key, slack = (spelt(left), type(side)), bound if isinstance(side, ast.LtE) else -bound
                kept[key] = min((slack, term), kept.get(key, (slack, term)))
            case _:
                kept[term] = 0, term
    return _joined(ast.And, [term for _, term in kept.values()], neutral="True", decisive="False")


def any_of(*conditions: str) -> str:
    alternatives = [term for condition in conditions for term in terms(condition, ast.Or)]
    return _joined(ast.Or, alternatives, neutral="False", decisive="True")


def _joined(kind: type[ast.boolop], conditions: Sequence[str], *, neutral: str, decisive: str) -> str:
    if decisive in conditions:
        return decisive
    parts = [parse(condition) for condition in conditions if condition != neutral]
    return spelt(ast.BoolOp(kind(), parts)) if len(parts) > 1 else spelt(parts[0]) if parts else neutral


def one_of(name: str, values: Sequence[object]) -> str:
    return f"{name} == {values[0]!r}" if len(values) == 1 else f"{name} in {tuple(values)!r}"


def require_valid(condition: object, op: Signature) -> str:
    """The condition in its plain spelling. Nothing else gets evaluated, or written into generated code."""
    words = {"dtype": tuple(ITEMSIZES)} | {a.name: a.choices for a in op.visible_args if str in map(type, a.choices)}
    numbers = (_NAMES | {arg.name for arg in op.visible_args}) - set(words)

    def is_valid(node: ast.expr) -> bool:
        match node:
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(word)]) if name in words:
                return word in words[name]
            case ast.Compare(ast.Name(name), [ast.In() | ast.NotIn()], [ast.Tuple([_, *_] as listed)]):
                return all(is_valid(ast.Compare(ast.Name(name), [ast.Eq()], [one])) for one in listed)
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() | ast.Eq() | ast.NotEq()], [right]):
                return is_valid(left) and is_valid(right)
            case ast.BinOp(left, operator, right):
                return isinstance(operator, _OPERATORS) and is_valid(left) and is_valid(right)
            case ast.BoolOp(_, parts):
                return all(map(is_valid, parts))
            case ast.UnaryOp(ast.Not() | ast.USub(), operand) | ast.Subscript(ast.Name("shape" | "strides"), operand):
                return is_valid(operand)
            case ast.Name(name):
                return name in numbers
            case ast.Constant(int() | float() as number):
                return abs(number) < 2**63
        return False

    try:
        if isinstance(condition, str) and is_valid(node := parse(condition)):
            return spelt(node)
    except (SyntaxError, ValueError, RecursionError):
        pass
    raise InvalidArgument(f"{condition!r} is not a condition on a call of {op.name}")
