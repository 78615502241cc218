"""Top-k: `f(x, k, dim, largest, sorted)` returns `(values, indices)`."""

from bakeoff.variants.topk import (
    baseline,
    contract,
    cub,
    divide_conquer,
    numba_threshold,
    radix_multi_block,
    radix_single_block,
    sort_slice,
)

__all__ = [
    "baseline",
    "contract",
    "cub",
    "divide_conquer",
    "numba_threshold",
    "radix_multi_block",
    "radix_single_block",
    "sort_slice",
]
