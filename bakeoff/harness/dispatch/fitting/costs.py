"""What each choice costs on each measured case."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bakeoff.harness.common import Status
from bakeoff.harness.dispatch.tables import EAGER
from bakeoff.harness.measure.timing.statistics import BEYOND_NOISE
from bakeoff.harness.ops import Case, Signature, case_of
from bakeoff.harness.ops.rules.conditions import Facts, holds
from bakeoff.harness.ops.rules.facts import call_facts
from bakeoff.harness.runs.noise import is_noisy, unsettled_cases

Array = NDArray[Any]

# A variant must beat the fallback by this much: times move by some percent from one process to the next, and an
# eager call that leaves the fallback's path must repay its plan.
_LEAST_GAIN, _LEAST_EAGER_GAIN_US = 1.05, 0.5
# The log regret of the fallback where it fails, and of another variant where that fails, which no gain outweighs.
_FALLBACK_FAILS, FORBIDDEN = 10.0, 1e30
# Added where a leaf's variant does not take a case, so that a leaf names the variant that does its work.
_PASSED_OVER = 0.02


def conclusive(rows: pd.DataFrame) -> pd.DataFrame:
    """An inconclusive row counts as not measured: its time wins nothing, and it is no failure."""
    return rows[rows["status"] != Status.INCONCLUSIVE]


def eager_us(device_us: Any, host_us: Any) -> Any:
    """The host queues launches while the device runs earlier ones, so a call costs about the longer of the two times.

    Where they are alike it costs more, as in a program that waits for the result. On an H100 this came within about
    10% of such waits, where the plain sum was up to 40% over.
    """
    return np.hypot(device_us, host_us)


@dataclass(frozen=True)
class Costs:
    """Matrices have a row for each case and a column for each variant. The fallback's column is the first."""

    names: Sequence[str]
    cases: Sequence[Case]
    known: Sequence[Facts]
    calls: Array
    weights: Array  # in the fit; the calls, unless the rows have a `weight`
    call_numbers: Array  # equal for the cases that differ only in their data
    us: Array  # NaN where there is no time
    failed: Array
    supported: Array  # by the variant's limits
    handicapped_us: Array
    noisy: Array
    has_regret: Array  # whether noise leaves the best variant known, and how this one compares with it

    @classmethod
    def of(cls, rows: pd.DataFrame, op: Signature, limits: Mapping[str, str], mode: str) -> Costs:
        """`limits` has the candidates, the fallback first. Cases on which none has a time are left out."""
        names = list(limits)
        rows = conclusive(rows[rows["variant"].isin(names)])
        rows = rows[rows.groupby(["environment", "case"])["time_us"].transform("count") > 0]
        at_case = rows.groupby(["environment", "case"], sort=False).ngroup().to_numpy()
        firsts = rows.drop_duplicates(["environment", "case"])
        at = at_case, pd.Index(names).get_indexer(rows["variant"])

        def matrix(column: pd.Series, empty: object = np.nan) -> Array:
            filled = np.full((len(firsts), len(names)), empty)
            filled[at] = column.to_numpy()
            return filled

        failed = rows["status"] != Status.OK
        if mode == EAGER:
            host_us = matrix(rows["host_us"].fillna(0))
        else:
            host_us, failed = np.zeros(1), failed | (rows["host_us"] == 0)  # it waits for the device
        us, low, high = (
            eager_us(matrix(rows[name].mask(failed)), host_us) for name in ("time_us", "low_us", "high_us")
        )
        handicapped = us * _LEAST_GAIN + _LEAST_EAGER_GAIN_US * (mode == EAGER)
        noisy = matrix(is_noisy(rows), False)
        within_noise = np.where(noisy | noisy[:, :1], BEYOND_NOISE, 1) * high >= low[:, :1]
        handicapped = np.where(within_noise, np.maximum(handicapped, us[:, :1] * _LEAST_GAIN), handicapped)
        handicapped[:, 0] = us[:, 0]

        cases = [case_of(key) for key in firsts["case"]]
        facts = call_facts(op)
        known = list(map(facts.of_case, cases))
        by_rule = {rule: [bool(holds(rule, one)) for one in known] for rule in set(limits.values())}
        supported = np.array([by_rule[rule] for rule in limits.values()], bool).T
        seen = [parameter.name for parameter in facts.parameters]
        numbers = pd.factorize(pd.Series([tuple(one[key] for key in seen) for one in known], dtype=object))[0]
        calls, weights = (firsts[name if name in firsts else "calls"].to_numpy(float) for name in ("calls", "weight"))
        best_us, best_high = (np.fmin.reduce(times, axis=1, keepdims=True) for times in (us, high))
        is_clear = ~noisy | (us == best_us) | (low > BEYOND_NOISE * best_high)
        has_regret = is_clear & is_clear[:, :1] & ~firsts["case"].isin(unsettled_cases(rows)).to_numpy()[:, None]
        matrices = us, matrix(failed, False), supported, handicapped, noisy, has_regret
        costs = cls(names, cases, known, calls, weights, numbers, *matrices)
        return costs.take(np.flatnonzero((~np.isnan(us)).any(axis=1)))

    def take(self, places: Array) -> Costs:
        """The costs of some of the cases."""
        whole = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        parts = {k: v[places] if isinstance(v, np.ndarray) else [v[at] for at in places] for k, v in whole.items()}
        return dataclasses.replace(self, **parts)  # type: ignore[arg-type]

    @property
    def best_us(self) -> Array:
        return np.nanmin(self.us, axis=1)

    def or_worst(self, us: Array) -> Array:
        """A variant that has no time for a case is taken to be as slow as the slowest that has one."""
        return np.where(np.isnan(us), np.nanmax(us, axis=1, keepdims=True), us)

    def loss(self, backups: Sequence[int] = ()) -> Array:
        """The log regret of naming each variant in a leaf, as the fit sees it."""
        loss = np.log(self.or_worst(self.handicapped_us) / self.best_us[:, None])
        # Within noise of the fallback is no reason to prefer a variant that was not measured.
        loss[:, 1:] += np.log(_LEAST_GAIN) * np.isnan(self.us[:, 1:])
        loss[self.failed] = FORBIDDEN
        loss[:, 0] = np.minimum(loss[:, 0], _FALLBACK_FAILS)
        otherwise = loss[:, 0]
        for column in reversed(backups):
            otherwise = np.where(self.supported[:, column], loss[:, column], otherwise)
        return np.column_stack([loss[:, 0], np.where(self.supported, loss, otherwise[:, None] + _PASSED_OVER)[:, 1:]])

    def by_call(self, loss: Array) -> tuple[Array, Array, Array]:
        """One case for each distinct call, with its weight and its loss.

        The data of a call is not known beforehand, so its loss lies halfway between the mean over the value
        patterns and the worst of them.
        """
        groups = pd.DataFrame(loss).groupby(self.call_numbers)
        weights = pd.Series(self.weights).groupby(self.call_numbers).max().to_numpy()
        firsts = np.unique(self.call_numbers, return_index=True)[1]
        return firsts, weights / weights.mean(), ((groups.mean() + groups.max()) / 2).to_numpy()
