"""Checks a condition that comes from a file, before it is evaluated or written into generated code."""

import ast

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops.rules.conditions import parse, spelt
from bakeoff.harness.ops.rules.facts import CallFacts

_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr, ast.BitXor)


def require_valid(condition: object, facts: CallFacts) -> str:
    """The condition in its plain spelling."""
    words = {one.name: one.words for one in facts.parameters if one.kind in ("word", "dtype")}
    lists = {one.name for one in facts.parameters if one.kind == "ints"}
    numbers = {*(one.name for one in facts.parameters), *facts.definitions} - set(words) - lists

    def is_valid(node: ast.expr) -> bool:
        match node:
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(word)]) if name in words:
                return word in words[name] if words[name] else isinstance(word, str)
            case ast.Compare(ast.Name(name), [ast.In() | ast.NotIn()], [ast.Tuple([_, *_] as listed)]):
                return all(is_valid(ast.Compare(ast.Name(name), [ast.Eq()], [one])) for one in listed)
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() | ast.Eq() | ast.NotEq()], [right]):
                return is_valid(left) and is_valid(right)
            case ast.BinOp(left, operator, right):
                return isinstance(operator, _OPERATORS) and is_valid(left) and is_valid(right)
            case ast.BoolOp(_, parts):
                return all(map(is_valid, parts))
            case ast.UnaryOp(ast.Not() | ast.USub(), operand):
                return is_valid(operand)
            case ast.Subscript(ast.Name(name), at):
                return name in lists and is_valid(at)
            case ast.Name(name):
                return name in numbers
            case ast.Constant(int() as whole):
                return abs(whole) < 2**63
            case ast.Constant(float()):
                return True
        return False

    try:
        if isinstance(condition, str) and is_valid(node := parse(condition)):
            return spelt(node)
    except (SyntaxError, ValueError, RecursionError):
        pass
    raise InvalidArgument(f"{condition!r} is not a condition on a call of {facts.op.name}")
