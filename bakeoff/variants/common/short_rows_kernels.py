"""The CPU kernel for short rows, of ranking.py. A row lies in each SIMD lane, so a row has no overhead of its own."""

from typing import Any

from numpy import int32, int64

from bakeoff.simd.language import Kernel, Pointer, inline, share
from bakeoff.simd.vectors import (
    LANES,
    bits_of,
    converted,
    first_lanes,
    load,
    load_first,
    load_strided,
    splat,
    store,
    where,
)
from bakeoff.variants.common.host.keys import Element, Key, Row, to_keys
from bakeoff.variants.common.host.rows import output_offset, row_offset, rows_at


@Kernel
def rank_in_lanes(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    values: Pointer[Element],
    indices: Pointer[int64],
    k: int,
    room: int,
    keys: Pointer[Key],
    elements: Pointer[Element],
    ranks: Pointer[int32],
    order: Pointer[int32],
) -> None:
    """Each scratch buffer has `room` lines of 16 for a part."""
    rows, row, own = rows_at(geometry), Row(x, 0, infinity, flip, keys), part * room * LANES
    keys, elements, ranks, order, n = keys + own, elements + own, ranks + own, order + own, rows.n
    first, end = share(rows.total, part, parts)
    while first < end:
        # Rows that are evenly spaced, in the input and in the outputs.
        count, across = min(LANES, end - first, rows.sizes[0] - first % rows.sizes[0]), rows.strides[0]
        if rows.inner > 1:
            count = min(count, rows.inner - first % rows.inner)
        start = x + row_offset(rows, first)
        for at in range(n):
            line = start + at * rows.step
            loaded = load_first(line, count) if across == 1 else load_strided(line, across, count)
            store(elements + at * LANES, loaded)
            store(keys + at * LANES, to_keys(row, loaded))

        if _are_in_order(keys, n, count):
            for at in range(k):
                store(order + at * LANES, splat(order, at))
        else:
            _order_by_counting(keys, n, ranks, order)
        target = output_offset(rows, first, k)
        if rows.inner > 1:
            for rank in range(k):
                for member in range(count):
                    index, place = order[rank * LANES + member], target + rank * rows.inner + member
                    values[place], indices[place] = elements[index * LANES + member], index
        else:
            for member in range(count):
                for rank in range(k):
                    index, place = order[rank * LANES + member], target + member * k + rank
                    values[place], indices[place] = elements[index * LANES + member], index
        first += count


@inline
def _are_in_order(keys: Pointer[Any], n: int, count: int) -> bool:
    at = 1
    while at < n and not bits_of((load(keys + at * LANES) < load(keys + (at - 1) * LANES)) & first_lanes(count)):
        at += 1
    return at == n


@inline
def _order_by_counting(keys: Pointer[Any], n: int, ranks: Pointer[Any], order: Pointer[Any]) -> None:
    """An element's rank is the number that rank ahead of it."""
    for at in range(0, n, 4):  # four at a time, which hides the latency of counting
        a, b = load(keys + at * LANES), load(keys + (at + 1) * LANES)
        c, d = load(keys + (at + 2) * LANES), load(keys + (at + 3) * LANES)
        for_a = for_b = for_c = for_d = splat(keys, 0)
        for other in range(at):
            key = load(keys + other * LANES)
            for_a, for_b = where(key <= a, for_a + 1, for_a), where(key <= b, for_b + 1, for_b)
            for_c, for_d = where(key <= c, for_c + 1, for_c), where(key <= d, for_d + 1, for_d)
        for other in range(at, n):
            key = load(keys + other * LANES)
            for_a, for_b = where(key < a, for_a + 1, for_a), where(key < b, for_b + 1, for_b)
            for_c, for_d = where(key < c, for_c + 1, for_c), where(key < d, for_d + 1, for_d)
        # Equal keys among the four rank by their indices too.
        for_b = where(a == b, for_b + 1, for_b)
        for_c = where(a == c, for_c + 1, for_c)
        for_c = where(b == c, for_c + 1, for_c)
        for_d = where(a == d, for_d + 1, for_d)
        for_d = where(b == d, for_d + 1, for_d)
        for_d = where(c == d, for_d + 1, for_d)
        store(ranks + at * LANES, converted(ranks, for_a))
        store(ranks + (at + 1) * LANES, converted(ranks, for_b))
        store(ranks + (at + 2) * LANES, converted(ranks, for_c))
        store(ranks + (at + 3) * LANES, converted(ranks, for_d))

    for at in range(n):
        for member in range(LANES):
            order[ranks[at * LANES + member] * LANES + member] = at
