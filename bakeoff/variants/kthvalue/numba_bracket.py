"""A CPU selection by a bracket from a sample. Threads share the rows."""

import torch

from bakeoff import Buffer, cpu, planned, variant
from bakeoff.variants.common.cpu import KEYED_TYPES, MAX_N, keyed_types, new_keys, order
from bakeoff.variants.common.rows import resized, rows_of

PROGRAM = cpu.Program("bakeoff.variants.kthvalue.numba_bracket_kernels", ahead=KEYED_TYPES[2:])
# For a sample, and the vector past each of two lists.
_SPARE_KEYS = 2048 + 64
# A thread is woken for this much work. An element read is a unit, and a row costs this many more.
_LEAST_WORK, _ROW_WORK = 20_000, 100


@variant("kthvalue", devices="cpu", supports=lambda case: case.n <= MAX_N)
@planned
def numba_bracket(x: Buffer, k: int, dim: int, nan_wins: bool, skips_nan: bool) -> tuple[Buffer, Buffer]:
    shape, rows = resized(x.shape, dim, 1), rows_of(x.shape, x.stride(), dim)
    outputs = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if rows.count:
        parts, room = (
            min(cpu.threads_for(rows.count * (rows.n + _ROW_WORK), _LEAST_WORK), rows.count),
            rows.n + _SPARE_KEYS,
        )
        source = x, rows.words, order(x.dtype, larger_first=False)[0]
        arguments = *source, k, nan_wins, skips_nan, *outputs, new_keys(x, parts * room), room
        PROGRAM.load(**keyed_types(x.dtype)).launch("select_in_rows", parts, *arguments)
    return outputs
