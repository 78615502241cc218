"""A product of float8 matrices, with a scale for each 1x128 block of `a` and each 128x128 block of `b`.

    bakeoff fuzz fp8_matmul --plugin examples/fp8_matmul.py

With TRITON_INTERPRET=1, Triton's interpreter runs the kernel on a CPU, slowly.
"""

import os

import triton
import triton.language as tl

import bakeoff
from bakeoff import Input

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
INPUTS = {
    "a": "m 128*blocks",
    "b": "n 128*blocks",
    "a_scales": Input("m blocks", dtype="float32", values="scales"),
    "b_scales": Input("(n+127)//128 blocks", dtype="float32", values="scales"),
}


@bakeoff.reference(inputs=INPUTS, dtypes=["float8_e4m3fn"])
def fp8_matmul(a, b, a_scales, b_scales):
    a_scales = a_scales.repeat_interleave(128, 1)
    b_scales = b_scales.repeat_interleave(128, 1).repeat_interleave(128, 0)[: len(b)]
    return (a.float() * a_scales) @ (b.float() * b_scales).T


@triton.jit
def multiply(a, b, a_scales, b_scales, out, m, n, blocks, TILE: tl.constexpr):
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(n, TILE)
    row, column = tile // across * TILE + tl.arange(0, TILE), tile % across * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE, TILE], tl.float32)
    for block in range(blocks):
        inner = block * 128 + tl.arange(0, 128)
        # Rows past the end repeat earlier ones, and are not stored.
        left = tl.load(a + row[:, None] % m * blocks * 128 + inner[None, :])
        right = tl.load(b + column[None, :] % n * blocks * 128 + inner[:, None])
        left_scale = tl.load(a_scales + row % m * blocks + block)
        right_scale = tl.load(b_scales + column % n // 128 * blocks + block)
        total += tl.dot(left, right) * left_scale[:, None] * right_scale[None, :]
    tl.store(out + row[:, None] * n + column[None, :], total, mask=(row[:, None] < m) & (column[None, :] < n))


@bakeoff.variant("fp8_matmul", devices=DEVICE)
def triton_block_scaled(a, b, a_scales, b_scales):
    (m, blocks), n = a_scales.shape, len(b)
    out, dense = a_scales.new_empty(m, n), (x.contiguous() for x in (a, b, a_scales, b_scales))
    multiply[(triton.cdiv(m, 64) * triton.cdiv(n, 64),)](*dense, out, m, n, blocks, 64)
    return out
