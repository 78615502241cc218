"""The kernel of numba_bracket.py. Among equal values it takes the first."""

from numpy import int64

from bakeoff.simd.language import Kernel, Pointer, bit_count, inline, share, trailing_zeros
from bakeoff.simd.vectors import LANES, bits_of, first_lanes
from bakeoff.variants.common.host.bracketing import MOST_SAMPLES, key_of_rank
from bakeoff.variants.common.host.keys import Element, Key, Row, keys_at
from bakeoff.variants.common.host.rows import row_offset, rows_at


@Kernel
def select_in_rows(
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
    rows, sample = rows_at(geometry), scratch + part * room
    keys, n = sample + (MOST_SAMPLES + LANES), rows.n
    for number in range(*share(rows.total, part, parts)):
        row = Row(x + row_offset(rows, number), rows.step, infinity, 0, keys)
        nans = _count(row, n, infinity + 1) if infinity and (nan_wins or skips_nan) else 0
        rank = max(min(k - (nans + n % 2) // 2, n - nans), 1)
        index = _first(row, n, infinity + 1 if nans and nan_wins else key_of_rank(row, n, rank, keys, sample))
        values[number], indices[number] = row.x[index * rows.step], index


@inline
def _count(row: Row, n: int, key: int) -> int:
    count = 0
    for at in range(0, n, LANES):
        count += bit_count(bits_of((keys_at(row, at, n) == key) & first_lanes(n - at)))
    return count


@inline
def _first(row: Row, n: int, key: int) -> int:
    for at in range(0, n, LANES):
        hits = bits_of((keys_at(row, at, n) == key) & first_lanes(n - at))
        if hits:
            return at + trailing_zeros(hits)
    return 0
