"""A table set against a run, case by case."""

from typing import Any

import pandas as pd

from bakeoff.harness.common import InvalidArgument, located
from bakeoff.harness.dispatch.fitting import quality
from bakeoff.harness.dispatch.fitting.costs import Costs
from bakeoff.harness.dispatch.tables import Table, Tree
from bakeoff.harness.ops import sizes_of
from bakeoff.harness.runs.frame import column_of


def regrets(frame: pd.DataFrame, table: Table, *, graph: bool | None = None) -> pd.DataFrame:
    """What a table picks for each case of some rows of `bakeoff.load`, and the regret of that.

        worst = bakeoff.regrets(bakeoff.load("other.db"), table).nlargest(5, "regret")

    The best is taken over all the variants in the rows. `graph` picks the mode; by default it
    follows the timer. A pick that has no time counts as the slowest variant that has one.
    Inconclusive rows count as not measured. A regret that would rest on a noisy time is NaN.
    """
    parts = []
    for (number, op), rows in frame.groupby(["environment", "op"]):
        environment = frame.attrs["environments"][number]
        tree = tree_for(table, op, environment, graph)
        names = [tree.fallback, *tree.names, *rows["variant"].unique()]
        costs = Costs.of(rows, tree.op, dict.fromkeys(names, "True"), tree.mode)
        picked = quality.picks(tree, costs)
        cost_us = costs.or_worst(costs.us)[range(len(picked)), picked]
        chosen = {
            "case": [case.key for case in costs.cases],
            "variant": [costs.names[column] for column in picked],
            "cost_us": cost_us,
            "regret": quality.regrets_of(costs, picked),
            "calls": costs.calls.astype(int),
        }
        first = costs.cases[0]
        sizes = map(
            column_of, dict.fromkeys([*(key for key, _ in first.args if key not in tree.op.defaults), *sizes_of(first)])
        )
        described = rows.drop_duplicates("case")[["op", *sizes, "environment", "case"]]
        parts.append(described.merge(pd.DataFrame(chosen), on="case", suffixes=("_size", "")))
    if not parts:
        raise InvalidArgument("there are no rows")
    return pd.concat(parts, ignore_index=True)


def tree_for(table: Table, op: str, environment: dict[str, Any], graph: bool | None) -> Tree:
    timer = environment["timer"] if graph is None else "graph" if graph else "wall"
    with located(table.source):
        return table.for_timer(op, environment | {"timer": timer})
