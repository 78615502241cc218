"""What a right sum is: exact for integers, and for floats as close as a blocked sum gets, in any order.

In a blocked sum, no term passes through more than `_longest_chain(n)` additions. The worst-case bound for those,
chain * u * sum(|x|), would pass zeros where the terms cancel. So the tolerance follows the partial sums instead. On
values drawn independently, those of any order stay near a random walk around a steady drift. Rounding errors cancel,
and grow with sqrt(chain), unless the terms are so alike that they all round one way. Then they grow with the chain.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff import Case, Output, op
from bakeoff.variants.common.certificate import within

# Here a value depends on its position, so an order may meet all those of one sign first.
_RAMPS = ("ascending", "descending", "sawtooth")
_POSITIONAL = (*_RAMPS, "late")
# Standard deviations that a walk, or a sum of rounding errors, is taken never to exceed.
_DEVIATIONS = 8


def result_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.int64


def accumulator_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else result_dtype(dtype)


def without(shape: tuple[int, ...], dim: int) -> tuple[int, ...]:
    return (*shape[:dim], *shape[dim + 1 :])


def outputs(case: Case) -> list[Output]:
    return [Output("the sum", without(case.shape, case.dim), result_dtype(case.dtype.torch))]


def _total(terms: Tensor, dim: int) -> Tensor:
    """A pairwise sum by elementwise adds, which is accurate and uses no reduction under test. Overwrites `terms`."""
    n = terms.shape[dim]
    while n > 1:
        terms.narrow(dim, 0, n // 2).add_(terms.narrow(dim, n - n // 2, n // 2))
        n -= n // 2
    return terms.select(dim, 0).clone() if n else terms.new_zeros(without(terms.shape, dim))


def _longest_chain(n: int) -> int:
    """Two levels of sqrt(n) terms, with room for blocks of a fixed size. A short row may be added one by one."""
    return min(n, max(8192, 16 * math.isqrt(n)))


def _alikeness(case: Case, total: Tensor, walk: Tensor, unit: float) -> Tensor | float:
    """From 0 to 1, how far rounding errors lean one way: (the total's ulp / the deviation of a block's sum)^2."""
    if case.values in _RAMPS or case.values.startswith("file:"):
        return 1.0
    steady = (total / walk).nan_to_num_(0, 0, 0).square_() / max(case.n, 1)  # mean^2 / mean square
    scattered = (1 - 1e-12 - steady).clamp_(min=1e-300)  # less float64's own noise
    return (4 * unit**2 * case.n * _longest_chain(case.n) * steady / scattered).clamp_(max=1)


def _tolerance(case: Case, x: Tensor, dim: int) -> Tensor:
    """How far from the exact sum an accumulator may end. Infinite where overflow depends on the order."""
    accumulator = torch.finfo(accumulator_dtype(x.dtype))
    unit, n, chain = accumulator.eps / 2, case.n, _longest_chain(case.n)

    def finite() -> Tensor:
        return x.to(torch.float64, copy=True).nan_to_num_(0, 0, 0)

    total, magnitude = _total(finite(), dim).abs_(), _total(finite().abs_(), dim)
    scale = magnitude.clamp(accumulator.tiny, accumulator.max)  # or float64 squares would overflow
    walk = _total(finite().div_(scale.unsqueeze(dim)).square_(), dim).sqrt_().mul_(scale)
    lean = (magnitude + total) / 2 if case.values in _POSITIONAL else total
    drift = lean.where(lean > _DEVIATIONS * walk, 0)
    cancelling = _DEVIATIONS * math.sqrt(chain) * (lean / 2 + 2 * walk)
    leaning = chain / 2 * _alikeness(case, total, walk, unit) * drift
    error = (cancelling + leaning).minimum(max(chain - 1, 0) * magnitude)
    if x.dtype == torch.float64:
        error += n.bit_length() * magnitude.minimum(lean + _DEVIATIONS * walk)  # the reference's own

    # Whole numbers add exactly while no partial sum outgrows the significand.
    whole = _total(finite().frac_().abs_(), dim) == 0
    exact = whole & (magnitude.minimum(lean + _DEVIATIONS * walk) <= 1 / unit)
    return (unit * error).masked_fill_(exact, 0).masked_fill_(magnitude >= accumulator.max / 2, math.inf)


def oracle(case: Case, x: Tensor, dim: int) -> Callable[..., None]:
    exact = _total(x.to(torch.float64 if x.is_floating_point() else torch.int64, copy=True), dim)
    return within("a sum", exact, _tolerance(case, x, dim) if x.is_floating_point() else None, x.dtype)


op("sum", outputs=outputs, oracle=oracle, deterministic=True)
