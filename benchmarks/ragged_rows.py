"""The drop-in `topk_varlen` against our best dense top-k on as many valid elements. It needs a GPU.

python benchmarks/ragged_rows.py [SEED]

The times are device times with a cold cache.
"""

import statistics
import sys
from functools import partial

import torch

import bakeoff
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing.timers import ColdTimer
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.plugins import load_plugins

LONGEST = 131_072
DENSE = ["in_cluster", "one_read[chunk_kb=32]", *(f"fused_block[threads={threads}]" for threads in (128, 512, 1024))]


def main():
    load_plugins()
    device, ratios = Device("cuda"), []
    torch.manual_seed(int(sys.argv[1]) if sys.argv[1:] else 0)

    def cold_us(function, *arguments):
        function(*arguments)
        return statistics.median(ColdTimer(partial(function, *arguments), device).sample(9))

    for rows in (1, 4, 16, 32, 64, 128, 256, 1024):
        for k in (512, 1024, 2048):
            x = torch.randn(rows, LONGEST, device="cuda")
            lengths = torch.randint(LONGEST + 1, [rows], device="cuda", dtype=torch.int32)
            ragged = cold_us(bakeoff.topk_varlen, x, lengths, k)
            n = max(int(lengths.sum()) // rows, k)
            case = REGISTRY.ops["topk"].signature.case({"shape": [rows, n], "k": k, "sorted": False})
            variants = [one for name in DENSE if (one := REGISTRY.variants["topk", name]).supports(case)]
            dense = min(cold_us(variant.call, x[:, :n].contiguous(), k, 1, True, False) for variant in variants)
            ratios.append(ragged / dense)
            print(f"{rows} rows of {n} on average, k = {k}: {ragged:.1f} us, dense {dense:.1f} us, {ratios[-1]:.2f}x")
    print(f"{statistics.geometric_mean(ratios):.2f}x the dense time, and {max(ratios):.2f}x at worst")


if __name__ == "__main__":
    main()
