"""From a word of a case's `values` to a dense tensor, in any dtype."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from bakeoff.harness.common import BadDeclaration, InvalidArgument
from bakeoff.harness.common.packed import FLOAT4, POWER_OF_TWO, nearest_power_of_two, pack_float4
from bakeoff.harness.ops import TensorFile, is_file
from bakeoff.harness.ops.inputs.patterns import DRAWS, Draw
from bakeoff.harness.ops.values import SPAN_PATTERNS, Pattern

# For uint8 these keep their small magnitudes. Every other pattern is int8's, moved up by 128.
_SMALL_NUMBERS = ("ties", "ones", "integers", "zeros", "tiny")
_DRAWN_AS_BITS = ("adjacent", "bits")
# These make a pattern reach the largest 4-bit floats, as data does once its block is scaled.
_FLOAT4_GAINS = {"normal": 2.5, "uniform": 6, "negative": 1.5, "ascending": 6, "descending": 6, "sawtooth": 6}


def draw_values(word: str, shape: Sequence[int], dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    if is_file(word):
        return converted(_from_file(word).to(generator.device), dtype).reshape(shape)
    pattern = Pattern.parse(word)
    if dtype in (FLOAT4, POWER_OF_TWO):
        return _packed(pattern, shape, dtype, generator)

    def drawn(as_dtype: torch.dtype) -> Tensor:
        return DRAWS[pattern.name](Draw(shape, as_dtype, generator))

    if not pattern.is_plain or dtype == torch.bool:
        reals = drawn(torch.float64 if dtype.itemsize == 8 else torch.float32) * pattern.scale + pattern.offset
        return reals > 0 if dtype == torch.bool else _saturated(reals, dtype)
    if dtype == torch.uint8 and pattern.name not in SPAN_PATTERNS:
        signed = drawn(torch.int8)
        return signed.abs().view(dtype) if pattern.name in _SMALL_NUMBERS else signed.view(dtype) ^ 0x80
    if dtype.is_floating_point and dtype.itemsize == 1 and pattern.name not in _DRAWN_AS_BITS:
        # torch has few kernels for float8.
        if pattern.name == "tiny":
            return Draw(shape, dtype, generator).uniform(-1, 1).mul_(torch.finfo(dtype).smallest_normal).to(dtype)
        return _saturated(drawn(torch.float32), dtype)
    return drawn(dtype)


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Nothing casts to a packed dtype, so bytes are taken as they are."""
    if dtype != FLOAT4 or x.dtype == dtype:
        return x.to(dtype)
    if x.dtype != torch.uint8:
        raise BadDeclaration(f"{x.dtype} does not convert to {dtype}; give uint8, or call bakeoff.pack_float4")
    return x.view(dtype)


def _packed(pattern: Pattern, shape: Sequence[int], dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    if pattern == Pattern("bits"):
        return DRAWS["bits"](Draw(shape, torch.uint8, generator)).view(dtype)
    if dtype == POWER_OF_TWO:
        return nearest_power_of_two(draw_values(str(pattern), shape, torch.float32, generator))
    reals = draw_values(str(pattern), [*shape[:-1], 2 * shape[-1]], torch.float32, generator)
    return pack_float4(reals * _FLOAT4_GAINS.get(pattern.name, 1))


def draw_indices(word: str, below: int, shape: Sequence[int], dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """Whole numbers from 0 up to, but not including, `below`."""
    draw, below = Draw(shape, torch.int64, generator), min(below, torch.iinfo(dtype).max + 1)
    if word == "distinct":  # within each row, as far as `below` allows
        steps = range(draw.settings.randrange(1, min(below, 2**18) + 1), 2**19)
        step = next(step for step in steps if math.gcd(step, below) == 1)
        indices = (draw.uniform().argsort(-1) * step + draw.settings.randrange(below)) % below
    elif word == "repeated":
        few = torch.tensor([draw.settings.randrange(below) for _ in range(3)], device=draw.device)
        indices = few[draw.whole(0, len(few))]
    else:
        indices = draw.whole(below - 1 if word == "last" else 0, 1 if word == "first" else below)
    return (indices.sort(-1).values if word == "sorted" else indices).to(dtype)


def with_padding(indices: Tensor, padding: int, generator: torch.Generator) -> Tensor:
    """About a third of the indices, and at least one, give way to `padding`."""
    lot = Draw(indices.shape, torch.int64, generator).uniform()
    return indices.masked_fill(lot <= lot.min().clamp(min=0.3), padding)


def _saturated(reals: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast, with what is too large for `dtype` at its largest finite value. A dtype with "fn" has no infinity."""
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return reals.double().nan_to_num().round().clamp(limits.min, math.nextafter(limits.max + 1, 0)).to(dtype)
    clamped = reals.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return (clamped if "fn" in str(dtype) else torch.where(reals.isinf(), reals, clamped)).to(dtype)


def _from_file(word: str) -> Tensor:
    try:
        file = TensorFile.find(word, "")
    except InvalidArgument as error:
        raise BadDeclaration(str(error)) from None
    if not file.key:
        array = np.load(file.path)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    with safe_open(file.path, "pt") as tensors:
        return tensors.get_tensor(file.key)
