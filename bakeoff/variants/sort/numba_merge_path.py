"""A CPU merge sort. With fewer rows than threads, the merge path gives each an equal share of every merge."""

import torch

from bakeoff import Buffer, cpu, planned, variant
from bakeoff.variants.common.cpu import KEYED_TYPES, keyed_types, order
from bakeoff.variants.common.rows import divide_up, power_of_two_from, rows_of

PROGRAM = cpu.Program("bakeoff.variants.sort.numba_merge_path_kernels", ahead=KEYED_TYPES[2:])
_LEAST_ELEMENTS_PER_THREAD = 2048


@variant("sort", devices="cpu")
@planned
def numba_merge_path(x: Buffer, dim: int, descending: bool) -> tuple[Buffer, Buffer]:
    outputs = x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int64)
    if not x.numel():
        return outputs
    rows, threads = rows_of(x.shape, x.stride(), dim), cpu.threads_for(x.numel(), _LEAST_ELEMENTS_PER_THREAD)
    module, source = PROGRAM.load(**keyed_types(x.dtype)), (x, rows.words, *order(x.dtype, descending), x)
    if rows.count >= threads:
        module.launch("sort_rows", threads, *source, *outputs, x.new_empty(threads, 2, rows.n, 2, dtype=torch.int64))
        return outputs
    sides = [x.new_empty(rows.n, 2, dtype=torch.int64) for _ in range(2)]
    for row in range(rows.count):
        width = power_of_two_from(divide_up(rows.n, 4 * threads))
        module.launch("sort_runs", threads, *source, row, width, *sides)
        while width < rows.n:
            module.launch("merge_runs", threads, *sides, width, rows.n)
            sides, width = sides[::-1], 2 * width
        module.launch("write_row", threads, x, rows.words, row, sides[0], *outputs)
    return outputs
