"""The CPU kernels of ranking.py. Each thread's scratch memory holds `room` items."""

from typing import Any

from numpy import int32, int64

from bakeoff.simd.language import Kernel, Pointer, inline, jit, pointer_like, share
from bakeoff.simd.vectors import LANES, bits_of, first_lanes, lane_numbers, splat, sum_of, where
from bakeoff.variants.common.host.items import Items, append, direction
from bakeoff.variants.common.host.keys import Element, Key, Row, key_at, keys_at
from bakeoff.variants.common.host.rows import Rows, output_offset, row_offset, rows_at
from bakeoff.variants.common.host.selection import find_survivors, keep_best
from bakeoff.variants.common.host.sorting import INDEX_MASK, Scratch, is_counted, sort_items, take_in_order

_BINS = 3 * 2048
# Up to this many survivors are sorted as they are, without first dropping those past the k-th.
_MOST_SORTED_WHOLE = 48
_SAMPLES = 1024
# Small scratch buffers lie this many elements apart, so that no two threads write to neighbouring cache lines.
_APART = 64


@inline
def _scratch(
    part: int, room: int, lists: Pointer[Any], bins: Pointer[Any], keys: Pointer[Any]
) -> tuple[Items, Scratch]:
    """`lists` has five halves of a word for each item: the index, and two words, one of which starts out as the key."""
    start = lists + part * room * 5 // 2
    items = Items(pointer_like(keys, start + room), pointer_like(bins, start + 2 * room))
    return items, Scratch(start, start + room, bins + part * _BINS)


