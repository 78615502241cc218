"""How long the fuzzer takes to find each deliberate fault of tests/plugins/faulty.py.

    python benchmarks/fuzzer_detection.py [--seeds 5] [--budget 60] [VARIANT]...

A time runs from the start of the worker, with its import of torch, to the shrunk finding. The right
variants get the whole budget, and must give no finding.
"""

import argparse
import contextlib
import runpy
import sys
import time
from pathlib import Path

from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.worker import Setup, Worker

PLUGIN = str(Path(__file__).parents[1] / "tests" / "plugins" / "faulty.py")
RIGHT = ["prefers_first", "prefers_last"]


class Found(Exception):
    pass


def stop(line: str) -> None:
    raise Found


def seconds_to_find(names: list[str], seed: int, budget: float) -> float | None:
    start = time.monotonic()
    with Worker(Setup("cpu", (PLUGIN,), threads=2)) as worker, contextlib.suppress(Found):
        hunt = Hunt(Runner(worker), worker.catalogue().signature("topk"), names, None, stop)
        hunt.run(budget=budget, seed=seed)
    return time.monotonic() - start if hunt.findings else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=60)
    options = parser.parse_args()
    kinds, misses = runpy.run_path(PLUGIN)["KINDS"], 0
    for name in options.variants or kinds:
        times = [seconds_to_find([name], seed, options.budget) for seed in range(options.seeds)]
        misses += sum(seconds is None or seconds > options.budget for seconds in times)
        listed = " ".join("  missed" if seconds is None else f"{seconds:6.1f} s" for seconds in times)
        print(f"{kinds[name]:<28} {name:<36} {listed}", flush=True)
    if not options.variants:
        alarm = seconds_to_find(RIGHT, 0, options.budget) is not None
        print(f"{' and '.join(RIGHT)}: {'a false alarm' if alarm else 'no finding'}")
        misses += alarm
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
