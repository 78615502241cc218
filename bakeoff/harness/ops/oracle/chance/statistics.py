"""Statistics of a pair of calls, on which a variant and the reference agree if they have one distribution.

Any function of a pair would be sound. These are chosen to show the faults that random kernels have. They start from
each element's rank among the reference's own draws of it, so that all elements can be pooled.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

# For each result, its elements in each of several calls. Last come each call's inner products.
Draws = list[Tensor]

# A smaller shift passes: as a share of a score's standard deviation, of the outcomes, and as a correlation.
_LEAST_SHIFT, _LEAST_SHARE, _LEAST_CORRELATION = 0.01, 0.002, 0.02
# A relation between the inner products may be off by this share of their spread.
_RELATION_SLACK = 0.05
# The tail of ordinary rounding noise passes the tolerance now and then, but not this many times over.
_FAR_IN_TOLERANCES = 4


class Fault(IntEnum):
    """Where several show, the first is named."""

    REPEATED = 0
    UNSEEN = 1
    UNRELATED = 2
    BIASED = 3
    SHARED = 4
    SPREAD = 5


class Ranks(NamedTuple):
    """Each is calls by elements."""

    rank: Tensor  # from -1/2 to 1/2
    is_unseen: Tensor  # whether none of the reference's draws was near


@dataclass
class Feature:
    """Numbers that are read from one result. `sign` is -1 where they fall as the random number grows, else 1."""

    name: str  # of the result
    read: Callable[[Draws], Tensor]
    training: Draws
    place_of: Callable[[int], list[int]]  # an element's, in the result
    columns: int
    tolerance: Tensor | float = 0  # values this close count as one outcome
    error: Tensor | float = 0  # of rounding
    sign: Tensor | None = None
    subject: str = "its values"
    is_a_label: bool = False  # such as an index, which may differ at ties. It serves only to show shared randomness.

    @cached_property
    def _sorted(self) -> Tensor:
        return self.read(self.training).T.sort().values.contiguous()

    @cached_property
    def is_judged(self) -> Tensor:
        return self._sorted.isfinite().all(1)

    @cached_property
    def blur(self) -> Tensor:
        """How far rounding moves each element's mean rank."""
        up, down = (self._ranked(self.read(self.training) + way * self.error).rank for way in (1, -1))
        return (up - down).mean(0) / 2

    def unsteady(self, exact: Draws, noisy: Draws) -> Tensor:
        """For each element, the share of draws that rounding noise turns into other outcomes, as where terms cancel.

        It is 0 for integers. Noise only changes which of them is drawn.
        """
        is_moved = (self.read(exact) - self.read(noisy)).abs() > _FAR_IN_TOLERANCES * self.tolerance
        return (is_moved & self.is_judged).float().mean(0) * bool(torch.as_tensor(self.tolerance).any())

    def ranks(self, draws: Draws) -> Ranks:
        if not self.is_a_label:
            return self._ranked(self.read(draws))
        is_higher = _changes(self.read(draws)).sign().float() / 4  # than in the other call of the pair
        rank = torch.stack([is_higher, -is_higher], 1).flatten(0, 1)
        return Ranks(rank, rank * 0)

    def _ranked(self, values: Tensor) -> Ranks:
        values = values.nan_to_num(torch.inf, torch.inf, -torch.inf)
        below = torch.searchsorted(self._sorted, (values - self.tolerance).T.contiguous()).T
        up_to = torch.searchsorted(self._sorted, (values + self.tolerance).T.contiguous(), right=True).T
        rank = ((below + up_to).float() / (2 * self._sorted.shape[1]) - 0.5) * self.is_judged
        return Ranks(rank, ((below == up_to) & self.is_judged).float())


class Statistic(NamedTuple):
    fault: Fault
    feature: Feature
    of: Callable[[Sequence[Ranks], Draws], Tensor]  # from each feature's ranks, a number for each pair of calls
    margin: float
    where: str = ""
    weights: Tensor | None = None  # the share of each element, if it is a mean over them


def statistics_of(features: Sequence[Feature], training: Draws, pilot: Draws, roundoff: float) -> list[Statistic]:
    """`pilot` are draws of the variant, which suggest where to look. They are not used again."""
    ours, theirs = ([feature.ranks(draws) for feature in features] for draws in (training, pilot))
    found: list[Statistic] = []
    for at, feature in enumerate(features):
        found += () if feature.is_a_label else _of_elements(at, feature, ours[at], theirs[at], roundoff)
        found += _of_neighbours(at, feature, ours[at], theirs[at])
    for (a, one), (b, other) in combinations(enumerate(features), 2):
        if one.name != other.name and ours[a].rank.shape == ours[b].rank.shape:
            found.append(_of_two_results(a, b, features, ours))
    return [*found, *_of_inner_products(features[0], training[-1])]


def _pairs(scores: Tensor) -> Tensor:
    return (scores[0::2] + scores[1::2]) / 2


def _changes(scores: Tensor) -> Tensor:
    """From one call to the next. Whatever an element's distribution is, their mean is 0."""
    return scores[0::2] - scores[1::2]


def _variance(scores: Tensor) -> Tensor:
    """Of each element. `var` takes ten times as long over so short an axis."""
    return (scores - scores.mean(0)).square().mean(0)


