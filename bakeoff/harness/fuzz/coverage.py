"""Spends the budget on the trials that combine two features as no earlier trial did."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from bakeoff.harness.core import Signature
from bakeoff.harness.core.layouts import step_names
from bakeoff.harness.core.trial import Trial

Pair = tuple[str, str]

# Costs are in empty trials. One up to this cost always runs: choosing would save less than drawing it took.
_CHEAP = 2.0
# The cost allowed to dearer ones, for each trial drawn.
_ALLOWANCE = 2.0


def features(trial: Trial, op: Signature) -> list[str]:
    case = trial.case
    found = [
        f"dtype {case.dtype}",
        f"values {case.values}",
        *(f"layout {name}" for name in step_names(case.layout)),
        f"rank {len(case.shape)}",
        f"dim {'last' if case.dim == len(case.shape) - 1 else 'inner' if case.dim else 'first'}",
        f"n near {_magnitude(case.n, 1)}",
        f"n {_edge(case.n)}",
        f"rows near {_magnitude(case.rows, 4)}",
        f"calls {min(trial.calls, 3)}",
        f"before {bool(trial.before)}",
        f"swap {trial.swap}",
    ]
    for arg in op.args:
        value = getattr(case, arg.name)
        kind = value if not arg.is_count else "all" if value == case.n else _magnitude(value, 3)
        found.append(f"{arg.name} {kind}")
    return found


def _magnitude(size: int, bits: int) -> int:
    return size if size < 2 else 2 + (size.bit_length() - 1) // bits


def _edge(n: int) -> str:
    edges = {"a power of two": n, "above a power of two": n - 1, "below a power of two": n + 1}
    return next((name for name, power in edges.items() if power.bit_count() == 1), "odd" if n % 2 else "even")


class Coverage:
    """`unit` is the work that takes as long as the fixed cost of a trial."""

    def __init__(self, op: Signature, unit: int) -> None:
        self.op, self.unit = op, unit
        self.seen: Counter[Pair] = Counter()

    def choose(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """The cheap ones; then the others greedily, by rarity for the cost, until the allowance is spent."""
        pairs = [list(itertools.combinations(features(trial, self.op), 2)) for trial in trials]
        costs = [1 + (trial.calls - 1) / 2 + trial.work / self.unit for trial in trials]

        def priority(at: int) -> float:
            return -sum(1 / (1 + self.seen[pair]) ** 2 for pair in pairs[at]) / costs[at] ** 0.5

        for at in (at for at, cost in enumerate(costs) if cost <= _CHEAP):
            self.seen.update(pairs[at])
            yield trials[at]
        queue = sorted((priority(at), at) for at, cost in enumerate(costs) if cost > _CHEAP)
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
