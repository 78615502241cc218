"""Top-k of rows with lengths: `f(x, lengths, k)` returns int32 indices, padded with -1."""

from bakeoff.harness.ops import REGISTRY
from bakeoff.variants.topk_varlen import contract, kernels

if contract.NAME not in REGISTRY.ops:  # or else a plugin has an op of that name
    contract.register()
    kernels.register()
