"""The CUDA samplers' device times on drawn shapes, beside our own top-k, the floor and torch.

python benchmarks/sampler.py [--seed 1] [--count 24]
"""

import argparse
import random
import statistics
from functools import partial

import torch

from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.measure.timing.timers import ColdTimer
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.variants.sample.contract import seeds_for
from bakeoff.variants.sample.kernels import among_top_k

VOCABULARIES = [32_000, 50_257, 100_352, 152_064, 201_088, 256_000]
# The shapes of FlashInfer's published figures, with k = 50 and p = 0.9.
PUBLISHED = [(1, 128_256), (8, 128_256), (64, 128_256)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=24)
    options = parser.parse_args()
    load_plugins()
    device, rng = Device(), random.Random(options.seed)
    floor = Floor.measure(device)

    def time_of(call, samples=15):
        call()
        return statistics.median(ColdTimer(call, device).sample(samples))

    def microseconds(op, name, *arguments):
        return time_of(partial(REGISTRY.variants[op, name].call, *arguments), 5 if name == "torch" else 15)

    for shape in PUBLISHED:
        logits = torch.randn(shape, device=device.torch)
        print(f"{shape}: {microseconds('sample', 'in_cluster', logits, 1.0, 50, 0.9, 0.0):.1f} us")
    ratios = {}
    for _ in range(options.count):
        rows, n, k = round(2 ** rng.uniform(0, 8)), rng.choice(VOCABULARIES), round(2 ** rng.uniform(2, 10))
        dtype, top_p = rng.choice([torch.float32, torch.bfloat16]), rng.choice([0.8, 0.9, 0.95])
        logits = torch.randn(rows, n, dtype=dtype, device=device.torch)
        with_k = microseconds("sample", "in_cluster", logits, 1.0, k, top_p, 0.0)
        alone = microseconds("sample", "rejection", logits, 1.0, n, top_p, 0.0)
        kernel = time_of(partial(among_top_k, logits, seeds_for(logits, None), 1.0, k, top_p, 0.0))
        top_k = microseconds("topk", "in_cluster", logits, k, 1, True, True)
        found = {
            "top-k, over our top-k": with_k / top_k,
            "the same, without torch's launch that draws the seeds": kernel / top_k,
            "top-k, torch over it": microseconds("sample", "torch", logits, 1.0, k, top_p, 0.0) / with_k,
            "top-p alone, over 3x the floor or 25 us": alone / max(3 * floor.microseconds(logits.nbytes), 25),
            "top-p alone, torch over it": microseconds("sample", "torch", logits, 1.0, n, top_p, 0.0) / alone,
        }
        print(f"({rows}, {n}) {dtype}: {with_k:.1f} us with k = {k}, and {alone:.1f} us with p = {top_p} alone")
        for name, ratio in found.items():
            ratios.setdefault(name, []).append(ratio)
    for name, own in ratios.items():
        print(f"{name}: {statistics.geometric_mean(own):.3f}, from {min(own):.2f} to {max(own):.2f}")


if __name__ == "__main__":
    main()
