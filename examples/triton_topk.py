"""A top-k in Triton, for short rows: a program holds one row, and takes its best element k times.

    bakeoff sweep topk-named --plugin examples/triton_topk.py --out triton.db

Without a GPU, Triton's interpreter runs it:

    TRITON_INTERPRET=1 bakeoff fuzz topk --plugin examples/triton_topk.py --variant triton_rounds --out found
"""

import os

import torch
import triton
import triton.language as tl

import bakeoff

LONGEST_ROW, MOST_K = 4096, 32


@triton.jit
def take_best(x, values, indices, n, k, FLIP: tl.constexpr, WIDTH: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    bits = tl.load(x + row * n + columns, mask=columns < n).to(tl.int32, bitcast=True)
    # Integer keys put NaN of either sign on top. The column in the low half makes each word unique.
    magnitude = bits & 0x7FFFFFFF
    keys = tl.where(magnitude > 0x7F800000, 0x7FFFFFFF, tl.where(bits < 0, -magnitude, magnitude)) * FLIP
    taken = -(2**63)
    words = tl.where(columns < n, (keys.to(tl.int64) << 32) | columns, taken)
    rank = 0
    while rank < k:
        best = tl.max(words, axis=0)
        column = best & 0xFFFFFFFF
        tl.store(values + row * k + rank, tl.load(x + row * n + column))
        tl.store(indices + row * k + rank, column)
        words = tl.where(words == best, taken, words)
        rank += 1


def supports(case):
    most_rows = 16 if os.environ.get("TRITON_INTERPRET") else 2**31 - 1  # the interpreter is slow
    return case.dtype == torch.float32 and case.n <= LONGEST_ROW and case.k <= MOST_K and case.rows <= most_rows


@bakeoff.variant("topk", supports=supports, devices="cpu" if os.environ.get("TRITON_INTERPRET") else "cuda")
def triton_rounds(x, k, dim, largest, sorted):
    rows = x.movedim(dim, -1).contiguous()
    n, shape = rows.shape[-1], (*rows.shape[:-1], k)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if values.numel():
        take_best[(rows.numel() // n,)](rows, values, indices, n, k, 1 if largest else -1, triton.next_power_of_2(n))
    return values.movedim(-1, dim), indices.movedim(-1, dim)
