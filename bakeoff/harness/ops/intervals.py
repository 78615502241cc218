"""Interval arithmetic on an expression: what it can come to when each name lies between two values."""

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

# The least and the most. A string or a flag is a pair of equal ends.
Interval = tuple[Any, Any]
Box = Mapping[str, Interval]
Enclosure = Callable[[Box], Interval]

_ANY: Interval = (-math.inf, math.inf)
_NO, _YES, _MAYBE = (False, False), (True, True), (False, True)
_MOST_EXPONENT = 128


def may_hold(condition: Enclosure, box: Box) -> bool:
    """False only if the condition is false everywhere in the box."""
    try:
        return _truth(condition(box))[1]
    except (TypeError, ArithmeticError):
        return True


def enclosure(node: ast.expr) -> Enclosure:
    """A function from a box to an interval that holds every value of `node` in that box."""
    match node:
        case ast.Name(id=name):
            return operator.itemgetter(name)
        case ast.Constant(value=value):
            return lambda box: (value, value)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], left, right)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _applied(lambda a: (-a[1], -a[0]), operand)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _applied(lambda a: _not(_truth(a)), operand)
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Tuple(es) | ast.List(es)]):
            return _applied(_among if isinstance(op, ast.In) else lambda *each: _not(_among(*each)), left, *es)
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], left, right)
        case ast.Compare(ops=[_, _, *_]):
            return enclosure(ast.BoolOp(ast.And(), links(node)))
        case ast.BoolOp(op=op, values=values):
            return _applied(functools.partial(_short_circuit, isinstance(op, ast.Or)), *values)
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return _applied(_either, test, body, orelse)
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_] as args):
            pick = min if name == "min" else max
            return _applied(lambda *each: (pick(a[0] for a in each), pick(a[1] for a in each)), *args)
    return lambda box: _ANY


def links(chain: ast.Compare) -> list[ast.expr]:
    """a <= b < c as a <= b and b < c."""
    pairs = itertools.pairwise([chain.left, *chain.comparators])
    return [ast.Compare(left, [op], [right]) for op, (left, right) in zip(chain.ops, pairs, strict=True)]


def _applied(function: Callable[..., Interval], *nodes: ast.expr) -> Enclosure:
    parts = [enclosure(node) for node in nodes]
    if len(parts) == 2:
        left, right = parts
        return lambda box: function(left(box), right(box))
    return lambda box: function(*(part(box) for part in parts))


def _truth(a: Interval) -> tuple[bool, bool]:
    if a[0] == a[1]:
        return _YES if a[0] else _NO
    return _YES if a[0] > 0 or a[1] < 0 else _MAYBE


def _not(a: Interval) -> Interval:
    return not a[1], not a[0]


def _hull(intervals: list[Interval]) -> Interval:
    return min(a[0] for a in intervals), max(a[1] for a in intervals)


def _short_circuit(stop_at: bool, *operands: Interval) -> Interval:
    possible: list[Interval] = []
    for operand in operands[:-1]:
        truth = _truth(operand)
        if truth == (stop_at, stop_at):
            return _hull([*possible, operand])
        if truth == _MAYBE:
            possible.append(operand if stop_at else _NO)
    return _hull([*possible, operands[-1]])


def _either(test: Interval, body: Interval, orelse: Interval) -> Interval:
    surely, possibly = _truth(test)
    return body if surely else _hull([body, orelse]) if possibly else orelse


def _equal(a: Interval, b: Interval) -> Interval:
    return a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]


def _among(a: Interval, *entries: Interval) -> Interval:
    found = [_equal(a, entry) for entry in entries]
    return any(surely for surely, _ in found), any(possibly for _, possibly in found)


def _times(a: Interval, b: Interval) -> Interval:
    if a[0] > 0 and b[0] > 0:
        return a[0] * b[0], a[1] * b[1]
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _quotient(divide: Callable[[Any, Any], Any], a: Interval, b: Interval) -> Interval:
    if b[0] <= 0 <= b[1] or math.inf in (-a[0], a[1], -b[0], b[1]):
        return _ANY
    corners = [divide(x, y) for x in a for y in b]
    return min(corners), max(corners)


def _remainder(a: Interval, b: Interval) -> Interval:
    if b[0] <= 0 or not all(isinstance(end, int) for end in (*a, *b)):
        return _ANY
    if a[0] >= 0 and (whole := a[0] // b[1]) == a[1] // b[0]:
        return a[0] - whole * b[1], a[1] - whole * b[0]
    return 0, b[1] - 1


def _power(a: Interval, b: Interval) -> Interval:
    if a[0] < 0 or b[0] < 0:
        return _ANY
    least = a[0] ** min(b[0], _MOST_EXPONENT) if a[0] >= 1 else 0
    return least, max(a[1], 1) ** b[1] if b[1] <= _MOST_EXPONENT else math.inf


_OPERATORS: dict[type, Callable[[Interval, Interval], Interval]] = {
    ast.Add: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ast.Sub: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    ast.Mult: _times,
    ast.Div: functools.partial(_quotient, operator.truediv),
    ast.FloorDiv: functools.partial(_quotient, operator.floordiv),
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.Eq: _equal,
    ast.NotEq: lambda a, b: _not(_equal(a, b)),
    ast.Lt: lambda a, b: (a[1] < b[0], a[0] < b[1]),
    ast.LtE: lambda a, b: (a[1] <= b[0], a[0] <= b[1]),
    ast.Gt: lambda a, b: (a[0] > b[1], a[1] > b[0]),
    ast.GtE: lambda a, b: (a[0] >= b[1], a[1] >= b[0]),
}
