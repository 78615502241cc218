"""Sum over one dim: `f(x, dim)` returns a tensor."""

from bakeoff.variants.sum import baseline, block_per_outputs, contract, cooperative, numba_tiles
