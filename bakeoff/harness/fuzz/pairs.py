"""Spends the budget on the trials that combine two features as no earlier trial did."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from bakeoff.harness.fuzz.cases.space import Space
from bakeoff.harness.ops import Trial

Pair = tuple[str, str]

# Costs are in empty trials. One that costs up to this always runs: choosing would save less than drawing it took.
_CHEAP = 2.0
# This much is allowed to the others, for each trial drawn.
_ALLOWANCE = 2.0
# For an op of several inputs the unit of cost is larger, and what is cheap reaches three sizes past a tile of 128,
# which no pair of features would single out.
_UNITS_OF_SEVERAL, _CHEAP_OF_SEVERAL = 3, 12.0


def features(trial: Trial, space: Space) -> list[str]:
    found = [f"calls {min(trial.calls, 3)}", f"before {bool(trial.before)}", f"swap {trial.swap}"]
    found += (f"{name} {sorted(map(str, words))}" for name, words in space.traits(trial.case).items())
    for name, size in space.sizes(trial.case).items():
        magnitude = size if size < 2 else 2 + (size.bit_length() - 1) // (1 if size > 2**16 else 2)
        beside = next((step for step in (0, -1, 1) if (size + step).bit_count() == 1), "odd" if size % 2 else "even")
        found += [f"{name} near {magnitude}", f"{name} from a power of two {beside}"]
    return found


class FeaturePairs:
    """`unit` is the work that takes as long as the fixed cost of a trial."""

    def __init__(self, space: Space, unit: int) -> None:
        has_several = len(space.op.inputs) > 1
        self.space, self.unit = space, unit * (_UNITS_OF_SEVERAL if has_several else 1)
        self.cheap = _CHEAP_OF_SEVERAL if has_several else _CHEAP
        self.seen: Counter[Pair] = Counter()

    def choose(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """The trials to run.

        The cheap ones all run, and the others by their rarity over their cost, until the allowance is spent.
        """
        pairs = [list(itertools.combinations(features(trial, self.space), 2)) for trial in trials]
        costs = [1 + (trial.calls - 1) / 2 + self.space.work(trial) / self.unit for trial in trials]

        def priority(at: int) -> float:
            return -sum(1 / (1 + self.seen[pair]) ** 2 for pair in pairs[at]) / costs[at] ** 0.5

        for at in (at for at, cost in enumerate(costs) if cost <= self.cheap):
            self.seen.update(pairs[at])
            yield trials[at]
        queue = sorted((priority(at), at) for at, cost in enumerate(costs) if cost > self.cheap)
        allowance = _ALLOWANCE * len(trials)
        while queue and allowance > 0:
            _, at = heapq.heappop(queue)
            # Priorities only fall, so a stale one that still leads when worked out afresh is the best.
            if queue and (fresh := priority(at)) > queue[0][0]:
                heapq.heappush(queue, (fresh, at))
                continue
            allowance -= costs[at]
            self.seen.update(pairs[at])
            yield trials[at]
