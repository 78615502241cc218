"""The kernels of numba_merge_path.py. An item is two words: a key and its index."""

from typing import Any

from numpy import int64

from bakeoff.simd.language import Kernel, Pointer, jit, share
from bakeoff.variants.common.host.keys import Element, Key, Row, key_at
from bakeoff.variants.common.host.rows import Rows, output_offset, row_offset, rows_at

_TILE = 8


@Kernel
def sort_rows(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    keys: Pointer[Key],
    values: Pointer[Element],
    indices: Pointer[int64],
    lists: Pointer[int64],
) -> None:
    rows = rows_at(geometry)
    items = lists + part * 4 * rows.n
    for number in range(*share(rows.total, part, parts)):
        row = Row(x + row_offset(rows, number), rows.step, infinity, flip, keys)
        _sort_range(row, 0, rows.n, items, items + 2 * rows.n)
        _write(x, rows, number, items, 0, rows.n, values, indices)


@Kernel
def sort_runs(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    keys: Pointer[Key],
    number: int,
    width: int,
    items: Pointer[int64],
    spare: Pointer[int64],
) -> None:
    rows = rows_at(geometry)
    row = Row(x + row_offset(rows, number), rows.step, infinity, flip, keys)
    for begin in range(part * width, rows.n, parts * width):
        _sort_range(row, begin, min(width, rows.n - begin), items + 2 * begin, spare + 2 * begin)


@Kernel
def merge_runs(part: int, parts: int, source: Pointer[int64], target: Pointer[int64], width: int, n: int) -> None:
    begin, end = share(n, part, parts)
    _merge_round(source, target, begin, end, width, n)


@Kernel
def write_row(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    number: int,
    items: Pointer[int64],
    values: Pointer[Element],
    indices: Pointer[int64],
) -> None:
    rows = rows_at(geometry)
    begin, end = share(rows.n, part, parts)
    _write(x, rows, number, items, begin, end, values, indices)


@jit
def _sort_range(row: Row, begin: int, count: int, items: Pointer[Any], spare: Pointer[Any]) -> None:
    """Sorts tiles by insertion, on the side from which the rounds of merges end in `items`."""
    source, target, width = items, spare, _TILE
    while width < count:
        source, target, width = target, source, 2 * width
    for at in range(count):
        key, place = key_at(row, begin + at), at
        while place % _TILE and source[2 * place - 2] > key:
            source[2 * place], source[2 * place + 1] = source[2 * place - 2], source[2 * place - 1]
            place -= 1
        source[2 * place], source[2 * place + 1] = key, begin + at
    width = _TILE
    while width < count:
        _merge_round(source, target, 0, count, width, count)
        source, target, width = target, source, 2 * width


@jit
def _merge_round(source: Pointer[Any], target: Pointer[Any], begin: int, end: int, width: int, n: int) -> None:
    """Writes positions [begin, end) of the pairwise merges of the runs of `width` items."""
    while begin < end:
        first = begin - begin % (2 * width)
        middle, last = min(first + width, n), min(first + 2 * width, n)
        # Where the path crosses the diagonal at `begin`. Ties go to the left run.
        diagonal = begin - first
        low, high = max(0, diagonal - (last - middle)), min(diagonal, middle - first)
        while low < high:
            taken = (low + high) // 2
            right_first = source[2 * (middle + diagonal - 1 - taken)] < source[2 * (first + taken)]
            low, high = (low, taken) if right_first else (taken + 1, high)
        a, b = first + low, middle + diagonal - low
        for place in range(begin, min(end, last)):
            from_right = int(source[2 * b] < source[2 * a] if a < middle and b < last else a >= middle)
            chosen = a + (b - a) * from_right
            target[2 * place], target[2 * place + 1] = source[2 * chosen], source[2 * chosen + 1]
            a, b = a + 1 - from_right, b + from_right
        begin = last


@jit
def _write(
    x: Pointer[Any],
    rows: Rows,
    number: int,
    items: Pointer[Any],
    begin: int,
    end: int,
    values: Pointer[Any],
    indices: Pointer[Any],
) -> None:
    source, target = x + row_offset(rows, number), output_offset(rows, number, rows.n)
    for rank in range(begin, end):
        index, place = items[2 * rank + 1], target + rank * rows.inner
        values[place], indices[place] = source[index * rows.step], index
