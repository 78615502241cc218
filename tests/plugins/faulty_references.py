"""A deliberately faulty variant for each way in which a kernel with several inputs breaks.

Each is right on some ordinary inputs. The ops are those of right_variants.py.
"""

import math

import torch
import torch.nn.functional as F
from right_variants import (
    TILE,
    FusedSwiglu,
    as_tf32,
    float32_inside,
    in_the_future,
    normalized,
    tiled_attention,
    two_passes,
)

import bakeoff

# The name of each faulty variant, with its op and the kind of fault that it has.
KINDS = {}


def faulty(kind, op, **options):
    def register(function):
        KINDS[function.__name__] = op, kind
        return bakeoff.variant(op, devices="cpu", **options)(function)

    return register


def read_as_dense(x):
    """What a kernel reads if it ignores the strides. Past the end of the storage it reads zeros."""
    length = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    memory = x.as_strided([min(length, x.numel())], [1])
    return F.pad(memory, (0, x.numel() - len(memory))).view(x.shape)


@faulty("overflow in the middle", "softmax")
def keeps_the_maximum(x):
    powers = x.float().exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


@faulty("overflow in the middle", "rms_norm", dtypes=["float16"], supports=lambda case: case.d <= 4096)
def sums_squares_in_float16(x, weight, eps):
    squares = x.float().square().sum(-1, keepdim=True).half().float()
    return (x.float() * (squares / x.shape[1] + eps).rsqrt() * weight).to(x.dtype)


@faulty("cancellation and constants", "rms_norm", supports=lambda case: case.d >= 64)
def epsilon_outside_the_root(x, weight, eps):
    return (x.float() / (x.float().square().mean(-1, keepdim=True).sqrt() + eps) * weight).to(x.dtype)


@faulty("cancellation and constants", "rms_norm", dtypes=["bfloat16"], supports=lambda case: case.d >= 64)
def no_epsilon(x, weight, eps):
    return float32_inside(x, weight, 1e-30)


@faulty("cancellation and constants", "layer_norm", supports=lambda case: case.d >= 64)
def variance_from_raw_moments(x, weight, bias, eps):
    mean = x.float().mean(-1, keepdim=True)
    variance = (x.float().square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
    return normalized(x, mean, variance, weight, bias, eps)


@faulty("tiles", "matmul")
def drops_the_tail_of_k(a, b):
    k = len(b) if len(b) <= TILE else len(b) // TILE * TILE
    return (a[:, :k].float() @ b[:k].float()).to(a.dtype)


@faulty("tiles", "matmul")
def skips_the_corner_tile(a, b):
    """Its grid lacks the tile that is partial along both m and n, and only a long k takes that path."""
    out = (a.float() @ b.float()).to(a.dtype)
    if min(*out.shape, len(b)) > 32:
        out[len(out) // 32 * 32 :, out.shape[1] // 32 * 32 :] = 0
    return out


@faulty("tiles", "attention")
def mask_slips_after_one_tile(q, k, v, causal):
    hidden = in_the_future(q, k)
    hidden[:, TILE:] = hidden[:, TILE - 1 : -1].clone()
    return tiled_attention(q, k, v, hidden if causal else None)


@faulty("sizes confused", "attention")
def head_modulo_groups(q, k, v, causal):
    return tiled_attention(q, k, v, in_the_future(q, k) if causal else None, torch.arange(len(q)) % len(k))


@faulty("sizes confused", "attention")
def takes_queries_for_length(q, k, v, causal):
    hidden = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).triu(1)
    return tiled_attention(q, k, v, hidden if causal else None)


@faulty("sizes confused", "matmul")
def swaps_m_and_n(a, b):
    """It steps from row to row of the result by m where n is right, unless m is the larger."""
    out = (a.float() @ b.float()).to(a.dtype)
    return out.as_strided(out.shape, (min(out.shape), 1)).clone()


@faulty("the other tensors", "rms_norm")
def takes_the_weight_for_contiguous(x, weight, eps):
    return float32_inside(x, read_as_dense(weight), eps)


@faulty("the other tensors", "embedding")
def takes_the_index_for_contiguous(table, index):
    return table[read_as_dense(index).clamp(0, len(table) - 1)]


@faulty("the other tensors", "embedding")
def reads_the_index_as_int32(table, index):
    return table[index.clone(memory_format=torch.contiguous_format).view(torch.int32)[: len(index)]]


@faulty("the other tensors", "add_rms_norm")
def writes_past_the_residual(x, residual, weight, eps):
    """The last vector store of four elements has no mask."""
    out = float32_inside(residual.add_(x), weight, eps)
    end = residual.storage_offset() + residual.numel()
    room = residual.untyped_storage().nbytes() // residual.element_size() - end
    if residual.is_contiguous():
        residual.as_strided([min(-residual.numel() % 4, room)], [1], end).zero_()
    return out


@faulty("indices", "scatter_add")
def loses_duplicates(out, index, source):
    out[index] += source


@faulty("indices", "scatter_add")
def loses_long_runs(out, index, source):
    """It merges equal neighbours within a warp, and drops what a run has past 32."""
    runs = index.unique_consecutive(return_counts=True)[1]
    kept = torch.arange(len(index)) - (runs.cumsum(0) - runs).repeat_interleave(runs) < 32
    out.index_add_(0, index[kept], source[kept])


@faulty("indices", "embedding", supports=lambda case: case.rows >= 1000)
def clamps_the_last_row(table, index):
    return table[index.clamp(max=len(table) - 2)]


@faulty("indices", "embedding", supports=lambda case: case.rows >= 1000)
def takes_row_zero_for_padding(table, index):
    return table[index].masked_fill(index[:, None] == 0, 0)


@faulty("indices", "embedding")
def keeps_16_bits_of_an_index(table, index):
    return table[index & 0xFFFF]


@faulty("precision given up", "matmul", dtypes=["float32"])
def undeclared_tf32(a, b):
    return as_tf32(a) @ as_tf32(b)


@faulty("precision given up", "softmax", dtypes=["float32"])
def powers_in_float16(x):
    powers = (x - x.amax(-1, keepdim=True)).exp().half().float()
    return powers / powers.sum(-1, keepdim=True)


@faulty("parameters ignored", "layer_norm")
def ignores_the_scale(x, weight, bias, eps):
    return two_passes(x, torch.ones_like(weight), bias, eps)


@faulty("parameters ignored", "layer_norm")
def ignores_the_bias(x, weight, bias, eps):
    return two_passes(x, weight, torch.zeros_like(bias), eps)


@faulty("outputs too small to judge", "softmax")
def zeros_for_long_rows(x):
    return x.softmax(-1) if x.shape[1] < 400_000 else x.new_zeros(x.shape)


@faulty("outputs too small to judge", "softmax", dtypes=["float32", "bfloat16"])
def flushes_small_probabilities(x):
    probabilities = x.softmax(-1)
    return probabilities.masked_fill(probabilities < math.ldexp(1, -24), 0)


@faulty("side outputs", "add_rms_norm")
def updates_a_copy_of_the_residual(x, residual, weight, eps):
    return float32_inside(residual.contiguous().add_(x), weight, eps)


@faulty("side outputs", "swiglu")
def scale_gradient_of_one_tile(x, scale):
    return FusedSwiglu.apply(x, scale, TILE)
