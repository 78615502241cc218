"""The variants that benchmarks/gate_error_rates.py compares. Both are torch's sum, called many times over.

With GATE_SLOW_N set, `second` makes GATE_SLOWDOWN more calls, as a share, on the case with that n.
"""

import os

import torch

import bakeoff

_SLOW_N, _SLOWDOWN = int(os.environ.get("GATE_SLOW_N", 0)), float(os.environ.get("GATE_SLOWDOWN", 0))


def repeated(x: torch.Tensor, dim: int, share: float) -> torch.Tensor:
    calls = 50 if x.is_cuda else 10
    for _ in range(round(calls * share) - 1):
        x.sum(dim)
    return x.sum(dim)


@bakeoff.variant("sum")
def first(x: torch.Tensor, dim: int) -> torch.Tensor:
    return repeated(x, dim, 1)


@bakeoff.variant("sum")
def second(x: torch.Tensor, dim: int) -> torch.Tensor:
    return repeated(x, dim, 1 + _SLOWDOWN * (x.shape[dim] == _SLOW_N))
