"""Fits the tables that ship in the package, from results/. No shape of a named spec is among the rows used.

A kernel gets only the kinds of call that those runs hold, unless its family is in variants/fuzzed.json.

python benchmarks/ship_tables.py [h100] [cpu]
"""

import json
import sys
from pathlib import Path

import bakeoff
from bakeoff.harness.dispatch.fitting.summary import summary
from bakeoff.harness.ops import REGISTRY, Case
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.runs.specs import read_specs

ROOT = Path(__file__).parents[1]
RANDOM = ["topk-random", "topk-varlen-random", "sort-random", "sum-random", "index-select-random"]
RANDOM += ["sample-random", "kthvalue-random", "cumsum-random"]
RUNS = {"h100": [*RANDOM, "topk-patterns", "wide"], "cpu": ["wide", "ranks-and-scans"]}
NAMED = ["topk-named", "topk-decode", "topk-varlen-named", "sort-named", "sum-named", "index-select-named"]
NAMED += ["sample-named", "kthvalue-named", "cumsum-named"]


def shape_of(case):
    """Whatever the dim, the dtype and the arguments are."""
    return (case.op, case.rows, case.n)


def training_rows(device: str):
    load_plugins()
    named = set(map(shape_of, read_specs(NAMED, {name: op.signature for name, op in REGISTRY.ops.items()})))
    rows = bakeoff.load(*(ROOT / "results" / f"{device}-{name}.db" for name in RUNS[device]))
    return rows[[shape_of(Case.from_data(json.loads(key))) not in named for key in rows["case"]]]


if __name__ == "__main__":
    for device in sys.argv[1:] or RUNS:
        table = bakeoff.fit(training_rows(device), say=print)
        bakeoff.save_table(table, ROOT / "bakeoff" / "dropin" / "tables" / f"{device}.json")
        print(summary(table))
