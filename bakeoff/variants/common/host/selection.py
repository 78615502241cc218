"""Finds the best k of a row, in no order.

The row is split into 2k interleaved groups, whose best elements are their leaders. The k-th best leader is a bound that
the k best elements meet, and only about 1.4k do, whether the row is random, sorted or tied. A long row goes a chunk at
a time, so that it is read from memory once, and each chunk tightens the bound.
"""

from typing import Any

from bakeoff.simd.language import Pointer, bit_count, bit_length, inline, itemsize, jit, largest, prefetch
from bakeoff.simd.vectors import (
    LANES,
    bits_of,
    first_lanes,
    greater,
    greatest_of,
    lane_numbers,
    least_of,
    lesser,
    load,
    splat,
    store,
    sum_of,
    where,
)
from bakeoff.variants.common.host.items import Items, append, load_items, pad
from bakeoff.variants.common.host.keys import Row, keys_at

# Up to this many keys, comparing every pair is quicker than bisecting.
_MOST_COMPARED = 64


@jit
def kth_key(keys: Pointer[Any], count: int, k: int) -> int:
    """The k-th smallest key. The keys must be padded."""
    if count <= _MOST_COMPARED:
        found = splat(keys, ~largest(keys))
        for at in range(0, count, LANES):
            these, ahead = load(keys + at), splat(keys, 0)
            for other in range(count):
                ahead = where(these > keys[other], ahead + 1, ahead)
            found = where(ahead < k, greater(found, these), found)
        return greatest_of(found)

    low, high = ~largest(keys) + 0, largest(keys) + 0
    while low < high:
        # Each bound then moves to the nearest key, which skips empty ranges and ends at once among ties.
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        counts, below, above = splat(keys, 0), splat(keys, low), splat(keys, high)
        for at in range(0, count, LANES):
            these = load(keys + at)
            within = these <= middle
            counts = where(within, counts + 1, counts)
            below, above = where(within, greater(below, these), below), where(within, above, lesser(above, these))
        passed = sum_of(counts)
        if passed == k:
            return greatest_of(below)
        if passed < k:
            low = least_of(above)
        else:
            high = greatest_of(below)
    return high


@jit
def keep_best(items: Items, count: int, k: int) -> None:
    """Moves the best k to the front, in the order that they had. Of equal ones, the first are kept."""
    keys, indices = items
    pad(items, count)
    bound, ahead = kth_key(keys, count, k), splat(keys, 0)
    for at in range(0, count, LANES):
        ahead = where(load(keys + at) < bound, ahead + 1, ahead)
    ties, held = k - sum_of(ahead), 0
    for at in range(0, count, LANES):
        these = load(keys + at)
        equal = bits_of((these == bound) & first_lanes(count - at)) if ties else 0
        while bit_count(equal) > ties:
            equal ^= 1 << bit_length(equal) - 1
        held = append(items, held, these, load(indices + at), bits_of(these < bound) | equal)
        ties -= bit_count(equal)


@inline
def _update_leaders(row: Row, begin: int, end: int, leaders: Pointer[Any], groups: int) -> None:
    """Four elements of each group at a time, which spares loads and stores of its leader."""
    first = begin
    while first + 4 * groups <= end:
        for group in range(0, groups, LANES):
            at = first + group
            one = lesser(keys_at(row, at, end), keys_at(row, at + groups, end))
            other = lesser(keys_at(row, at + 2 * groups, end), keys_at(row, at + 3 * groups, end))
            store(leaders + group, lesser(load(leaders + group), lesser(one, other)))
        first += 4 * groups
    while first < end:
        for group in range(0, min(groups, end - first), LANES):
            store(leaders + group, lesser(load(leaders + group), keys_at(row, first + group, end)))
        first += groups


@jit
def find_survivors(
    row: Row, begin: int, end: int, k: int, groups: int, chunk: int, leaders: Pointer[Any], items: Items
) -> int:
    """Lists some elements of [begin, end), the best k among them, and returns how many. `groups` of 0 lists all.

    `groups` is a multiple of 16 and divides `chunk`. The list needs room for two chunks.
    """
    if not groups:
        load_items(row, begin, end, items)
        return end - begin
    for group in range(0, groups, LANES):
        store(leaders + group, splat(leaders, largest(leaders)))
    keys, indices = items
    held, bound, ties = 0, largest(keys) + 0, k
    for first in range(begin, end, chunk):
        last = min(first + chunk, end)
        if held > chunk:
            keep_best(items, held, k)
            held = k
        _update_leaders(row, first, last, leaders, groups)
        tighter = kth_key(leaders, groups, k)
        if tighter < bound:
            bound, ties = tighter, k
        for at in range(first, last, LANES):
            these = keys_at(row, at, last)
            prefetch(row.x + (at + last - first) * row.step)
            if itemsize(row.x) == 8:
                prefetch(row.x + (at + last - first + 8) * row.step)
            # No more than k that equal the bound can be needed.
            hits = bits_of((these <= bound) & first_lanes(last - at)) if ties > 0 else bits_of(these < bound)
            if hits:
                held = append(items, held, these, lane_numbers(indices) + at, hits)
                ties -= bit_count(hits & bits_of(these == bound))
    return held
