"""The most FLOPs that a device does in a microsecond, at each precision, as measured by a large matmul."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bakeoff.harness.common import DType, Unsupported, off_the_clock
from bakeoff.harness.common.internals import float8_matmul, int8_matmul
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing.timers import ColdTimer, WallTimer

# The matrices double until one product takes this long. That bounds the probe where a dtype is emulated.
_LONG_ENOUGH_US = 4000
_CPU_SIDES = (64, 128, 256, 512, 1024, 2048)
_ACCELERATOR_SIDES = (1024, 2048, 4096, 8192)
_SAMPLES = 5

# A kernel may widen its inputs to any of these, so a precision's peak is the best of theirs.
_HALVES = ("float16", "bfloat16", "tf32", "float32")
_ARITHMETIC = {
    "float64": ("float64",),
    "float32": ("float32",),
    "tf32": ("tf32", "float32", "float16"),
    "float16": _HALVES,
    "bfloat16": _HALVES,
    **{str(dtype): ("float8_e4m3fn", *_HALVES) for dtype in DType if dtype.is_floating_point and dtype.itemsize == 1},
    # Tensor cores run int8 as fast as float8, though torch's int8 matmul may reach only half of that.
    **dict.fromkeys(("int8", "uint8", "bool"), ("int8", "float8_e4m3fn", *_HALVES)),
    "int16": _HALVES,
    "int32": ("float32",),
    "int64": ("float64",),
}
# Three TF32 products give float32's accuracy, which is how float32 attention runs on tensor cores.
_TF32_PASSES = 3
# From this compute capability on, tensor cores multiply 4-bit floats at twice the rate of 8-bit ones.
_FIRST_WITH_FLOAT4 = 10

MEASURED: dict[str, float] = {}


def peak_flops_per_us(precision: str, device: Device) -> float:
    """`precision` is a dtype's name or "tf32". 0 if the device multiplies no matrices that could stand in for it."""
    peaks = [_peak(arithmetic, device) for arithmetic in _ARITHMETIC[precision]]
    if precision == DType.FLOAT4_E2M1FN_X2 and getattr(device.properties, "major", 0) >= _FIRST_WITH_FLOAT4:
        return 2 * max(peaks)
    return max(*peaks, _peak("tf32", device) / _TF32_PASSES) if precision == "float32" else max(peaks)


def _peak(arithmetic: str, device: Device) -> float:
    if (key := f"{arithmetic} on {device.torch}") not in MEASURED:
        MEASURED[key] = _measure(arithmetic, device)
    return MEASURED[key]


def _measure(arithmetic: str, device: Device) -> float:
    if arithmetic in ("tf32", "float8_e4m3fn") and device.type != "cuda":
        return 0.0
    best, previous = 0.0, math.inf
    with off_the_clock(), _tf32(arithmetic == "tf32"):
        device.reset_threads()
        for side in _CPU_SIDES if device.is_cpu else _ACCELERATOR_SIDES:
            try:
                product = _product(arithmetic, side, device)
                product()
                fastest = min((WallTimer if device.is_cpu else ColdTimer)(product, device).sample(_SAMPLES))
            except (RuntimeError, TypeError, Unsupported):  # no such matmul here, or no memory for a larger one
                break
            best = max(best, 2 * side**3 / fastest)
            # On a busy host a small product is slow too, but only arithmetic takes longer as the side doubles.
            if fastest > max(_LONG_ENOUGH_US, 3 * previous):
                break
            previous = fastest
    return best


def _product(arithmetic: str, side: int, device: Device) -> Callable[[], Any]:
    # Constant data draws the least power, so the clocks are as high as any kernel can find them.
    dtype = torch.float32 if arithmetic == "tf32" else getattr(torch, arithmetic)
    a = torch.ones(side, side, dtype=dtype, device=device.torch)
    if arithmetic == "int8":
        return lambda: int8_matmul(a, a.T)
    if arithmetic == "float8_e4m3fn":
        one = torch.ones((), device=device.torch)
        return lambda: float8_matmul(a, a.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    out = torch.empty_like(a)
    return lambda: torch.mm(a, a.T, out=out)


@contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before
