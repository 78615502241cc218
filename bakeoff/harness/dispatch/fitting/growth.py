"""Finds a small tree whose leaves' variants have the least total loss.

Greedy growth overshoots the size wanted. Each split is then placed again with the subtrees below it as they are, which
corrects greedy choices near the root, and the tree is cut back to the best one of that size. This is done from a single
leaf and from a sketch, and the better tree is kept.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bakeoff.harness.dispatch.fitting.costs import Array
from bakeoff.harness.dispatch.fitting.features import Features
from bakeoff.harness.dispatch.tables.tree import MOST_DEPTH

_OVERSHOOT, _CYCLES = 2, 2
# The log regret, summed over its cases, that a leaf must save: at least the first, and the second times the root
# of the number of cases. On held-out H100 shapes, cheaper leaves followed noise and did worse.
_LEAST_PRICE, _PRICE_PER_ROOT = 0.1, 0.022
_SKETCH_DEPTH, _FEWEST_TO_SKETCH, _SKETCHED_LOSS = 4, 12, 1.5
_TIE = 1e-9


@dataclass
class Branch:
    """A leaf while `sides` is None. The first side has the values up to `threshold`."""

    variant: int = 0
    column: int = 0
    threshold: float = 0
    sides: tuple[Branch, Branch] | None = None

    def picks(self, values: Array) -> Array:
        picked = np.empty(len(values), int)
        for leaf, places, _ in self.leaves(values, np.arange(len(values))):
            picked[places] = leaf.variant
        return picked

    def leaves(self, values: Array, places: Array, depth: int = 0) -> Iterator[tuple[Branch, Array, int]]:
        if self.sides is None:
            yield self, places, depth
        else:
            for side, its_places in self.parts(values, places):
                yield from side.leaves(values, its_places, depth + 1)

    def parts(self, values: Array, places: Array) -> list[tuple[Branch, Array]]:
        assert self.sides is not None
        low = values[places, self.column] <= self.threshold
        return [(self.sides[0], places[low]), (self.sides[1], places[~low])]


def _least_total(ordered: Array) -> Array:
    """For the first case, the first two and so on: the loss of the best variant."""
    return ordered.cumsum(axis=1).min(axis=0)


class Grower:
    """`loss` is weighted, and has a row for each of `values`. On a tie, the earlier variant and feature win."""

    def __init__(self, features: Features, values: Array, loss: Array) -> None:
        self.features, self.values, self.loss = features, values, loss
        self._everything = np.arange(len(values))
        self._price = max(_LEAST_PRICE, _PRICE_PER_ROOT * len(values) ** 0.5)

    def grow(self, most_leaves: int, cycles: int = _CYCLES) -> Branch:
        trees = []
        for root in (Branch(), self._sketch(self._everything, _SKETCH_DEPTH)):
            self._mend(root, self._everything)
            for _ in range(cycles):
                root = self._cut(root, most_leaves)[1]
                self._extend(root, _OVERSHOOT * most_leaves)
                self._mend(root, self._everything)
            trees.append(self._cut(root, most_leaves))
        return min(trees, key=lambda tree: tree[0])[1]

    def _sketch(self, places: Array, depth: int) -> Branch:
        """A regression tree of the variants' losses. It sees a trend before that changes any winner."""
        branch = Branch(int(self.loss[places].sum(axis=0).argmin()))
        if not depth or len(places) < _FEWEST_TO_SKETCH:
            return branch
        shape = np.minimum(self.loss[places], _SKETCHED_LOSS)
        shape = shape - shape.mean(axis=1, keepdims=True)

        def unexplained(ordered: Array) -> Array:
            return -(ordered.cumsum(axis=1) ** 2).sum(axis=0) / np.arange(1, len(places) + 1)

        score, branch.column, branch.threshold = self._best_split(places, shape, shape, unexplained)
        if score < np.inf:
            branch.sides = Branch(), Branch()
            low, high = (self._sketch(part, depth - 1) for _, part in branch.parts(self.values, places))
            branch.sides = low, high
        return branch

    def _extend(self, root: Branch, most_leaves: int) -> None:
        """Grow the tree, always splitting the leaf whose split saves most."""
        order = itertools.count()
        queue: list[tuple[float, int, Branch, Array, int, tuple[int, float]]] = []

        def consider(leaf: Branch, places: Array, depth: int) -> None:
            totals = self.loss[places].sum(axis=0)
            leaf.variant = int(totals.argmin())
            if depth < MOST_DEPTH and totals.min() - self.loss[places].min(axis=1).sum() > self._price / 2:
                after, column, threshold = self._best_split(places, self.loss[places], self.loss[places])
                if after < np.inf:
                    heapq.heappush(queue, (after - totals.min(), next(order), leaf, places, depth, (column, threshold)))

        leaves = list(root.leaves(self.values, self._everything))
        for leaf in leaves:
            consider(*leaf)
        for _ in range(most_leaves - len(leaves)):
            if not queue:
                return
            _, _, branch, places, depth, split = heapq.heappop(queue)
            (branch.column, branch.threshold), branch.sides = split, (Branch(), Branch())
            for side, its_places in branch.parts(self.values, places):
                consider(side, its_places, depth + 1)

    def _best_split(
        self, places: Array, low: Array, high: Array, score: Callable[[Array], Array] = _least_total
    ) -> tuple[float, int, float]:
        """Each side is scored on its own matrix. Returns the total, the feature and the threshold."""
        best = np.inf, 0, 0.0, 0.0
        low, high = np.ascontiguousarray(low.T), np.ascontiguousarray(high.T)
        for column, values in enumerate(self.values[places].T):
            order = np.argsort(values, kind="stable")
            ordered = values[order]
            gaps = np.flatnonzero(ordered[:-1] < ordered[1:])
            if not len(gaps):
                continue
            # Summed from each end, since subtracting a forbidden variant's loss would leave rounding errors.
            before = score(low[:, order])[gaps]
            after = score(high[:, order[::-1]])[::-1][gaps + 1]
            totals = before + after
            if (least := totals.min()) < best[0] - _TIE:
                first = int(np.argmax(totals <= least + _TIE))
                ties = int(np.argmin(np.append(totals[first:] <= least + _TIE, False)))
                best = least, column, ordered[gaps[first]], ordered[gaps[first + ties - 1] + 1]
        least, column, below, above = best
        return least, column, self.features.threshold(column, float(below), float(above))

    def _mend(self, branch: Branch, places: Array) -> None:
        if not len(places):
            return
        if branch.sides is None:
            branch.variant = int(self.loss[places].sum(axis=0).argmin())
            return
        low, high = (self.loss[places, side.picks(self.values[places])][:, None] for side in branch.sides)
        now = np.where(self.values[places, branch.column, None] <= branch.threshold, low, high).sum()
        after, column, threshold = self._best_split(places, low, high)
        if after <= now + _TIE:
            branch.column, branch.threshold = column, threshold
        for part in branch.parts(self.values, places):
            self._mend(*part)

    def _cut(self, root: Branch, most_leaves: int) -> tuple[float, Branch]:
        """The pruned tree and its loss, which includes the price of its leaves."""

        def options(branch: Branch, places: Array) -> dict[int, tuple[float, Branch]]:
            """For each number of leaves that does better than any fewer, the best subtree and its loss."""
            totals = self.loss[places].sum(axis=0)
            found = {1: (totals.min() + self._price, Branch(int(totals.argmin())))}
            if branch.sides is None:
                return found
            lows, highs = (options(*part) for part in branch.parts(self.values, places))
            for (a, (low_loss, low)), (b, (high_loss, high)) in itertools.product(lows.items(), highs.items()):
                if a + b <= most_leaves and low_loss + high_loss < found.get(a + b, found[1])[0]:
                    found[a + b] = low_loss + high_loss, Branch(0, branch.column, branch.threshold, (low, high))
            return found

        return min(options(root, self._everything).values(), key=lambda option: option[0])
