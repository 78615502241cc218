"""Decides a case from its replicates. Each gives one number: the log of the candidate's time over the baseline's.

The test is sequential. Each risk is spent over the looks, in shares that add up to 1 however many looks there are.
"""

import math
from dataclasses import dataclass, field

from bakeoff.harness.gate.comparison import Verdict
from bakeoff.harness.runs.estimates import FAILING_RISK, PASSING_RISK, MeanEstimate, estimate

# FAILING_RISK is the product of two: that a case becomes a suspect, and that fresh replicates confirm it.
_SUSPECT_RISK = 0.2
_CONFIRMING_RISK = FAILING_RISK / _SUSPECT_RISK
# The chance, over all the cases together, of reporting a gain that is not real.
_IMPROVING_RISK = 0.05
FEWEST_REPLICATES, _FEWEST_CONFIRMING = 4, 3
# A case that is surely no slower gets up to this many replicates to show that it is faster.
_MOST_FOR_A_GAIN = 8


def at_one_look(found: MeanEstimate, limit: float, cases: int) -> Verdict:
    """The verdict on a case that is tested only once. `limit` is the log of the ratio that the threshold allows."""
    if found.above(limit, FAILING_RISK / cases):
        return Verdict.REGRESSED
    if not found.below(limit, PASSING_RISK):
        return Verdict.UNDECIDED
    return Verdict.IMPROVED if found.below(-limit, _IMPROVING_RISK / cases) else Verdict.SAME


def _share(count: int, first: int, *, is_last: bool) -> float:
    """The share of a risk for the look at `count` replicates, if the first look was at `first`.

    The last look takes what is left.
    """
    left = (first - 1) / (count - 1)
    return left if is_last else left / count


@dataclass
class Evidence:
    """A suspect regresses only if further replicates, taken alone, are over the threshold too."""

    limit: float
    cases: int
    allowance: float = 0
    logs: list[float] = field(default_factory=list)
    verdict: Verdict = Verdict.UNDECIDED
    wants_more: bool = True
    _suspect_since: int | None = None
    _latest_share: float = 1
    _is_overdue: bool = False  # a suspect after its last look, with no risk left to pass on

    @property
    def is_suspect(self) -> bool:
        return self._suspect_since is not None

    @property
    def awaits_rerun(self) -> bool:
        is_early = self._suspect_since is not None and len(self.logs) < self._suspect_since + _FEWEST_CONFIRMING
        return is_early and self.wants_more

    @property
    def ratios(self) -> tuple[float, float, float]:
        """The ratio and an interval. With a chance of 95%, the intervals of all the looks hold the true ratio."""
        if len(self.logs) < 2:
            return math.nan, math.nan, math.nan
        return estimate(self.logs, self.allowance).as_ratios(self._latest_share)

    def add(self, log: float) -> None:
        if self.wants_more:
            self.logs.append(log)
            self._look(is_last=False)

    def conclude(self) -> None:
        """Time is up, so use the risk that is left.

        After that, only a new suspect needs more replicates, to confirm it.
        """
        if self.wants_more and not self.awaits_rerun:
            self._look(is_last=True)
            self.wants_more = self.awaits_rerun

    def _look(self, *, is_last: bool) -> None:
        count = len(self.logs)
        if count < FEWEST_REPLICATES:
            return
        found, share = estimate(self.logs, self.allowance), _share(count, FEWEST_REPLICATES, is_last=is_last)
        self._latest_share = share
        if self.verdict == Verdict.SAME or (not self._is_overdue and found.below(self.limit, PASSING_RISK * share)):
            is_gain = found.below(-self.limit, _IMPROVING_RISK / self.cases * share)
            self.verdict = Verdict.IMPROVED if is_gain else Verdict.SAME
            self.wants_more = not is_gain and found.mean + self.allowance < -self.limit and count < _MOST_FOR_A_GAIN
            self._suspect_since = None
        elif self._suspect_since is None:
            if found.above(self.limit, _SUSPECT_RISK / self.cases * share):
                self._suspect_since, self._is_overdue = count, is_last
        elif not self.awaits_rerun:
            rerun = self.logs[self._suspect_since :]
            risk = _CONFIRMING_RISK * _share(len(rerun), _FEWEST_CONFIRMING, is_last=is_last)
            if estimate(rerun, self.allowance).above(self.limit, risk):
                self.verdict, self.wants_more = Verdict.REGRESSED, False
