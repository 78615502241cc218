"""The router of a mixture of experts: each token's k best experts, and their weights. Ties may go either way.

    bakeoff fuzz moe_routing --plugin examples/moe_routing.py

With TRITON_INTERPRET=1, Triton's interpreter runs the kernel on a CPU, slowly.
"""

import os

import torch
import triton
import triton.language as tl

import bakeoff

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"


@bakeoff.reference(
    inputs={"logits": "tokens experts"}, sizes={"experts": range(1, 1025), "k": range(1, 9)}, where=["k <= experts"]
)
def moe_routing(logits, k):
    top, experts = logits.float().topk(k)
    return top.softmax(1), experts.int()


@triton.jit
def route(logits, weights, chosen, experts, row_stride, stride, K: tl.constexpr, WIDTH: tl.constexpr):
    token, expert, place = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH), tl.arange(0, 8)
    is_free = expert < experts
    row = tl.load(logits + token * row_stride + expert.to(tl.int64) * stride, mask=is_free).to(tl.float32)
    tops, picks = tl.full([8], -float("inf"), tl.float32), tl.zeros([8], tl.int32)
    for turn in tl.static_range(K):
        top = tl.max(tl.where(is_free, row, -float("inf")), 0)
        # Not an argmax: where the rest of the row is masked, that would pick one expert twice.
        pick = tl.min(tl.where(is_free & (row == top), expert, WIDTH), 0)
        is_free = is_free & (expert != pick)
        tops, picks = tl.where(place == turn, top, tops), tl.where(place == turn, pick, picks)
    powers = tl.exp(tops - tl.max(tops, 0))
    tl.store(weights + token * K + place, powers / tl.sum(powers, 0), mask=place < K)
    tl.store(chosen + token * K + place, picks, mask=place < K)


@bakeoff.variant("moe_routing", devices=DEVICE, supports=lambda case: case.tokens < 2**31)
def triton_fused(logits, k):
    tokens, experts = logits.shape
    weights, chosen = (logits.new_empty(tokens, k, dtype=dtype) for dtype in (torch.float32, torch.int32))
    route[(tokens,)](logits, weights, chosen, experts, *logits.stride(), k, triton.next_power_of_2(experts))
    return weights, chosen
