"""What a sweep costs for each result, and how well two sweeps agree.

    python benchmarks/repeatability.py [SPEC] [--device cuda]

The two sweeps run in separate processes. The cost is wall time: building the input, every
check, sampling, the messages and the write to disk. Only start-up and compiling are left out.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import bakeoff
from bakeoff.harness.runs.specs import read_specs
from bakeoff.harness.runs.sweep import Progress, open_sweep
from bakeoff.harness.workers import Setup, Worker

DEFAULT_SPEC = """
op = "topk"
[random]
count = 40
max_elements = 30000000
"""
FAST_KERNEL_US = 300
STEADY_ABOVE_US = 20
AGREEMENT = 0.02


class Stopwatch(Progress):
    def __init__(self) -> None:
        self.starts: dict[str, float] = {}
        self.seconds: dict[str, float] = {}

    def measuring(self, case: bakeoff.Case) -> None:
        self.starts[case.key] = time.perf_counter()

    def recorded(self, result) -> None:
        self.seconds[result.case.key] = time.perf_counter() - self.starts[result.case.key]


def timed_sweep(spec: str, device: str | None, out: Path) -> pd.Series:
    """Seconds for each case. A first pass into another file loads every kernel."""
    with Worker(Setup(device=device)) as worker:
        catalogue = worker.catalogue()
        cases = read_specs([spec], catalogue.ops)
        for path in (out.with_suffix(".warm"), out):
            stopwatch = Stopwatch()
            ops = {case.op for case in cases}
            with open_sweep([worker], ops, path, names=(), timer=None, timeout=60, progress=stopwatch) as sweep:
                sweep.measure(cases)
    return pd.Series(stopwatch.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", nargs="?")
    parser.add_argument("--device")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "spec.toml").write_text(DEFAULT_SPEC)
        spec = options.spec or str(folder / "spec.toml")
        seconds = timed_sweep(spec, options.device, folder / "first.db")
        device = ["--device", options.device] if options.device else []
        command = [sys.executable, "-m", "bakeoff", "sweep", spec, "--out", folder / "second.db", *device]
        subprocess.run(command, check=True, capture_output=True)
        first, second = (bakeoff.load(folder / run).query("status == 'ok'") for run in ("first.db", "second.db"))

    print(f"{first['hardware'].iloc[0]}, {first['timer'].iloc[0]} timer")
    by_case = first.groupby("case")["time_us"].agg(["max", "size"])
    fast = by_case[by_case["max"] < FAST_KERNEL_US]
    if len(fast):
        cost = 1000 * seconds[fast.index].sum() / fast["size"].sum()
        print(f"cost: {cost:.1f} ms a result, over {fast['size'].sum()} in cases all under {FAST_KERNEL_US} us")
    print(f"cost: {1000 * seconds.sum() / len(first):.1f} ms a result, over all {len(first)}")

    pairs = first.merge(second, on=["case", "variant"]).query(f"time_us_x > {STEADY_ABOVE_US}")
    gaps = (pairs["time_us_y"] / pairs["time_us_x"] - 1).abs()
    print(
        f"agreement: {(gaps <= AGREEMENT).mean():.1%} of {len(gaps)} rows over {STEADY_ABOVE_US} us within "
        f"{AGREEMENT:.0%}; median gap {gaps.median():.2%}, 95th percentile {gaps.quantile(0.95):.2%}"
    )
    print(gaps.groupby(pairs["variant"]).quantile(0.95).map("{:.2%}".format).to_string(header=False))


if __name__ == "__main__":
    main()
