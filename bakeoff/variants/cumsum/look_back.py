"""A scan in one read and one write, whose tiles take their carries from a fixed tree of earlier tiles."""

import math

import torch

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import beside, for_each_dtype, load_for, no_kernels
from bakeoff.variants.sum.contract import accumulator_dtype, result_dtype

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())
TILING = cuda.Struct(lines="int64", n="int64", width="int64", across="uint32", down="uint32", strips="uint32")
# As look_back.cu declares them.
_THREADS, _BYTES_EACH, _RADIX = 256, 64, 8


def tile_shape(lines: int, width: int, each: int) -> tuple[int, int]:
    """The threads of a tile: across its columns, and down its lines. To look back, it needs `_RADIX` down."""
    most_across = _THREADS // min(divide_up(lines, each), _RADIX)
    across = most_across if width > 4 * most_across else divide_up(width, divide_up(width, most_across))
    return across, _THREADS // across


@variant("cumsum", devices="cuda", unavailable=no_kernels)
@planned
def look_back(x: Buffer, dim: int) -> Buffer:
    out = x.new_empty(x.shape, dtype=result_dtype(x.dtype))
    if not x.numel():
        return out
    x, n, width, each = x.contiguous(), x.shape[dim], math.prod(x.shape[dim + 1 :]), _BYTES_EACH // out.itemsize
    lines = x.numel() // width
    across, down = tile_shape(lines, width, each)
    strips, height = divide_up(width, across), down * each
    tiles = strips * divide_up(lines, height)
    # A ticket counter, and a node for each column of each tile, with a word for each half of a wide sum.
    words = 1 + tiles * across * accumulator_dtype(x.dtype).itemsize // 4
    nodes = x.new_zeros(words, dtype=torch.int64) if lines > height and height % n else None
    tiling = TILING(lines=lines, n=n, width=width, across=across, down=down, strips=strips)
    load_for(PROGRAM, x).launch("scan_narrow" if strips == 1 else "scan_wide", tiles, _THREADS, x, out, tiling, nodes)
    return out
