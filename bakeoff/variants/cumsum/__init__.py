"""Running totals along one dim: `f(x, dim)` returns a tensor."""

from bakeoff.variants.cumsum import baseline, contract, look_back, numba_scan
