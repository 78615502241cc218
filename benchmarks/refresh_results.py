"""Measures the runs of results/. Each is one `bakeoff sweep`; they share a worker, which saves starting one each time.

python benchmarks/refresh_results.py [--out FOLDER] [--list] NAME...

A NAME may hold *, as in 'h100-*'. The drop-ins' runs follow the shipped tables, so measure them after ship_tables.py.
"""

import argparse
import fnmatch
import os
import shlex
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bakeoff.harness.report.show.progress import Findings
from bakeoff.harness.runs.specs import parse_overrides, read_specs
from bakeoff.harness.runs.sweep import open_sweep
from bakeoff.harness.workers import Setup, Worker

ROOT = Path(__file__).parents[1]
PLUGIN, SPECS = "examples/dropins.py", "benchmarks/specs"
# A run of more cases keeps its medians and intervals but not its samples, so that results/ stays under 20 MB.
MOST_WITH_SAMPLES = 100


class Run(NamedTuple):
    specs: str
    variants: str
    settings: str = ""
    seed: int = 0
    every: int = 1
    timer: str | None = None
    seeds: int = 1

    def command(self, name: str) -> str:
        words = ["bakeoff", "sweep", *self.specs.split(), f"--out=results/{name}.db", f"--seed={self.seed}"]
        words += [f"--shard=1/{self.every}", *(f"--set={setting}" for setting in self.settings.split())]
        words += [f"--timer={self.timer}"] if self.timer else []
        words += [f"--seeds={self.seeds}"] if self.seeds > 1 else []
        words += [f"--plugin={PLUGIN}"] if "dropin" in self.variants else []
        return shlex.join([*words, *(f"--variant={variant}" for variant in self.variants.split())])


# The shipped tables choose among these. The others need nvcc, or were seldom the fastest on the named specs.
TOPK = "torch in_cluster one_read[chunk_kb=32] fused_block thread_each warp_select warp_sort best_one"
SORT = "torch in_registers one_block in_ranges sample_sort two_level_sample_sort radix"
SUM, SELECT, VARLEN = "torch cooperative", "torch vector_gather", "torch in_cluster fused_block"
SAMPLE, KTH = "torch in_cluster rejection", "torch in_lanes bracket"
RADIX = "radix_single_block radix_multi_block"
ON_CPU = "torch numba_threshold numba_network numba_radix numba_tiles numba_gather"
RANKS_AND_SCANS = "torch numba_bracket numba_lanes numba_scan numba_rejection"
ANYWHERE = "sort_slice divide_conquer divide_conquer_any"
RANDOM = "topk-random sort-random sum-random index-select-random"

