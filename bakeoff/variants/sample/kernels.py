"""The CUDA variants: a top-k that ends in a draw, or rejection sampling in a cluster."""

from functools import partial
from pathlib import Path

import torch
from torch import Generator, Tensor

from bakeoff import Buffer, Case, cuda, planned, variant
from bakeoff.variants.common.rows import divide_up, power_of_two_from, power_of_two_up_to
from bakeoff.variants.common.task import MAX_BLOCKS, Task, load_for, no_kernels
from bakeoff.variants.sample.contract import DTYPES, seeds_for
from bakeoff.variants.topk import in_cluster as cluster_top_k
from bakeoff.variants.topk.cluster import MOST_BLOCKS, smallest_shape

IN_CLUSTER = cuda.Program(
    Path(__file__).with_name("in_cluster.cu"),
    ahead=[{"DTYPE": dtype, **defines} for dtype in DTYPES for defines in cluster_top_k.USUAL_DEFINES],
)
REJECTION = cuda.Program(Path(__file__).with_name("rejection.cu"), ahead=[{"DTYPE": dtype} for dtype in DTYPES])
_SHARE, _COUNT = (cuda.Struct(each="pointer", step="int64", value=dtype) for dtype in ("float32", "int64"))
SETTINGS = cuda.Struct(temperature=_SHARE, top_k=_COUNT, top_p=_SHARE, min_p=_SHARE, seeds="pointer")
_MOST_SORTED = 1024
# What a thread reads at least, and what a block of a cluster reads. Small blocks hide each other's barriers.
_THREAD_BYTES, _LEAST_BLOCK_BYTES, _MOST_BLOCK_BYTES = 64, 2**14, 2**16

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
    # The kernel reads the logits while the seeds are being drawn, but must not do so while they are being copied.
    is_dense = logits.stride(1) == 1
    logits = logits if is_dense else logits.contiguous()
    (rows, n), gpu = logits.shape, cuda.gpu_of(logits)
    tokens, row_bytes, seats = logits.new_empty(rows, dtype=torch.int64), n * logits.itemsize, 2 * gpu.multiprocessors
    wanted = max(power_of_two_up_to(seats // max(rows, 1)), power_of_two_from(row_bytes // _MOST_BLOCK_BYTES))
    most = min(MOST_BLOCKS, power_of_two_up_to(row_bytes // _LEAST_BLOCK_BYTES))
    blocks = max(min(wanted, most), 1) if gpu.capability >= 90 else 1
    most_threads = 512 if rows * blocks <= seats else 256
    threads = min(max(power_of_two_up_to(row_bytes // blocks // _THREAD_BYTES), 64), most_threads)
    arguments = logits, logits.stride(0), n, _settings(seeds, *settings), tokens, blocks.bit_length() - 1
    module = load_for(REJECTION, logits)
    module.launch("draw_by_rejection", rows * blocks, threads, *arguments, cluster=blocks, overlap=is_dense)
    return tokens


@planned
def among_top_k(logits: Buffer, seeds: Buffer, temperature: float, k: int, top_p: float, min_p: float) -> Buffer:
    task = Task(logits, 1, k if temperature else 1, larger_first=True)
    tokens = logits.new_empty(task.rows.count, dtype=torch.int64)
    cluster = cluster_top_k.choose_cluster(task)
    cluster = cluster._replace(shape=max(cluster.shape, smallest_shape(task, divide_up(task.k, 2), 0)))
    settings = _settings(seeds, temperature, k, top_p, min_p)
    cluster.launch(task, IN_CLUSTER, "draw_in_cluster", settings, tokens, overlap=True)
    return tokens


_on_a_gpu = partial(variant, devices="cuda", unavailable=no_kernels)


def _fits_a_grid(case: Case) -> bool:
    return case.rows <= MAX_BLOCKS // MOST_BLOCKS


@_on_a_gpu("sample", supports=lambda case: case.k <= _MOST_SORTED and cluster_top_k.supports(case))
def in_cluster(
    logits: Tensor, temperature: float, k: int, top_p: float, min_p: float, generator: Generator | None = None
) -> Tensor:
    return among_top_k(logits, seeds_for(logits, generator), temperature, k, top_p, min_p)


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
