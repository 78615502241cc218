"""Sampling a token from logits. torch has no such op, so this one checks its own arguments."""

import math
import numbers

import torch
from torch import Generator, Tensor

from bakeoff.dropin.without_torch import by_table
from bakeoff.variants.sample import contract

_FLOATS = [getattr(torch, name) for name in contract.DTYPES]
# The least and the greatest value of each setting.
_RANGES = {"temperature": (0, 1e30), "top_k": (1, math.inf), "top_p": (0, 1), "min_p": (0, 1)}


def sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor | None = None,
    top_p: float | Tensor | None = None,
    min_p: float | Tensor | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """One token for each row of `logits`, whose last axis is the vocabulary, as int64.

        tokens = bakeoff.sample(logits, temperature=0.7, top_k=50, top_p=0.9)

    Each setting is a number, or a tensor with a value for each row. They apply in this order. Top-p keeps the fewest
    most likely tokens whose mass reaches p, of those that top-k left. Min-p keeps those with at least that share of the
    largest probability. A temperature of 0 is greedy. In a tensor, a `top_k` below 1 keeps all.
    """
    _require_logits(logits, generator)
    batch, n = logits.shape[:-1], logits.shape[-1]
    given = temperature, n if top_k is None else top_k, 1.0 if top_p is None else top_p, 0.0 if min_p is None else min_p
    settings = [_checked(name, setting, logits) for name, setting in zip(_RANGES, given, strict=True)]
    rows = logits if logits.ndim == 2 else logits.reshape(-1, n)
    if not len(rows):
        return logits.new_empty(batch, dtype=torch.int64)
    if any(isinstance(setting, Tensor) for setting in settings):
        tensors = [_for_each_row(name, setting, rows) for name, setting in zip(_RANGES, settings, strict=True)]
        tokens = by_table(contract.sample_per_row, rows, *tensors, generator)
    else:
        tokens = by_table(contract.sample, rows, *settings, generator)
    return tokens if logits.ndim == 2 else tokens.view(batch)


def _require_logits(logits: Tensor, generator: Generator | None) -> None:
    if not isinstance(logits, Tensor) or logits.dtype not in _FLOATS:
        found = getattr(logits, "dtype", type(logits).__name__)
        raise TypeError(f"sample: logits must be a tensor of float32, bfloat16 or float16, not {found}")
    if not logits.ndim or not 0 < logits.shape[-1] <= contract.MOST_TOKENS:
        raise ValueError(f"sample: the last axis of logits must have 1 to 2^24 tokens, not {[*logits.shape[-1:]]}")
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"sample: generator must be a torch.Generator, not {type(generator).__name__}")
    if generator is not None and generator.device.type != logits.device.type:
        raise ValueError(f"sample: logits are on {logits.device}, and the generator on {generator.device}")


def _checked(name: str, setting: object, logits: Tensor) -> Tensor | float:
    """A tensor's values are not read, since that would wait for the device."""
    kind = "whole number" if name == "top_k" else "number"
    if isinstance(setting, Tensor):
        if setting.dtype == torch.bool or setting.is_complex() or (name == "top_k" and setting.is_floating_point()):
            raise TypeError(f"sample: {name} must hold {kind}s, not {setting.dtype}")
        if setting.ndim and setting.shape not in (logits.shape[:-1], (*logits.shape[:-1], 1)):
            raise ValueError(f"sample: {name} has the shape {[*setting.shape]}, and logits {[*logits.shape]}")
        if setting.device != logits.device:
            raise ValueError(f"sample: logits are on {logits.device}, and {name} on {setting.device}")
        return setting
    if isinstance(setting, bool) or not isinstance(setting, numbers.Integral if name == "top_k" else numbers.Real):
        raise TypeError(f"sample: {name} must be a {kind} or a tensor, not {setting!r}")
    low, high = _RANGES[name]
    if not low <= (value := float(setting)) <= high:
        raise ValueError(f"sample: {name} must lie within {low} to {high:g}, and is {setting!r}")
    return int(min(value, logits.shape[-1])) if name == "top_k" else value


def _for_each_row(name: str, setting: Tensor | float, rows: Tensor) -> Tensor:
    dtype = torch.int64 if name == "top_k" else torch.float32
    if isinstance(setting, Tensor):
        return setting.detach().to(dtype).reshape(-1).expand(len(rows)).contiguous()
    return rows.new_full([len(rows)], setting, dtype=dtype)
