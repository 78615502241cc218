"""Where a series of log times changes its level, by a step or by a drift.

The series is cut into level stretches by weighted least squares, with a penalty for each cut. A cut is a step if the
two points beside it differ by more than the threshold. Other cuts that follow one another in one direction are a drift.
Either counts only if the levels before and after it pass the gate's test.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bakeoff.harness.runs.estimates import DEVIATIONS_PER_MEDIAN, FAILING_RISK, MeanEstimate

Floats = NDArray[np.float64]
# With this many points, their scatter about their neighbours is measured, and no error is taken to be less.
_FEWEST_FOR_THE_SCATTER = 8
_PENALTY_PER_LOG_POINT = 3


class Change(NamedTuple):
    """It happened after the point `before`, and was complete at `after`."""

    before: int
    after: int
    size: MeanEstimate


@dataclass
class _Series:
    logs: Floats
    errors: Floats
    freedom: float

    def level(self, first: int, last: int) -> tuple[float, float]:
        """The mean of these points, and its error."""
        weights = self.errors[first : last + 1] ** -2
        return float(self.logs[first : last + 1] @ weights / weights.sum()), float(weights.sum() ** -0.5)

    def gap(self, earlier: tuple[int, int], later: tuple[int, int]) -> MeanEstimate:
        (old, old_error), (new, new_error) = self.level(*earlier), self.level(*later)
        return MeanEstimate(new - old, math.hypot(old_error, new_error), self.freedom)

    def cuts(self) -> list[int]:
        """The first point of each stretch but the first. It is the exact optimum, by dynamic programming."""
        count, weights = len(self.logs), self.errors**-2
        total, first, second = (np.concatenate([[0], np.cumsum(weights * self.logs**power)]) for power in range(3))
        best, starts = np.zeros(count + 1), [0]
        for end in range(1, count + 1):
            squares = second[end] - second[:end] - (first[end] - first[:end]) ** 2 / (total[end] - total[:end])
            starts.append(int(np.argmin(costs := best[:end] + squares)))
            best[end] = costs[starts[-1]] + _PENALTY_PER_LOG_POINT * math.log(count)
        found = [count]
        while found[-1]:
            found.append(starts[found[-1]])
        return found[-2:0:-1]


def changes(logs: Floats, errors: Floats, freedom: float, limit: float, series_count: int) -> list[Change]:
    """`errors` are the points' own, with `freedom` degrees in all. The risk is shared among `series_count` series."""
    if len(logs) < 2:
        return []
    series = _Series(logs, np.maximum(errors, max(np.quantile(errors, 0.5, method="lower"), _scatter(logs))), freedom)
    risk = FAILING_RISK / series_count / (len(logs) - 1)

    def is_over(gap: MeanEstimate) -> bool:
        return gap.above(limit, risk) or gap.below(-limit, risk)

    edges = [0, *series.cuts(), len(logs)]

    def kind(at: int) -> tuple[int, float]:
        """Cuts of one kind join up. A step is of a kind of its own."""
        start, cut, end = edges[at - 1 : at + 2]
        is_step = is_over(series.gap((cut - 1, cut - 1), (cut, cut)))
        return at * is_step, np.sign(series.gap((start, cut - 1), (cut, end - 1)).mean)

    found = []
    for (is_step, sign), group in itertools.groupby(range(1, len(edges) - 1), kind):
        own = list(group)
        start, before, after, end = edges[own[0] - 1], edges[own[0]] - 1, edges[own[-1]], edges[own[-1] + 1] - 1
        # A drift begins before its first cut, and ends after its last.
        while not is_step and before > start and sign * (logs[before] - series.level(start, before - 1)[0]) > 0:
            before -= 1
        while not is_step and after < end and sign * (series.level(after + 1, end)[0] - logs[after]) > 0:
            after += 1
        if is_over(size := series.gap((start, before), (after, end))):
            found.append(Change(before, after, size))
    return found


def _scatter(logs: Floats) -> float:
    """The standard deviation of a point. Steps and a steady drift leave this estimate as it is."""
    if len(logs) < _FEWEST_FOR_THE_SCATTER:
        return 0
    moves = np.diff(logs)
    return float(DEVIATIONS_PER_MEDIAN * np.median(abs(moves - np.median(moves))) / math.sqrt(2))
