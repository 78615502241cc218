"""Finds the k-th key of a row. Two bounds from a sample bracket it, and one read lists the keys between them."""

from typing import Any

from bakeoff.simd.language import Pointer, bit_count, inline, jit, largest, shift_right
from bakeoff.simd.vectors import LANES, bits_of, first_lanes, splat, store, store_chosen
from bakeoff.variants.common.host.keys import Row, key_at, keys_at
from bakeoff.variants.common.host.selection import kth_key

# A sample needs room for this many keys, and a vector more.
MOST_SAMPLES = 2048
_FEWEST_SAMPLES, _SAMPLED_ONE_IN = 64, 64
# Up to this many keys, bisecting all is quicker.
_MOST_BISECTED = 768
# A bracket reaches this many standard deviations to either side. One that misses costs a second read.
_DEVIATIONS = 3
_GOLDEN = -0x61C8864680B583EB


@inline
def _bounds(row: Row, n: int, rank: int, sample: Pointer[Any]) -> tuple[int, int]:
    count = min(max(n // _SAMPLED_ONE_IN, _FEWEST_SAMPLES), MOST_SAMPLES)
    for at in range(count):
        sample[at] = key_at(row, at * (n // count) + (shift_right((at + 1) * _GOLDEN, 32) * (n // count) >> 32))
    store(sample + count, splat(sample, largest(sample)))
    expected, deviation = rank * count // n, 1
    while deviation * deviation * count < expected * (count - expected):
        deviation += 1
    margin = _DEVIATIONS * deviation + 2
    low = kth_key(sample, count, expected - margin) if expected > margin else ~largest(sample) + 0
    return low, kth_key(sample, count, expected + margin) if expected + margin <= count else largest(sample) + 0


@inline
def _list_between(row: Row, n: int, low: int, high: int, keys: Pointer[Any]) -> tuple[int, int]:
    """Returns how many keys lie below `low`, and how many it has listed."""
    below = listed = 0
    for at in range(0, n, LANES):
        these, valid = keys_at(row, at, n), first_lanes(n - at)
        hits = bits_of((these >= low) & (these <= high) & valid)
        store_chosen(keys + listed, these, hits)
        below, listed = below + bit_count(bits_of((these < low) & valid)), listed + bit_count(hits)
    return below, listed


@jit
def key_of_rank(row: Row, n: int, rank: int, keys: Pointer[Any], sample: Pointer[Any]) -> int:
    """`rank` counts from 1. `keys` needs room for the row and a vector more, of which it mostly touches little."""
    low, high = _bounds(row, n, rank, sample) if n > _MOST_BISECTED else (~largest(keys) + 0, largest(keys) + 0)
    while True:
        below, listed = _list_between(row, n, low, high, keys)
        if below < rank <= below + listed:
            store(keys + listed, splat(keys, largest(keys)))
            return kth_key(keys, listed, rank - below)
        low, high = (~largest(keys) + 0, low) if rank <= below else (high, largest(keys) + 0)
