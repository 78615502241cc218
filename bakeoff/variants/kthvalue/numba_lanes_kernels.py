"""The kernel of numba_lanes.py. A line holds one key of each lane's row. Among equal values it takes the first."""

from typing import Any

from numpy import int64

from bakeoff.simd.language import Kernel, Pointer, inline, largest, prefetch, share
from bakeoff.simd.vectors import LANES, bits_of, greater, lesser, load, load_first, load_strided, splat, store, where
from bakeoff.variants.common.host.keys import Element, Key, Row, to_keys
from bakeoff.variants.common.host.rows import row_offset, rows_at


@Kernel
def select_across_rows(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    k: int,
    nan_wins: int,
    skips_nan: int,
    values: Pointer[Element],
    indices: Pointer[int64],
    scratch: Pointer[Key],
    room: int,
) -> None:
    rows, keys = rows_at(geometry), scratch + part * room
    row, n = Row(x, 0, infinity, 0, keys), rows.n
    first, end = share(rows.total, part, parts)
    while first < end:
        # Rows that are evenly spaced in memory.
        count, across = min(LANES, end - first, rows.sizes[0] - first % rows.sizes[0]), rows.strides[0]
        start, nans = x + row_offset(rows, first), splat(keys, 0)
        low, high = splat(keys, largest(keys)), splat(keys, ~largest(keys))
        for at in range(n):
            line = start + at * rows.step
            prefetch(line + 2 * LANES * across)
            these = to_keys(row, load_first(line, count) if across == 1 else load_strided(line, across, count))
            store(keys + at * LANES, these)
            low, high, nans = lesser(low, these), greater(high, these), where(these > infinity, nans + 1, nans)
        rank = splat(keys, k)
        if infinity and nan_wins:
            rank = where(nans > 0, splat(keys, n), rank)
        elif infinity and skips_nan:
            rank = greater(lesser(rank - ((nans + n % 2) >> 1), splat(keys, n) - nans), 1)
        wanted, places = _bisected(keys, n, rank, low, high), splat(keys, 0)
        for at in range(n - 1, -1, -1):
            places = where(load(keys + at * LANES) == wanted, splat(keys, at), places)
        store(keys, places)
        for member in range(count):
            values[first + member] = start[member * across + keys[member] * rows.step]
            indices[first + member] = keys[member]
        first += count


@inline
def _bisected(keys: Pointer[Any], n: int, rank: Any, low: Any, high: Any) -> Any:
    """Each bound moves to the nearest key, which skips empty ranges and ends at once among ties."""
    while bits_of(low < high):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        passed, below, above = splat(keys, 0), low, high
        for at in range(n):
            these = load(keys + at * LANES)
            within = these <= middle
            passed = where(within, passed + 1, passed)
            below, above = where(within, greater(below, these), below), where(within, above, lesser(above, these))
        low, high = where(passed < rank, above, where(passed == rank, below, low)), where(passed < rank, high, below)
    return high
