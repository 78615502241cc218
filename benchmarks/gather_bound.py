"""What bounds index_select on a GPU: two trips to memory, one after the other, and reads of 64 bytes at a time.

python benchmarks/gather_bound.py [--seed 1] [--every 1]

The floor leaves out both. The bound is the time of a kernel that has a gather's traffic and none of its work
(gather_bound.cu), in its best launch for each case. It may also read the whole source, and so save a trip.
"""

import argparse
import itertools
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
from bakeoff.harness.ops.layouts import span
from bakeoff.harness.ops.plugins import load_plugins
from bakeoff.harness.runs.specs import read_specs
from bakeoff.variants.common.rows import divide_up

OP, PROGRAM = "index_select", cuda.Program(Path(__file__).with_suffix(".cu"))
LINE, VECTOR = 64, 16
# A block's threads, and the lines for each thread
LAUNCHES = [(64, 1), (256, 1), (256, 4), (256, 16)]
# A source that is this many lines larger than what is needed of it takes longer to read than any trip.
MOST_NEEDLESS_LINES = 2**16


def lines_needed(x, dim, index):
    """Their numbers, from the line in which x starts."""
    rows = torch.arange(x.shape[1 - dim], device=x.device) * x.stride(1 - dim)
    offsets = x.data_ptr() % LINE + x.itemsize * (index.unique()[:, None] * x.stride(dim) + rows)
    return (offsets // LINE).unique().int()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args()
    load_plugins()
    device, op = Device(), REGISTRY.ops[OP]
    floor, ours = Floor.measure(device), REGISTRY.variants[OP, "vector_gather"].call

    def microseconds(call):
        call()
        return statistics.median(ColdTimer(call, device).sample(7))

    def times_without_work(x, dim, index, out_bytes):
        needed, all_lines = lines_needed(x, dim, index), divide_up(span(x.shape, x.stride()) * x.itemsize, LINE)
        vectors = divide_up(out_bytes, VECTOR)
        source, out = x.new_empty(all_lines + 1, LINE, dtype=torch.uint8), x.new_empty(vectors, 4, dtype=torch.int32)
        ways = [(needed, len(needed))] + [(None, all_lines)] * (all_lines < len(needed) + MOST_NEEDLESS_LINES)
        for (lines, count), (threads, each) in itertools.product(ways, LAUNCHES):
            blocks, arguments = divide_up(max(count, vectors), threads * each), (source, lines, count, out, vectors)
            time_us = microseconds(partial(PROGRAM.load(x, EACH=each).launch, "move", blocks, threads, *arguments))
            # A gather reads the index, and not the list of lines.
            yield time_us + (index.nbytes - (0 if lines is None else lines.nbytes)) / floor.bytes_per_us

    ratios = []
    for case in read_specs(["index-select-random"], {OP: op.signature}, seed=options.seed)[:: options.every]:
        x, dim, index = Arguments(op, case, device.torch).bound()[0]
        own_us = microseconds(partial(ours, x, dim, index))
        out_bytes = x.nbytes // x.shape[dim] * len(index)
        floor_us = floor.microseconds(op.reads(op.signature.with_defaults(case)) + out_bytes)
        ratios.append([min(own_us, *times_without_work(x, dim, index, out_bytes)) / floor_us, own_us / floor_us])
    bound, own = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"An empty kernel takes {floor.launch_us:.2f} us.")
    print(f"On {len(ratios)} cases, the bound is {bound:.3f}x the floor, and vector_gather {own:.3f}x.")


if __name__ == "__main__":
    main()
