"""Plans top-k and sort on a CPU: select by a running threshold, then sort. ranking_kernels.py has the kernels."""

from typing import Any, NamedTuple

import torch

from bakeoff import Buffer, cpu
from bakeoff.variants.common.cpu import KEYED_TYPES, keyed_types, new_keys, order
from bakeoff.variants.common.rows import Rows, divide_up, resized, rows_of
from bakeoff.variants.common.unsorted import LONGEST_COMPARED, sorts_anyway

PROGRAM = cpu.Program("bakeoff.variants.common.ranking_kernels", ahead=KEYED_TYPES)
SHORT_ROWS = cpu.Program("bakeoff.variants.common.short_rows_kernels", ahead=KEYED_TYPES)

# These repeat what the kernels declare.
_LANES, _BINS, _SAMPLES, _APART = 16, 3 * 2048, 1024, 64
# A thread is woken for this much work. An element read is a unit, and a row and a winner cost this many more.
_LEAST_WORK, _ROW_WORK, _WINNER_WORK = 40_000, 400, 30
# A row is filtered through its groups' leaders if it has this many elements for each group, and this many in all.
_LEAST_GROUP, _SHORTEST_FILTERED = 3, 33
# A chunk stays in the second-level cache between its two reads.
_CHUNK_BYTES = 2**17
# Threads share a row if it is this long, and for a top-k if each gets this many times k.
_SHORTEST_SHARED, _SHORTEST_SEGMENT_IN_K = 8192, 8
# Comparing every pair suits rows with this many bytes of keys, or a multiple of k if that is more, up to a limit.
_IN_LANES_BYTES, _IN_LANES_BYTES_PER_WINNER, _MOST_IN_LANES_BYTES = 192, 16, 4 * LONGEST_COMPARED
_LINE_BYTES, _MOST_TILE_ELEMENTS = 64, 2**22


class _Call(NamedTuple):
    x: Buffer
    rows: Rows
    source: tuple[Any, ...]  # the arguments with which every kernel starts
    outputs: tuple[Buffer, Buffer]
    k: int
    in_order: bool


