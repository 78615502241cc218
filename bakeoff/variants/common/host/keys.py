"""Reads a row as keys: signed integers of which the smaller ranks ahead.

Elements arrive as integers of their width. Keys have 64 bits if those do, and else 32.
"""

from typing import Any, NamedTuple, TypeVar

from bakeoff.simd.language import Pointer, inline, largest
from bakeoff.simd.vectors import (
    LANES,
    converted,
    first_lanes,
    lane,
    load,
    load_first,
    load_strided,
    splat,
    where,
)

Element = TypeVar("Element")
Key = TypeVar("Key")


class Row(NamedTuple):
    x: Pointer[Any]
    step: int
    infinity: int  # the bits of +inf, or 0 for integers
    flip: int  # -1 where larger values rank ahead, and else 0
    keys: Pointer[Any]  # any pointer to keys, for their type


@inline
def to_keys(row: Row, elements: Any) -> Any:
    """Every NaN gets one key, past that of +inf, and both zeros get one."""
    keys = converted(row.keys, elements)
    if row.infinity:
        magnitude = keys & largest(row.x)
        signed = where(keys < 0, splat(row.keys, 0) - magnitude, magnitude)
        keys = where(magnitude <= row.infinity, signed, row.infinity + 1)
    return keys ^ row.flip


@inline
def keys_at(row: Row, at: int, end: int) -> Any:
    """The keys of the next 16 elements. Lanes from `end` on hold the largest key."""
    if row.step == 1 and at + LANES <= end:
        return to_keys(row, load(row.x + at))
    if row.step == 1:
        elements = load_first(row.x + at, end - at)
    else:
        elements = load_strided(row.x + at * row.step, row.step, end - at)
    return where(first_lanes(end - at), to_keys(row, elements), largest(row.keys))


@inline
def key_at(row: Row, at: int) -> Any:
    return lane(to_keys(row, splat(row.x, row.x[at * row.step])), 0)
