"""What bounds index_select on a GPU: two trips to memory, one after the other, and reads of whole 32-byte sectors.

python benchmarks/gather_bound.py [--seed 1] [--every 1]

The floor leaves out both. The bound is the time of gathering one element, plus that of the sectors at full bandwidth.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import torch

from bakeoff import cuda
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing.floor import Floor
from bakeoff.harness.measure.timing.timers import ColdTimer
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.runs.specs import read_specs

OP, PROGRAM = "index_select", cuda.Program(Path(__file__).with_suffix(".cu"))


def bytes_moved(x, dim, index):
    """Counted in elements, and in sectors."""
    rows = torch.arange(x.shape[1 - dim], device=x.device) * x.stride(1 - dim)
    addresses = x.data_ptr() + x.itemsize * (index.unique()[:, None] * x.stride(dim) + rows)
    others = index.nbytes + len(index) * len(rows) * x.itemsize
    return others + addresses.numel() * x.itemsize, others + 32 * len((addresses // 32).unique())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args()
    load_plugins()
    device, op = Device(), REGISTRY.ops[OP]
    floor, ours = Floor.measure(device), REGISTRY.variants[OP, "vector_gather"].call

    def microseconds(call, samples=7):
        call()
        return statistics.median(ColdTimer(call, device).sample(samples))

    x, out = (torch.zeros(2**20, dtype=torch.int32, device=device.torch) for _ in range(2))
    index = torch.ones(1, dtype=torch.int64, device=device.torch)
    least_us = microseconds(partial(PROGRAM.load(x).launch, "gather_one", 1, 1, x, index, out), 51)
    ratios = []
    for case in read_specs(["index-select-random"], {OP: op.signature}, seed=options.seed)[:: options.every]:
        arguments, _ = Arguments(op, case, device.torch).bound()
        in_elements, in_sectors = bytes_moved(*arguments)
        times = least_us + in_sectors / floor.bytes_per_us, microseconds(partial(ours, *arguments))
        ratios.append([time / floor.microseconds(in_elements) for time in times])
    bound, own = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"An empty kernel takes {floor.launch_us:.2f} us, and a gather of one element {least_us:.2f} us.")
    print(f"On {len(ratios)} cases, the bound is {bound:.2f}x the floor, and vector_gather {own:.2f}x.")


if __name__ == "__main__":
    main()