def rank(x: Buffer, dim: int, k: int, larger_first: bool, in_order: bool) -> tuple[Buffer, Buffer]:
    """The first k of each row, as values and indices. If k is the whole row and `in_order`, it is a stable sort."""
    shape, rows = resized(x.shape, dim, k), rows_of(x.shape, x.stride(), dim)
    outputs = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if not (k and rows.count):
        return outputs
    in_order = in_order or sorts_anyway(rows.n, k)
    call = _Call(x, rows, (x, rows.words, *order(x.dtype, larger_first)), outputs, k, in_order)
    threads = cpu.threads_for(rows.count * (rows.n + _ROW_WORK + _WINNER_WORK * k), _LEAST_WORK)
    # Whole rows may leave threads idle for a third of the time or more.
    shares_rows = rows.n >= _SHORTEST_SHARED and 2 * divide_up(rows.count, threads) * threads >= 3 * rows.count
    segments = min(threads, rows.n // (_SHORTEST_SEGMENT_IN_K * k))
    in_lanes_bytes = min(max(_IN_LANES_BYTES, _IN_LANES_BYTES_PER_WINNER * k), _MOST_IN_LANES_BYTES)
    fills_lanes = rows.sizes[0] >= _LANES // 2 and not 1 < rows.inner < _LANES // 2

    if rows.n * max(x.itemsize, 4) <= in_lanes_bytes and fills_lanes:
        _in_lanes(call)
    elif shares_rows and threads > 1 and k == rows.n and in_order:
        _by_ranges(call, min(threads, _SAMPLES // 8))
    elif shares_rows and segments > rows.count:
        _by_segments(call, segments)
    else:
        _by_rows(call, min(threads, rows.count))
    return outputs


def _in_lanes(call: _Call) -> None:
    x, rows, source, outputs, k, _ = call
    parts = min(cpu.threads_for(x.numel() * _WINNER_WORK // 3, _LEAST_WORK), divide_up(rows.count, _LANES))
    room = divide_up(rows.n, 4) * 4 + _APART // _LANES
    size = parts * room * _LANES
    scratch = new_keys(x, size), x.new_empty(size), *(x.new_empty(size, dtype=torch.int32) for _ in range(2))
    SHORT_ROWS.load(**keyed_types(x.dtype)).launch("rank_in_lanes", parts, *source, *outputs, k, room, *scratch)


def _by_ranges(call: _Call, parts: int) -> None:
    x, rows, source, outputs, *_ = call
    room = _room(rows.n + 2 * _LANES * parts)
    scratch = room, _lists(x, room), _bins(x, parts), x, _lists(x, parts * (_SAMPLES + 2 * _LANES))
    for row in range(rows.count):
        PROGRAM.load(**keyed_types(x.dtype)).launch("sort_by_ranges", parts, *source, *outputs, row, *scratch)


def _by_segments(call: _Call, segments: int) -> None:
    x, rows, source, outputs, k, in_order = call
    groups, chunk, longest = _filtering(divide_up(rows.n, segments), k, x.itemsize)
    module, room = PROGRAM.load(**keyed_types(x.dtype)), _room(max(longest, segments * k))
    scratch = room, _lists(x, segments * room), _bins(x, segments)
    leaders = new_keys(x, segments * (groups + _APART))
    candidates = x.new_empty(rows.count, segments, k, dtype=torch.int32)
    module.launch("select_in_segments", segments, *source, k, *scratch, groups, chunk, leaders, candidates)
    parts = min(rows.count, cpu.threads_for(rows.count * segments * k * _WINNER_WORK, _LEAST_WORK))
    module.launch("rank_candidates", parts, *source, *outputs, k, in_order, *scratch, x, candidates, segments * k)


def _by_rows(call: _Call, parts: int) -> None:
    x, rows, source, outputs, k, in_order = call
    groups, chunk, longest = _filtering(rows.n, k, x.itemsize)
    room, tile = _room(longest), 1
    if rows.side_by_side or (rows.inner > 1 and rows.step == 1):
        fitting = min(_LINE_BYTES // min(x.itemsize, 4), _MOST_TILE_ELEMENTS // rows.n)
        tile = max(min(fitting, divide_up(rows.count, parts)), 1)
    # An odd number of cache lines, so that a tile's rows fall into different sets.
    pitch = (divide_up(rows.n * x.itemsize, _LINE_BYTES) | 1) * _LINE_BYTES // x.itemsize
    copied = parts * tile * (tile > 1)
    PROGRAM.load(**keyed_types(x.dtype)).launch(
        "rank_rows",
        parts,
        *(*source, *outputs, k, in_order),
        *(room, _lists(x, parts * room), _bins(x, parts)),
        *(groups, chunk, new_keys(x, parts * (groups + _APART))),
        *(tile, pitch, x.new_empty(copied * pitch * (rows.step != 1))),
        x.new_empty(copied * (k | _LANES) * (rows.inner != 1), dtype=torch.int32),
        x.new_empty(parts, tile + _APART, dtype=torch.int64),
    )


def _filtering(n: int, k: int, itemsize: int) -> tuple[int, int, int]:
    """The `groups` and `chunk` of host/selection.py, and the most items that it lists."""
    groups = divide_up(2 * k, _LANES) * _LANES
    if n < max(_LEAST_GROUP * groups, _SHORTEST_FILTERED):
        return 0, 0, n
    chunk = max(_CHUNK_BYTES // itemsize // (4 * groups), 4) * 4 * groups
    return groups, chunk, min(n, 2 * chunk)


def _room(items: int) -> int:
    """The length of a scratch list, with two vectors to spare, and in whole cache lines."""
    return (divide_up(items, _LANES) + 2) * _LANES


def _lists(x: Buffer, room: int) -> Buffer:
    return x.new_empty(room * 5 // 2, dtype=torch.int64)


def _bins(x: Buffer, threads: int) -> Buffer:
    return x.new_empty(threads, _BINS, dtype=torch.int32)
