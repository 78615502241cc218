"""The kernel of numba_network.py."""

from numpy import int32, int64

from bakeoff.simd.language import Kernel, Pointer, prefetch, share
from bakeoff.simd.vectors import (
    LANES,
    bits_of,
    greater,
    lesser,
    load,
    load_first,
    load_strided,
    splat,
    store,
    where,
)
from bakeoff.variants.common.host.keys import Element, Key, Row, to_keys
from bakeoff.variants.common.host.rows import output_offset, row_offset, rows_at

_LINES_AHEAD, _SKIPPING_FROM_IN_K = 16, 32


@Kernel
def insert_rows(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    values: Pointer[Element],
    indices: Pointer[int64],
    k: int,
    keys: Pointer[Key],
    places: Pointer[int32],
) -> None:
    """`keys` and `places` hold the best k so far of each lane's row, in order. Four more lines keep the parts apart."""
    rows, row = rows_at(geometry), Row(x, 0, infinity, flip, keys)
    keys, places = keys + part * (k + 4) * LANES, places + part * (k + 4) * LANES
    first, end = share(rows.total, part, parts)
    while first < end:
        # Rows that are evenly spaced in memory.
        count, across = min(LANES, end - first, rows.sizes[0] - first % rows.sizes[0]), rows.strides[0]
        start = x + row_offset(rows, first)
        for at in range(rows.n):
            line = start + at * rows.step
            if across == 1:
                prefetch(line + _LINES_AHEAD * rows.step)
                elements = load_first(line, count)
            else:
                elements = load_strided(line, across, count)
            new = passing = to_keys(row, elements)
            place = splat(places, at)
            # Late in a long row, few lines change anything, and the branch is seldom mispredicted.
            if at > _SKIPPING_FROM_IN_K * k and not bits_of(passing < load(keys + (k - 1) * LANES)):
                continue
            for rank in range(min(at, k)):
                kept, kept_place = load(keys + rank * LANES), load(places + rank * LANES)
                is_ahead = new < kept  # so that equal keys keep their order
                store(keys + rank * LANES, lesser(kept, passing))
                store(places + rank * LANES, where(is_ahead, place, kept_place))
                passing, place = greater(kept, passing), where(is_ahead, kept_place, place)
            if at < k:
                store(keys + at * LANES, passing)
                store(places + at * LANES, place)
        for member in range(count):
            target = output_offset(rows, first + member, k)
            for rank in range(k):
                index, output = places[rank * LANES + member], target + rank * rows.inner
                values[output], indices[output] = start[member * across + index * rows.step], index
        first += count
