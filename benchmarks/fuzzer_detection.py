"""How long the fuzzer takes to find each deliberate fault of tests/plugins/faulty.py and faulty_references.py.

    python benchmarks/fuzzer_detection.py [--only topk|references] [--seeds 5] [--budget 45] [--lanes 1] [VARIANT]...

A time runs from the start of the worker, with its import of torch, to the shrunk finding. Each lane is pinned to two
cores of its own. The right top-k variants get the whole budget, and must give no finding; false_findings.py tries
those of the other ops.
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

from bakeoff.harness.fuzz.hunt import Hunt
from bakeoff.harness.fuzz.runner import Runner
from bakeoff.harness.worker import Setup, Worker

PLUGINS = Path(__file__).parents[1] / "tests" / "plugins"
TOPK, REFERENCES = str(PLUGINS / "faulty.py"), str(PLUGINS / "faulty_references.py")
RIGHT = ["prefers_first", "prefers_last"]


class Found(Exception):
    pass


def stop(line: str) -> None:
    raise Found


def find(op: str, names: list[str], seed: int, budget: float) -> tuple[float, str] | None:
    """The seconds that the first finding took, and what it says."""
    start = time.monotonic()
    setup = Setup("cpu", (TOPK if op == "topk" else REFERENCES,), threads=2)
    with Worker(setup) as worker, contextlib.suppress(Found):
        hunt = Hunt(Runner(worker), worker.catalogue().signature(op), names, None, stop)
        hunt.run(budget=budget, seed=seed)
    return (time.monotonic() - start, "\n".join(hunt.findings[0].lines())) if hunt.findings else None


def faults(only: str | None) -> dict[str, tuple[str, str]]:
    """The op and the kind of each faulty variant."""
    sys.path.append(str(PLUGINS))
    of_topk = {} if only == "references" else runpy.run_path(TOPK)["KINDS"]
    of_references = {} if only == "topk" else runpy.run_path(REFERENCES)["KINDS"]
    return {name: ("topk", kind) for name, kind in of_topk.items()} | of_references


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
    parser.add_argument("--only", choices=["topk", "references"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=45)
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="print the first finding of each variant")
    options = parser.parse_args()
    known, budget, times = faults(options.only), options.budget, []
    if strangers := set(options.variants) - set(known):
        parser.error(f"no faulty variant is named {', '.join(sorted(strangers))}")
    with lanes(options.lanes) as pool:
        searches = {
            name: [pool.submit(find, known[name][0], [name], seed, budget) for seed in range(options.seeds)]
            for name in options.variants or known
        }
        for name, futures in searches.items():
            results = [future.result() for future in futures]
            times += [found[0] for found in results if found and found[0] <= budget]
            listed = " ".join(f"{found[0]:6.1f} s" if found else "  missed" for found in results)
            print(f"{known[name][1]:<28} {name:<36} {listed}", flush=True)
            if options.verbose and any(results):
                print(next(filter(None, results))[1], flush=True)
        searched, alarm = len(searches) * options.seeds, False
        print(f"found {len(times)} of {searched} within {budget:g} s, the slowest in {max(times, default=0):.1f} s")
        if not options.variants and options.only != "references":
            alarm = pool.submit(find, "topk", RIGHT, 0, budget).result() is not None
            print(f"{' and '.join(RIGHT)}: {'a false alarm' if alarm else 'no finding'}")
    return 1 if alarm or len(times) < searched else 0


if __name__ == "__main__":
    sys.exit(main())