@jit
def _best_of(row: Row, items: Items, count: int, k: int, in_order: int, scratch: Scratch) -> Pointer[Any]:
    """Words whose low halves are the indices of the best k of the listed items: in order, or else as listed."""
    slope = direction(items.keys, count)
    if not slope or (slope < 0 and not in_order):
        is_sorted_whole = in_order and count <= max(_MOST_SORTED_WHOLE, k + k // 2) and is_counted(items, count)
        if count > k and not is_sorted_whole:
            keep_best(items, count, k)
            count = k
        if in_order:
            return sort_items(row, items, count, scratch)
        slope = 1
    take_in_order(items, count, k, slope, scratch.words)
    return scratch.words


@inline
def _write(row: Row, words: Pointer[Any], count: int, values: Pointer[Any], indices: Pointer[Any], step: int) -> None:
    """Values are read back, so they keep a NaN's payload and a zero's sign."""
    for rank in range(count):
        index = words[rank] & INDEX_MASK
        values[rank * step], indices[rank * step] = row.x[index * row.step], index


@Kernel
def rank_rows(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    values: Pointer[Element],
    indices: Pointer[int64],
    k: int,
    in_order: int,
    room: int,
    lists: Pointer[int64],
    bins: Pointer[int32],
    groups: int,
    chunk: int,
    leaders: Pointer[Key],
    tile: int,
    pitch: int,
    copies: Pointer[Element],
    results: Pointer[int32],
    starts: Pointer[int64],
) -> None:
    """Whole rows. If `tile` is over 1, that many are copied in, and their results out, together: a line at a time."""
    rows, leaders = rows_at(geometry), leaders + part * (groups + _APART)
    items, scratch = _scratch(part, room, lists, bins, leaders)
    copies, results, starts = (
        copies + part * tile * pitch,
        results + part * tile * (k | LANES),
        starts + part * (tile + _APART),
    )
    copies_in, copies_out = tile > 1 and rows.step != 1, tile > 1 and rows.inner != 1
    begin, end = share(rows.total, part, parts)
    first = begin
    while first < end:
        count = min(tile, end - first)
        if copies_out:  # so that the rows' results lie side by side
            count = min(count, rows.inner - first % rows.inner)
        for member in range(count):
            starts[member] = row_offset(rows, first + member)
        if copies_in:
            for at in range(rows.n):
                line = x + at * rows.step
                for member in range(count):
                    copies[member * pitch + at] = line[starts[member]]
        for member in range(count):
            start, step = (copies + member * pitch, 1) if copies_in else (x + starts[member], rows.step)
            row = Row(start, step, infinity, flip, leaders)
            survivors = find_survivors(row, 0, rows.n, k, groups, chunk, leaders, items)
            words = _best_of(row, items, survivors, k, in_order, scratch)
            if copies_out:
                for rank in range(k):
                    results[member * (k | LANES) + rank] = words[rank]
            else:
                target = output_offset(rows, first + member, k)
                _write(row, words, k, values + target, indices + target, rows.inner)
        if copies_out:
            for rank in range(k):
                target = output_offset(rows, first, k) + rank * rows.inner
                for member in range(count):
                    index = results[member * (k | LANES) + rank]
                    indices[target + member] = index
                    values[target + member] = copies[member * pitch + index] if copies_in else x[starts[member] + index]
        first += count


@inline
def _row(x: Pointer[Any], rows: Rows, number: int, infinity: int, flip: int, keys: Pointer[Any]) -> Row:
    return Row(x + row_offset(rows, number), rows.step, infinity, flip, keys)


@Kernel
def select_in_segments(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    k: int,
    room: int,
    lists: Pointer[int64],
    bins: Pointer[int32],
    groups: int,
    chunk: int,
    leaders: Pointer[Key],
    candidates: Pointer[int32],
) -> None:
    """Each part takes a segment of every row, and leaves the indices of its best k in `candidates[row][part]`."""
    rows, leaders = rows_at(geometry), leaders + part * (groups + _APART)
    items, _ = _scratch(part, room, lists, bins, leaders)
    begin, end = share(rows.n, part, parts)
    for number in range(rows.total):
        row = _row(x, rows, number, infinity, flip, leaders)
        keep_best(items, find_survivors(row, begin, end, k, groups, chunk, leaders, items), k)
        for at in range(k):
            candidates[(number * parts + part) * k + at] = items.indices[at]


@Kernel
def rank_candidates(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    values: Pointer[Element],
    indices: Pointer[int64],
    k: int,
    in_order: int,
    room: int,
    lists: Pointer[int64],
    bins: Pointer[int32],
    keys: Pointer[Key],
    candidates: Pointer[int32],
    count: int,
) -> None:
    """Each row has `count` candidates. `keys` only gives their type."""
    rows = rows_at(geometry)
    items, scratch = _scratch(part, room, lists, bins, keys)
    for number in range(*share(rows.total, part, parts)):
        row, target = _row(x, rows, number, infinity, flip, keys), output_offset(rows, number, k)
        for at in range(count):
            items.indices[at] = candidates[number * count + at]
            items.keys[at] = key_at(row, items.indices[at])
        _write(row, _best_of(row, items, count, k, in_order, scratch), k, values + target, indices + target, rows.inner)


@Kernel
def sort_by_ranges(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    infinity: int,
    flip: int,
    values: Pointer[Element],
    indices: Pointer[int64],
    number: int,
    room: int,
    lists: Pointer[int64],
    bins: Pointer[int32],
    keys: Pointer[Key],
    samples: Pointer[int64],
) -> None:
    """One row. Each part picks out the items between two splitters and sorts those, so nothing is left to merge.

    Every part draws the same sample, and counts the items ahead of its range. The parts share one list of `room` items.
    """
    rows = rows_at(geometry)
    row, sample_room = _row(x, rows, number, infinity, flip, keys), _SAMPLES + 2 * LANES
    sample, scratch = _scratch(part, sample_room, samples, bins, keys)
    for at in range(_SAMPLES):  # one from each stratum, at a place that no regular pattern follows
        begin, end = share(rows.n, at, _SAMPLES)
        sample.indices[at] = begin + (at * at * 2654435761 >> 8) % (end - begin)
        sample.keys[at] = key_at(row, sample.indices[at])
    ordered = sort_items(row, sample, _SAMPLES, scratch)
    low = ordered[part * _SAMPLES // parts] & INDEX_MASK
    high = ordered[min((part + 1) * _SAMPLES // parts, _SAMPLES - 1)] & INDEX_MASK
    low_key, high_key = key_at(row, low), key_at(row, high)

    ahead = splat(keys, 0)
    for at in range(0, rows.n if part else 0, LANES):
        ahead = where(_is_ahead(keys_at(row, at, rows.n), at, low_key, low), ahead + 1, ahead)
    first = sum_of(ahead)
    start = first + 2 * LANES * part
    items = Items(pointer_like(keys, lists + (room + start)), pointer_like(bins, lists + 2 * room) + start)
    count = 0
    for at in range(0, rows.n, LANES):
        these, hits = keys_at(row, at, rows.n), bits_of(first_lanes(rows.n - at))
        if part:
            hits &= ~bits_of(_is_ahead(these, at, low_key, low))
        if part < parts - 1:
            hits &= bits_of(_is_ahead(these, at, high_key, high))
        count = append(items, count, these, lane_numbers(bins) + at, hits)
    words = _best_of(row, items, count, count, 1, Scratch(lists + start, lists + (room + start), scratch.bins))
    target = output_offset(rows, number, rows.n) + first * rows.inner
    _write(row, words, count, values + target, indices + target, rows.inner)


@inline
def _is_ahead(keys: Any, at: int, key: Any, index: int) -> Any:
    """Which of the items from `at` on rank ahead of the given one. Equal keys rank by their indices."""
    return (keys < key) | ((keys == key) & first_lanes(max(index - at, 0)))
