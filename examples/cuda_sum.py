"""A sum in CUDA C++, compiled by NVRTC on first use. It needs no CUDA toolkit.

bakeoff sweep sum-named --plugin examples/cuda_sum.py --out sum.db
"""

import math
from pathlib import Path

import torch

import bakeoff

BLOCKS = [64, 256]
PROGRAM = bakeoff.cuda.Program(Path(__file__).with_suffix(".cu"), ahead=[{"BLOCK": block} for block in BLOCKS])


@bakeoff.variant(
    "sum",
    devices="cuda",
    unavailable=bakeoff.cuda.no_gpu,
    supports=lambda case: case.dtype == torch.float32 and case.n <= 100_000,
    params={"block": BLOCKS},
)
def thread_per_output(x, dim, block):
    out = x.new_empty(x.shape[:dim] + x.shape[dim + 1 :])
    grid, inner = math.ceil(out.numel() / block), math.prod(x.shape[dim + 1 :])
    PROGRAM.load(x, BLOCK=block).launch(
        "sum_columns", grid, block, x.contiguous(), out, out.numel(), x.shape[dim], inner
    )
    return out
