"""A test of whether a variant's calls have the reference's distribution, which asks for more only while it has to.

Each statistic's difference between a pair of the variant's calls and a pair of the reference's is symmetric about 0 if
the two agree. The sum of such differences, over the root of the sum of their squares, then exceeds t with a probability
of at most exp(-t^2 / 2). That holds whatever the distribution is, and however a call's elements are related.
"""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from bakeoff.harness.common import Failure, Kind, WrongResult
from bakeoff.harness.ops.oracle.chance.statistics import Draws, Fault, Feature, statistics_of
from bakeoff.harness.ops.oracle.tolerance import MARGIN

Batches = list[tuple[Draws, Draws]]  # the variant's, and the reference's

# With 100 statistics, two sides and six looks, a false alarm has a probability under 3e-8.
_CERTAIN = 7.0
# The draws double from look to look. A statistic is given up unless its Student's t has reached this at each.
_PROMISING = (2.0, 2.5, 3.2, 4.0, 5.0, _CERTAIN)
_NOTABLE = 5.0  # among the statistics that reach this, the most telling fault is named
# If rounding were the cause of a difference, it would change about this many outcomes in the runs that look for that.
_COUPLED_EVENTS = 16
_BEYOND_CHANCE = 3.5  # standard errors


@dataclass
class SequentialTest:
    """`reference(calls, seed)` draws from the reference, and `valid_runs` do so exactly and with rounding noise."""

    reference: Callable[[int, int], Draws]
    valid_runs: Sequence[Callable[[int, int], Draws | None]]
    features_of: Callable[[Draws], list[Feature]]
    calls: int  # in one batch
    roundoff: float

    def run(self) -> Generator[int, Draws, None]:
        """Yields how many calls of the variant it needs next, and is sent their draws. Raises WrongResult."""
        self._seeds = count()
        training = self.reference(self.calls, next(self._seeds))
        if not (features := self.features_of(training)):
            return
        self._features = features
        self._statistics = statistics_of(features, training, (yield self.calls // 2), self.roundoff)
        margins = torch.tensor([statistic.margin for statistic in self._statistics])
        theirs, ours, is_open = list[Tensor](), list[Tensor](), torch.ones_like(margins, dtype=torch.bool)
        batches: Batches = []
        for look, wanted in enumerate(_PROMISING):
            while len(theirs) < 2**look:
                draws, own = (yield self.calls), self.reference(self.calls, next(self._seeds))
                batches.append((draws, own))
                theirs.append(self._values(draws))
                ours.append(self._values(own))
            differences = torch.cat(theirs) - torch.cat(ours)
            strengths = _strengths(differences, margins)
            is_open &= _as_students(strengths, len(differences)) >= wanted
            if (is_certain := is_open & (strengths >= _CERTAIN)).any():
                strengths = (
                    _strengths(differences, margins + self._rounding(differences, torch.cat(ours), is_certain))
                    * is_open
                )
                if strengths.max() >= _CERTAIN:
                    raise WrongResult(self._failure(strengths, torch.cat(theirs), torch.cat(ours), batches))
                is_open &= _as_students(strengths, len(differences)) >= wanted
            if not is_open.any():
                return

    def _values(self, draws: Draws) -> Tensor:
        """Pairs of calls by statistics."""
        ranks = [feature.ranks(draws) for feature in self._features]
        return torch.stack([statistic.of(ranks, draws) for statistic in self._statistics], 1).double().cpu()

    def _rounding(self, differences: Tensor, ours: Tensor, is_certain: Tensor) -> Tensor:
        """How far rounding moves each statistic, as at the edge of a top-p.

        The exact run and the noisy ones share their random numbers. The reference's own rounding shows only where it
        stands out from chance.
        """
        weights = torch.tensor([1 if one.weights is None else float(one.weights.max()) for one in self._statistics])
        needed = (_COUPLED_EVENTS * weights / differences.mean(0).abs()).clamp(max=len(differences) / 2)
        calls, seed = 2 * math.ceil(max(float(needed[is_certain].max()), _COUPLED_EVENTS) / 2), next(self._seeds)
        draws = [found for run in self.valid_runs if (found := run(calls, seed))]
        if len(draws) < len(self.valid_runs):
            return torch.zeros(())
        runs = list(map(self._values, draws))
        exact, *noisy = (run.mean(0) for run in runs)
        chance = _BEYOND_CHANCE * torch.maximum(ours.std(0), runs[0].std(0)) * (1 / len(ours) + 2 / calls) ** 0.5
        own = (ours.mean(0) - exact).abs()
        shifts = [own * (own > chance), self._unsteady(*draws), *((one - exact).abs() for one in noisy)]
        return MARGIN * torch.stack(shifts).amax(0)

    def _unsteady(self, exact: Draws, *noisy: Draws) -> Tensor:
        """How far each statistic may move, if the outcomes that rounding can change were changed in the worst way."""
        shares = {id(f): torch.stack([f.unsteady(exact, one) for one in noisy]).amax(0) for f in self._features}
        of_any = max(float(share.mean()) for share in shares.values()) ** 0.5
        moves = (of_any if s.weights is None else float(shares[id(s.feature)] @ s.weights) for s in self._statistics)
        return torch.tensor(list(moves), dtype=torch.float64)

    def _failure(self, strengths: Tensor, theirs: Tensor, ours: Tensor, batches: Batches) -> Failure:
        def fault_of(at: int) -> Fault:
            fault = self._statistics[at].fault
            is_repeated, is_unseen = theirs[:, at].mean() > 0.9, ours[:, at].mean() < theirs[:, at].mean() / 100
            is_as_named = {Fault.REPEATED: is_repeated, Fault.UNSEEN: is_unseen}.get(fault, True)
            return fault if is_as_named else Fault.SPREAD

        notable = (strengths >= _NOTABLE).nonzero().flatten().tolist()
        at = min(notable, key=lambda at: (fault_of(at), -strengths[at]))
        statistic, name = self._statistics[at], self._statistics[at].feature.name
        got, expected, calls = float(theirs[:, at].mean()), float(ours[:, at].mean()), f"{2 * len(theirs):,} calls"
        correlation = f"their correlation is {got:.2f} over {calls}, and the reference's {expected:.2f}"
        match fault_of(at):
            case Fault.REPEATED:
                rule, details = f"{name} has the same draw on every call", "the reference draws anew each time"
            case Fault.UNSEEN:
                rule, details = f"{name} has outcomes that the reference never gave", f"{got:.1%} of those in {calls}"
            case Fault.UNRELATED:
                rule = f"{statistic.where} and {name} come from different draws"
                details = correlation if statistic.margin < 0.1 else f"they disagree over {calls}"
            case Fault.SHARED:
                rule = f"elements of {name} share their random numbers" if abs(got) > abs(expected) else ""
                rule = rule or f"elements of {name} draw apart, where the reference draws once"
                details = f"for those {statistic.where}, {correlation}" if statistic.where else f"as {calls} show"
            case _:
                rule = f"{name} is not distributed as the reference's is"
                details = _plainest_difference(statistic.feature, batches) or f"as {calls} show"
        return Failure(Kind.DISTRIBUTION, rule, details, name)


def _strengths(differences: Tensor, margins: Tensor) -> Tensor:
    """For each statistic, the t of the module's bound. A margin that is taken off first can only lower it."""
    beyond = differences * differences.sum(0).sign() - margins
    return (beyond.sum(0) / beyond.square().sum(0).sqrt()).nan_to_num(0, 0, 0)


def _as_students(strengths: Tensor, pairs: int) -> Tensor:
    """Student's t, which unlike those is not held down by a small number of pairs."""
    return strengths * ((pairs - 1) / (pairs - strengths.square()).clamp(min=1e-9)).sqrt()


def _plainest_difference(feature: Feature, batches: Batches) -> str:
    """A figure that a user can check: of all the elements if that differs clearly, and else of the oddest one."""
    theirs, ours = (
        torch.cat(list(map(feature.read, side))).where(feature.is_judged, 0) for side in zip(*batches, strict=True)
    )
    rounding = torch.as_tensor(feature.tolerance).double().mean()
    measures: dict[str, tuple[Callable[[Tensor], Tensor], Tensor | float]] = {
        "share of zeros": (lambda x: (x == 0).double(), 0),
        "mean": (lambda x: x, rounding),
        "mean size": (torch.abs, rounding),
        "variance": (lambda x: (x - x.mean(0)).square(), rounding.square()),
    }
    for what, (measure, least) in measures.items():
        a, b = (measure(x[:, feature.is_judged]).mean(1) for x in (theirs, ours))
        if _strengths(a - b, torch.as_tensor(least)) > _NOTABLE:
            return f"the {what} of {feature.subject} is {a.mean():.5g}, and the reference's {b.mean():.5g}"
    strengths = _strengths(theirs - ours, torch.as_tensor(feature.tolerance))
    if strengths.max() < _NOTABLE:
        return ""
    at = int(strengths.argmax())
    got, expected = theirs[:, at].mean(), ours[:, at].mean()
    return f"at {feature.place_of(at)} the mean of {feature.subject} is {got:.5g}, and the reference's {expected:.5g}"
