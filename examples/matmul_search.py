"""The Triton kernel of matmul.py with 240 settings, given as the list that `triton.autotune` would take.

bakeoff tune examples/matmul.toml --plugin examples/matmul_search.py --variant triton_search --out matmul.json
"""

import itertools

import triton
from matmul import DEVICE, fits_32_bit_counts, multiply_tiles

import bakeoff

CONFIGS = [
    triton.Config({"TILE_M": m, "TILE_N": n, "TILE_K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in itertools.product(
        [16, 32, 64, 128, 256], [32, 64, 128, 256], [32, 64, 128], [4, 8], [3, 4]
    )
]
SHARED_BYTES = 227 * 1024  # that a block can have on an H100


def fits(case, TILE_M, TILE_N, TILE_K, num_stages):
    """Each stage of the pipeline holds a 16-bit tile of both operands."""
    return fits_32_bit_counts(case) and 2 * (TILE_M + TILE_N) * TILE_K * num_stages <= SHARED_BYTES


@bakeoff.variant("matmul", devices=DEVICE, supports=fits, dtypes=["float16", "bfloat16"], params=CONFIGS)
def triton_search(a, b, **config):
    (m, k), n = a.shape, b.shape[1]
    out, grid = a.new_empty((m, n)), (triton.cdiv(m, config["TILE_M"]) * triton.cdiv(n, config["TILE_N"]),)
    multiply_tiles[grid](a, b, out, m, n, k, a.stride(), b.stride(), PRECISION="ieee", **config)
    return out
