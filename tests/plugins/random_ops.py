"""Ops whose references draw random numbers. Right variants draw their own in other ways, and the others have faults."""

import math

import numpy as np
import torch
import torch.nn.functional as F

import bakeoff
from bakeoff import Input

FLOATS = ["float32", "float16", "bfloat16"]
RIGHT: dict[str, list[str]] = {}
# By op and name, some words of the finding.
FAULTY: dict[tuple[str, str], str] = {}


def right(op):
    def register(function):
        RIGHT.setdefault(op, []).append(function.__name__)
        return bakeoff.variant(op)(function)

    return register


def faulty(op, words):
    def register(function):
        FAULTY[op, function.__name__] = words
        return bakeoff.variant(op)(function)

    return register


def uniform(shape, like, seed=None):
    """From a generator of its own, which is seeded from torch's, as a kernel's Philox is."""
    generator = np.random.default_rng(int(torch.randint(2**62, ())) if seed is None else seed)
    return torch.from_numpy(generator.random(tuple(shape), np.float32)).to(like.device)


def dropped(x, p, u):
    return torch.where(u >= p, x.float() * (1 / (1 - p)), 0).to(x.dtype)


@bakeoff.reference(inputs={"x": "rows d"}, args={"p": [0.1, 0.5]}, dtypes=FLOATS, backward=["x"])
def dropout(x, p):
    return F.dropout(x, p)


@right("dropout")
def own_numbers(x, p):
    return dropped(x, p, uniform(x.shape, x))


@right("dropout")
def sixteen_bit_threshold(x, p):
    return x * (torch.randint(2**16, x.shape, device=x.device) < round((1 - p) * 2**16)) / (1 - p)


@faulty("dropout", "share of zeros")
def rate_is_a_tenth_high(x, p):
    return dropped(x, p, uniform(x.shape, x) / 1.1)


@faulty("dropout", "cannot give")
def does_not_scale(x, p):
    return x * (uniform(x.shape, x) >= p)


@faulty("dropout", "share their random numbers")
def rows_share_a_mask(x, p):
    return dropped(x, p, uniform(x.shape[1:], x))


@faulty("dropout", "share their random numbers")
def blocks_share_a_mask(x, p):
    return dropped(x, p, uniform([256], x)[torch.arange(x.numel(), device=x.device) % 256].view(x.shape))


@faulty("dropout", "same draw on every call")
def fixed_seed(x, p):
    return dropped(x, p, uniform(x.shape, x, seed=7))


offsets = iter(range(0, 2**62, 4))


@faulty("dropout", "share their random numbers")
def offset_advances_too_little(x, p):
    generator = np.random.Generator(np.random.PCG64(7).advance(next(offsets)))
    return dropped(x, p, torch.from_numpy(generator.random(tuple(x.shape))).to(x.device))


@faulty("dropout", "not distributed")
def never_drops_the_last_column(x, p):
    u = uniform(x.shape, x)
    u[:, 16:][:, -1:] = 1
    return dropped(x, p, u)


class TwoMasks(torch.autograd.Function):
    @staticmethod
    def forward(context, x, p):
        context.p = p
        return dropped(x, p, uniform(x.shape, x))

    @staticmethod
    def backward(context, gradient):
        return dropped(gradient, context.p, uniform(gradient.shape, gradient)), None


@faulty("dropout", "different draws")
def another_mask_backward(x, p):
    return TwoMasks.apply(x, p)


@bakeoff.reference(
    inputs={"x": "rows d", "residual": "rows d"}, sizes={"d": range(4, 8193)}, dtypes=FLOATS, backward=["x", "residual"]
)
def dropout_add_norm(x, residual):
    return F.layer_norm(F.dropout(x.float(), 0.2) + residual, x.shape[1:]).to(x.dtype)


def normed(y, dtype):
    y = y - y.mean(1, keepdim=True)
    return (y * (y.square().mean(1, keepdim=True) + 1e-5).rsqrt()).to(dtype)


@right("dropout_add_norm")
def fused(x, residual):
    return normed(dropped(x.float(), 0.2, uniform(x.shape, x)) + residual, x.dtype)


@faulty("dropout_add_norm", "not distributed")
def drops_a_tenth_more(x, residual):
    return normed(dropped(x.float(), 0.22, uniform(x.shape, x)) + residual, x.dtype)


@faulty("dropout_add_norm", "different draws")
def norm_with_two_masks(x, residual):
    return normed(TwoMasks.apply(x.float(), 0.2) + residual, x.dtype)


@bakeoff.reference(inputs={"q": "n 16", "k": "m 16", "v": "m 16"}, dtypes=FLOATS, backward=["v"])
def dropped_attention(q, k, v):
    return (F.dropout((q.float() @ k.float().T / 4).softmax(1), 0.2) @ v.float()).to(v.dtype)


@right("dropped_attention")
def divides_last(q, k, v):
    scores = q.float() @ k.float().T / 4
    weights = (scores - scores.amax(1, keepdim=True)).exp()
    return (dropped(weights, 0.2, uniform(weights.shape, q)) @ v.float() / weights.sum(1, keepdim=True)).to(v.dtype)


