"""index_select: `f(x, dim, index)` returns a tensor."""

from bakeoff.variants.index_select import baseline, contract, gather, numba_gather
