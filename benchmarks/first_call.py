"""How long a program waits for its first call of each drop-in, with the import: from a cold cache, and a warm one.

python benchmarks/first_call.py
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import bakeoff

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CALLS = {
    "top-k": "topk(x, 50).values",
    "unsorted top-k": "topk(x, 500, sorted=False).values",
    "sort": "sort(x).values",
    "index_select": "index_select(x, 1, index)",
    "sum": "sum(x, 1)",
    "cumsum": "cumsum(x, 1)",
    "median": "median(x, 1).values",
    "sample": "sample(x, top_k=50, top_p=0.9)",
}
# It ends only when the cache is warm.
PROGRAM = """
import time, psutil, torch
x, index = torch.randn(16, 128_256, device="{device}"), torch.randint(128_256, (100_000,), device="{device}")
x.sum().item()
start = time.perf_counter()
import bakeoff
bakeoff.{call}.flatten()[0].item()
print(time.perf_counter() - start)
psutil.wait_procs(psutil.Process().children())
"""

if __name__ == "__main__":
    compileall.compile_dir(Path(bakeoff.__file__).parent, quiet=1)  # as pip does when it installs
    for name, call in CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-W", "ignore", "-c", PROGRAM.format(device=DEVICE, call=call)]
            environment = os.environ | {"BAKEOFF_CACHE": cache, "CUDA_CACHE_DISABLE": "1"}  # NVRTC has its own
            cold, *warm = (float(subprocess.check_output(command, env=environment)) for _ in range(4))
        print(f"{name:15} {cold:5.2f} s cold, {statistics.median(warm):.2f} s warm, on {DEVICE}", flush=True)
