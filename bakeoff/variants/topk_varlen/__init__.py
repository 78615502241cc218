"""Top-k of rows with lengths: `f(x, lengths, k)` returns int32 indices, padded with -1."""

from bakeoff.variants.topk_varlen import contract, kernels
