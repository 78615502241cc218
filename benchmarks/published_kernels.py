"""A plugin with ten ops of Liger-Kernel, and torch's fused attention, norm and float8 kernels, for the fuzzer.

    pip install liger-kernel
    bakeoff fuzz liger_rms_norm --plugin benchmarks/published_kernels.py --variant published

Each op is declared as its documentation describes it. Without a GPU, set TRITON_INTERPRET=1 for Liger-Kernel's.
"""

import os

import torch
import torch.nn.functional as F
from liger_kernel import ops as liger
from torch.nn.attention import SDPBackend, sdpa_kernel

import bakeoff
from bakeoff import Input

IS_INTERPRETED = bool(os.environ.get("TRITON_INTERPRET"))
# The interpreter has no bfloat16, and takes milliseconds for each program.
DTYPES = ["float32", "float16"] if IS_INTERPRETED else ["float32", "float16", "bfloat16"]
ROWS = {"rows": range(1, 13)} if IS_INTERPRETED else {}
# Liger-Kernel refuses longer rows.
SIZES = {"d": range(1, 65537), **ROWS}


def published(kernel, *, overwrites=(), devices=None, **declaration):
    """Declares the decorated function as an op, with `kernel` as its variant `published`."""

    def declare(reference):
        bakeoff.reference(**{"dtypes": DTYPES, "sizes": SIZES} | declaration)(reference)
        bakeoff.variant(reference.__name__, name="published", overwrites=overwrites, devices=devices)(kernel)
        return reference

    return declare


def rms(x, eps):
    return x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()


RMS_NORM = {"inputs": {"x": "rows d", "weight": "d"}, "args": {"eps": 1e-6}, "backward": ["x", "weight"]}
LAYER_NORM = {"inputs": {"x": "rows d", "weight": "d", "bias": "d"}, "args": {"eps": 1e-5}}
LAYER_NORM["backward"] = ["x", "weight", "bias"]
GATED = {"inputs": {"a": "rows d", "b": "rows d"}, "backward": ["a", "b"], "overwrites": ["a", "b"]}
OF_ROWS = {"inputs": {"x": "rows d"}, "backward": ["x"]}


@published(liger.LigerRMSNormFunction.apply, overwrites="grad", **RMS_NORM)
def liger_rms_norm(x, weight, eps):
    return rms(x, eps).to(x.dtype) * weight


@published(
    liger.LigerFusedAddRMSNormFunction.apply,
    inputs={"x": "rows d", "residual": "rows d", "weight": "d"},
    args={"eps": 1e-6},
    backward=["x", "residual", "weight"],
)
def liger_add_rms_norm(x, residual, weight, eps):
    return rms(x + residual, eps).to(x.dtype) * weight, x + residual


@published(liger.LigerLayerNormFunction.apply, **LAYER_NORM)
def liger_layer_norm(x, weight, bias, eps):
    return F.layer_norm(x.float(), weight.shape, weight.float(), bias.float(), eps).to(x.dtype)


@published(
    lambda x, weight, bias, groups, eps: liger.LigerGroupNormFunction.apply(x, weight, bias, len(weight), groups, eps),
    inputs={"x": "rows groups*per_group d", "weight": "groups*per_group", "bias": "groups*per_group"},
    args={"eps": 1e-5},
    sizes=SIZES | dict.fromkeys(["groups", "per_group"], range(1, 5 if IS_INTERPRETED else 65)),
    where="per_group * d > 1",
    backward=["x", "weight", "bias"],
)
def liger_group_norm(x, weight, bias, groups, eps):
    return F.group_norm(x.float(), groups, weight.float(), bias.float(), eps).to(x.dtype)


@published(liger.LigerSiLUMulFunction.apply, **GATED)
def liger_swiglu(a, b):
    return F.silu(a) * b


@published(liger.LigerGELUMulFunction.apply, **GATED)
def liger_geglu(a, b):
    return F.gelu(a, approximate="tanh") * b


@published(liger.LigerReLUSquaredFunction.apply, **OF_ROWS)
def liger_relu_squared(x):
    return x.relu().square()


@published(liger.LigerSoftmaxFunction.apply, **OF_ROWS)
def liger_softmax(x):
    return x.softmax(-1)


def fused_cross_entropy(logits, target, smoothing):
    return liger.LigerCrossEntropyFunction.apply(logits, target, None, -100, 0.0, smoothing)[0]


@published(
    fused_cross_entropy,
    overwrites="logits",
    inputs={"logits": "rows d", "target": Input("rows", below="d")},
    args={"smoothing": 0.0},
    backward=["logits"],
)
def liger_cross_entropy(logits, target, smoothing):
    return F.cross_entropy(logits.float(), target, label_smoothing=smoothing).to(logits.dtype)


@published(
    lambda q, k, cos, sin: liger.LigerRopeFunction.apply(q, k, cos.repeat(1, 2)[None], sin.repeat(1, 2)[None]),
    overwrites=["q", "k", "grad"],
    inputs={"q": "1 q_heads rows 2*half", "k": "1 k_heads rows 2*half", "cos": "rows half", "sin": "rows half"},
    sizes=ROWS | {"q_heads": range(1, 65), "k_heads": range(1, 65), "half": range(1, 129)},
    backward=["q", "k"],
)
def liger_rope(q, k, cos, sin):
    halves = (x.chunk(2, -1) for x in (q, k))
    return tuple(torch.cat([low * cos - high * sin, high * cos + low * sin], -1) for low, high in halves)


@published(lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps), **RMS_NORM)
def torch_rms_norm(x, weight, eps):
    return (rms(x, eps) * weight.float()).to(x.dtype)


@published(lambda x, weight, bias, eps: F.layer_norm(x, weight.shape, weight, bias, eps), **LAYER_NORM)
def torch_layer_norm(x, weight, bias, eps):
    return (rms(x.float() - x.float().mean(-1, keepdim=True), eps) * weight.float() + bias.float()).to(x.dtype)


def fused_attention(q, k, v, causal, scale):
    q, k, v = (x.contiguous() for x in (q, k, v))
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)


@published(
    fused_attention,
    inputs={"q": "1 heads queries d", "k": "1 heads keys d", "v": "1 heads keys d"},
    args={"causal": False, "scale": 0.125},
    sizes={"d": range(8, 257, 8)},
    dtypes=["bfloat16", "float16"],
    backward=["q", "k", "v"],
)
def torch_attention(q, k, v, causal, scale):
    scores = q.float() @ k.float().mT * scale
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1) & causal
    return (scores.masked_fill(is_later, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


def scaled_mm(a, b, fast):
    a, b = (torch.empty(x.shape, dtype=x.dtype, device=x.device).copy_(x) for x in (a, b))
    one = torch.ones((), device=a.device)
    return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.float32, use_fast_accum=fast)


@published(
    scaled_mm,
    devices="cuda",
    inputs={"a": Input("m k", dtype="float8_e4m3fn"), "b": Input("n k", dtype="float8_e4m3fn")},
    args={"fast": False},
    sizes={"k": range(16, 16385, 16), "n": range(16, 16385, 16)},
    dtypes=["float32"],
)
def torch_float8_matmul(a, b, fast):
    return a.float() @ b.float().T