@faulty("dropped_attention", "different draws")
def recomputes_another_mask(q, k, v):
    weights = (q.float() @ k.float().T / 4).softmax(1)
    first, second = (dropped(weights, 0.2, uniform(weights.shape, q)) @ v.float() for _ in range(2))
    return (first.detach() + (second - second.detach())).to(v.dtype)


@bakeoff.reference(inputs={"logits": "rows vocabulary"}, args={"temperature": [0.7, 1.0]}, dtypes=FLOATS)
def sample(logits, temperature):
    return torch.multinomial((logits.float() / temperature).softmax(1), 1)[:, 0]


def inverse_cdf(weights, u):
    totals = weights.double().cumsum(1)
    return (totals <= u * totals[:, -1:]).sum(1)


@right("sample")
def gumbel_max(logits, temperature):
    return (
        logits.double() / temperature - (-(uniform(logits.shape, logits) + 2**-25).double().log()).log().nan_to_num(-40)
    ).argmax(1)


@right("sample")
def walks_backwards(logits, temperature):
    weights = (logits.float() / temperature).softmax(1).flip(1)
    return logits.shape[1] - 1 - inverse_cdf(weights, uniform([len(logits), 1], logits))


@faulty("sample", "not distributed")
def a_tenth_too_hot(logits, temperature):
    return walks_backwards(logits, 1.1 * temperature)


@faulty("sample", "share their random numbers")
def rows_share_a_number(logits, temperature):
    return inverse_cdf((logits.float() / temperature).softmax(1), uniform([1, 1], logits))


@faulty("sample", "same draw on every call")
def greedy(logits, temperature):
    return logits.argmax(1)


@bakeoff.reference(
    inputs={"logits": "rows vocabulary"},
    args={"k": [1, 5, 50], "p": [0.5, 0.9]},
    where=["k <= vocabulary"],
    dtypes=FLOATS,
)
def truncated_sample(logits, k, p):
    values, order = logits.float().topk(k)
    chances = values.softmax(1)
    chances = chances * (chances.cumsum(1) - chances < p)
    return order.gather(1, torch.multinomial(chances, 1))[:, 0]


def nucleus(logits, k, p, more=0):
    values, order = logits.double().flip(1).sort(descending=True, stable=True)
    chances = values[:, :k].softmax(1)
    chances = chances * (
        chances.cumsum(1).roll(1 + more, 1).index_fill(1, torch.arange(min(1 + more, k), device=logits.device), 0) < p
    )
    return logits.shape[1] - 1 - order.gather(1, inverse_cdf(chances, uniform([len(logits), 1], logits))[:, None])[:, 0]


@right("truncated_sample")
def breaks_ties_backwards(logits, k, p):
    return nucleus(logits, k, p)


@faulty("truncated_sample", "probability is 0")
def keeps_one_token_more(logits, k, p):
    return nucleus(logits, k, p, more=1)


@bakeoff.reference(inputs={"x": Input("n", values="normal")}, dtypes=["float32"])
def round_to_int8(x):
    return (x * 16 + torch.rand_like(x)).floor().clamp(-128, 127).to(torch.int8)


@right("round_to_int8")
def compares_the_fraction(x):
    low = (x * 16).floor()
    return (low + (uniform(x.shape, x) < x * 16 - low)).clamp(-128, 127).to(torch.int8)


@faulty("round_to_int8", "not distributed")
def noise_is_a_tenth_small(x):
    return (x * 16 + 0.9 * uniform(x.shape, x)).floor().clamp(-128, 127).to(torch.int8)


@bakeoff.reference(inputs={"x": "n"}, dtypes=["float32"])
def round_to_bfloat16(x):
    noisy = x.contiguous().view(torch.int32) + torch.randint(2**16, x.shape, dtype=torch.int32, device=x.device)
    return (noisy & -(2**16)).view(torch.float32).bfloat16()


@right("round_to_bfloat16")
def carries_by_comparing(x):
    bits = x.contiguous().view(torch.int32)
    return ((bits >> 16) + (uniform(x.shape, x) * 2**16 < (bits & 0xFFFF))).short().view(torch.bfloat16)


@faulty("round_to_bfloat16", "same draw on every call")
def rounds_to_nearest(x):
    return x.bfloat16()


@bakeoff.reference(inputs={"x": "n"}, dtypes=FLOATS)
def add_noise(x):
    return (x + 0.5 * torch.randn(x.shape, device=x.device)).to(x.dtype)


@right("add_noise")
def box_muller(x):
    radius, angle = (-2 * (1 - uniform(x.shape, x)).log()).sqrt(), 2 * math.pi * uniform(x.shape, x)
    return (x + 0.5 * radius * angle.cos()).to(x.dtype)


@faulty("add_noise", "not distributed")
def a_tenth_too_wide(x):
    return (x + 0.55 * torch.randn(x.shape, device=x.device)).to(x.dtype)
