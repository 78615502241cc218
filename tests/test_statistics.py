import random

import pytest

from bakeoff.harness.measure.timing.statistics import estimate


@pytest.mark.parametrize(("count", "low", "high"), [(3, 1, 3), (6, 1, 6), (9, 2, 8), (20, 6, 15), (100, 40, 61)])
def test_the_interval_has_the_textbook_ranks(count, low, high):
    assert estimate(range(count, 0, -1)) == ((count + 1) / 2, low, high)


def test_the_interval_covers_the_median_of_skewed_times():
    rng = random.Random(0)
    found = [estimate([rng.lognormvariate(0, 1) for _ in range(17)]) for _ in range(2000)]
    assert 0.94 <= sum(one.low <= 1 <= one.high for one in found) / len(found) <= 0.97
