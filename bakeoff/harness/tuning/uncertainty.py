"""Which unmeasured cases a table would learn most from: those where its choice is both uncertain and costly."""

from collections.abc import Sequence

import numpy as np

from bakeoff.harness.core import Case
from bakeoff.harness.fitting.costs import Array, Costs
from bakeoff.harness.fitting.features import Features
from bakeoff.harness.fitting.growth import Grower
from bakeoff.harness.fitting.learning import Learner, understudies
from bakeoff.harness.rules.conditions import holds
from bakeoff.harness.rules.facts import call_facts

_COMMITTEE, _NEIGHBOURS = 6, 4
# A variant that fails nearby is as bad as one this much slower, in log terms.
_MOST_LOSS = 3.0
# More measured cases than this would make choosing cost more than measuring.
_MOST_MEASURED = 3000


def expected_regret(learner: Learner, costs: Costs, candidates: Sequence[Case], rng: np.random.Generator) -> Array:
    """For each candidate, the mean log regret of the picks of trees fitted to resampled measurements.

    What each variant would cost there is taken from the nearest measured cases.
    """
    costs = costs.take(np.sort(rng.permutation(len(costs.cases))[:_MOST_MEASURED]))
    stand_ins = understudies(costs)
    loss, features = costs.loss(stand_ins), Features(learner.op, costs.known)
    known = list(map(call_facts(learner.op).of_case, candidates))
    values = features.of(known)
    supported = np.array([[bool(holds(entry.limits, one)) for entry in learner.variants.values()] for one in known])

    guess = _from_neighbours(features.values, np.where(costs.supported, np.minimum(loss, _MOST_LOSS), np.nan), values)
    otherwise = guess[:, 0]
    for column in reversed(stand_ins):
        otherwise = np.where(supported[:, column], guess[:, column], otherwise)
    guess = np.where(supported, guess, otherwise[:, None])

    picked = []
    for _ in range(_COMMITTEE):
        weights = rng.exponential(size=len(loss))
        root = Grower(features, features.values, loss * weights[:, None]).grow(learner.most_leaves, cycles=1)
        picked.append(guess[np.arange(len(values)), root.picks(values)])
    return np.mean(picked, axis=0) - guess.min(axis=1)


def _from_neighbours(measured: Array, loss: Array, values: Array) -> Array:
    """Each variant's mean loss on the nearest cases that it takes. Distance is in the logs of the features."""
    here, there = (np.log(np.where(points > 0, points, 0.5)) for points in (values, measured))
    distances = (here**2).sum(axis=1)[:, None] - 2 * here @ there.T + (there**2).sum(axis=1)
    guess = np.zeros((len(values), loss.shape[1]))
    for column, own in enumerate(loss.T):
        if len(taken := np.flatnonzero(~np.isnan(own))):
            nearest = np.argpartition(distances[:, taken], min(_NEIGHBOURS, len(taken)) - 1)[:, :_NEIGHBOURS]
            guess[:, column] = own[taken[nearest]].mean(axis=1)
    return guess
