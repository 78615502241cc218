"""The references, by a sort. A variant is judged by its distribution.

The settings apply in their order. Top-p sees the probabilities that top-k left, and keeps the fewest most likely tokens
whose mass reaches p. The most likely token is always kept.
"""

import math

import torch
from torch import Generator, Tensor

from bakeoff import Input, reference

DTYPES: tuple[str, ...] = ("float32", "bfloat16", "float16")
# The most categories that torch.multinomial takes.
MOST_TOKENS = 2**24


def _draw(scaled: Tensor, order: Tensor, top_p: Tensor | float, min_p: Tensor | float, rng: Generator | None) -> Tensor:
    """`scaled` has each row's logits in descending order, less the first, over the temperature."""
    chances = scaled.softmax(1)
    is_kept = ((chances.cumsum(1) - chances < top_p) | (top_p >= 1)) & (chances >= min_p * chances[:, :1])
    is_kept[:, 0] = True
    return order.gather(1, torch.multinomial(chances * is_kept, 1, generator=rng))[:, 0]


@reference(
    inputs={"logits": "rows n"},
    args={"temperature": [1.0, 0.7, 0.0, 2.5], "top_p": [1.0, 0.9, 0.3], "min_p": [0.0, 0.05, 0.5]},
    sizes={"n": range(1, MOST_TOKENS + 1), "k": range(1, MOST_TOKENS + 1)},
    where="k <= n",
    dtypes=DTYPES,
    flops=0,
    reads=lambda case: case.input_bytes,
)
def sample(
    logits: Tensor, temperature: float, k: int, top_p: float, min_p: float, generator: Generator | None = None
) -> Tensor:
    k = k if temperature else 1
    values, order = logits.topk(k) if k < logits.shape[1] else logits.sort(descending=True, stable=True)
    return _draw((values.float() - values[:, :1]) / (temperature or 1), order, top_p, min_p, generator)


def _temperatures(rows: int, generator: Generator, device: torch.device) -> Tensor:
    """One in ten is 0."""
    return torch.rand(rows, generator=generator, device=device).sub_(0.1).clamp_(min=0).sqrt_().mul_(2)


def _shares(rows: int, generator: Generator, device: torch.device) -> Tensor:
    """One in five is 0, and one in five is 1."""
    return torch.rand(rows, generator=generator, device=device).sub_(0.2).div_(0.6).clamp_(0, 1)


def _small_shares(rows: int, generator: Generator, device: torch.device) -> Tensor:
    return _shares(rows, generator, device).pow_(6)


@reference(
    inputs={
        "logits": "rows n",
        "temperature": Input("rows", dtype="float32", make=_temperatures),
        "top_k": Input("rows", below="n+2"),
        "top_p": Input("rows", dtype="float32", make=_shares),
        "min_p": Input("rows", dtype="float32", make=_small_shares),
    },
    sizes={"n": range(1, MOST_TOKENS + 1)},
    dtypes=DTYPES,
    flops=0,
    reads=lambda case: case.input_bytes,
)
def sample_per_row(
    logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, min_p: Tensor, generator: Generator | None = None
) -> Tensor:
    """A `top_k` below 1 keeps all, and a temperature below 0 counts as 0."""
    n, is_random = logits.shape[1], temperature[:, None] > 0
    values, order = logits.sort(descending=True, stable=True)
    k = top_k.where(top_k > 0, n)[:, None].where(is_random, 1)
    scaled = (values.float() - values[:, :1]) / temperature[:, None].where(is_random, 1)
    scaled = scaled.masked_fill(torch.arange(n, device=logits.device) >= k, -math.inf)
    return _draw(scaled, order, top_p[:, None], min_p[:, None], generator)


def seeds_for(logits: Tensor, generator: Generator | None) -> Tensor:
    """63 random bits for each row. They come from torch, so a seed repeats and a CUDA graph draws anew."""
    return logits.new_empty(len(logits), dtype=torch.int64).random_(generator=generator)
