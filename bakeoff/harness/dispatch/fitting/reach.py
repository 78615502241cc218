"""The calls that a tree may answer for: those near the measured ones, and larger ones where a leaf clearly wins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bakeoff.harness.dispatch.fitting.costs import Array, Costs
from bakeoff.harness.dispatch.fitting.features import LARGEST, REACH, counts_of, seen
from bakeoff.harness.dispatch.tables.tree import Node, Split, Tree
from bakeoff.harness.ops import Signature
from bakeoff.harness.ops.named import NamedSignature
from bakeoff.harness.ops.rules.conditions import Facts, all_of, holds, negated, one_of
from bakeoff.harness.ops.rules.facts import call_facts

# A leaf carries on past the range of a size if it has this many cases within this factor of the largest one measured,
# and they gain this much on the fallback, in geomean and each by itself.
_FEWEST_AT_THE_EDGE, _EDGE, _CLEAR_GAIN, _LEAST_GAIN = 3, 8, 1.25, 1.05


def measured_range(op: Signature, known: Sequence[Facts]) -> str:
    """Sizes near the measured ones, in a measured dtype, and strided or dense as some measured case was."""
    dtypes = [str(dtype) for dtype in op.dtypes if any(one["dtype"] == str(dtype) for one in known)]
    bounds = _named_bounds(op, known) if isinstance(op, NamedSignature) else _bounds_along_dim(op, known)
    return all_of(*bounds, one_of("dtype", dtypes))


def with_winners_carrying_on(tree: Tree, costs: Costs) -> Tree:
    largest = {name: max(one[name] for one in costs.known) for name in _sizes(tree.op)}
    edges = {name: np.array([one[name] * _EDGE >= most for one in costs.known]) for name, most in largest.items()}

    def marked(node: Node, places: list[int]) -> Node:
        if isinstance(node, Split):
            yes = {at for at in places if holds(node.condition, costs.known[at])}
            return Split(node.condition, marked(node.yes, sorted(yes)), marked(node.no, sorted(set(places) - yes)))
        if node.variant == tree.fallback:
            return node
        column = costs.names.index(node.variant)
        gains = np.where(costs.noisy[:, 0] | costs.noisy[:, column], np.nan, costs.us[:, 0] / costs.us[:, column])
        return replace(node, carries_on=tuple(name for name in edges if _is_clear(gains[places][edges[name][places]])))

    return replace(
        tree, root=marked(tree.root, [at for at, one in enumerate(costs.known) if holds(tree.measured, one)])
    )


def _is_clear(gains: Array) -> bool:
    gains = gains[~np.isnan(gains)]
    return (
        len(gains) >= _FEWEST_AT_THE_EDGE and gains.min() >= _LEAST_GAIN and np.log(gains).mean() >= np.log(_CLEAR_GAIN)
    )


def _sizes(op: Signature) -> list[str]:
    if not isinstance(op, NamedSignature):
        return ["n", "rows", *counts_of(op), "elements"]
    whole = {one.name for one in call_facts(op).parameters if one.kind == "int"}
    return [*op.size_names, *(arg.name for arg in op.args if arg.any_value and arg.name in whole), "elements"]


def _named_bounds(op: NamedSignature, known: Sequence[Facts]) -> Iterator[str]:
    """A float that may have any value, such as an epsilon, is left free."""
    free, sizes = {arg.name for arg in op.args if arg.any_value}, _sizes(op)
    kinds = {one.name: one.kind for one in call_facts(op).parameters if one.name not in ("dtype", "aligned")}
    for name, kind in (kinds | {"elements": "int"}).items():
        values: list[Any] = seen(name, known)
        if kind == "bool":
            yield "True" if len(values) > 1 else name if values[0] else negated(name)
        elif name in sizes:
            yield f"{name} >= {max(values[0] // REACH, 1) if values[0] > 0 else values[0]}"
            yield f"{name} <= {min(values[-1] * REACH, LARGEST) if values[-1] > 0 else values[-1]}"
        elif not (kind == "float" and name in free):
            yield one_of(name, values)


def _bounds_along_dim(op: Signature, known: Sequence[Facts]) -> Iterator[str]:
    for name in _sizes(op):
        values = seen(name, known)
        yield from (f"{name} >= {max(values[0] // REACH, 1)}", f"{name} <= {values[-1] * REACH}")
    for condition in ("stride == 1", "inner == 1"):
        if len(outcomes := {holds(condition, one) for one in known}) == 1:
            yield condition if True in outcomes else negated(condition)
