"""The values of one size at which a variant's traced limit changes its answer. Kernels break at their own limits."""

import ast
import bisect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bakeoff.harness.ops.rules.conditions import Facts, holds, parse, spelt

# No edge is looked for beyond this size.
FURTHEST = 2**31

text_of = lru_cache(maxsize=4096)(spelt)


def value_of(node: ast.expr, known: Facts) -> Any:
    """The value of an expression, or None where it is not defined, as shape[2] is not for a matrix."""
    try:
        return holds(text_of(node), known)
    except (ArithmeticError, IndexError):
        return None


def comparisons(condition: str) -> list[ast.Compare]:
    return [node for node in ast.walk(parse(condition)) if isinstance(node, ast.Compare)]


def edges(comparison: ast.Compare, facts_at: Callable[[int], Facts]) -> list[int]:
    """`facts_at` gives the facts of the call with the size set to a value. Both sides of an edge are included."""
    left, right = comparison.left, comparison.comparators[0]
    if isinstance(right, ast.Tuple):
        listed = value_of(right, {})
        return [value for value in listed if type(value) is int and value > 0]

    def side(size: int) -> int:
        known = facts_at(size)
        ours, theirs = value_of(left, known), value_of(right, known)
        if not isinstance(ours, int | float) or not isinstance(theirs, int | float):
            return 0
        return (ours > theirs) - (ours < theirs)

    first = side(1)
    if first == side(FURTHEST):
        return []
    edge = bisect.bisect_left(range(FURTHEST), True, lo=1, key=lambda size: side(size) != first)
    return [size for size in (edge - 1, edge, edge + 1) if size > 0]
