"""What bounds index_select on a GPU: two trips to memory, one after the other, and reads of 64 bytes at a time.

python benchmarks/gather_bound.py [--seed 1] [--every 1]

The floor leaves out both. The bound is the time of gathering the spec's fewest elements, plus that of the lines touched
at full bandwidth. Or it is that of one trip and the whole source, if that is less.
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
LINE, FEWEST = 64, 16


def bytes_moved(x, dim, index):
    """Counted in elements, in the lines that those touch, and with the whole source."""
    rows = torch.arange(x.shape[1 - dim], device=x.device) * x.stride(1 - dim)
    addresses = x.data_ptr() + x.itemsize * (index.unique()[:, None] * x.stride(dim) + rows)
    others = index.nbytes + len(index) * len(rows) * x.itemsize
    return others + addresses.numel() * x.itemsize, others + LINE * len((addresses // LINE).unique()), others + x.nbytes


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

    x, out = (torch.zeros(size, dtype=torch.int32, device=device.torch) for size in (2**27, FEWEST))
    launch = PROGRAM.load(x).launch

    def trips_us(kernel):
        indices = (torch.randint(2**10, [FEWEST], device=device.torch) for _ in range(15))
        return statistics.median(microseconds(partial(launch, kernel, 1, FEWEST, x, index, out)) for index in indices)

    one_trip, two_trips = trips_us("copy"), trips_us("gather")
    print(f"An empty kernel takes {floor.launch_us:.2f} us, one trip {one_trip:.2f} us and two {two_trips:.2f} us.")
    for gap in (32, 64, 128):
        each = (microseconds(partial(launch, "touch", 4096, 256, x, out, gap // 4)) - one_trip) / 2**22
        print(f"A word in every {gap} bytes costs as much as {each * floor.bytes_per_us:.0f} bytes.")
    ratios = []
    for case in read_specs(["index-select-random"], {OP: op.signature}, seed=options.seed)[:: options.every]:
        arguments, _ = Arguments(op, case, device.torch).bound()
        in_elements, in_lines, whole = bytes_moved(*arguments)
        least_us = min(two_trips + in_lines / floor.bytes_per_us, one_trip + whole / floor.bytes_per_us)
        times = least_us, microseconds(partial(ours, *arguments))
        ratios.append([time / floor.microseconds(in_elements) for time in times])
    bound, own = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"On {len(ratios)} cases, the bound is {bound:.2f}x the floor, and vector_gather {own:.2f}x.")


if __name__ == "__main__":
    main()
