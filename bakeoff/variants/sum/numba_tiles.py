"""A CPU sum. Threads share tiles of neighbouring outputs and, where those are few, parts of the dim."""

import torch

from bakeoff import Buffer, cpu, planned, variant
from bakeoff.variants.common.cpu import no_half_conversions
from bakeoff.variants.common.rows import divide_up, rows_of
from bakeoff.variants.sum.contract import accumulator_dtype, result_dtype, without

# numba has no 16-bit floats, so the two arrive as two integer types.
_TYPES = {
    dtype: {"Element": element, "Sum": total, "Result": element if dtype.is_floating_point else total}
    for dtype, element, total in [
        (torch.float16, "uint16", "float32"),
        (torch.bfloat16, "int16", "float32"),
        (torch.float32, "float32", "float32"),
        (torch.float64, "float64", "float64"),
        (torch.int32, "int32", "int64"),
        (torch.int64, "int64", "int64"),
    ]
}
PROGRAM = cpu.Program("bakeoff.variants.sum.numba_tiles_kernels", ahead=_TYPES.values())
# As the kernels declare it.
_TILE = 2048
# Threads share the outputs of a short dim evenly, if each gets this many. Adding up its parts would cost more.
_NARROWEST_TILE, _SHORT_DIM = 1024, 32
# A thread is woken for this many bytes. A strided element and an output each cost as much as this many.
_LEAST_BYTES, _SCATTERED_BYTES = 2**18, 32


@variant("sum", devices="cpu", unavailable=no_half_conversions)
@planned
def numba_tiles(x: Buffer, dim: int) -> Buffer:
    shape = without(x.shape, dim)
    if not x.numel():
        return x.new_zeros(shape, dtype=result_dtype(x.dtype))
    out, rows = x.new_empty(shape, dtype=result_dtype(x.dtype)), rows_of(x.shape, x.stride(), dim)
    width = rows.sizes[0] if rows.side_by_side else 1
    is_dense = (rows.strides[0] if rows.side_by_side else rows.step) == 1
    work = x.numel() * (x.itemsize if is_dense else _SCATTERED_BYTES) + rows.count * _SCATTERED_BYTES
    threads, tiles = cpu.threads_for(work, _LEAST_BYTES), divide_up(width, _TILE)
    if rows.count == width >= threads * _NARROWEST_TILE and rows.n <= _SHORT_DIM:
        tiles = divide_up(tiles, threads) * threads
    jobs = rows.count // width * tiles
    splits = 1 if jobs % threads == 0 or jobs >= 8 * threads else min(threads, rows.n)
    module, wide = PROGRAM.load(**_TYPES[x.dtype]), accumulator_dtype(x.dtype)
    partial = x.new_empty(splits * (splits > 1), rows.count, dtype=wide)
    scratch = x.new_empty(threads, 3, _TILE, dtype=wide)
    if rows.side_by_side:
        module.launch("sum_columns", threads, x, rows.words, splits, partial, out, scratch, tiles)
    else:
        module.launch("sum_rows", threads, x, rows.words, splits, partial, out, scratch)
    if splits > 1:
        module.launch("add_splits", 1, partial, splits, rows.count, out)
    return out
