"""Fits the tables that ship in the package, from results/. No shape of `topk-named` is among the top-k rows used.

python benchmarks/ship_tables.py [h100] [cpu]
"""

import sys
from dataclasses import replace
from pathlib import Path

import bakeoff
from bakeoff.harness.core import REGISTRY
from bakeoff.harness.core.plugins import load_plugins
from bakeoff.harness.fitting.summary import summary
from bakeoff.harness.tables.table import Table

ROOT = Path(__file__).parents[1]
RUNS = {
    "h100": ["topk-random", "topk-patterns", "sort-random", "sort-wall", "sum-random", "index-select-random", "wide"],
    "cpu": ["wide"],
}


def training_rows(device: str):
    rows = bakeoff.load(*(ROOT / "results" / f"{device}-{name}.db" for name in RUNS[device]))
    named = bakeoff.load(ROOT / "results" / "h100-topk-named.db").set_index(["op", "rows", "n"]).index
    return rows[~rows.set_index(["op", "rows", "n"]).index.isin(named)]


def with_todays_hashes(table):
    """For the H100, whose runs predate launch plans. The kernels and their launches are the same, so the rules for
    graphs hold. The host's time was longer, so the eager rules leave torch some calls that a kernel would now win."""
    load_plugins()

    def renewed(tree):
        hashes = {name: REGISTRY.variants[tree.op.name, name].source_hash for name in tree.variants}
        return replace(tree, variants={name: e._replace(source_hash=hashes[name]) for name, e in tree.variants.items()})

    return Table(list(map(renewed, table.trees)))


if __name__ == "__main__":
    for device in sys.argv[1:] or RUNS:
        table = bakeoff.fit(training_rows(device), say=print)
        table = with_todays_hashes(table) if device == "h100" else table
        bakeoff.save_table(table, ROOT / "bakeoff" / "dropin" / "tables" / f"{device}.json")
        print(summary(table))
