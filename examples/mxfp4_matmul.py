"""Activations times MXFP4 weights: two 4-bit floats in a byte, and a power of two for each 32 of them.

    bakeoff fuzz mxfp4_matmul --plugin examples/mxfp4_matmul.py

With TRITON_INTERPRET=1, Triton's interpreter runs the kernel on a CPU, slowly.
"""

import os

import torch
import triton
import triton.language as tl

import bakeoff
from bakeoff import Input

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
INPUTS = {
    "x": "m 32*blocks",
    "weights": Input("n 16*blocks", dtype="float4_e2m1fn_x2"),
    "scales": Input("n blocks", dtype="float8_e8m0fnu", values="scales"),
}


@bakeoff.reference(inputs=INPUTS, dtypes=["float16", "bfloat16"])
def mxfp4_matmul(x, weights, scales):
    unpacked = bakeoff.unpack_float4(weights) * scales.float().repeat_interleave(32, 1)
    return (x.float() @ unpacked.T).to(x.dtype)


@triton.jit
def decoded(codes):
    """Placed in a float16, the bits of a 4-bit float give its value times 2^-14, subnormals included."""
    bits = (codes.to(tl.uint16) & 7) << 9 | (codes.to(tl.uint16) & 8) << 12
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 16384


@triton.jit
def multiply(x, weights, scales, out, m, n, blocks, TILE: tl.constexpr):
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(n, TILE)
    row, column = tile // across * TILE + tl.arange(0, TILE), tile % across * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE, TILE], tl.float32)
    for block in range(blocks):
        pair = block * 16 + tl.arange(0, 16)
        # Rows past the end repeat earlier ones, and are not stored.
        evens = x + row[:, None] % m * blocks * 32 + 2 * pair[None, :]
        pairs = tl.load(weights + column[None, :] % n * blocks * 16 + pair[:, None])
        part = tl.dot(tl.load(evens), decoded(pairs & 15).to(x.dtype.element_ty))
        part = tl.dot(tl.load(evens + 1), decoded(pairs >> 4).to(x.dtype.element_ty), part)
        total += part * tl.exp2(tl.load(scales + column % n * blocks + block).to(tl.float32) - 127)[None, :]
    tl.store(out + row[:, None] * n + column[None, :], total, mask=(row[:, None] < m) & (column[None, :] < n))


@bakeoff.variant("mxfp4_matmul", devices=DEVICE)
def triton_unpacking(x, weights, scales):
    m, (n, blocks) = len(x), scales.shape
    out, as_bytes = x.new_empty(m, n), (one.view(torch.uint8).contiguous() for one in (weights, scales))
    multiply[(triton.cdiv(m, 32) * triton.cdiv(n, 32),)](x.contiguous(), *as_bytes, out, m, n, blocks, 32)
    return out
