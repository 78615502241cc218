"""A list of a row's keys with their indices, in one thread's scratch memory."""

from typing import Any, NamedTuple

from bakeoff.simd.language import Pointer, bit_count, inline, jit, largest
from bakeoff.simd.vectors import (
    LANES,
    bits_of,
    first_lanes,
    lane_numbers,
    load,
    splat,
    store,
    store_chosen,
)
from bakeoff.variants.common.host.keys import Row, keys_at


class Items(NamedTuple):
    """The keys and their indices. Both arrays have room for a vector past their last item."""

    keys: Pointer[Any]
    indices: Pointer[Any]  # of int32


@jit
def load_items(row: Row, begin: int, end: int, items: Items) -> None:
    for at in range(0, end - begin, LANES):
        store(items.keys + at, keys_at(row, begin + at, end))
        store(items.indices + at, lane_numbers(items.indices) + (begin + at))


@inline
def append(items: Items, count: int, keys: Any, indices: Any, chosen: int) -> int:
    """Adds the lanes whose bits are set, and returns the new count. It may overwrite up to a vector past them."""
    store_chosen(items.keys + count, keys, chosen)
    store_chosen(items.indices + count, indices, chosen)
    return count + bit_count(chosen)


@jit
def direction(keys: Pointer[Any], count: int) -> int:
    """1 if the keys never fall, else -1 if they never rise, and else 0."""
    rises = falls = 0
    for at in range(0, count - 1, LANES):
        these, following, valid = load(keys + at), load(keys + (at + 1)), first_lanes(count - 1 - at)
        rises, falls = rises | bits_of((these < following) & valid), falls | bits_of((these > following) & valid)
        if rises and falls:
            return 0
    return -1 if falls else 1


@inline
def pad(items: Items, count: int) -> None:
    """Pad the list with the largest key, so that loops can take whole vectors."""
    store(items.keys + count, splat(items.keys, largest(items.keys)))
