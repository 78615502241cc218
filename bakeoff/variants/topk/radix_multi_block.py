"""Radix select with many blocks for each row, in the manner of RAFT's AIR top-k."""

import torch

from bakeoff import Buffer, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up
from bakeoff.variants.common.task import DTYPES, Outputs, Task, beside, fits_kernels, for_each_dtype, no_kernels
from bakeoff.variants.topk.radix_single_block import block_for
from bakeoff.variants.topk.winners import finish, list_for_winners

PROGRAM = cuda.Program(beside(__file__), ahead=for_each_dtype())

PLAN = cuda.Struct(
    **dict.fromkeys(["progress", "histograms", "buffers", "winners"], "pointer"),
    **dict.fromkeys(["capacity", "chunks", "digit_bits"], "uint32"),
)
_PROGRESS_BYTES, _HISTOGRAM_BYTES = 64, 4 * 2048
# A block's share of a row: enough to pay for merging its histogram, and little enough to balance the load.
_SHORTEST_CHUNK, _LONGEST_CHUNK = 4096, 262144
_BLOCKS_PER_MULTIPROCESSOR = 4
# The keys still in play are buffered once they are at most this share of the row.
_BUFFER_SHARE = 16


@variant("topk", devices="cuda", dtypes=DTYPES, unavailable=no_kernels, supports=fits_kernels, deterministic=False)
@planned
def radix_multi_block(x: Buffer, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    task = Task(x, dim, k, largest)
    if task.is_empty:
        return task.outputs
    rows, n = task.rows.count, task.n
    filling = task.gpu.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // rows
    chunks = max(min(filling, n // _SHORTEST_CHUNK), divide_up(n, _LONGEST_CHUNK))
    threads, digit_bits = block_for(n, 512)

    counters = x.new_zeros(rows * (_PROGRESS_BYTES + _HISTOGRAM_BYTES * (chunks > 1)), dtype=torch.uint8)
    capacity = n // _BUFFER_SHARE
    buffers, winners = task.new_items(2 * capacity), list_for_winners(task, sorted)
    plan = PLAN(
        progress=counters,
        histograms=counters.past(rows * _PROGRESS_BYTES),
        buffers=buffers,
        winners=winners,
        capacity=capacity,
        chunks=chunks,
        digit_bits=digit_bits,
    )

    module = task.load(PROGRAM)
    for number in range(divide_up(8 * x.itemsize, digit_bits) + 1):
        module.launch("select_digit", rows * chunks, threads, task.packed, plan, number, overlap=number > 0)
    return finish(task, winners)
