"""How good a tree is: its regret, which is the cost of its choice over that of the best variant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bakeoff.harness.dispatch.fitting.costs import Array, Costs
from bakeoff.harness.dispatch.fitting.learning import Learner
from bakeoff.harness.dispatch.tables import Tree
from bakeoff.harness.ops import inputs_of

FOLDS = 5
FEWEST_SHAPES = 2 * FOLDS
# With this many cases in a fold, one fold says enough.
_AMPLE_FOLD = 1000


def picks(tree: Tree, costs: Costs) -> Array:
    """The column of each case's choice. The fallback's column stands in for a variant that has no column."""
    columns = {name: column for column, name in enumerate(costs.names)}
    return np.array([columns.get(tree.decide(known), 0) for known in costs.known], int)


def held_out(learner: Learner, costs: Costs) -> tuple[Array, Array]:
    """Some cases, and the picks for each by a tree that saw no case of its shape."""
    shapes, distinct = pd.factorize(
        pd.Series([tuple(x.shape for x in inputs_of(case).values()) for case in costs.cases], dtype=object)
    )
    if len(distinct) < FEWEST_SHAPES:
        return np.empty(0, int), np.empty(0, int)
    folds = np.random.default_rng(0).permutation(len(distinct))[shapes] % FOLDS
    places, picked = [], []
    for fold in range(1 if len(folds) >= FOLDS * _AMPLE_FOLD else FOLDS):
        places.append(np.flatnonzero(folds == fold))
        picked.append(picks(learner.learn(costs.take(np.flatnonzero(folds != fold))), costs.take(places[-1])))
    return np.concatenate(places), np.concatenate(picked)


def regrets_of(costs: Costs, picked: Array) -> Array:
    """The regret of each case's pick, or NaN where it would rest on noise."""
    at = np.arange(len(picked)), picked
    return np.where(costs.has_regret[at], costs.or_worst(costs.us)[at] / costs.best_us, np.nan)


def spread_of(regrets: Array, calls: Array) -> dict[str, Any]:
    return {
        "cases": len(regrets),
        "regret_geomean": float(np.exp(np.average(np.log(regrets), weights=calls))),
        "regret_95": float(np.quantile(regrets, 0.95)),
        "regret_worst": float(regrets.max()),
    }


def figures(costs: Costs, picked: Array, baseline_us: Mapping[str, float]) -> dict[str, Any] | None:
    """Means are weighted by calls. `baseline_us` has torch's cost for a case's key, even if torch is no candidate.

    Cases whose figures would rest on a noisy time are left out. None if that leaves no case.
    """
    steady = np.flatnonzero(~np.isnan(regret := regrets_of(costs, picked)))
    if not len(steady):
        return None
    costs, picked, regret = costs.take(steady), picked[steady], regret[steady]
    us = costs.or_worst(costs.us)
    chosen_us = np.where(costs.noisy, np.nan, us)[np.arange(len(picked)), picked]  # a speed-up needs steady times

    def geomean(ratios: Array) -> float | None:
        known = ~np.isnan(ratios)
        return float(np.exp(np.average(np.log(ratios[known]), weights=costs.calls[known]))) if known.any() else None

    alone = np.where(costs.supported, us, us[:, :1])
    single = int((np.log(alone) * costs.calls[:, None]).sum(axis=0).argmin())
    return {
        **spread_of(regret, costs.calls),
        "worst_case": str(costs.cases[int(regret.argmax())]),
        "over_baseline": geomean(np.array([baseline_us.get(case.key, np.nan) for case in costs.cases]) / chosen_us),
        "best_single": costs.names[single],
        "over_best_single": geomean(np.where(costs.noisy[:, single], np.nan, alone[:, single]) / chosen_us),
    }
