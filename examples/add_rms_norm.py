"""A residual add fused with RMSNorm, as two ops: in place for inference, and with gradients for training.

    bakeoff fuzz add_rms_norm_inplace --plugin examples/add_rms_norm.py --out found
    bakeoff fuzz add_rms_norm --plugin examples/add_rms_norm.py --out found
    bakeoff sweep examples/add_rms_norm.toml --plugin examples/add_rms_norm.py --out add_rms_norm.db

With TRITON_INTERPRET=1, Triton's interpreter runs the kernels on a CPU, slowly.
"""

import os
from importlib.util import find_spec

import torch
import torch.nn.functional as F

import bakeoff
from bakeoff import Input


@bakeoff.reference(
    inputs={"x": Input("rows d", inplace=True), "residual": Input("rows d", inplace=True), "weight": "d"},
    args={"eps": 1e-6},
    dtypes=["bfloat16", "float16", "float32"],
)
def add_rms_norm_inplace(x, residual, weight, eps):
    x.copy_(F.rms_norm(residual.add_(x), weight.shape, weight, eps))


@bakeoff.reference(
    inputs={"x": "rows d", "residual": "rows d", "weight": "d"},
    args={"eps": 1e-6},
    dtypes=["bfloat16", "float16", "float32"],
    backward=["x", "residual", "weight"],
)
def add_rms_norm(x, residual, weight, eps):
    total = x + residual
    return F.rms_norm(total, weight.shape, weight, eps), total


@bakeoff.variant("add_rms_norm")
def unfused(x, residual, weight, eps):
    total = x + residual
    wide = total.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype), total


@bakeoff.variant("add_rms_norm_inplace", name="unfused")
def unfused_inplace(x, residual, weight, eps):
    wide = residual.add_(x).float()
    torch.mul((wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype), weight, out=x)


if find_spec("triton"):
    import triton
    import triton.language as tl

    DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
    BACKWARD_PROGRAMS = 256

    def fits_in_registers(case):
        return case.d <= 16384 and case.rows < 2**31

    def launch_options(d):
        width = max(256, triton.next_power_of_2(d))
        return {"WIDTH": width, "num_warps": min(16, max(2, width // 512))}

    @triton.jit
    def at(tensor, strides, row, column):
        return tensor + row * strides[0] + column * strides[1]

    @triton.jit
    def forward_rows(
        x, residual, weight, out, total,
        x_strides, residual_strides, weight_stride, out_strides, total_strides,
        d, eps, WIDTH: tl.constexpr,
    ):  # fmt: skip
        row, column = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH).to(tl.int64)
        inside = column < d
        values = tl.load(at(x, x_strides, row, column), mask=inside, other=0.0).to(tl.float32)
        values += tl.load(at(residual, residual_strides, row, column), mask=inside, other=0.0).to(tl.float32)
        weights = tl.load(weight + column * weight_stride, mask=inside, other=0.0).to(tl.float32)
        # As in the reference, the sum is rounded before it is normalised.
        values = values.to(total.dtype.element_ty).to(tl.float32)
        scale = tl.rsqrt(tl.sum(values * values, 0) / d + eps)
        tl.store(at(total, total_strides, row, column), values, mask=inside)
        tl.store(at(out, out_strides, row, column), values * scale * weights, mask=inside)

    def launch_forward(x, residual, weight, out, total, eps):
        rows, d = x.shape
        strides = x.stride(), residual.stride(), weight.stride(0), out.stride(), total.stride()
        forward_rows[(rows,)](x, residual, weight, out, total, *strides, d, eps, **launch_options(d))

    @bakeoff.variant("add_rms_norm_inplace", name="triton_fused", devices=DEVICE, supports=fits_in_registers)
    def triton_fused_inplace(x, residual, weight, eps):
        launch_forward(x, residual, weight, x, residual, eps)

    @triton.jit
    def backward_rows(
        total, weight, grad_out, grad_total, grad_x, weight_parts,
        weight_stride, out_strides, total_strides,
        rows, d, eps, WIDTH: tl.constexpr,
    ):  # fmt: skip
        """Each program takes every so-manyth row, and keeps its own part of the weight's gradient."""
        program, column = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH).to(tl.int64)
        inside = column < d
        weights = tl.load(weight + column * weight_stride, mask=inside, other=0.0).to(tl.float32)
        part = tl.zeros([WIDTH], tl.float32)
        row = program
        while row < rows:
            values = tl.load(total + row * d + column, mask=inside, other=0.0).to(tl.float32)
            grad = tl.load(at(grad_out, out_strides, row, column), mask=inside, other=0.0).to(tl.float32)
            direct = tl.load(at(grad_total, total_strides, row, column), mask=inside, other=0.0).to(tl.float32)
            scale = tl.rsqrt(tl.sum(values * values, 0) / d + eps)
            normed, weighted = values * scale, grad * weights
            through_norm = (weighted - normed * (tl.sum(weighted * normed, 0) / d)) * scale
            tl.store(grad_x + row * d + column, through_norm + direct, mask=inside)
            part += grad * normed
            row += tl.num_programs(0)
        tl.store(weight_parts + program * d + column, part, mask=inside)

    class FusedAddRmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, residual, weight, eps):
            out, total = x.new_empty(x.shape), x.new_empty(x.shape)
            launch_forward(x, residual, weight, out, total, eps)
            ctx.save_for_backward(total, weight)
            ctx.eps = eps
            return out, total

        @staticmethod
        def backward(ctx, grad_out, grad_total):
            total, weight = ctx.saved_tensors
            rows, d = total.shape
            grad_x = total.new_empty(total.shape)
            parts = total.new_empty((min(rows, BACKWARD_PROGRAMS), d), dtype=torch.float32)
            tensors = total, weight, grad_out, grad_total, grad_x, parts
            strides = weight.stride(0), grad_out.stride(), grad_total.stride()
            backward_rows[(len(parts),)](*tensors, *strides, rows, d, ctx.eps, **launch_options(d))
            return grad_x, grad_x, parts.sum(0).to(weight.dtype), None

    @bakeoff.variant("add_rms_norm", devices=DEVICE, supports=fits_in_registers)
    def triton_fused(x, residual, weight, eps):
        return FusedAddRmsNorm.apply(x, residual, weight, eps)
