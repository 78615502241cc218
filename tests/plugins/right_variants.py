"""Ops from references, and right variants of them that round differently. No variant here may give a finding."""

import math

import torch
import torch.nn.functional as F

import bakeoff
from bakeoff import Input

FLOATS = ["float32", "float16", "bfloat16"]
TILE = 64
# For each op, the names of its right variants.
RIGHT = {}


def right(op, **options):
    def register(function):
        RIGHT.setdefault(op, []).append(function.__name__)
        return bakeoff.variant(op, **options)(function)

    return register


def tiles(size, most=8):
    """Slices of whole tiles. A long axis gets wider ones, since each costs a turn of a Python loop."""
    width = TILE * math.ceil(size / (TILE * most))
    return [slice(start, min(start + width, size)) for start in range(0, size, width)]


@bakeoff.reference(inputs={"x": "rows n"}, dtypes=FLOATS)
def softmax(x):
    return torch.softmax(x, -1)


@right("softmax")
def online_softmax(x):
    wide = x.float()
    top, total = (
        wide.new_full((len(x), 1), torch.finfo(wide.dtype).min),
        0.0,
    )  # finite, since a whole tile may be masked
    for tile in tiles(x.shape[1]):
        new_top = torch.maximum(top, wide[:, tile].amax(-1, keepdim=True))
        total = total * (top - new_top).exp() + (wide[:, tile] - new_top).exp().sum(-1, keepdim=True)
        top = new_top
    return ((wide - top).exp() / total).to(x.dtype)


@right("softmax")
def base_two_softmax(x):
    powers = ((x.float() - x.amax(-1, keepdim=True)) * math.log2(math.e)).exp2()
    return (powers * powers.sum(-1, keepdim=True).reciprocal()).to(x.dtype)


@bakeoff.reference(inputs={"x": "rows d", "weight": "d"}, args={"eps": 1e-6}, dtypes=FLOATS)
def rms_norm(x, weight, eps):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight


@right("rms_norm")
def float32_inside(x, weight, eps):
    root = (x.float().square().sum(-1, keepdim=True) / x.shape[1] + eps).sqrt()
    return (x.float() * weight.float() / root).to(x.dtype)


@bakeoff.reference(inputs={"x": "rows d", "weight": "d", "bias": "d"}, args={"eps": 1e-5}, dtypes=FLOATS)
def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def normalized(x, mean, variance, weight, bias, eps):
    return ((x.float() - mean) * (variance + eps).rsqrt() * weight + bias).to(x.dtype)


@right("layer_norm")
def two_passes(x, weight, bias, eps):
    mean = x.float().mean(-1, keepdim=True)
    return normalized(x, mean, (x.float() - mean).square().mean(-1, keepdim=True), weight, bias, eps)


@right("layer_norm")
def welford(x, weight, bias, eps):
    count, mean, squares = 0, 0.0, 0.0
    for tile in tiles(x.shape[1]):
        part = x[:, tile].float()
        part_mean, share = part.mean(-1, keepdim=True), part.shape[1] / (count + part.shape[1])
        step = part_mean - mean
        squares = squares + (part - part_mean).square().sum(-1, keepdim=True) + step.square() * count * share
        count, mean = count + part.shape[1], mean + step * share
    return normalized(x, mean, squares / count, weight, bias, eps)


@bakeoff.reference(inputs={"a": "m k", "b": "k n"}, dtypes=FLOATS)
def matmul(a, b):
    return a @ b


@right("matmul")
def split_k(a, b):
    return sum(a[:, tile].float() @ b[tile].float() for tile in reversed(tiles(len(b)))).to(a.dtype)


