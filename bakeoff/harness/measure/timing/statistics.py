"""The median of raw samples, and an interval for it that assumes no distribution."""

import math
import statistics
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

_CONFIDENCE = 0.95
# A row is noisy if the half-width of its interval is more than this share of its time.
NOISY_SPREAD = 0.25
# No noise explains a gap of this factor between two intervals.
BEYOND_NOISE = 32


class MedianEstimate(NamedTuple):
    median: float
    low: float
    high: float

    @property
    def spread(self) -> float:
        """The interval's half-width, relative to the median."""
        return (self.high - self.low) / (2 * self.median) if self.median > 0 else math.inf


def is_too_wide(median: Any, low: Any, high: Any) -> Any:
    """Whether an interval makes its time noisy. It takes numbers, or columns of them."""
    return high - low > 2 * NOISY_SPREAD * median


def estimate(samples: Sequence[float]) -> MedianEstimate:
    """The interval runs between two order statistics. Under six samples it is their range, short of 95%."""
    ordered = sorted(samples)
    outside = _samples_outside(len(ordered))
    return MedianEstimate(statistics.median(ordered), ordered[outside], ordered[-1 - outside])


@cache
def _samples_outside(count: int) -> int:
    """How many samples may lie beyond each end: the number below the true median is Binomial(count, 1/2)."""
    tail = 0.0
    for below in range(count):
        tail += math.comb(count, below) / 2**count
        if 2 * tail > 1 - _CONFIDENCE:
            return max(below - 1, 0)
    return 0
