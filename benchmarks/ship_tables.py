"""Fits the tables that ship in the package, from results/. No shape of `topk-named` is among the top-k rows used.

python benchmarks/ship_tables.py [h100] [cpu]
"""

import sys
from pathlib import Path

import bakeoff
from bakeoff.harness.fitting.summary import summary

ROOT = Path(__file__).parents[1]
RUNS = {
    "h100": ["topk-random", "topk-patterns", "sort-random", "sort-wall", "sum-random", "index-select-random", "wide"],
    "cpu": ["wide"],
}


def training_rows(device: str):
    rows = bakeoff.load(*(ROOT / "results" / f"{device}-{name}.db" for name in RUNS[device]))
    named = bakeoff.load(ROOT / "results" / "h100-topk-named.db").set_index(["op", "rows", "n"]).index
    return rows[~rows.set_index(["op", "rows", "n"]).index.isin(named)]


if __name__ == "__main__":
    for device in sys.argv[1:] or RUNS:
        table = bakeoff.fit(training_rows(device), say=print)
        bakeoff.save_table(table, ROOT / "bakeoff" / "dropin" / "tables" / f"{device}.json")
        print(summary(table))
