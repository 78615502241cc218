"""A CPU scan. Threads share tiles of neighbouring rows and, where those are few, parts of the dim."""

import math

import torch

from bakeoff import Buffer, cpu, planned, variant
from bakeoff.variants.common.cpu import no_half_conversions
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.sum.contract import result_dtype

# numba has no 16-bit floats, so the two arrive as two integer types. Floats add up in float64, as in torch.
_TYPES = {
    dtype: {"Element": element, "Wide": wide, "Sum": total, "Result": element if dtype.is_floating_point else total}
    for dtype, element, wide, total in [
        (torch.float16, "uint16", "float32", "float64"),
        (torch.bfloat16, "int16", "float32", "float64"),
        (torch.float32, "float32", "float32", "float64"),
        (torch.float64, "float64", "float64", "float64"),
        (torch.int32, "int32", "int64", "int64"),
        (torch.int64, "int64", "int64", "int64"),
    ]
}
PROGRAM = cpu.Program("bakeoff.variants.cumsum.numba_scan_kernels", ahead=_TYPES.values())
# As the kernels declare it.
_TILE = 1024
# A thread is woken for this many elements, or for more if it is to take a part of the dim.
_LEAST_ELEMENTS, _LEAST_OF_A_SPLIT = 2**13, 2**15
# Splitting the dim takes a second read, which pays only with this many threads for each tile.
_FEWEST_SPLITS = 2


@variant("cumsum", devices="cpu", unavailable=no_half_conversions)
@planned
def numba_scan(x: Buffer, dim: int) -> Buffer:
    out = x.new_empty(x.shape, dtype=result_dtype(x.dtype))
    if not x.numel():
        return out
    outer, n, width = math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])
    threads, strips = cpu.threads_for(x.numel(), _LEAST_ELEMENTS), divide_up(width, _TILE)
    for_splits = cpu.threads_for(x.numel(), _LEAST_OF_A_SPLIT) // (outer * strips)
    splits = min(for_splits, n) if for_splits >= _FEWEST_SPLITS else 1
    threads = min(threads, outer * strips * splits)
    totals = x.new_empty(outer * splits * width * (splits > 1), dtype=torch.int64)
    scratch = x.new_empty(threads, 3, _TILE, dtype=torch.int64)
    # The last argument is there for its type.
    arguments = x.contiguous(), out, outer, n, width, splits, totals, scratch, scratch
    for writes in (False, True) if splits > 1 else (True,):
        PROGRAM.load(**_TYPES[x.dtype]).launch("scan", threads, writes, *arguments)
    return out
