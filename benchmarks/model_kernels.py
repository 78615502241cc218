"""Triton kernels for the norm, the activation and the loss of a T5 language model. model_speedup.py measures them.

With TRITON_INTERPRET=1, Triton's interpreter runs them on a CPU, slowly.
"""

import math
import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import bakeoff
from bakeoff import Input

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
DTYPES = ["float32"] if DEVICE == "cpu" else ["bfloat16", "float32"]
BLOCK, IGNORED = 4096, -100
# The backward pass of the norm has this many programs, and each sums its rows' shares of the weight's gradient.
PARTS = 4 if DEVICE == "cpu" else 512


@bakeoff.reference(
    inputs={"hidden_states": "*batch d", "weight": "d"},
    args={"variance_epsilon": 1e-6},
    sizes={"d": range(1, 16385)},
    dtypes=DTYPES,
    backward=["hidden_states", "weight"],
    replaces="transformers.models.t5.modeling_t5.T5LayerNorm",
)
def rms_norm(hidden_states, weight, variance_epsilon):
    wide = hidden_states.float()
    return weight * (wide * (wide.square().mean(-1, keepdim=True) + variance_epsilon).rsqrt()).to(weight.dtype)


@bakeoff.reference(
    inputs={"input": "*batch d"},
    dtypes=DTYPES,
    backward=["input"],
    replaces="transformers.activations.NewGELUActivation",
)
def gelu(input):
    return input / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)))


@bakeoff.reference(
    inputs={"input": "rows classes", "target": Input("rows", below="classes", padding=IGNORED)},
    dtypes=DTYPES,
    backward=["input"],
    replaces="torch.nn.functional.cross_entropy",
)
def cross_entropy(input, target):
    return F.cross_entropy(input, target)


@triton.jit
def normalize(x, weight, out, d, eps, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    at = tl.program_id(0).to(tl.int64) * d + column
    row = tl.load(x + at, column < d, 0.0).to(tl.float32)
    row *= tl.rsqrt(tl.sum(row * row) / d + eps)
    tl.store(out + at, row * tl.load(weight + column, column < d), column < d)


@triton.jit
def normalize_backward(x, weight, grad, x_grad, weight_grads, rows, d, eps, WIDTH: tl.constexpr):
    column, part = tl.arange(0, WIDTH), tl.program_id(0).to(tl.int64)
    scales, total = tl.load(weight + column, column < d, 0.0).to(tl.float32), tl.zeros([WIDTH], tl.float32)
    number = part
    while number < rows:
        at = number * d + column
        row, incoming = tl.load(x + at, column < d, 0.0).to(tl.float32), tl.load(grad + at, column < d, 0.0)
        inverse = tl.rsqrt(tl.sum(row * row) / d + eps)
        row *= inverse
        total += incoming * row
        scaled = incoming * scales
        tl.store(x_grad + at, inverse * (scaled - row * (tl.sum(scaled * row) / d)), column < d)
        number += tl.num_programs(0)
    tl.store(weight_grads + part * d + column, total, column < d)


@triton.jit
def activate(x, grad, out, count, BLOCK: tl.constexpr):
    """With a `grad`, this is the backward pass."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < count).to(tl.float32)
    gate = tl.sigmoid(1.5957691216057308 * (value + 0.044715 * value * value * value))
    if grad is None:
        tl.store(out + at, value * gate, at < count)
    else:
        slope = 1.5957691216057308 * (1 + 0.134145 * value * value)
        tl.store(out + at, tl.load(grad + at, at < count) * (gate + value * gate * (1 - gate) * slope), at < count)


@triton.jit
def find_losses(logits, target, losses, tops, log_sums, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    top, total, start = tl.full([], -3e38, tl.float32), tl.zeros([], tl.float32), 0
    while start < classes:
        at = start + tl.arange(0, BLOCK)
        tile = tl.load(logits + row * classes + at, at < classes, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(tile))
        top, total, start = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(tile - higher)), start + BLOCK
    label = tl.load(target + row)
    own = tl.load(logits + row * classes + tl.maximum(label, 0)).to(tl.float32)
    tl.store(losses + row, tl.where(label < 0, 0.0, top - own + tl.log(total)))
    tl.store(tops + row, top)
    tl.store(log_sums + row, tl.log(total))


@triton.jit
def losses_backward(logits, target, tops, log_sums, scale, out, classes, BLOCK: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tile, label = tl.load(logits + row * classes + at, at < classes).to(tl.float32), tl.load(target + row)
    share = tl.exp(tile - tl.load(tops + row) - tl.load(log_sums + row)) - (at == label).to(tl.float32)
    tl.store(out + row * classes + at, tl.where(label < 0, 0.0, share * tl.load(scale)), at < classes)


def normalized(x, weight, eps):
    out, d = torch.empty_like(x), x.shape[-1]
    normalize[(x.numel() // d,)](x, weight, out, d, eps, 1 << (d - 1).bit_length())
    return out


def activated(x, grad=None):
    out, count = torch.empty_like(x), x.numel()
    activate[(-(-count // BLOCK),)](x, grad, out, count, BLOCK, num_warps=8)
    return out


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, eps):
        context.save_for_backward(x, weight)
        context.eps = eps
        return normalized(x, weight, eps)

    @staticmethod
    def backward(context, grad):
        x, weight = context.saved_tensors
        rows, d = x.numel() // len(weight), len(weight)
        x_grad, parts = torch.empty_like(x), x.new_empty([min(rows, PARTS), d], dtype=torch.float32)
        tensors = x, weight, grad.contiguous(), x_grad, parts
        normalize_backward[(len(parts),)](*tensors, rows, d, context.eps, 1 << (d - 1).bit_length())
        return x_grad, parts.sum(0).to(weight.dtype), None


class Gelu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return activated(x)

    @staticmethod
    def backward(context, grad):
        return activated(*context.saved_tensors, grad.contiguous())


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(context, logits, target):
        losses, tops, log_sums = (logits.new_empty(len(target), dtype=torch.float32) for _ in range(3))
        find_losses[(len(target),)](logits, target, losses, tops, log_sums, logits.shape[1], BLOCK, num_warps=8)
        count = (target != IGNORED).sum()
        context.save_for_backward(logits, target, tops, log_sums, count)
        return (losses.sum() / count).to(logits.dtype)

    @staticmethod
    def backward(context, grad):
        logits, *rest, count = context.saved_tensors
        out, (rows, classes) = torch.empty_like(logits), logits.shape
        losses_backward[rows, -(-classes // BLOCK)](
            logits, *rest, grad.float() / count, out, classes, BLOCK, num_warps=8
        )
        return out, None


@bakeoff.variant("rms_norm", name="triton", devices=DEVICE)
def triton_rms_norm(hidden_states, weight, variance_epsilon):
    run = Norm.apply if torch.is_grad_enabled() else normalized
    return run(hidden_states.contiguous(), weight.contiguous(), variance_epsilon)


@bakeoff.variant("gelu", name="triton", devices=DEVICE)
def triton_gelu(input):
    return (Gelu.apply if torch.is_grad_enabled() else activated)(input.contiguous())


@bakeoff.variant("cross_entropy", name="triton", devices=DEVICE)
def triton_cross_entropy(input, target):
    return Loss.apply(input.contiguous(), target.contiguous())
