"""The mean of a log ratio of times, with its error, and the risks at which it is tested."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import stdtrit

# The chance that a case at the threshold passes. A gate passes only if every case does, so this needs no
# correction for their number.
PASSING_RISK = 0.025
# The chance, over all the cases together, that one at the threshold regresses.
FAILING_RISK = 0.025
# The log of the factor by which a disturbance may have moved a ratio, always the same way.
NOISE_ALLOWANCE = math.log(2)
# A normal distribution's standard deviation, over its median absolute deviation.
DEVIATIONS_PER_MEDIAN = 1.4826
# One replicate in this many is trimmed from each end: a busy machine spoils a process now and then.
_TRIM_ONE_IN = 6
# A GPU's clock ticks coarsely, so a few replicates can agree more closely than the next one would.
_LEAST_DEVIATION = 0.003


class MeanEstimate(NamedTuple):
    mean: float
    error: float
    freedom: float
    allowance: float = 0  # for a bias, which more replicates would not shrink

    def margin(self, risk: float) -> float:
        """The width of a one-sided confidence bound."""
        return self.error * float(stdtrit(self.freedom, 1 - risk)) + self.allowance

    def above(self, limit: float, risk: float) -> bool:
        return self.mean - self.margin(risk) > limit

    def below(self, limit: float, risk: float) -> bool:
        return self.mean + self.margin(risk) < limit

    def as_ratios(self, share: float = 1) -> tuple[float, float, float]:
        margin = min(self.margin(PASSING_RISK * share), 10)
        return math.exp(self.mean), math.exp(self.mean - margin), math.exp(self.mean + margin)


def estimate(logs: Sequence[float], allowance: float = 0) -> MeanEstimate:
    """The trimmed mean, with Tukey and McLaughlin's standard error. It takes two values or more."""
    ordered, cut = sorted(logs), len(logs) // _TRIM_ONE_IN
    kept = ordered[cut : len(logs) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = statistics.fmean(winsorized)
    variance = sum((log - centre) ** 2 for log in winsorized) / (len(kept) - 1)
    error = max(math.sqrt(variance), _LEAST_DEVIATION) / math.sqrt(len(kept))
    return MeanEstimate(statistics.fmean(kept), error, len(kept) - 1, allowance)
