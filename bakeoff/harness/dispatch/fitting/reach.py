"""The calls that a tree may answer for: those near the measured ones, and larger ones where a leaf clearly wins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bakeoff.harness.dispatch.fitting.costs import Array, Costs
from bakeoff.harness.dispatch.fitting.features import LARGEST, REACH, seen
from bakeoff.harness.dispatch.tables import Node, Split, Tree
from bakeoff.harness.ops import Signature
from bakeoff.harness.ops.rules.conditions import Facts, all_of, holds, negated, one_of
from bakeoff.harness.ops.rules.coverage import size_traits
from bakeoff.harness.ops.rules.facts import call_facts

# A leaf carries on past the range of a size if it has this many cases within this factor of the largest one measured,
# and they gain this much on the fallback, in geomean and each by itself.
_FEWEST_AT_THE_EDGE, _EDGE, _CLEAR_GAIN, _LEAST_GAIN = 3, 8, 1.25, 1.05


def measured_range(op: Signature, known: Sequence[Facts]) -> str:
    """Sizes near the measured ones, with measured arguments and dtypes, and laid out as some measured case was."""
    dtypes = [str(dtype) for dtype in op.dtypes if any(one["dtype"] == str(dtype) for one in known)]
    return all_of(*_bounds(op, known), one_of("dtype", dtypes))


def with_open_ended_leaves(tree: Tree, costs: Costs) -> Tree:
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
        return replace(node, open_sizes=tuple(name for name in edges if _is_clear(gains[places][edges[name][places]])))

    return replace(
        tree, root=marked(tree.root, [at for at, one in enumerate(costs.known) if holds(tree.measured, one)])
    )


def _is_clear(gains: Array) -> bool:
    gains = gains[~np.isnan(gains)]
    return (
        len(gains) >= _FEWEST_AT_THE_EDGE and gains.min() >= _LEAST_GAIN and np.log(gains).mean() >= np.log(_CLEAR_GAIN)
    )


def _sizes(op: Signature) -> list[str]:
    """A whole number that may have any value counts as a size."""
    free = (arg.name for arg in op.args if arg.any_value and isinstance(arg.default, int))
    return [*size_traits(op), *free, "elements"]


def _bounds(op: Signature, known: Sequence[Facts]) -> Iterator[str]:
    """A float that may have any value, such as an epsilon, is left free."""
    for name in _sizes(op):
        least, *_, most = seen(name, known) * 2
        is_an_argument = name in op.defaults
        yield f"{name} >= {least if is_an_argument and least <= 0 else max(least // REACH, 1)}"
        yield f"{name} <= {min(most * REACH, LARGEST) if most > 0 else most}"
    visible = [arg for arg in op.args if arg.name not in op.hidden]
    for arg in visible:
        if isinstance(arg.default, str) or not (arg.any_value or isinstance(arg.default, bool)):
            yield one_of(arg.name, seen(arg.name, known))
    for condition in (*(arg.name for arg in visible if isinstance(arg.default, bool)), *call_facts(op).layouts):
        if len(outcomes := {holds(condition, one) for one in known}) == 1:
            yield condition if True in outcomes else negated(condition)
