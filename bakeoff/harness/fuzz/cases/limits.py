"""A variant's traced limit, as a condition to draw sizes under. Kernels break at their own limits."""

import ast
import bisect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from bakeoff.harness.ops import expression
from bakeoff.harness.ops.expressions import names_in, parse, spelt, substituted
from bakeoff.harness.ops.ranks import FixedRank
from bakeoff.harness.ops.rules.conditions import all_of, any_of
from bakeoff.harness.ops.rules.facts import call_facts

# The limit of a variant that takes every case.
NO_LIMIT = "True"
# No edge is looked for beyond this size.
_FURTHEST = 2**31


def on_sizes(limit: str, fixed: FixedRank) -> str:
    """The limit in terms of the sizes at these ranks. What it says of layouts is taken to hold, and is tested later."""
    op, ranks = fixed.op, {name: len(axes) for name, axes in fixed.axes.items()}
    meanings = fixed.products | {f"{name}_rank": str(rank) for name, rank in ranks.items()}
    meanings["elements"] = fixed.signature.elements_text
    of_layouts, shape = {"aligned", "strides", *call_facts(op).contiguity.values()}, tuple[str, ...]()
    if dim := op.dim:
        shape, rows = fixed.signature.spec_of(dim.tensor).axes, f"({meanings[dim.outer]}) * ({meanings[dim.inner]})"
        meanings |= {"rank": str(len(shape)), "dim": str(ranks[dim.outer]), "rows": rows}

    class Axes(ast.NodeTransformer):
        def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
            return parse(shape[expression(spelt(node.slice)).evaluate({})])

    def relaxed(node: ast.expr) -> str:
        if isinstance(node, ast.BoolOp):
            return (all_of if isinstance(node.op, ast.And) else any_of)(*map(relaxed, node.values))
        if names_in(spelt(node)) & of_layouts:
            return "True"
        try:
            text = spelt(Axes().visit(node))
        except IndexError:
            return "False"
        return text if names_in(text) else str(expression(text).holds({}))

    return relaxed(parse(substituted(limit, meanings)))


@lru_cache(maxsize=1024)
def comparisons(condition: str) -> list[ast.Compare]:
    return [node for node in ast.walk(parse(condition)) if isinstance(node, ast.Compare)]


def edges(comparison: ast.Compare, values_at: Callable[[int], Mapping[str, Any]]) -> list[int]:
    """The values of one size on both sides of where the comparison changes its answer."""
    left, right = (expression(spelt(side)) for side in (comparison.left, comparison.comparators[0]))
    if isinstance(right.tree, ast.Tuple):
        return [value for value in right.evaluate({}) if type(value) is int and value > 0]

    def side(size: int) -> int:
        try:
            ours, theirs = left.evaluate(values_at(size)), right.evaluate(values_at(size))
        except ArithmeticError:
            return 0
        return (ours > theirs) - (ours < theirs)

    first = side(1)
    if first == side(_FURTHEST):
        return []
    edge = bisect.bisect_left(range(_FURTHEST), True, lo=1, key=lambda size: side(size) != first)
    return [size for size in (edge - 1, edge, edge + 1) if size > 0]
