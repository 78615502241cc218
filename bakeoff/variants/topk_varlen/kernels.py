"""Two of the CUDA top-k kernels, compiled to follow each row's length.

They sort their winners, which would otherwise come in the order in which threads find them, and so vary between calls.
"""

from functools import partial

import torch

from bakeoff import Buffer, DType, cuda, planned, variant
from bakeoff.variants.common.rows import rows_of
from bakeoff.variants.common.task import TASK, Task, item_bytes, no_kernels
from bakeoff.variants.topk import fused_block, in_cluster
from bakeoff.variants.topk.cluster import Cluster
from bakeoff.variants.topk_varlen.contract import NAME

RAGGED_TASK = cuda.Struct(task=TASK, lengths="pointer", lengths_step="int64")


class RaggedTask(Task):
    """Its one output is the int32 indices."""

    def __init__(self, x: Buffer, lengths: Buffer, k: int) -> None:
        self.x, self.rows, self.gpu = x, rows_of(x.shape, x.stride(), 1), cuda.gpu_of(x)
        self.n, self.k, self.item_bytes, self.is_empty = x.shape[1], k, item_bytes(x.itemsize), not (k and x.shape[0])
        self.defines = {"DTYPE": str(DType.parse(x.dtype)), "LENGTH": "int" if lengths.dtype == torch.int32 else "i64"}
        self.indices = x.new_empty(x.shape[0], k, dtype=torch.int32)
        task = TASK(x=x, values=None, indices=self.indices, flip=-1, n=self.n, k=k, rows=self.rows.packed)
        self.packed = RAGGED_TASK(task=task, lengths=lengths, lengths_step=lengths.stride(0))


def _choose_cluster(task: RaggedTask) -> Cluster:
    """As for dense rows, except that a call of many long rows lasts as long as its longest, so rows get more threads.

    The thresholds were fitted on an H100, with lengths drawn evenly.
    """
    rows, row_bytes, multiprocessors = task.rows.count, task.n * task.x.itemsize, task.gpu.multiprocessors
    has_large_clusters = 4 * rows <= multiprocessors
    is_little_work = row_bytes <= 2**17 or task.k <= 256
    lengths_even_out = rows > 2 * multiprocessors and row_bytes <= 2**18 and task.k <= 1024
    if has_large_clusters or is_little_work or lengths_even_out:
        return in_cluster.choose_cluster(task)
    # Short rows soon make room, so pairs pay even where there are not quite enough multiprocessors.
    in_pairs = task.gpu.capability >= 90 and 3 * rows <= 2 * multiprocessors
    return in_cluster.reading_with(task, 1024, 2 if in_pairs else 1)


@planned
def by_cluster(x: Buffer, lengths: Buffer, k: int) -> Buffer:
    task = RaggedTask(x, lengths, k)
    if not task.is_empty:
        in_cluster.launch(task, True, _choose_cluster(task))
    return task.indices


@planned
def by_block(x: Buffer, lengths: Buffer, k: int, threads: int) -> Buffer:
    task = RaggedTask(x, lengths, k)
    if not task.is_empty:
        fused_block.launch(task, True, threads)
    return task.indices


_on_a_gpu = partial(variant, NAME, devices="cuda", unavailable=no_kernels)
_on_a_gpu(name="in_cluster", supports=in_cluster.supports)(by_cluster)
_on_a_gpu(name="fused_block", supports=fused_block.supports, params=fused_block.PARAMS)(by_block)