def _correlation(a: Tensor, b: Tensor) -> Tensor:
    return ((a * b).sum(1) / (a.square().sum(1) * b.square().sum(1)).sqrt()).nan_to_num(0, 0, 0)


def _of_elements(at: int, feature: Feature, ours: Ranks, theirs: Ranks, roundoff: float) -> Iterator[Statistic]:
    def mean(fault: Fault, score: Callable[[Ranks], Tensor], weights: Tensor, least: float) -> Statistic:
        weights = weights / weights.abs().sum().clamp(min=1e-9)
        margin = max(_LEAST_SHIFT * float(_variance(score(ours)).sqrt() @ weights.abs()), least)
        margin += float(feature.blur @ weights.abs())
        return Statistic(fault, feature, lambda ranks, _: _pairs(score(ranks[at])) @ weights, margin, "", weights.abs())

    def rank(ranks: Ranks) -> Tensor:
        return ranks.rank

    every, least = torch.ones_like(ours.rank[0]), max(roundoff / 2, _LEAST_SHARE / 10)
    shifts = theirs.rank.mean(0)
    strengths = shifts.abs() / (_variance(ours.rank) + _variance(theirs.rank) + 0.01).sqrt()
    strongest = shifts.sign() * (strengths >= 0.9 * strengths.max())
    sign = (every if feature.sign is None else feature.sign).view(-1, feature.columns)
    means = [(shifts.view_as(sign) * sign).mean(axis, keepdim=True).abs() for axis in (0, 1) if min(sign.shape) > 1]
    oddest_lines = [(sign * (one >= 0.9 * one.max())).flatten() for one in means]  # as at the end of a row
    yield mean(Fault.UNSEEN, lambda ranks: ranks.is_unseen, every, _LEAST_SHARE)
    for weights in [every, *[feature.sign] * (feature.sign is not None), shifts, strongest, *oddest_lines]:
        yield mean(Fault.BIASED, rank, every if weights is None else weights, least)
    yield mean(Fault.BIASED, lambda ranks: (ranks.rank.abs() == 0.5).float(), every, _LEAST_SHARE)
    yield mean(Fault.SPREAD, lambda ranks: ranks.rank.square(), every, least)


def _of_neighbours(at: int, feature: Feature, ours: Ranks, theirs: Ranks) -> Iterator[Statistic]:
    """Whether calls, or the elements of one call, share their random numbers."""
    elements = ours.rank.shape[1]

    def changes(ranks: Ranks) -> Tensor:
        return _changes(ranks.rank) * (1 if feature.sign is None else feature.sign)

    def together(ranks: Sequence[Ranks], _: Draws) -> Tensor:
        own = changes(ranks[at])
        return (own.sum(1).square() / own.square().sum(1)).nan_to_num(1).log1p()

    def at_the_lag(ranks: Sequence[Ranks], _: Draws) -> Tensor:
        own = changes(ranks[at])
        return _correlation(own[:, lag:], own[:, :-lag])

    yield Statistic(
        Fault.REPEATED, feature, lambda ranks, _: (changes(ranks[at]) == 0).all(1).float(), _LEAST_CORRELATION
    )
    if elements > 1:
        excess = _autocorrelation(changes(theirs)) - _autocorrelation(changes(ours))
        lag = int((excess.abs() / torch.arange(elements, 0, -1, device=excess.device).sqrt())[1:].argmax()) + 1
        yield Statistic(Fault.SHARED, feature, at_the_lag, _LEAST_CORRELATION, f"{lag:,} apart")
        yield Statistic(Fault.SHARED, feature, together, _LEAST_CORRELATION)


def _autocorrelation(rows: Tensor) -> Tensor:
    """The mean over the rows of the sum of products at each lag."""
    length = rows.shape[1]
    padded = 1 << (2 * length - 1).bit_length()
    return torch.fft.irfft(torch.fft.rfft(rows, padded).abs().square().mean(0), padded)[:length]


def _of_two_results(a: int, b: int, features: Sequence[Feature], ours: Sequence[Ranks]) -> Statistic:
    """Whether two results of one shape, such as an output and a gradient, come from the same draw."""
    sign = (ours[a].rank * ours[b].rank).sum(0).sign()

    def of(ranks: Sequence[Ranks], _: Draws) -> Tensor:
        return _correlation(_changes(ranks[a].rank) * sign, _changes(ranks[b].rank))

    return Statistic(Fault.UNRELATED, features[b], of, _LEAST_CORRELATION, features[a].name)


def _of_inner_products(feature: Feature, products: Tensor) -> Iterator[Statistic]:
    """Of each output with its incoming gradient, and of each gradient with its input.

    For most ops some sum of them is the same in every draw, as long as both passes use the same random numbers.
    """
    centre = products.mean(0)
    if products.shape[1] < 2 or not (centred := products - centre).any():
        return
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    slack = _RELATION_SLACK**2 * variances.sum()
    if (fixed := directions[:, variances < slack]).numel():

        def of(_: Sequence[Ranks], draws: Draws) -> Tensor:
            return _pairs((((draws[-1] - centre) @ fixed).square().sum(1) / slack / 16).clamp(max=1)).float()

        yield Statistic(Fault.UNRELATED, feature, of, 0.1, "the gradients")
