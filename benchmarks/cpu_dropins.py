"""What a caller gets from the drop-ins on a CPU: random calls, each timed in turns with torch's own.

python benchmarks/cpu_dropins.py [--calls 300] [--seed 0] [--op OP]... [--each]

The calls have 20,000 to 1.5 million elements in two dimensions, either dim, float32, bfloat16 or int64, and normal,
tied or sorted values. Then come sums over a short last dim, and sorts by the length of their rows.
"""

import argparse
import math
import os
import random
import statistics
import time
from collections import defaultdict

import torch

import bakeoff
from bakeoff.variants.sample.contract import sample as sample_in_torch

OPS = ("topk", "sort", "sum", "index_select")
MORE_OPS = ("kthvalue", "median", "nanmedian", "quantile", "cumsum", "sample")


def between(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def tensor(rng, rows, n, dim, dtype, values):
    x = torch.randn((rows, n) if dim else (n, rows), generator=torch.Generator().manual_seed(rng.getrandbits(31)))
    x = (2 * x).round() if values == "tied" else x * 10**6 if dtype == torch.int64 else x
    return (x.sort(dim).values if values == "sorted" else x).to(dtype)


def draw(rng, op, elements=None, n=None, dim=None):
    """A description, and the arguments."""
    elements = elements or between(rng, 20_000, 1_500_000)
    n, dim = n or between(rng, 2, elements), rng.randrange(2) if dim is None else dim
    dtype, values = rng.choice([torch.float32, torch.bfloat16, torch.int64]), rng.choice(["normal", "tied", "sorted"])
    dtype = torch.float32 if op == "quantile" or (op, dtype) == ("sample", torch.int64) else dtype
    dim = 1 if op == "sample" else dim
    x = tensor(rng, max(elements // n, 1), n, dim, dtype, values)
    count = between(rng, 1, n)
    arguments = {
        "topk": (count, dim, rng.random() < 0.5),
        "sort": (dim, rng.random() < 0.5),
        "index_select": (dim, torch.randint(n, (count,), generator=torch.Generator().manual_seed(count))),
        "kthvalue": (count, dim),
        "quantile": (count / n, dim),
        "sample": (count if count <= 1024 else n,),
    }.get(op, (dim,))
    shown = [len(one) if isinstance(one, torch.Tensor) else one for one in arguments]
    return f"{op} {tuple(x.shape)} {shown} {dtype} {values}", (x, *arguments)


def functions_of(op):
    """torch's and ours. torch has no sampler, so the op's reference stands for it."""
    if op == "sample":
        return [
            lambda x, k: sample_in_torch(x, 0.8, k, 0.9, 0.0),
            lambda x, k: bakeoff.sample(x, temperature=0.8, top_k=k, top_p=0.9),
        ]
    return [getattr(torch, op), getattr(bakeoff, op)]


def in_turns(functions, arguments, seconds=0.06):
    """The median time of each, in microseconds."""
    for function in functions:
        function(*arguments)
    times, end = [[] for _ in functions], time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < 5:
        for function, own in zip(functions, times, strict=True):
            start = time.perf_counter()
            function(*arguments)
            own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e6 for own in times]


def groups(options):
    rng = random.Random(options.seed)
    for number in range(options.calls):
        op = options.ops[number % len(options.ops)]
        yield op, op, draw(rng, op)
    for _ in range(options.calls // 30):
        if "sum" in options.ops:
            yield "sum, last dim of 2 to 8", "sum", draw(rng, "sum", n=rng.randint(2, 8), dim=1)
        if "sort" in options.ops:
            for name, low, high in [("short", 4, 128), ("medium", 128, 16_384), ("long", 100_000, 1_500_000)]:
                n = between(rng, low, high)
                yield f"sort, {name} rows", "sort", draw(rng, "sort", max(n, between(rng, 20_000, 1_500_000)), n, 1)
            yield "sort, dim 0", "sort", draw(rng, "sort", dim=0)


def main():
    os.environ["BAKEOFF_WAIT"] = "1"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--op", dest="ops", action="append", choices=OPS + MORE_OPS, help="by default the first four")
    parser.add_argument("--each", action="store_true", help="print every call, and not only the slow ones")
    options = parser.parse_args()
    options.ops = options.ops or OPS

    found = defaultdict(list)
    for group, op, (description, arguments) in groups(options):
        theirs, ours = in_turns(functions_of(op), arguments)
        is_slow = ours > max(1.25 * theirs, theirs + 10)
        found[group].append((theirs / ours, is_slow))
        if options.each or is_slow:
            print(f"{theirs / ours:6.2f}x {ours:9.1f} us  {description}", flush=True)
    print(f"{'':26}{'calls':>6}{'geomean':>9}{'worst':>8}   over 25% and 10 us slower")
    for group, calls in found.items():
        ratios, slow = zip(*calls, strict=True)
        print(f"{group:26}{len(calls):6}{statistics.geometric_mean(ratios):8.2f}x{min(ratios):7.2f}x   {sum(slow)}")


if __name__ == "__main__":
    main()
