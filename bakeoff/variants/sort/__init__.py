"""Stable sort: `f(x, dim, descending)` returns `(values, indices)`."""

from bakeoff.variants.sort import baseline, contract, cub, kernels, numba_merge_path, numba_radix, numpy_packed, thrust
