"""Fifteen faults from public bug reports, as a held-out test of the fuzzer.

Each op is declared as it would be by someone who does not know of the fault. Its variant `faulty` imitates the
reported kernel, and `control` is the same code with the fault fixed. Do not tune a declaration to help the fuzzer.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F

import bakeoff
from bakeoff import Input


def faulty_and_control(op):
    """Registers a kernel that takes the keyword `faulty` as both variants of `op`."""

    def register(kernel):
        bakeoff.variant(op, name="faulty")(partial(kernel, faulty=True))
        bakeoff.variant(op, name="control")(partial(kernel, faulty=False))
        return kernel

    return register


def next_power_of_2(n):
    return 1 << max(n - 1, 0).bit_length()


# Attention

QKV = {"q": "heads queries d", "k": "heads keys d", "v": "heads keys d"}
HEAD_SIZES = {"d": range(8, 257, 8)}
QUERY_TILE, KEY_TILE = 16, 64


def scaled_scores(q, k):
    return q.float() @ k.float().mT * q.shape[-1] ** -0.5


def positions(q, k):
    """The queries' positions as a column, and the keys' as a row. The last query lines up with the last key."""
    queries, keys = q.shape[1], k.shape[1]
    return torch.arange(keys - queries, keys, device=q.device)[:, None], torch.arange(keys, device=q.device)


def flash(q, k, v, edit=lambda scores, start: scores):
    """An online softmax over tiles of keys: the output and the log-sum-exp. `edit` caps or masks a tile's scores."""
    q = q.float()
    out = q.new_zeros(*q.shape[:-1], v.shape[-1])
    top, total = q.new_full((*q.shape[:-1], 1), -math.inf), q.new_zeros(*q.shape[:-1], 1)
    for start in range(0, k.shape[1], KEY_TILE):
        tile = slice(start, start + KEY_TILE)
        scores = edit(scaled_scores(q, k[:, tile]), start)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        shift = new_top.masked_fill(new_top == -math.inf, 0)
        earlier, weights = total * (top - shift).exp(), (scores - shift).exp()
        top, total = new_top, earlier + weights.sum(-1, keepdim=True)
        divisor = total.masked_fill(total == 0, 1)
        out = out * (earlier / divisor) + (weights / divisor) @ v[:, tile].float()
    return out, (top + total.log())[..., 0]


@bakeoff.reference(inputs=QKV, sizes=HEAD_SIZES, args={"cap": 50.0})
def softcap_attention(q, k, v, cap):
    """vllm-project/vllm#56578: tanh is built from two exponentials, which overflow once a score is 88 times the cap."""
    scores = cap * (scaled_scores(q, k) / cap).tanh()
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


@faulty_and_control("softcap_attention")
def softcap_kernel(q, k, v, cap, *, faulty):
    def capped(scores, start):
        ratio = scores / cap
        if faulty:
            up, down = ratio.exp(), (-ratio).exp()
            return cap * (up - down) / (up + down)
        return cap * ratio.tanh()

    return flash(q, k, v, capped)[0].to(q.dtype)


