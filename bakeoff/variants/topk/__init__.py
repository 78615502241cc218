"""Top-k: `f(x, k, dim, largest, sorted)` returns `(values, indices)`."""

from bakeoff.variants.topk import (
    baseline,
    best_one,
    contract,
    cub,
    divide_conquer,
    fused_block,
    in_cluster,
    numba_network,
    numba_threshold,
    numpy_packed,
    one_read,
    radix_multi_block,
    radix_single_block,
    short_rows,
    sort_slice,
    thread_each,
)
