"""Fuzzes the right variants of tests/plugins/right_variants.py, which round differently and must give no finding.

    python benchmarks/false_findings.py [--cases 50000] [--jobs 2] [--seed 0] [--seconds S] [--random] [OP]...

With --random they are those of tests/plugins/random_ops.py, which draw their random numbers differently.
The cases are split evenly over the ops, in shards with a seed and a one-thread worker each. A case counts once,
however many variants ran it, and only if it was checked: `inconclusive` and `unsupported` do not count.
It exits with 1 after a finding, and with 3 if the time ran out first.
"""

import argparse
import math
import multiprocessing
import random
import runpy
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bakeoff.harness.common import Status
from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.workers import Setup, Worker

PLUGINS = Path(__file__).parents[1] / "tests" / "plugins"
SHARD_CASES = 1200


class Shard(NamedTuple):
    checked: int
    tally: dict[str, Counter[Status]]
    findings: list[str]


def fuzz(plugin: str, op: str, names: list[str], cases: int, seed: str, deadline: float) -> Shard:
    """Stops after `cases` checked cases, or at `deadline` on the clock of time.time()."""
    if time.time() >= deadline:
        return Shard(0, {}, [])
    seeds, checked = random.Random(seed), 0
    with Worker(Setup("cpu", (plugin,), threads=1)) as worker:
        runner = Runner(worker)
        hunt = Hunt(runner, worker.catalogue().signature(op), names, None, lambda line: None)
        while checked < cases and (seconds := deadline - time.time()) > 0:
            hunt.run(budget=seconds, most_trials=hunt.trials + cases - checked, seed=seeds.getrandbits(62))
            checked = max(runner.tally[name][Status.OK] for name in names)
    return Shard(checked, dict(runner.tally), ["\n".join(finding.lines()) for finding in hunt.findings])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ops", metavar="OP", nargs="*")
    parser.add_argument("--cases", type=int, default=50_000)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=86_400, help="stop after this long")
    parser.add_argument("--random", action="store_true")
    options = parser.parse_args()
    plugin = str(PLUGINS / ("random_ops.py" if options.random else "right_variants.py"))
    right = runpy.run_path(plugin)["RIGHT"]
    if strangers := set(options.ops) - set(right):
        parser.error(f"no op is named {', '.join(sorted(strangers))}")
    ops, start = options.ops or list(right), time.time()
    rounds = math.ceil(options.cases / len(ops) / SHARD_CASES)
    each, deadline = math.ceil(options.cases / len(ops) / rounds), start + options.seconds
    checked, findings, tally = 0, 0, defaultdict(Counter)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = [
            (op, pool.submit(fuzz, plugin, op, right[op], each, f"{options.seed} {op} {number}", deadline))
            for number in range(rounds)
            for op in ops
        ]
        for op, future in futures:
            shard = future.result()
            checked, findings = checked + shard.checked, findings + len(shard.findings)
            for name, counts in shard.tally.items():
                tally[op, name] += counts
            for finding in shard.findings:
                print(finding, flush=True)
    for (op, name), counts in tally.items():
        print(f"{op:<18} {name:<22} " + ", ".join(f"{counts[one]:,} {one}" for one in Status if counts[one]))
    print(f"{checked:,} checked cases, {findings} findings, {time.time() - start:.0f} s")
    return 1 if findings else 3 if checked < options.cases else 0


if __name__ == "__main__":
    sys.exit(main())
