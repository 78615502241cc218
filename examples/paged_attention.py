"""Attention of one new token for each sequence, over keys and values that lie in pages.

    bakeoff fuzz paged_attention --plugin examples/paged_attention.py

With TRITON_INTERPRET=1, Triton's interpreter runs the kernel on a CPU, slowly.
"""

import os

import torch
import triton
import triton.language as tl

import bakeoff
from bakeoff import Input

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
INPUTS = {
    "q": "batch heads d",
    "keys": "pages page_size heads d",
    "values": "pages page_size heads d",
    "table": Input("batch most_pages", below="pages", dtype="int32"),
    "last": Input("batch", below="most_pages*page_size", dtype="int32"),  # the position of each sequence's last token
}


@bakeoff.reference(inputs=INPUTS, sizes={"d": [64, 16, 128], "page_size": [16, 1, 32]}, args={"scale": 0.125})
def paged_attention(q, keys, values, table, last, scale):
    is_used = torch.arange(table.shape[1] * keys.shape[1], device=q.device) <= last[:, None]
    k, v = (x[table].flatten(1, 2).float().where(is_used[..., None, None], 0) for x in (keys, values))
    scores = (torch.einsum("bhd,bthd->bht", q.float(), k) * scale).masked_fill(~is_used[:, None], -torch.inf)
    return torch.einsum("bht,bthd->bhd", scores.softmax(2), v).to(q.dtype)


@triton.jit
def attend(q, keys, values, table, last, out, heads, most_pages, scale, PAGE: tl.constexpr, D: tl.constexpr):
    program, feature = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    sequence, head = program // heads, program % heads
    query, end = tl.load(q + program * D + feature).to(tl.float32) * scale, tl.load(last + sequence) + 1
    top, total, result = -float("inf"), 0.0, tl.zeros([D], tl.float32)
    for start in range(0, end, 64):
        token = start + tl.arange(0, 64)
        page = tl.load(table + sequence * most_pages + token // PAGE, mask=token < end, other=0).to(tl.int64)
        at = ((page * PAGE + token % PAGE) * heads + head)[:, None] * D + feature[None, :]
        # Slots past the end may hold anything, NaN too, so they are not loaded.
        k = tl.load(keys + at, mask=token[:, None] < end, other=0.0).to(tl.float32)
        v = tl.load(values + at, mask=token[:, None] < end, other=0.0).to(tl.float32)
        scores = tl.where(token < end, tl.sum(k * query[None, :], 1), -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        powers, fading = tl.exp(scores - new_top), tl.exp(top - new_top)
        total, result = total * fading + tl.sum(powers, 0), result * fading + tl.sum(powers[:, None] * v, 0)
        top = new_top
    tl.store(out + program * D + feature, result / total)


@bakeoff.variant("paged_attention", devices=DEVICE, supports=lambda case: case.batch * case.heads < 2**31)
def triton_decode(q, keys, values, table, last, scale):
    (batch, heads, d), out = q.shape, q.new_empty(q.shape)
    dense = (x.contiguous() for x in (q, keys, values, table, last))
    attend[(batch * heads,)](*dense, out, heads, table.shape[1], scale, keys.shape[1], d)
    return out