def as_tf32(x):
    """Rounds float32 values to ten bits of mantissa."""
    return ((x.float().contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


@right("matmul", precision="tf32", dtypes=["float32"])
def declared_tf32(a, b):
    return as_tf32(a) @ as_tf32(b)


@bakeoff.reference(
    inputs={"q": "heads queries d", "k": "groups length d", "v": "groups length d"},
    args={"causal": True},
    where=["heads % groups == 0", "queries <= length"],
    dtypes=FLOATS,
)
def attention(q, k, v, causal):
    """The queries are the last positions of the sequence, as when decoding with a cache."""
    k, v = (tensor.repeat_interleave(len(q) // len(k), 0) for tensor in (k, v))
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    if causal:
        scores = scores.masked_fill(in_the_future(q, k), -math.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def in_the_future(q, k):
    queries, length = q.shape[1], k.shape[1]
    return torch.ones(queries, length, dtype=torch.bool, device=q.device).triu(length - queries + 1)


def tiled_attention(q, k, v, hidden, group_of_head=None):
    """Flash attention's online softmax. `hidden` is the mask, or None."""
    if group_of_head is None:
        group_of_head = torch.arange(len(q), device=q.device) // (len(q) // len(k))
    scaled, k, v = q.float() / math.sqrt(q.shape[-1]), k[group_of_head].float(), v[group_of_head].float()
    top, total, out = scaled.new_full((*q.shape[:2], 1), -math.inf), 0.0, 0.0
    for tile in tiles(k.shape[1]):
        scores = scaled @ k[:, tile].mT
        if hidden is not None:
            scores = scores.masked_fill(hidden[:, tile], -math.inf)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, shrink = (scores - new_top).exp(), (top - new_top).exp()
        total = total * shrink + weights.sum(-1, keepdim=True)
        out = out * shrink + weights @ v[:, tile]
        top = new_top
    return (out / total).to(q.dtype)


@right("attention")
def online_attention(q, k, v, causal):
    return tiled_attention(q, k, v, in_the_future(q, k) if causal else None)


@bakeoff.reference(
    inputs={"out": Input("rows d", inplace=True), "index": Input("m", dtype="int64", below="rows"), "source": "m d"},
    dtypes=FLOATS,
)
def scatter_add(out, index, source):
    out.index_add_(0, index, source)


@right("scatter_add")
def reordered_atomics(out, index, source):
    order = torch.randperm(len(index), generator=torch.Generator().manual_seed(len(index))).to(index.device)
    out.index_add_(0, index[order], source[order])


@right("scatter_add")
def float32_totals(out, index, source):
    out.copy_(out.float() + out.new_zeros(out.shape, dtype=torch.float32).index_add_(0, index, source.float()))


@bakeoff.reference(inputs={"table": "rows d", "index": Input("m", dtype="int64", below="rows")}, dtypes=FLOATS)
def embedding(table, index):
    return table[index]


@right("embedding")
def selects_rows(table, index):
    return table.index_select(0, index)


@bakeoff.reference(
    inputs={"x": "rows d", "residual": Input("rows d", inplace=True), "weight": "d"}, args={"eps": 1e-6}, dtypes=FLOATS
)
def add_rms_norm(x, residual, weight, eps):
    return F.rms_norm(residual.add_(x).float(), x.shape[-1:], weight.float(), eps).to(x.dtype)


@right("add_rms_norm")
def keeps_the_sum_wide(x, residual, weight, eps):
    total = x.float() + residual
    residual.copy_(total)
    return float32_inside(total, weight, eps).to(x.dtype)


@bakeoff.reference(inputs={"x": "rows 2*d", "scale": "d"}, backward=["x", "scale"], dtypes=FLOATS)
def swiglu(x, scale):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up * scale


class FusedSwiglu(torch.autograd.Function):
    """`rows_summed` is how many rows the gradient of the scale sums."""

    @staticmethod
    def forward(ctx, x, scale, rows_summed):
        ctx.save_for_backward(x, scale)
        ctx.rows_summed = rows_summed
        gate, up = x.float().chunk(2, -1)
        return (gate * gate.sigmoid() * up * scale).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, scale = ctx.saved_tensors
        (gate, up), grad = x.float().chunk(2, -1), grad.float()
        sigmoid = gate.sigmoid()
        of_gate = grad * scale * up * sigmoid * (1 + gate * (1 - sigmoid))
        of_x = torch.cat([of_gate, grad * scale * gate * sigmoid], -1)
        of_scale = (grad * gate * sigmoid * up)[: ctx.rows_summed].sum(0)
        return of_x.to(x.dtype), of_scale.to(x.dtype), None


@right("swiglu")
def fused_backward(x, scale):
    return FusedSwiglu.apply(x, scale, len(x))
