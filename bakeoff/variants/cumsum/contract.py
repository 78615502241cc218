"""What a right cumsum is: exact for integers, and for floats as close as a blocked scan gets.

A scan adds up runs of neighbours, and the sum of a run is the difference of two totals. So no partial sum exceeds twice
the largest total so far, and each addition that a term passes through may cost one rounding of that.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bakeoff import Case, Output, op
from bakeoff.variants.common.certificate import within
from bakeoff.variants.sum.contract import accumulator_dtype, result_dtype

# A partial sum of runs that are no neighbours may be this many times the largest total.
_HEADROOM = 64


def outputs(case: Case) -> list[Output]:
    return [Output("the totals", case.shape, result_dtype(case.dtype.torch))]


def _scanned(terms: Tensor, combine: Callable[[Tensor, Tensor], Tensor] = torch.add) -> Tensor:
    """A pairwise scan of the last dim by elementwise ops, which uses no scan under test. Overwrites `terms`."""
    if (n := terms.shape[-1]) > 1:
        terms[..., 1::2] = combine(terms[..., 1::2], terms[..., : n - 1 : 2])
        _scanned(terms[..., 1::2], combine)
        terms[..., 2::2] = combine(terms[..., 2::2], terms[..., 1 : n - 1 : 2])
    return terms


def _tolerance(x: Tensor) -> Tensor:
    """How far from each exact total an accumulator may be. Infinite where overflow depends on the order."""
    accumulator, n = torch.finfo(accumulator_dtype(x.dtype)), x.shape[-1]
    finite = x.to(torch.float64, copy=True).nan_to_num_(0, 0, 0)
    is_whole = _scanned(finite.frac() == 0, torch.logical_and)
    largest = _scanned(_scanned(finite).abs_().nan_to_num_(math.inf, math.inf), torch.maximum)
    # In float64 even one running total is close enough. The reference's own error counts there too.
    longest_chain = n if x.dtype == torch.float64 else max(8192, 16 * math.isqrt(n))
    chain = torch.arange(n, dtype=torch.float64, device=x.device).clamp_(max=longest_chain)
    tolerance = largest * (chain * accumulator.eps * (1 + (x.dtype == torch.float64)))
    tolerance.masked_fill_(is_whole & (largest <= 2 / accumulator.eps / _HEADROOM), 0)
    return tolerance.masked_fill_(largest >= accumulator.max / _HEADROOM, math.inf)


def oracle(case: Case, x: Tensor, dim: int) -> Callable[..., None]:
    x = x.movedim(dim, -1)
    exact = _scanned(x.to(torch.float64 if x.is_floating_point() else torch.int64, copy=True)).movedim(-1, dim)
    return within("a total", exact, _tolerance(x).movedim(-1, dim) if x.is_floating_point() else None, x.dtype)


op("cumsum", outputs=outputs, oracle=oracle, deterministic=True)
