"""The language of dispatch rules: Python expressions over what is known before a call, such as `k / n <= 0.1`."""

import ast
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from bakeoff.harness.ops import expression
from bakeoff.harness.ops.expressions import parse, spelt

Facts = dict[str, Any]

_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Lt: ast.GtE,
    ast.LtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.In: ast.NotIn,
}
_OPPOSITES |= {after: before for before, after in _OPPOSITES.items()}


def holds(condition: str, known: Facts) -> Any:
    return expression(condition).evaluate(known)


def negated(condition: str) -> str:
    match node := parse(condition):
        case ast.Compare(left, [operator], right):
            return spelt(ast.Compare(left, [_OPPOSITES[type(operator)]()], right))
        case ast.UnaryOp(ast.Not(), operand):
            return spelt(operand)
    return spelt(ast.UnaryOp(ast.Not(), node))


@lru_cache(maxsize=4096)
def terms(condition: str, kind: type[ast.boolop] = ast.And) -> tuple[str, ...]:
    node = parse(condition)
    return tuple(map(spelt, node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, kind) else [node]))


def all_of(*conditions: str) -> str:
    """The conjunction of the conditions. Of several bounds on one side of a quantity, only the tightest is kept."""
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
