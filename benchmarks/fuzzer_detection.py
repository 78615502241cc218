"""How long the fuzzer takes to find each deliberate fault of tests/plugins/faulty.py and faulty_references.py.

    python benchmarks/fuzzer_detection.py [--seeds 5] [--budget 45] [--lanes 1] [--whole] [VARIANT]...

A time runs from the start of the worker, with its import of torch, to the shrunk finding. Each lane is pinned to two
cores of its own. With --whole a search spends all its budget, and the number of its findings is printed too. The right
top-k variants must give no finding; false_findings.py tries those of the other ops.
"""

import argparse
import contextlib
import multiprocessing
import os
import runpy
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.workers import Setup, Worker

PLUGINS = Path(__file__).parents[1] / "tests" / "plugins"
BUILT_IN, REFERENCES = str(PLUGINS / "faulty.py"), str(PLUGINS / "faulty_references.py")
RIGHT = ["prefers_first", "prefers_last"]


class Found(Exception):
    pass


class Outcome(NamedTuple):
    seconds: float  # until the first finding
    findings: list[str]


def find(plugin: str, op: str, names: list[str], seed: int, budget: float, whole: bool) -> Outcome | None:
    start, times = time.monotonic(), []

    def hear(line: str) -> None:
        times.append(time.monotonic() - start)
        if not whole:
            raise Found

    with Worker(Setup("cpu", (plugin,), threads=2)) as worker, contextlib.suppress(Found):
        hunt = Hunt(Runner(worker), worker.catalogue().signature(op), names, None, hear)
        hunt.run(budget=budget, seed=seed)
    return Outcome(times[0], ["\n".join(finding.lines()) for finding in hunt.findings]) if hunt.findings else None


def faults(only: str | None) -> dict[str, tuple[str, str, str]]:
    """The plugin, the op and the kind of each faulty variant."""
    sys.path.append(str(PLUGINS))
    plugins = {"built-in": [BUILT_IN], "references": [REFERENCES], None: [BUILT_IN, REFERENCES]}[only]
    return {name: (plugin, *fault) for plugin in plugins for name, fault in runpy.run_path(plugin)["KINDS"].items()}


def pin(pairs: "multiprocessing.SimpleQueue[list[int]]") -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, pairs.get())


def lanes(count: int) -> ProcessPoolExecutor:
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))
    if not 1 <= count <= max(1, len(cores) // 2):
        sys.exit(f"{len(cores)} cores do not make {count} lanes of two")
    context = multiprocessing.get_context("spawn")
    pairs = context.SimpleQueue()
    for lane in range(count):
        pairs.put(cores[2 * lane : 2 * lane + 2])
    return ProcessPoolExecutor(count, context, pin, (pairs,))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("variants", nargs="*")
    parser.add_argument("--only", choices=["built-in", "references"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=45)
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("--whole", action="store_true", help="go on after the first finding")
    parser.add_argument("--verbose", action="store_true", help="print each variant's findings on one seed")
    options = parser.parse_args()
    known, budget, times = faults(options.only), options.budget, []
    if strangers := set(options.variants) - set(known):
        parser.error(f"no faulty variant is named {', '.join(sorted(strangers))}")
    with lanes(options.lanes) as pool:
        searches = {
            name: [
                pool.submit(find, *known[name][:2], [name], seed, budget, options.whole)
                for seed in range(options.seeds)
            ]
            for name in options.variants or known
        }
        for name, futures in searches.items():
            results = [future.result() for future in futures]
            hits = [found for found in results if found]
            times += [found.seconds for found in hits if found.seconds <= budget]
            listed = " ".join(f"{found.seconds:6.1f} s" if found else "  missed" for found in results)
            counts = f"  findings: {', '.join(str(len(found.findings)) for found in hits)}" if options.whole else ""
            print(f"{known[name][2]:<28} {name:<36} {listed}{counts}", flush=True)
            if options.verbose and hits:
                print("\n".join(hits[0].findings), flush=True)
        searched, alarm = len(searches) * options.seeds, False
        print(f"found {len(times)} of {searched} within {budget:g} s, the slowest in {max(times, default=0):.1f} s")
        if not options.variants and options.only != "references":
            alarm = pool.submit(find, BUILT_IN, "topk", RIGHT, 0, budget, False).result() is not None
            print(f"{' and '.join(RIGHT)}: {'a false alarm' if alarm else 'no finding'}")
    return 1 if alarm or len(times) < searched else 0


if __name__ == "__main__":
    sys.exit(main())
