"""A scan in one read and one write, whose tiles take their carries from a fixed tree of earlier tiles."""

import math
from pathlib import Path

import torch

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import for_each_dtype, load_for, no_kernels
from bakeoff.variants.sum.contract import accumulator_dtype, result_dtype

LAST_DIM, COLUMNS = (
    cuda.Program(Path(__file__).with_name(name), ahead=for_each_dtype()) for name in ("last_dim.cu", "columns.cu")
)
TILING = cuda.Struct(
    **dict.fromkeys(["lines", "n", "width"], "int64"),
    **dict.fromkeys(["across", "down", "strips", "starts", "reciprocal"], "uint32"),
)
# As the kernels declare them. A thread has this many bytes of totals along the last dim, and along a column.
_THREADS, _RADIX, _LAST_DIM_BYTES, _COLUMN_BYTES = 256, 8, 128, 64


def tile_shape(lines: int, width: int, each: int) -> tuple[int, int]:
    """The threads of a tile: across its columns, and down its lines. To look back, it needs `_RADIX` down."""
    most_across = _THREADS // min(divide_up(lines, each), _RADIX)
    across = most_across if width > 4 * most_across else divide_up(width, divide_up(width, most_across))
    return across, _THREADS // across


@variant("cumsum", devices="cuda", unavailable=no_kernels)
@planned
def look_back(x: Buffer, dim: int) -> Buffer:
    out, n, width = x.new_empty(x.shape, dtype=result_dtype(x.dtype)), x.shape[dim], math.prod(x.shape[dim + 1 :])
    if x.numel() and width == 1:
        _along_the_last_dim(x.contiguous(), out, n)
    elif x.numel():
        _along_columns(x.contiguous(), out, n, width)
    return out


def _along_the_last_dim(x: Buffer, out: Buffer, n: int) -> None:
    module, tile = load_for(LAST_DIM, x), _THREADS * _LAST_DIM_BYTES // out.itemsize
    tiles = divide_up(x.numel(), tile)
    nodes = _new_nodes(module, x, tiles) if tiles > 1 and tile % n else None
    module.launch("scan_last_dim", tiles, _THREADS, x, out, x.numel(), n, _starts(n), nodes, overlap=nodes is not None)


def _along_columns(x: Buffer, out: Buffer, n: int, width: int) -> None:
    module, lines, each = load_for(COLUMNS, x), x.numel() // width, _COLUMN_BYTES // out.itemsize
    across, down = tile_shape(lines, width, each)
    strips, height = divide_up(width, across), down * each
    tiles = strips * divide_up(lines, height)
    nodes = _new_nodes(module, x, tiles * across) if lines > height and height % n else None
    shape = {"across": across, "down": down, "strips": strips, "reciprocal": divide_up(2**16, across)}
    tiling = TILING(lines=lines, n=n, width=width, starts=_starts(n), **shape)
    kernel = "scan_narrow" if strips == 1 else "scan_wide"
    module.launch(kernel, tiles, _THREADS, x, out, tiling, nodes, overlap=nodes is not None)


def _starts(n: int) -> int:
    """A word in which every n-th bit is set."""
    return sum(1 << at for at in range(0, 32, n))


def _new_nodes(module: cuda.Module, x: Buffer, count: int) -> Buffer:
    """A ticket counter and the tree's nodes, which have a word for each half of a wide sum."""
    words = 2 + count * accumulator_dtype(x.dtype).itemsize // 4
    nodes = x.new_empty(words, dtype=torch.int64)
    module.launch("clear", divide_up(words, _THREADS), _THREADS, nodes, words)
    return nodes