@bakeoff.reference(inputs=QKV, sizes={**HEAD_SIZES, "window": range(1, 4097)}, where="queries <= keys")
def window_attention(q, k, v, window):
    """ROCm/aiter#5741: tiles below the diagonal skip the mask, even those that the window's far edge cuts through."""
    query, key = positions(q, k)
    scores = scaled_scores(q, k).masked_fill((key > query) | (key <= query - window), -math.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


@faulty_and_control("window_attention")
def window_kernel(q, k, v, window, *, faulty):
    query, keys = positions(q, k)
    first = query - (query - query[0]) % QUERY_TILE  # of each query's tile
    last = first + QUERY_TILE - 1

    def masked(scores, start):
        key, end = keys[start : start + KEY_TILE], start + KEY_TILE - 1
        visited = (end > first - window) & (start <= last)
        needs_no_mask = end <= first
        if not faulty:
            needs_no_mask &= start > last - window
        in_window = (key <= query) & (key > query - window)
        return scores.masked_fill(~(visited & (needs_no_mask | in_window)), -math.inf)

    return flash(q, k, v, masked)[0].to(q.dtype)


@bakeoff.reference(inputs=QKV, sizes=HEAD_SIZES, args={"causal": True})
def attention_with_lse(q, k, v, causal):
    """Dao-AILab/flash-attention#978: a query that sees no key gets a log-sum-exp of +inf in place of -inf."""
    query, key = positions(q, k)
    hidden = (key > query) & causal
    scores = scaled_scores(q, k).masked_fill(hidden, -math.inf)
    return (scores.softmax(-1).masked_fill(hidden, 0) @ v.float()).to(q.dtype), scores.logsumexp(-1)


@faulty_and_control("attention_with_lse")
def lse_kernel(q, k, v, causal, *, faulty):
    query, keys = positions(q, k)

    def masked(scores, start):
        return scores.masked_fill(keys[start : start + KEY_TILE] > query, -math.inf) if causal else scores

    out, lse = flash(q, k, v, masked)
    return out.to(q.dtype), lse.masked_fill(lse == -math.inf, math.inf) if faulty else lse


@bakeoff.reference(
    inputs={"q": "kv_heads*group d", "k": "kv_heads keys d", "v": "kv_heads keys dv"},
    sizes={**HEAD_SIZES, "dv": range(8, 513, 8), "group": [1, 2, 4, 8]},
)
def decode_attention(q, k, v):
    """fla-org/flash-linear-attention#1028: every tile of the value dimension is stored at the output's first column."""
    group = len(q) // len(k)
    k, v = k.repeat_interleave(group, 0), v.repeat_interleave(group, 0)
    return (scaled_scores(q[:, None], k).softmax(-1) @ v.float())[:, 0].to(q.dtype)


@faulty_and_control("decode_attention")
def decode_kernel(q, k, v, *, faulty):
    value_tile = 256  # as on Hopper
    out = torch.empty(len(q), v.shape[-1], dtype=q.dtype, device=q.device)
    for start in range(0, v.shape[-1], value_tile):
        part = flash(q.unflatten(0, (len(k), -1)), k, v[..., start : start + value_tile])[0].flatten(0, 1)
        column = 0 if faulty else start
        out[:, column : column + part.shape[1]] = part
    return out


# Normalisation

ROWS_AND_WEIGHT = {"x": "rows d", "weight": "d"}


def plain_rms_norm(x, weight, eps):
    x = x.float()
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight.float()


def plain_layer_norm(x, weight, bias, eps):
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    return (plain_rms_norm(centred, weight, eps) + bias.float()).to(x.dtype)


def inverse_rms(x, d, eps):
    return ((x * x).sum(-1, keepdim=True) / d + eps).rsqrt()


@bakeoff.reference(inputs={**ROWS_AND_WEIGHT, "bias": "d"}, args={"eps": 1e-5})
def layer_norm_rows(x, weight, bias, eps):
    """linkedin/Liger-Kernel#518: the lanes that pad a row to a power of two each add mean squared to the variance."""
    return plain_layer_norm(x, weight, bias, eps)


@faulty_and_control("layer_norm_rows")
def layer_norm_kernel(x, weight, bias, eps, *, faulty):
    d = x.shape[1]
    lanes = F.pad(x.float(), (0, next_power_of_2(d) - d))
    centred = lanes - lanes.sum(1, keepdim=True) / d
    if not faulty:
        centred[:, d:] = 0
    return (centred[:, :d] * inverse_rms(centred, d, eps) * weight.float() + bias.float()).to(x.dtype)


@bakeoff.reference(inputs=ROWS_AND_WEIGHT, args={"eps": 1e-6})
def rms_norm_inference(x, weight, eps):
    """GeeeekExplorer/nano-vllm#170: casting a float32 input to float32 makes no copy, so the input is overwritten."""
    return plain_rms_norm(x, weight, eps).to(x.dtype)


@faulty_and_control("rms_norm_inference")
def rms_norm_kernel(x, weight, eps, *, faulty):
    work = x.to(torch.float32, copy=not faulty)
    work *= inverse_rms(work, x.shape[1], eps)
    return (work * weight.float()).to(x.dtype)


@bakeoff.reference(inputs=ROWS_AND_WEIGHT, args={"eps": 1e-6}, backward=["x", "weight"])
def rms_norm_training(x, weight, eps):
    """BobMcDear/attorch#18: the count of partial weight gradients is rounded down, which loses the last rows' share."""
    return plain_rms_norm(x, weight, eps).to(x.dtype)


class BlockedRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps, faulty):
        rstd = inverse_rms(x.float(), x.shape[1], eps)
        ctx.save_for_backward(x, weight, rstd)
        ctx.faulty = faulty
        return (x.float() * rstd * weight.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weight, rstd = ctx.saved_tensors
        rows, d = x.shape
        unit, weighted = x.float() * rstd, grad.float() * weight.float()
        dx = rstd * (weighted - unit * (weighted * unit).mean(1, keepdim=True))
        block = min(next_power_of_2(rows // 1024), 128) if d < 64 else 1
        partials = F.pad(grad.float() * unit, (0, 0, 0, -rows % block)).unflatten(0, (-1, block)).sum(1)
        if ctx.faulty:
            partials = partials[: rows // block]
        return dx.to(x.dtype), partials.sum(0).to(weight.dtype), None, None


@faulty_and_control("rms_norm_training")
def rms_norm_training_kernel(x, weight, eps, *, faulty):
    return BlockedRMSNorm.apply(x, weight, eps, faulty)


@bakeoff.reference(
    inputs={"x": "*batch d", "weight": "d", "bias": "d"}, args={"eps": 1e-5}, backward=["x", "weight", "bias"]
)
def layer_norm_training(x, weight, bias, eps):
    """flagos-ai/FlagGems#5392: the backward pass takes the first axis for the rows, whatever the input's rank."""
    return plain_layer_norm(x, weight, bias, eps)


class FlattenedLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps, faulty):
        mean = x.float().mean(-1, keepdim=True)
        centred = x.float() - mean
        rstd = inverse_rms(centred, len(weight), eps)
        ctx.save_for_backward(x, weight, mean, rstd)
        ctx.faulty = faulty
        return (centred * rstd * weight.float() + bias.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weight, mean, rstd = ctx.saved_tensors
        d = len(weight)
        # The report is silent on a lone row, so that case is left right.
        rows = len(x) if ctx.faulty and x.dim() > 1 else x.numel() // d
        mean, rstd = mean.reshape(-1, 1)[:rows], rstd.reshape(-1, 1)[:rows]
        unit, grad = (x.float().reshape(rows, -1) - mean) * rstd, grad.float().reshape(rows, -1)
        # Reads past the weight's end give zero here, and writes past a gradient's end are dropped.
        weighted = grad * F.pad(weight.float(), (0, grad.shape[1] - d))
        dx = rstd * (weighted - weighted.mean(1, keepdim=True) - unit * (weighted * unit).mean(1, keepdim=True))
        gradients = dx.reshape(x.shape), (grad * unit).sum(0)[:d], grad.sum(0)[:d]
        return *(gradient.to(x.dtype) for gradient in gradients), None, None


@faulty_and_control("layer_norm_training")
def layer_norm_training_kernel(x, weight, bias, eps, *, faulty):
    return FlattenedLayerNorm.apply(x, weight, bias, eps, faulty)


# Quantisation


def packed_int4(axes):
    return Input(axes, dtype="uint8", make=lambda shape: torch.randint(256, shape, dtype=torch.uint8))


def unpack_int4(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2).float()


@bakeoff.reference(
    inputs={"x": "m groups*group", "packed": packed_int4("n groups*group//2"), "scale": "n groups", "zero": "n groups"},
    sizes={"group": [32, 64, 128, 256]},
)
def int4_matmul(x, packed, scale, zero):
    """intel/torch-xpu-ops#5001: the one-row path divides before it multiplies, so it reads only the first scale."""
    codes = unpack_int4(packed).unflatten(1, (scale.shape[1], -1))
    weight = (codes - 8) * scale.float()[..., None] + zero.float()[..., None]
    return (x.float() @ weight.flatten(1).T).to(x.dtype)


@faulty_and_control("int4_matmul")
def int4_kernel(x, packed, scale, zero, *, faulty):
    tile, group = 32, x.shape[1] // scale.shape[1]
    tiles = torch.arange(x.shape[1] // tile, device=x.device)
    slot = tiles * (tile // group) if faulty and len(x) == 1 else tiles * tile // group
    codes = unpack_int4(packed).unflatten(1, (-1, tile))
    weight = (codes - 8) * scale.float()[:, slot, None] + zero.float()[:, slot, None]
    return torch.einsum("mti,nti->mn", x.float().unflatten(1, (-1, tile)), weight).to(x.dtype)


def quantize_q8(x):
    """Blocks of 32 whole numbers up to 127, and each block's step."""
    blocks = x.float().unflatten(1, (-1, 32))
    step = blocks.abs().amax(-1, keepdim=True) / 127
    return (blocks / step.masked_fill(step == 0, 1)).round().clamp(-127, 127), step


@bakeoff.reference(
    inputs={"x": "m blocks*32", "packed": packed_int4("n blocks*16"), "scale": "n blocks", "minimum": "n blocks"}
)
def q4_q8_matmul(x, packed, scale, minimum):
    """ggml-org/llama.cpp#21652: the sum of a block of 32 activations is kept in float16, where it can overflow."""
    codes, step = quantize_q8(x)
    weight = unpack_int4(packed).unflatten(1, (-1, 32)) * scale.float()[..., None] + minimum.float()[..., None]
    return (codes * step).flatten(1) @ weight.flatten(1).T


@faulty_and_control("q4_q8_matmul")
def q4_q8_kernel(x, packed, scale, minimum, *, faulty):
    codes, step = quantize_q8(x)
    step = step[..., 0]
    sums = codes.sum(-1) * step
    if faulty:  # float16's range without its rounding, which is not the reported fault
        sums = torch.where(sums.half().isinf(), sums.half().float(), sums)
    weights = unpack_int4(packed).unflatten(1, (-1, 32))
    out = step.new_zeros(len(x), len(packed))
    for start in range(0, step.shape[1], 8):
        part = slice(start, start + 8)
        dots = torch.einsum("mbi,nbi->mnb", codes[:, part], weights[:, part])
        out += (dots * (step[:, None, part] * scale[:, part].float()) + sums[:, None, part] * minimum[:, part]).sum(-1)
    return out


SMALLEST_STEP = torch.finfo(torch.float32).eps


@bakeoff.reference(inputs={"weight": "rows groups*group"}, args={"group": [128, 32, 64], "bits": [8, 4]})
def asymmetric_quantize(weight, group, bits):
    """openvinotoolkit/nncf#4074: a group's range need not hold zero, so its zero point is clamped and it saturates."""
    top, groups = 2**bits - 1, weight.float().unflatten(1, (-1, group))
    low, high = groups.amin(-1, keepdim=True).clamp_max(0), groups.amax(-1, keepdim=True).clamp_min(0)
    step = ((high - low) / top).clamp_min(SMALLEST_STEP)
    zero = (-low / step).round().clamp(0, top)
    codes = ((groups / step).round() + zero).clamp(0, top)
    return codes.flatten(1).to(torch.uint8), step[..., 0], zero[..., 0].to(torch.uint8)


@faulty_and_control("asymmetric_quantize")
def asymmetric_kernel(weight, group, bits, *, faulty):
    top, groups = 2**bits - 1, weight.float().reshape(-1, group)
    low, high = (groups if faulty else F.pad(groups, (0, 1))).aminmax(dim=1, keepdim=True)
    step = ((high - low) / top).clamp_min(SMALLEST_STEP)
    zero = (-(low / step).round()).clamp(0, top)
    codes = (groups / step).round_().add_(zero).clamp_(0, top)
    return tuple(part.reshape(len(weight), -1) for part in (codes.to(torch.uint8), step, zero.to(torch.uint8)))


@bakeoff.reference(inputs=ROWS_AND_WEIGHT, args={"scale": 1.0, "eps": 1e-6, "fp8": ["e4m3fn", "e5m2"]})
def rms_norm_to_fp8(x, weight, scale, eps, fp8):
    """flashinfer-ai/flashinfer#2612: the output is clamped to the range of e4m3 even when its type is e5m2."""
    dtype = getattr(torch, f"float8_{fp8}")
    limit = torch.finfo(dtype).max
    return (plain_rms_norm(x, weight, eps) / scale).clamp(-limit, limit).to(dtype)


@faulty_and_control("rms_norm_to_fp8")
def fp8_kernel(x, weight, scale, eps, fp8, *, faulty):
    limit = 448.0 if faulty or fp8 == "e4m3fn" else 57344.0
    scaled = x.float() * inverse_rms(x.float(), x.shape[1], eps) * weight.float() / scale
    return scaled.clamp(-limit, limit).to(getattr(torch, f"float8_{fp8}"))


# Mixture of experts


def best(scores, count):
    """The indices of each row's largest scores. Of equal scores, the first wins."""
    return scores.argsort(dim=-1, descending=True, stable=True)[:, :count]


def best_by_rounds(scores, count):
    """The same, by one argmax for each winner."""
    free, winners = torch.ones_like(scores, dtype=torch.bool), []
    for _ in range(count):
        left = scores.masked_fill(~free, -math.inf)
        winner = (free & ((left == left.amax(1, keepdim=True)) | left.isnan())).byte().argmax(1, keepdim=True)
        free.scatter_(1, winner, False)
        winners.append(winner)
    return torch.cat(winners, 1)


@bakeoff.reference(
    inputs={"logits": "tokens groups*per_group", "bias": Input("groups*per_group", dtype="float32")},
    sizes={"groups": [1, 2, 4, 8], "per_group": range(2, 65), "top_groups": range(1, 9), "k": range(1, 9)},
    where=["top_groups <= groups", "k <= top_groups * per_group"],
)
def grouped_router(logits, bias, groups, top_groups, k):
    """sgl-project/sglang#3705: experts of rejected groups are given a score of 0, which beats any negative score."""
    scores = logits.float().sigmoid()
    biased = (scores + bias).unflatten(1, (groups, -1))
    kept = best(biased.topk(2).values.sum(-1), top_groups)
    rejected = torch.ones_like(biased[..., 0], dtype=torch.bool).scatter(1, kept, False)
    experts = best(biased.masked_fill(rejected[..., None], -math.inf).flatten(1), k)
    return scores.gather(1, experts), experts


@faulty_and_control("grouped_router")
def grouped_router_kernel(logits, bias, groups, top_groups, k, *, faulty):
    scores = logits.float().sigmoid()
    biased = scores + bias
    per_group = len(bias) // groups
    members = biased.reshape(-1, per_group)
    merit = members.gather(1, best_by_rounds(members, 2)).sum(1).reshape(-1, groups)
    group_of = torch.arange(len(bias), device=bias.device) // per_group
    allowed = (best_by_rounds(merit, top_groups)[..., None] == group_of).any(1)
    experts = best_by_rounds(torch.where(allowed, biased, 0.0 if faulty else -math.inf), k)
    return scores.gather(1, experts), experts


@bakeoff.reference(
    inputs={"logits": "tokens experts", "bias": Input("experts", dtype="float32")},
    args={"route_scale": 2.5},
    sizes={"experts": range(2, 513), "k": range(1, 9)},
    where="k <= experts",
)
def sigmoid_router(logits, bias, k, route_scale):
    """flashinfer-ai/flashinfer#3803: weights are divided by their bare sum, which is 0 if all the sigmoids vanish."""
    scores = logits.float().sigmoid()
    experts = best(scores + bias, k)
    weights = scores.gather(1, experts)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20) * route_scale, experts


@faulty_and_control("sigmoid_router")
def sigmoid_router_kernel(logits, bias, k, route_scale, *, faulty):
    scores = logits.float().sigmoid()
    experts = best_by_rounds(scores + bias, k)
    weights = scores.gather(1, experts)
    total = sum(weights.split(1, dim=1), 0.0 if faulty else 1e-20)
    return weights / total * route_scale, experts


def tokens_per_expert(tokens, experts):
    return torch.randint(experts, [tokens]).bincount(minlength=experts)


@bakeoff.reference(
    inputs={"x": "tokens d", "grad_y": "tokens h", "counts": Input("experts", dtype="int64", make=tokens_per_expert)},
    sizes={"experts": range(1, 257)},
)
def expert_weight_gradient(x, grad_y, counts):
    """tgale96/grouped_gemm#36: an expert with no tokens is skipped, and its part of the output is never written."""
    pairs = zip(x.float().split(counts.tolist()), grad_y.float().split(counts.tolist()), strict=True)
    return torch.stack([rows.T @ grads for rows, grads in pairs]).to(x.dtype)


@faulty_and_control("expert_weight_gradient")
def grouped_gemm_kernel(x, grad_y, counts, *, faulty):
    allocate = torch.empty if faulty else torch.zeros
    out = allocate(len(counts), x.shape[1], grad_y.shape[1], dtype=x.dtype, device=x.device)
    start = 0
    for expert, count in enumerate(counts.tolist()):
        if count:
            out[expert] = x[start : start + count].float().T @ grad_y[start : start + count].float()
        start += count
    return out


REPORTS = {
    "softcap_attention": "vllm-project/vllm#56578",
    "window_attention": "ROCm/aiter#5741",
    "attention_with_lse": "Dao-AILab/flash-attention#978",
    "decode_attention": "fla-org/flash-linear-attention#1028",
    "layer_norm_rows": "linkedin/Liger-Kernel#518",
    "rms_norm_inference": "GeeeekExplorer/nano-vllm#170",
    "rms_norm_training": "BobMcDear/attorch#18",
    "layer_norm_training": "flagos-ai/FlagGems#5392",
    "int4_matmul": "intel/torch-xpu-ops#5001",
    "q4_q8_matmul": "ggml-org/llama.cpp#21652",
    "asymmetric_quantize": "openvinotoolkit/nncf#4074",
    "rms_norm_to_fp8": "flashinfer-ai/flashinfer#2612",
    "grouped_router": "sgl-project/sglang#3705",
    "sigmoid_router": "flashinfer-ai/flashinfer#3803",
    "expert_weight_gradient": "tgale96/grouped_gemm#36",
}
