"""What `make demo` runs: it finds a planted bug, compares the top-k kernels, and writes a report.

python examples/demo.py [--budget SECONDS] [--out FOLDER]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import bakeoff

ON_GPU = torch.cuda.is_available()
MOST = 30_000_000 if ON_GPU else 1_000_000
# Routing to experts, and the best of long rows. There is one dtype, so that few kernels have to be compiled.
SPEC = f"""
op = "topk"
random = [
    {{ count = 100, rows = [64, 65536], n = [8, 256], k = [1, 8], max_elements = {MOST} }},
    {{ count = 100, rows = [1, 1024], n = [1000, 500000], k = [1, 1024], max_elements = {MOST} }},
]
"""
GPU_VARIANTS = ["in_cluster", "one_read[chunk_kb=32]", "fused_block[threads=512]", "warp_select", "thread_each"]
VARIANTS = ["torch", *(GPU_VARIANTS if ON_GPU else ["numba_threshold", "numba_network"])]


@bakeoff.reference(inputs={"x": "rows d"}, args={"eps": 1e-5}, sizes={"d": range(8, 4097)}, dtypes=["float32"])
def layer_norm(x, eps):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], eps=eps)


@bakeoff.variant("layer_norm")
def one_pass(x, eps):
    """The planted bug: this variance cancels when the mean is far from zero."""
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + eps).rsqrt()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", type=float, default=80, help="for the comparison of kernels")
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    folder = options.out / "demo"

    print("1. A layer norm that takes its variance in one pass is right on normal data. The fuzzer tries others.\n")
    print(bakeoff.fuzz("layer_norm", variants=["one_pass"], cases=60, progress=False), "\n")

    print(f"2. Checking and timing the top-k kernels on random shapes, for {options.budget:g} s.\n", flush=True)
    if ON_GPU:  # on all cores, and not one after another as they are first needed
        subprocess.run(
            [sys.executable, "-m", "bakeoff", "compile", "--only=Program topk", "--only=float32"], check=True
        )
    with tempfile.TemporaryDirectory() as scratch:
        (spec := Path(scratch, "shapes.toml")).write_text(SPEC)
        table = bakeoff.tune(spec, budget=options.budget, variants=VARIANTS, leaves=4)
    bakeoff.save_table(table, folder / "table.json")
    print(table)

    print(f"3. The report is {bakeoff.report(table.rows, table=table, out=folder / 'report.html')}")


if __name__ == "__main__":
    main()
