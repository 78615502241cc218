"""Which sample makes a safe bound, and how many items survive it.

Positions are sampled at random, one from each of equal strata, and ties are split by index. So the number of
survivors has the same tail bounds for every input: those of a binomial, by Chernoff's inequality.
"""

import bisect
import math
from typing import NamedTuple


class Estimate(NamedTuple):
    samples: int
    rank: int  # of the sample that becomes the bound
    slack: int  # how many ranks further the bound may lie, which saves a round of narrowing
    likely: int  # survivors
    most: int  # survivors, but for the risk


def estimate(n: int, k: int, samples: int, risk: float, groups: int | None = None) -> Estimate | None:
    """`risk` bounds the chance of too few survivors, and that of too many. None if no sample is safe.

    With `groups`, only the best sample of each of that many groups is ranked.
    """
    surprise = -math.log(risk) / samples
    ranks = range(math.ceil(samples * k / n), samples + 1)
    rank = ranks.start + bisect.bisect_left(ranks, surprise, key=lambda r: _divergence(r / samples, k / n))
    slack = rank // 16
    passing: float = rank + slack + 1
    if groups is not None and groups < samples:
        if 4 * passing > groups:
            return None
        # Some groups hold several samples that pass.
        passing = -groups * math.log1p(-passing / groups) + 3 * passing / math.sqrt(groups)
    if passing >= samples:
        return None
    counts = range(math.ceil(n * passing / samples), n)
    most = counts.start + bisect.bisect_left(counts, surprise, key=lambda m: _divergence(passing / samples, m / n))
    return Estimate(samples, rank, slack, counts.start, most)


def _divergence(seen: float, expected: float) -> float:
    """Kullback-Leibler, between two coins."""
    sides = ((seen, expected), (1 - seen, 1 - expected))
    return sum(p * math.log(p / q) if q else math.inf for p, q in sides if p > 0)
