"""The CUDA variants: a top-k with a small last step, or rejection sampling in a cluster."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Generator, Tensor

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up, power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import MAX_BLOCKS, Outputs, Task, load_for, no_kernels
from bakeoff.variants.sample.contract import DTYPES, seeds_for
from bakeoff.variants.topk import fused_block, in_cluster

AMONG_SORTED, REJECTION = (
    cuda.Program(Path(__file__).with_name(name), ahead=[{"DTYPE": dtype} for dtype in DTYPES])
    for name in ("among_sorted.cu", "rejection.cu")
)
_SHARE, _COUNT = (cuda.Struct(each="pointer", step="int64", value=dtype) for dtype in ("float32", "int64"))
SETTINGS = cuda.Struct(temperature=_SHARE, top_k=_COUNT, top_p=_SHARE, min_p=_SHARE, seeds="pointer")
_MOST_SORTED = 1024
# A thread reads at least this much. With no more in a block, the rows under way stay in the L2 cache between reads.
_THREAD_BYTES, _BLOCK_BYTES = 64, 2**17

Setting = Buffer | float


def _settings(seeds: Buffer, temperature: Setting, top_k: Setting, top_p: Setting, min_p: Setting) -> bytes:
    def packed(struct: cuda.Struct, setting: Setting) -> bytes:
        if isinstance(setting, Buffer):
            return struct(each=setting, step=setting.stride(0), value=0)
        return struct(each=None, step=0, value=setting)

    shares = {"temperature": temperature, "top_p": top_p, "min_p": min_p}
    return SETTINGS(
        top_k=packed(_COUNT, top_k), seeds=seeds, **{key: packed(_SHARE, one) for key, one in shares.items()}
    )


@planned
def by_rejection(logits: Buffer, seeds: Buffer, *settings: Setting) -> Buffer:
    task = Task(logits, 1, 1, larger_first=True)
    rows, row_bytes, blocks = task.rows.count, task.n * logits.itemsize, 1
    if rows and task.gpu.capability >= 90:
        wanted = max(power_of_two_up_to(task.gpu.multiprocessors // rows), power_of_two_from(row_bytes // _BLOCK_BYTES))
        blocks = max(min(wanted, in_cluster.MOST_BLOCKS, power_of_two_up_to(row_bytes // (256 * _THREAD_BYTES))), 1)
    threads = min(max(power_of_two_up_to(row_bytes // blocks // _THREAD_BYTES), 64), 1024)
    arguments = task.packed, _settings(seeds, *settings), blocks.bit_length() - 1
    task.load(REJECTION).launch("draw_by_rejection", rows * blocks, threads, *arguments, cluster=blocks)
    return task.outputs[1].view(rows)


def _after(top_k: Callable[[Buffer, int], Outputs]) -> Callable[..., Tensor]:
    @planned
    def draw(logits: Buffer, seeds: Buffer, temperature: float, k: int, top_p: float, min_p: float) -> Buffer:
        k, rows = k if temperature else 1, logits.shape[0]
        tokens, settings = logits.new_empty(rows, dtype=torch.int64), _settings(seeds, temperature, k, top_p, min_p)
        arguments = *top_k(logits, k), k, settings, tokens
        load_for(AMONG_SORTED, logits).launch(
            "draw_among_sorted", rows, 32 * divide_up(k, 32), *arguments, overlap=True
        )
        return tokens

    return draw


_AFTER_CLUSTER = _after(lambda logits, k: in_cluster.in_cluster(logits, k, 1, True, True))
_AFTER_BLOCK = _after(lambda logits, k: fused_block.fused_block(logits, k, 1, True, True, threads=512))
_on_a_gpu = partial(variant, devices="cuda", unavailable=no_kernels)


def _fits_a_grid(case: Case) -> bool:
    return case.rows <= MAX_BLOCKS // in_cluster.MOST_BLOCKS


@_on_a_gpu("sample", supports=lambda case: case.k <= _MOST_SORTED and in_cluster.supports(case))
def after_in_cluster(
    logits: Tensor, temperature: float, k: int, top_p: float, min_p: float, generator: Generator | None = None
) -> Tensor:
    return _AFTER_CLUSTER(logits, seeds_for(logits, generator), temperature, k, top_p, min_p)


@_on_a_gpu("sample", supports=lambda case: case.k <= _MOST_SORTED and fused_block.supports(case))
def after_fused_block(
    logits: Tensor, temperature: float, k: int, top_p: float, min_p: float, generator: Generator | None = None
) -> Tensor:
    return _AFTER_BLOCK(logits, seeds_for(logits, generator), temperature, k, top_p, min_p)


@_on_a_gpu("sample", supports=_fits_a_grid)
def rejection(
    logits: Tensor, temperature: float, k: int, top_p: float, min_p: float, generator: Generator | None = None
) -> Tensor:
    return by_rejection(logits, seeds_for(logits, generator), temperature, k, top_p, min_p)


@_on_a_gpu("sample_per_row", name="rejection", supports=_fits_a_grid)
def rejection_per_row(
    logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, min_p: Tensor, generator: Generator | None = None
) -> Tensor:
    return by_rejection(logits, seeds_for(logits, generator), temperature, top_k, top_p, min_p)
