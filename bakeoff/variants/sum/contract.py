"""What a right sum is: exact for integers, and for floats as close as a sound accumulation in any order gets.

The worst-case bound n * u * sum(|x|) would pass zeros. So the tolerance follows the partial sums instead. On
values drawn independently, those of any order stay near a random walk around a steady drift. Rounding errors on
the walk cancel, and grow with sqrt(n). Those on the drift can all lean one way, and grow with n.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff.harness.core import Case, Output, WrongResult, op
from bakeoff.variants.common.certificate import first_position

# Here a value depends on its position, so an order may meet all those of one sign first.
_POSITIONAL = ("ascending", "descending", "sawtooth", "late")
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
    """Pairwise, by elementwise adds: accurate, and no reduction under test is involved. Spoils `terms`."""
    n = terms.shape[dim]
    while n > 1:
        terms.narrow(dim, 0, n // 2).add_(terms.narrow(dim, n - n // 2, n // 2))
        n -= n // 2
    return terms.select(dim, 0).clone() if n else terms.new_zeros(without(terms.shape, dim))


def _tolerance(case: Case, x: Tensor, dim: int) -> Tensor:
    """How far from the exact sum an accumulator may end. Infinite where overflow depends on the order."""
    accumulator = torch.finfo(accumulator_dtype(x.dtype))
    unit, n = accumulator.eps / 2, case.n

    def finite() -> Tensor:
        return x.to(torch.float64, copy=True).nan_to_num_(0, 0, 0)

    total, magnitude = _total(finite(), dim).abs_(), _total(finite().abs_(), dim)
    scale = magnitude.clamp(accumulator.tiny, accumulator.max)  # or float64 squares would overflow
    walk = _total(finite().div_(scale.unsqueeze(dim)).square_(), dim).sqrt_().mul_(scale)
    lean = (magnitude + total) / 2 if case.values in _POSITIONAL else total
    drift = lean.where(lean > _DEVIATIONS * walk, 0)
    likely = _DEVIATIONS * math.sqrt(n) * (lean + 2 * walk) + n * drift
    error = likely.minimum(max(n - 1, 0) * magnitude)
    if x.dtype == torch.float64:
        error += n.bit_length() * magnitude.minimum(lean + _DEVIATIONS * walk)  # the reference's own

    # Whole numbers add exactly while no partial sum outgrows the significand.
    whole = _total(finite().frac_().abs_(), dim) == 0
    exact = whole & (magnitude.minimum(lean + _DEVIATIONS * walk) <= 1 / unit)
    return (unit * error).masked_fill_(exact, 0).masked_fill_(magnitude >= accumulator.max / 2, math.inf)


def oracle(case: Case, x: Tensor, dim: int) -> Callable[..., None]:
    if x.is_floating_point():
        reference, tolerance = _total(x.to(torch.float64, copy=True), dim), _tolerance(case, x, dim)
        # Rounding keeps the order, so rounding the interval's ends allows for the output's rounding.
        low, high = (reference - tolerance).to(x.dtype), (reference + tolerance).to(x.dtype)
        judged, undefined = tolerance.isfinite(), reference.isnan()
    else:
        low = high = reference = _total(x.to(torch.int64, copy=True), dim)
        judged, undefined = torch.ones_like(low, dtype=torch.bool), torch.zeros_like(low, dtype=torch.bool)

    def check(total: Tensor) -> None:
        wrong = judged & ~torch.where(undefined, total.isnan(), (low <= total) & (total <= high))
        if wrong.any():
            where = first_position(wrong)
            ends = dict.fromkeys(str(end[where].item()) for end in (low, high))
            raise WrongResult(
                f"a sum is off: result{list(where)} is {total[where].item()}, and must be {' to '.join(ends)}"
            )

    return check


op("sum", outputs=outputs, oracle=oracle, deterministic=True)
