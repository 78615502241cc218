"""The k-th smallest along one dim: `f(x, k, dim, nan_wins, skips_nan)` returns values and indices, and keeps dim."""

from bakeoff.variants.kthvalue import baseline, contract, kernels, numba_bracket, numba_lanes
