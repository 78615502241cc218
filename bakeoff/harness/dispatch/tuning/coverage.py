"""A spec's own cases in its table: what they weigh, and what it must say of those that the budget did not reach."""

import dataclasses
from collections.abc import Collection, Sequence

import pandas as pd

from bakeoff.harness.dispatch.tables import Table, Tree
from bakeoff.harness.ops import Case
from bakeoff.harness.ops.rules.conditions import holds

_LISTED = 5
_MOST_EXTRA_WEIGHT = 8


def with_the_spec_in_front(frame: pd.DataFrame, cases: Sequence[Case]) -> pd.DataFrame:
    """The cases that were asked for weigh as much in a fit as all the new shapes around them, within a limit."""
    is_asked, calls = frame["case"].isin([case.key for case in cases]), frame["calls"].astype(float)
    once = calls.mask(frame["case"].duplicated(), 0)
    asked, others = (once.where(side, 0).groupby(frame["op"]).transform("sum") for side in (is_asked, ~is_asked))
    return frame.assign(weight=calls.mask(is_asked, calls * (others / asked).clip(1, _MOST_EXTRA_WEIGHT)))


def with_missing_cases(table: Table, cases: Sequence[Case], measured: Collection[str]) -> Table:
    """`cases` are those that were asked for, and `measured` has the keys of those that the run holds."""
    return Table([_with_missing(tree, [c for c in cases if c.op == tree.op.name], measured) for tree in table.trees])


def _with_missing(tree: Tree, cases: Sequence[Case], measured: Collection[str]) -> Tree:
    """The regret on the fitted cases says nothing of the others. A held-out one does, and stays."""
    missing = [case for case in cases if case.key not in measured]
    if not missing:
        return tree
    outside = sum(not holds(tree.measured, tree.facts.of_case(case)) for case in missing)
    sentences = [
        f"The budget left {len(missing):,} of the spec's {len(cases):,} cases unmeasured.",
        f"{outside:,} of those lie outside the measured range." if outside else "",
        "" if tree.quality.get("held_out") else "Too few were measured to judge the table.",
        "The same command measures more.",
    ]
    notice = {"missing": " ".join(filter(None, sentences)), "missing_cases": list(map(str, missing[:_LISTED]))}
    return dataclasses.replace(tree, quality={**tree.quality, "fitted": None, **notice})
