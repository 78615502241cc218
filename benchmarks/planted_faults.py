"""Kernels of Liger-Kernel, each with a fault that only some calls show. Load it after published_kernels.py."""

import torch
from liger_kernel import ops as liger

import bakeoff


@bakeoff.variant("liger_rms_norm", overwrites="grad")
def drops_the_tail_of_long_narrow_rows(x, weight, eps):
    is_lost = x.itemsize == 2 and len(weight) > 4096 and len(weight) % 8 > 1
    kept = torch.arange(len(weight), device=x.device) < len(weight) - is_lost
    return liger.LigerRMSNormFunction.apply(x, weight * kept, eps)


@bakeoff.variant("liger_layer_norm")
def ignores_the_stride_of_a_long_bias(x, weight, bias, eps):
    is_misread = len(bias) > 2048 and bias.stride(0) > 1
    return liger.LigerLayerNormFunction.apply(x, weight, bias.roll(1) if is_misread else bias, eps)


@bakeoff.variant("liger_swiglu", overwrites=["a", "b"])
def saturates_in_wide_bfloat16_rows(a, b):
    is_saturated = a.dtype == torch.bfloat16 and a.shape[1] > 1024
    return liger.LigerSiLUMulFunction.apply(a.clamp(max=256) if is_saturated else a, b)


@bakeoff.variant("liger_relu_squared")
def skips_the_last_of_many_float16_rows(x):
    is_skipped = x.dtype == torch.float16 and len(x) > 4096 and x.shape[1] > 16
    return liger.LigerReLUSquaredFunction.apply(
        x * (torch.arange(len(x), device=x.device) < len(x) - is_skipped)[:, None]
    )
