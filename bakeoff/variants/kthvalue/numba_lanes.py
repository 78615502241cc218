"""A CPU selection for many short rows, with a row in each SIMD lane."""

import torch

from bakeoff import Buffer, cpu, planned, variant
from bakeoff.variants.common.cpu import KEYED_TYPES, keyed_types, new_keys, order
from bakeoff.variants.common.rows import divide_up, resized, rows_of

PROGRAM = cpu.Program("bakeoff.variants.kthvalue.numba_lanes_kernels", ahead=KEYED_TYPES[2:])
_LONGEST, _LANES = 1024, 16
_LEAST_ELEMENTS_PER_THREAD = 16_384


@variant("kthvalue", devices="cpu", supports=lambda case: case.n <= _LONGEST)
@planned
def numba_lanes(x: Buffer, k: int, dim: int, nan_wins: bool, skips_nan: bool) -> tuple[Buffer, Buffer]:
    shape, rows = resized(x.shape, dim, 1), rows_of(x.shape, x.stride(), dim)
    outputs = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if rows.count:
        parts = min(cpu.threads_for(x.numel(), _LEAST_ELEMENTS_PER_THREAD), divide_up(rows.count, _LANES))
        source, room = (x, rows.words, order(x.dtype, larger_first=False)[0]), (rows.n + 4) * _LANES
        arguments = *source, k, nan_wins, skips_nan, *outputs, new_keys(x, parts * room), room
        PROGRAM.load(**keyed_types(x.dtype)).launch("select_across_rows", parts, *arguments)
    return outputs
