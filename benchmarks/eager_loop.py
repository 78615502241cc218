"""The drop-ins against torch in an eager loop, where the host's time and the device's overlap.

python benchmarks/eager_loop.py [SPEC]... [--set KEY=VALUE]... [--every N]

The default is `topk-decode`, sorted.
"""

import argparse
import statistics
import time
from collections import defaultdict

import torch

import bakeoff
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.runs.specs import parse_overrides, read_specs

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
ROUNDS, ROUND_SECONDS = 7, 0.003


def loop_seconds(function, arguments, calls):
    wait = torch.get_device_module(DEVICE).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        function(*arguments)
    wait()
    return (time.perf_counter() - start) / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("specs", metavar="SPEC", nargs="*")
    parser.add_argument("--set", dest="settings", action="append", default=[])
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--seed", type=int, default=3)
    options = parser.parse_args()
    specs, settings = (options.specs, options.settings) if options.specs else (["topk-decode"], ["sorted=true"])
    load_plugins()
    signatures, ratios = {name: op.signature for name, op in REGISTRY.ops.items()}, defaultdict(list)
    for case in read_specs(specs, signatures, seed=options.seed, overrides=parse_overrides(settings))[:: options.every]:
        arguments = Arguments(REGISTRY.ops[case.op], case, DEVICE).bound()[0]
        functions = getattr(torch, case.op), getattr(bakeoff, case.op)
        once = [min(loop_seconds(function, arguments, 1) for _ in range(2)) for function in functions]
        calls = max(round(ROUND_SECONDS / max(once)), 3)
        rounds = [[loop_seconds(function, arguments, calls) for function in functions] for _ in range(ROUNDS)]
        theirs, ours = map(statistics.median, zip(*rounds, strict=True))
        ratios[case.op].append(theirs / ours)
        print(f"{theirs / ours:6.2f}x {ours * 1e6:10.1f} us  {case}", flush=True)
    for op, own in ratios.items():
        print(f"{op}, {len(own)} cases: {statistics.geometric_mean(own):.2f}x torch, worst {min(own):.2f}x")


if __name__ == "__main__":
    main()
