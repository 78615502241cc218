"""A scan in one read and one write, whose tiles take their carries from a fixed tree of earlier tiles."""

import math
from pathlib import Path

import torch

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up, power_of_two_up_to
from bakeoff.variants.common.task import for_each_dtype, load_for, no_kernels
from bakeoff.variants.sum.contract import accumulator_dtype, result_dtype

LAST_DIM, COLUMNS = (
    cuda.Program(Path(__file__).with_name(name), ahead=for_each_dtype()) for name in ("last_dim.cu", "columns.cu")
)
TILING = cuda.Struct(
    **dict.fromkeys(["lines", "n", "width"], "int64"),
    **dict.fromkeys(["across", "down", "each", "height", "strips", "reciprocal"], "uint32"),
)
# As the kernels declare them. A thread has this many bytes of totals along the last dim.
_THREADS, _LAST_DIM_BYTES = 256, 128
# Along columns, a thread has at most this many bytes of totals, and a tile's line this many unless the lines are few.
_COLUMN_BYTES, _LINE_BYTES = 128, 256
# A thread gets a line for every so many elements of the input, so that a small input still fills the device.
_ELEMENTS_PER_LINE, _FEWEST_EACH = 2**16, 8


def tile_shape(lines: int, n: int, width: int, itemsize: int) -> tuple[int, int, int]:
    """The threads of a tile across its columns and down its lines, and the lines of each.

    That number is odd, so that neighbouring threads use different banks of shared memory.
    """
    most_each = _COLUMN_BYTES // itemsize + 1
    each = min(max(power_of_two_up_to(lines * width // _ELEMENTS_PER_LINE), _FEWEST_EACH) + 1, most_each)
    most_across = max(_LINE_BYTES // itemsize if each == most_each else 32, _THREADS // divide_up(lines, each))
    across = most_across if width > 4 * most_across else divide_up(width, divide_up(width, most_across))
    down = _THREADS // across
    if n <= down * most_each:  # a tile that holds a whole run needs no carry
        each = min(max(each, divide_up(n, down)), divide_up(lines, down)) | 1
    return across, down, each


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
    module, lines = load_for(COLUMNS, x), x.numel() // width
    across, down, each = tile_shape(lines, n, width, out.itemsize)
    height = down * each // n * n or down * each
    strips = divide_up(width, across)
    tiles = strips * divide_up(lines, height)
    nodes = _new_nodes(module, x, tiles * across) if n > height else None
    shape = {"across": across, "down": down, "each": each, "height": height, "strips": strips}
    tiling = TILING(lines=lines, n=n, width=width, reciprocal=divide_up(2**16, across), **shape)
    kernel, shared = "scan_narrow" if strips == 1 else "scan_wide", height * across * out.itemsize + 16
    module.launch(kernel, tiles, _THREADS, x, out, tiling, nodes, shared=shared, overlap=nodes is not None)


def _starts(n: int) -> int:
    """A word in which every n-th bit is set."""
    return sum(1 << at for at in range(0, 32, n))


def _new_nodes(module: cuda.Module, x: Buffer, count: int) -> Buffer:
    """A ticket counter and the tree's nodes, which have a word for each half of a wide sum."""
    words = 2 + count * accumulator_dtype(x.dtype).itemsize // 4
    nodes = x.new_empty(words, dtype=torch.int64)
    module.launch("clear", divide_up(words, _THREADS), _THREADS, nodes, words)
    return nodes
