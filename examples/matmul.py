"""A matrix product: torch against a tiled Triton kernel, and what TF32 gains and costs.

    bakeoff fuzz matmul --plugin examples/matmul.py --out found
    bakeoff sweep examples/matmul.toml --plugin examples/matmul.py --out matmul.db

With TRITON_INTERPRET=1, Triton's interpreter runs the kernel on a CPU, slowly.
"""

import os
from importlib.util import find_spec

import bakeoff


@bakeoff.reference(inputs={"a": "m k", "b": "k n"}, dtypes=["float32", "float16", "bfloat16"])
def matmul(a, b):
    return a @ b


@bakeoff.variant("matmul", devices="cpu")
def through_float32(a, b):
    """Many CPUs have no arithmetic in 16 bits."""
    return (a.float() @ b.float()).to(a.dtype)


if find_spec("triton"):
    import triton
    import triton.language as tl

    DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"

    @triton.jit
    def multiply_tiles(
        a, b, out, m, n, k, a_strides, b_strides,
        TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, PRECISION: tl.constexpr,
    ):  # fmt: skip
        # Programs go down bands of eight tiles, so that those that run together share their operands in L2.
        per_band = 8 * tl.cdiv(n, TILE_N)
        first, place = tl.program_id(0) // per_band * 8, tl.program_id(0) % per_band
        height = tl.minimum(tl.cdiv(m, TILE_M) - first, 8)
        row = (first + place % height).to(tl.int64) * TILE_M + tl.arange(0, TILE_M)[:, None]
        column = (place // height).to(tl.int64) * TILE_N + tl.arange(0, TILE_N)[None, :]
        step = tl.arange(0, TILE_K)
        a_tile = a + row * a_strides[0] + step[None, :].to(tl.int64) * a_strides[1]
        b_tile = b + step[:, None].to(tl.int64) * b_strides[0] + column * b_strides[1]
        total = tl.zeros([TILE_M, TILE_N], tl.float32)
        for start in range(0, k, TILE_K):
            left = tl.load(a_tile, mask=(row < m) & (step[None, :] < k - start), other=0.0)
            right = tl.load(b_tile, mask=(column < n) & (step[:, None] < k - start), other=0.0)
            total = tl.dot(left, right, total, input_precision=PRECISION)
            a_tile += tl.cast(a_strides[1], tl.int64) * TILE_K
            b_tile += tl.cast(b_strides[0], tl.int64) * TILE_K
        tl.store(out + row * n + column, total, mask=(row < m) & (column < n))

    def launch(a, b, tile_m, tile_n, tile_k, precision="ieee"):
        (m, k), n = a.shape, b.shape[1]
        out, grid = a.new_empty((m, n)), (triton.cdiv(m, tile_m) * triton.cdiv(n, tile_n),)
        options = {"num_warps": 8 if tile_m * tile_n >= 128 * 128 else 4, "num_stages": 3 if tile_m >= 128 else 4}
        multiply_tiles[grid](a, b, out, m, n, k, a.stride(), b.stride(), tile_m, tile_n, tile_k, precision, **options)
        return out

    def fits_32_bit_counts(case):
        return case.m <= 2**24 and case.n <= 2**24 and case.k <= 2**30

    TILES = [{"tile_m": m, "tile_n": n, "tile_k": k} for m, n, k in [(16, 32, 256), (64, 128, 64), (128, 256, 64)]]

    @bakeoff.variant(
        "matmul", devices=DEVICE, supports=fits_32_bit_counts, dtypes=["float16", "bfloat16"], params=TILES
    )
    def triton_tiles(a, b, tile_m, tile_n, tile_k):
        return launch(a, b, tile_m, tile_n, tile_k)

    @bakeoff.variant("matmul", devices=DEVICE, supports=fits_32_bit_counts, dtypes=["float32"], precision="tf32")
    def triton_tf32(a, b):
        """Without `precision`, the harness reports this variant as wrong."""
        return launch(a, b, 128, 128, 32, "tf32")
