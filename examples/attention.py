"""Causal grouped-query attention, written out, against the back ends of torch's scaled_dot_product_attention.

bakeoff fuzz attention --plugin examples/attention.py --out found
bakeoff sweep examples/attention.toml --plugin examples/attention.py --out attention.db
"""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import bakeoff


@bakeoff.reference(
    inputs={"q": "batch heads seq d", "k": "batch groups seq d", "v": "batch groups seq d"},
    sizes={"d": range(8, 257, 8)},
    where=["heads % groups == 0"],
    dtypes=["bfloat16", "float16", "float32"],
    flops="2 * batch * heads * seq * (seq + 1) * d",  # the masked half is no work that must be done
)
def attention(q, k, v):
    scores = q.float() @ for_each_head(k, q).float().mT * q.shape[-1] ** -0.5
    return scores.masked_fill(future(q), -torch.inf).softmax(-1).to(q.dtype) @ for_each_head(v, q)


def for_each_head(shared, q):
    return shared.repeat_interleave(q.shape[1] // shared.shape[1], 1)


def future(q):
    return q.new_ones((q.shape[2], q.shape[2]), dtype=torch.bool).triu(1)


def aligned(x):
    """The fused kernels load 16 bytes at a time along d. A tensor that does not allow it is copied."""
    fits = x.stride(-1) == 1 and x.data_ptr() % 16 == 0 and all(step and step % 8 == 0 for step in x.stride()[:-1])
    return x if fits else x.clone(memory_format=torch.contiguous_format)


def through(backend, q, k, v):
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(*map(aligned, (q, k, v)), is_causal=True, enable_gqa=True)


def fits_a_grid(case):
    return case.batch <= 65535 and case.heads <= 65535


@bakeoff.variant("attention")
def sdpa_math(q, k, v):
    return through(SDPBackend.MATH, q, k, v)


@bakeoff.variant("attention", devices="cpu")
def sdpa_flash_cpu(q, k, v):
    return through(SDPBackend.FLASH_ATTENTION, q, k, v)


@bakeoff.variant("attention", devices="cuda", dtypes=["bfloat16", "float16"], supports=fits_a_grid)
def sdpa_flash(q, k, v):
    return through(SDPBackend.FLASH_ATTENTION, q, k, v)


@bakeoff.variant("attention", devices="cuda", supports=fits_a_grid)
def sdpa_efficient(q, k, v):
    """This back end has no grouped queries."""
    return through(SDPBackend.EFFICIENT_ATTENTION, q, for_each_head(k, q), for_each_head(v, q))


@bakeoff.variant(
    "attention",
    devices="cuda",
    dtypes=["bfloat16", "float16"],
    supports=lambda case: fits_a_grid(case) and case.seq > 1 and case.d <= 128,
)
def sdpa_cudnn(q, k, v):
    return through(SDPBackend.CUDNN_ATTENTION, q, k, v)
