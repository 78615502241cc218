"""Dropout that stores no mask: the backward pass draws it again. It is judged by its distribution.

    bakeoff fuzz dropout --plugin examples/dropout.py

With TRITON_INTERPRET=1, Triton's interpreter runs the kernel on a CPU, slowly.
"""

import os

import torch
import triton
import triton.language as tl

import bakeoff

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
BLOCK = 1024


@bakeoff.reference(inputs={"x": "*batch d"}, args={"p": [0.1, 0.5]}, backward=["x"])
def dropout(x, p):
    return torch.nn.functional.dropout(x, p)


@triton.jit
def drop(x, out, seed, count, p, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < count).to(tl.float32)
    is_kept = tl.rand(tl.load(seed), at) >= p
    tl.store(out + at, tl.where(is_kept, values / (1 - p), 0.0), mask=at < count)


def dropped(x, seed, p):
    out = x.new_empty(x.shape)
    drop[(triton.cdiv(x.numel(), BLOCK),)](x.contiguous(), out, seed, x.numel(), p, BLOCK)
    return out


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context, x, p):
        # The seed is a tensor. A Python number would be captured in a CUDA graph, and every replay would use it.
        context.seed, context.p = torch.randint(2**62, (), device=x.device), p
        return dropped(x, context.seed, p)

    @staticmethod
    def backward(context, gradient):
        return dropped(gradient, context.seed, context.p), None


@bakeoff.variant("dropout", devices=DEVICE)
def triton_seeded(x, p):
    return Dropout.apply(x, p)
