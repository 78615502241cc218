"""From the costs of one op on one kind of hardware to its tree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeoff.harness.dispatch.fitting.costs import FORBIDDEN, Array, Costs
from bakeoff.harness.dispatch.fitting.features import Features
from bakeoff.harness.dispatch.fitting.growth import Branch, Grower
from bakeoff.harness.dispatch.fitting.reach import measured_range, with_open_ended_leaves
from bakeoff.harness.dispatch.tables import Leaf, Node, Split, Tree
from bakeoff.harness.dispatch.tables.tree import Entry
from bakeoff.harness.ops import Signature

_MOST_BACKUPS = 2
# More distinct calls than this hardly move the splits of a small tree.
_AMPLE_CALLS = 5000


@dataclass(frozen=True)
class Learner:
    """`variants` has the candidates, the fallback first."""

    op: Signature
    environment: Mapping[str, Any]
    mode: str
    variants: Mapping[str, Entry]
    most_leaves: int

    def learn(self, costs: Costs) -> Tree:
        backups = backup_variants(costs)
        firsts, weights, loss = _thinned(*costs.by_call(costs.loss(backups)))
        features = Features(self.op, [costs.known[at] for at in firsts])
        root = Grower(features, features.values, loss * weights[:, None]).grow(self.most_leaves)

        def node(branch: Branch, places: Array) -> Node:
            if branch.sides is None:
                return Leaf(costs.names[branch.variant], len(places))
            low, high = (node(*part) for part in branch.parts(features.values, places))
            return Split(features.at_most(branch.column, branch.threshold), low, high)

        named = {leaf.variant for leaf, _, _ in root.leaves(features.values, np.arange(len(firsts)))} - {0}
        needed = any(self.variants[costs.names[column]].limits != "True" for column in named)
        tree = Tree(
            self.op,
            self.environment,
            self.mode,
            self.variants,
            costs.names[0],
            tuple(costs.names[column] for column in backups if needed),
            measured_range(self.op, costs.known),
            node(root, np.arange(len(firsts))),
        )
        return with_open_ended_leaves(tree, costs)


def _thinned(firsts: Array, weights: Array, loss: Array) -> tuple[Array, Array, Array]:
    """A sample of a large run, by weight. Every call on which a variant failed stays in it."""
    if len(firsts) <= _AMPLE_CALLS:
        return firsts, weights, loss
    failed = (loss > FORBIDDEN / 4).any(axis=1)
    chance = np.where(failed, 1, np.minimum(weights * _AMPLE_CALLS / weights.sum(), 1))
    kept = np.random.default_rng(0).random(len(firsts)) < chance
    weights = weights[kept] / chance[kept]
    return firsts[kept], weights / weights.mean(), loss[kept]


def backup_variants(costs: Costs) -> list[int]:
    """The best single variant, then the best on the calls that it does not take."""
    chosen: list[int] = []
    loss, left = costs.loss() * costs.weights[:, None], np.ones(len(costs.calls), bool)
    loss[:, (loss >= FORBIDDEN).any(axis=0)] = np.inf
    while len(chosen) < _MOST_BACKUPS and (column := int(loss[left].sum(axis=0).argmin())):
        chosen.append(column)
        left &= ~costs.supported[:, column]
    return chosen
