"""Spends the budget on the trials that combine two features as no earlier trial did."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from bakeoff.harness.fuzz.spaces import Space
from bakeoff.harness.ops import Trial

Pair = tuple[str, str]

# Costs are in empty trials. This much is allowed to the trials above a space's `cheap`, for each trial drawn.
_ALLOWANCE = 2.0


def features(trial: Trial, space: Space) -> list[str]:
    calls = [f"calls {min(trial.calls, 3)}", f"before {bool(trial.before)}", f"swap {trial.swap}"]
    return space.features(trial.case) + calls


class Coverage:
    """`unit` is the work that takes as long as the fixed cost of a trial."""

    def __init__(self, space: Space, unit: int) -> None:
        self.space, self.unit = space, unit * space.overhead
        self.seen: Counter[Pair] = Counter()

    def choose(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """The trials to run.

        The cheap ones all run, and the others by their rarity over their cost, until the allowance is spent.
        """
        pairs = [list(itertools.combinations(features(trial, self.space), 2)) for trial in trials]
        costs = [1 + (trial.calls - 1) / 2 + self.space.work(trial) / self.unit for trial in trials]

        def priority(at: int) -> float:
            return -sum(1 / (1 + self.seen[pair]) ** 2 for pair in pairs[at]) / costs[at] ** 0.5

        for at in (at for at, cost in enumerate(costs) if cost <= self.space.cheap):
            self.seen.update(pairs[at])
            yield trials[at]
        queue = sorted((priority(at), at) for at, cost in enumerate(costs) if cost > self.space.cheap)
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
