"""Decides a case from its replicates. Each gives one number: the log of the candidate's time over the baseline's."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scipy.special import stdtrit

from bakeoff.harness.gate.comparison import Verdict

# The chance, over all the cases together, that one at the threshold becomes a suspect.
RISK = 0.05
# The chance, at one look, that a case at the threshold passes. A gate passes only if every case does, so this
# needs no correction for their number.
PASSING_RISK = 0.025
FEWEST_REPLICATES, _FEWEST_CONFIRMING = 4, 3
# A case that is surely no slower gets up to this many replicates to show that it is faster.
_MOST_FOR_A_GAIN = 8
# One replicate in this many is trimmed from each end: a busy machine spoils a process now and then.
_TRIM_ONE_IN = 6
# A GPU's clock ticks coarsely, so a few replicates can agree more closely than the next one would.
_LEAST_DEVIATION = 0.003


class Estimate(NamedTuple):
    mean: float
    error: float
    freedom: float

    def margin(self, risk: float) -> float:
        """One-sided."""
        return self.error * float(stdtrit(self.freedom, 1 - risk))

    def above(self, limit: float, risk: float) -> bool:
        return self.mean - self.margin(risk) > limit

    def below(self, limit: float, risk: float) -> bool:
        return self.mean + self.margin(risk) < limit

    def as_ratios(self) -> tuple[float, float, float]:
        margin = min(self.margin(0.025), 10)
        return math.exp(self.mean), math.exp(self.mean - margin), math.exp(self.mean + margin)


def estimate(logs: Sequence[float]) -> Estimate:
    """The trimmed mean, with Tukey and McLaughlin's standard error. It takes two values or more."""
    ordered, cut = sorted(logs), len(logs) // _TRIM_ONE_IN
    kept = ordered[cut : len(logs) - cut]
    deviation = max(statistics.stdev([kept[0]] * cut + kept + [kept[-1]] * cut), _LEAST_DEVIATION)
    return Estimate(statistics.fmean(kept), deviation * math.sqrt(len(logs)) / len(kept), len(kept) - 1)


def at_one_look(found: Estimate, limit: float, cases: int) -> Verdict:
    """`limit` is the log of the ratio that the threshold allows."""
    if found.above(limit, RISK / cases):
        return Verdict.REGRESSED
    if found.below(-limit, RISK / cases):
        return Verdict.IMPROVED
    return Verdict.SAME if found.below(limit, PASSING_RISK) else Verdict.UNDECIDED


@dataclass
class Evidence:
    """A suspect regresses only if further replicates, taken alone, are over the threshold too."""

    limit: float
    cases: int
    logs: list[float] = field(default_factory=list)
    verdict: Verdict = Verdict.UNDECIDED
    wants_more: bool = True
    _suspect_since: int | None = None

    @property
    def is_suspect(self) -> bool:
        return self._suspect_since is not None

    @property
    def awaits_rerun(self) -> bool:
        return self._suspect_since is not None and len(self.logs) < self._suspect_since + _FEWEST_CONFIRMING

    def add(self, log: float) -> None:
        self.logs.append(log)
        if len(self.logs) < FEWEST_REPLICATES or self.awaits_rerun:
            return
        if self._suspect_since is not None:
            rerun = estimate(self.logs[self._suspect_since :])
            if rerun.above(self.limit, RISK):
                self.verdict, self.wants_more = Verdict.REGRESSED, False
            elif rerun.below(self.limit, PASSING_RISK):
                self._suspect_since = None
            return
        found = estimate(self.logs)
        verdict = at_one_look(found, self.limit, self.cases)
        if verdict == Verdict.REGRESSED:
            self.verdict, self._suspect_since = Verdict.UNDECIDED, len(self.logs)
            return
        may_be_a_gain = verdict == Verdict.SAME and found.mean < -self.limit and len(self.logs) < _MOST_FOR_A_GAIN
        self.verdict, self.wants_more = verdict, verdict == Verdict.UNDECIDED or may_be_a_gain
