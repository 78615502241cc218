"""The time and memory of the commands that read a run, on made-up runs of 10,000 and 100,000 rows.

python benchmarks/scale.py [--variants 5]
"""

import argparse
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bakeoff.variants  # noqa: F401 - registers the ops
from bakeoff.harness.common import Status
from bakeoff.harness.ops import REGISTRY, Result
from bakeoff.harness.runs.file import open_run
from bakeoff.harness.runs.writer import RunWriter

ENVIRONMENT = {"hardware": "made up", "device": "cuda", "threads": 1, "driver": "0", "torch": "0", "timer": "cold"}


def make_run(path: Path, rows: int, variants: int) -> None:
    """Each variant is best around a shape of its own, and times have 5% of noise."""
    rng, op = random.Random(0), REGISTRY.ops["topk"].signature
    homes = {
        name: (rng.uniform(0, 8), rng.uniform(3, 14)) for name in ["torch", *map("v{}".format, range(1, variants))]
    }
    results = []
    for seed in range(rows // variants):
        place = rng.uniform(0, 8), rng.uniform(3, 14)
        shape = [int(math.exp(log)) for log in place]
        case = op.case({"shape": shape, "k": int(shape[1] ** rng.random()), "seed": seed})
        for name, home in homes.items():
            us = 20 * math.exp(0.2 * math.dist(place, home) + rng.gauss(0, 0.05))
            figures = us, us * 0.99, us * 1.01, 10.0, 5.0, 4096, [round(us, 3)] * 20
            results.append(Result(case, name, "1", Status.OK, "", "", *figures))
    with open_run(path, create=True) as connection:
        run = RunWriter(connection, ENVIRONMENT, lambda: {"bytes_per_us": 1e6, "launch_us": 3})
        run.describe([op], [("topk", name, "1", "True", "") for name in homes])
        run.add(*results)


def cost(folder: str, *arguments: str) -> str:
    """Through a small process of its own, since a child's peak memory starts at its parent's."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start, command = time.monotonic(), [sys.executable, "-c", script, sys.executable, "-m", "bakeoff", *arguments]
    kilobytes = int(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    return f"{arguments[0]} {time.monotonic() - start:.2f} s, {kilobytes / 1000:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--variants", type=int, default=5)
    variants = parser.parse_args().variants
    with tempfile.TemporaryDirectory() as folder:
        print(cost(folder, "--help"))
        for rows in (10_000, 100_000):
            make_run(Path(folder, run := f"{rows}.db"), rows, variants)
            commands = [["show", run], ["fit", run, "--out", "table.json"], ["report", run, "--out", "report.html"]]
            print(f"{rows:,} rows:", "; ".join(cost(folder, *command) for command in commands))


if __name__ == "__main__":
    main()