RUNS = {
    "h100-topk-named": Run("topk-named", f"{TOPK} {RADIX} cub {ANYWHERE}"),
    "h100-topk-decode": Run("topk-decode", f"{TOPK} cub"),
    "h100-topk-patterns": Run("topk-patterns", TOPK),
    "h100-topk-random": Run("topk-random", TOPK, every=2),
    "h100-topk-grid": Run("topk-grid", f"torch {RADIX} one_read[chunk_kb=32] fused_block[threads=512] warp_select"),
    "h100-topk-seeds": Run(f"{SPECS}/h100-topk-seeds.toml", "one_read[chunk_kb=32] in_cluster", seeds=300),
    "h100-topk-varlen-named": Run("topk-varlen-named", VARLEN),
    "h100-topk-varlen-random": Run("topk-varlen-random", VARLEN, every=2),
    "h100-sort-named": Run("sort-named", f"{SORT} merge_path cub thrust"),
    "h100-sort-long": Run(f"{SPECS}/h100-sort-long.toml", f"{SORT} cub"),
    "h100-sort-random": Run("sort-random", SORT, every=2),
    "h100-sum-named": Run("sum-named", f"{SUM} block_per_outputs"),
    "h100-sum-last": Run(f"{SPECS}/h100-sum-last.toml", SUM),
    "h100-sum-random": Run("sum-random", SUM),
    "h100-index-select-named": Run("index-select-named", f"{SELECT} contiguous_first"),
    "h100-index-select-random": Run("index-select-random", SELECT),
    "h100-sample-named": Run("sample-named", SAMPLE),
    "h100-sample-random": Run("sample-random", SAMPLE, every=5),
    "h100-kthvalue-named": Run("kthvalue-named", KTH),
    "h100-kthvalue-random": Run("kthvalue-random", KTH),
    "h100-cumsum-named": Run("cumsum-named", "torch look_back"),
    "h100-cumsum-random": Run("cumsum-random", "torch look_back", every=2),
    "h100-wide": Run(f"{SPECS}/h100-wide.toml", f"{TOPK} {SORT} {SUM} {SELECT}"),
    "h100-topk-fresh": Run("topk-random", TOPK, seed=1, every=8),
    "h100-sort-fresh": Run("sort-random", SORT, seed=1, every=6),
    "h100-kthvalue-fresh": Run("kthvalue-random", "in_lanes[each=16] bracket", seed=1, every=2),
    "h100-cumsum-fresh": Run("cumsum-random", "look_back", seed=1, every=2),
    "h100-dropin-wall": Run(RANDOM, "torch dropin", seed=3, every=8, timer="wall"),
    "cpu-topk-quick": Run("topk-quick", f"torch numba_threshold numba_network numpy_packed {ANYWHERE}"),
    "cpu-sort-quick": Run("sort-quick", "torch numba_radix numpy_packed numba_merge_path"),
    "cpu-sum-quick": Run("sum-quick", "torch numba_tiles"),
    "cpu-index-select-quick": Run("index-select-quick index-select-large", "torch numba_gather contiguous_first"),
    "cpu-wide": Run(f"{SPECS}/cpu-wide.toml", ON_CPU),
    "cpu-ranks-and-scans": Run(f"{SPECS}/cpu-ranks-and-scans.toml", RANKS_AND_SCANS),
}


def measure(worker: Worker, run: Run, out: Path) -> None:
    start, overrides = time.monotonic(), parse_overrides(run.settings.split())
    cases = read_specs(run.specs.split(), worker.catalogue().ops, seed=run.seed, overrides=overrides)[:: run.every]
    ops, names = {case.op for case in cases}, run.variants.split()
    options = {"names": names, "timer": run.timer, "seeds": run.seeds}
    with open_sweep([worker], ops, out, timeout=60, progress=Findings(), **options) as sweep:
        sweep.measure(cases)
        print(
            f"{out}: {len(cases)} cases, {sweep.findings(cases)} findings, {time.monotonic() - start:.0f} s", flush=True
        )
    with closing(sqlite3.connect(out, isolation_level=None)) as connection:
        connection.execute("DELETE FROM results WHERE id NOT IN (SELECT id FROM current_results)")
        if len(cases) > MOST_WITH_SAMPLES:
            connection.execute("UPDATE results SET samples_us = NULL")
        connection.execute("VACUUM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", metavar="NAME", nargs="+")
    parser.add_argument("--out", type=Path, default=ROOT / "results", help="a run that is there already resumes")
    parser.add_argument("--list", action="store_true", help="only print the commands")
    options = parser.parse_args()
    names = list(dict.fromkeys(name for pattern in options.names for name in fnmatch.filter(RUNS, pattern)))
    if len({name.partition("-")[0] for name in names}) != 1:
        parser.error(f"name runs of one device, from {', '.join(RUNS)}")
    if options.list:
        print("\n".join(RUNS[name].command(name) for name in names))
        return
    out = options.out.resolve()
    os.chdir(ROOT)
    with Worker(Setup("cpu" if names[0].startswith("cpu") else "cuda", (PLUGIN,))) as worker:
        for name in names:
            measure(worker, RUNS[name], out / f"{name}.db")


if __name__ == "__main__":
    main()
