"""CPU top-k for many rows and small k: an insertion network, with a row in each SIMD lane."""

import torch

from bakeoff import Buffer, Case, cpu, planned, variant
from bakeoff.variants.common.cpu import KEYED_TYPES, MAX_N, keyed_types, new_keys, order
from bakeoff.variants.common.rows import divide_up, resized, rows_of
from bakeoff.variants.common.unsorted import MOST_INSERTED

PROGRAM = cpu.Program("bakeoff.variants.topk.numba_network_kernels", ahead=KEYED_TYPES[2:])
_FEWEST_ROWS, _LANES = 8, 16
_LEAST_ELEMENTS_PER_THREAD = 8192


def _supports(case: Case) -> bool:
    return case.k <= MOST_INSERTED and case.n <= MAX_N and case.rows >= _FEWEST_ROWS


@variant("topk", devices="cpu", supports=_supports)
@planned
def numba_network(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Buffer, Buffer]:
    shape = resized(x.shape, dim, k)
    values, indices = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if values.numel():
        rows = rows_of(x.shape, x.stride(), dim)
        parts = min(cpu.threads_for(x.numel(), _LEAST_ELEMENTS_PER_THREAD), divide_up(rows.count, _LANES))
        source, size = (x, rows.words, *order(x.dtype, largest)), parts * (k + 4) * _LANES
        best = new_keys(x, size), x.new_empty(size, dtype=torch.int32)
        PROGRAM.load(**keyed_types(x.dtype)).launch("insert_rows", parts, *source, values, indices, k, *best)
    return values, indices
