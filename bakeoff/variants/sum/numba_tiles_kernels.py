"""The kernels of numba_tiles.py. If the dim is split, they leave `partial[split][output]` for `add_splits`."""

from typing import Any, TypeVar

from numpy import int64

from bakeoff.simd.language import Kernel, Pointer, bit_length, inline, jit, like, share
from bakeoff.simd.vectors import LANES, load, load_first, splat, store, sum_of
from bakeoff.variants.common.host.rows import row_offset, rows_at
from bakeoff.variants.sum.widening import rounded, widened

Element = TypeVar("Element")
Sum = TypeVar("Sum")
Result = TypeVar("Result")

# A tile's accumulators stay in the first-level cache. A thread's scratch memory holds three tiles.
_TILE = 2048
# Narrow lines with no gap between them are added this many elements at a time, so that the loop vectorises.
_RUN = 256
# An accumulator takes this many terms, or about the root of their number if that is more, and then starts afresh.
_CHAIN = 1024
_LONGEST_INTERLEAVED = 8
# The prefetchers follow this many lines at once.
_FEW_LINES = 16


@inline
def _chain(terms: int) -> int:
    return max(_CHAIN, 1 << bit_length(terms) // 2)


@inline
def _finish(sums: Pointer[Any], count: int, splits: int, partial: Pointer[Any], out: Pointer[Any]) -> None:
    if splits > 1:
        for at in range(count):
            partial[at] = sums[at]
    else:
        for at in range(count):
            out[at] = rounded(out, sums[at])


@Kernel
def add_splits(part: int, parts: int, partial: Pointer[Sum], splits: int, count: int, out: Pointer[Result]) -> None:
    for split in range(1, splits):
        for at in range(count):
            partial[at] += partial[split * count + at]
    _finish(partial, count, 1, partial, out)


@Kernel
def sum_rows(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    splits: int,
    partial: Pointer[Sum],
    out: Pointer[Result],
    scratch: Pointer[Sum],
) -> None:
    """For rows that do not lie side by side. It takes them in tiles of evenly spaced ones."""
    rows, sums = rows_at(geometry), scratch + part * 3 * _TILE
    job, last_job = share(rows.total * splits, part, parts)
    while job < last_job:
        split, first = divmod(job, rows.total)
        count = min(_TILE, last_job - job, rows.sizes[0] - first % rows.sizes[0])
        begin, end = share(rows.n, split, splits)
        start, n, across = x + (row_offset(rows, first) + begin * rows.step), end - begin, rows.strides[0]
        if rows.step == 1 and across == n and 2 <= n <= _LONGEST_INTERLEAVED:
            _sum_interleaved(start, n, count, sums)
        elif rows.step == 1 and n > 2:
            _sum_dense_rows(start, n, across, count, sums)
        else:
            for at in range(count):
                sums[at] = _sum_strided(start + at * across, n, rows.step, sums)
        _finish(sums, count, splits, partial + job, out + first)
        job += count


@jit
def _sum_interleaved(x: Pointer[Any], n: int, count: int, sums: Pointer[Any]) -> None:
    """With a constant length, LLVM loads whole vectors and shuffles a row into each lane."""
    if n == 2:
        _sum_short(x, 2, count, sums)
    elif n == 3:
        _sum_short(x, 3, count, sums)
    elif n == 4:
        _sum_short(x, 4, count, sums)
    elif n == 5:
        _sum_short(x, 5, count, sums)
    elif n == 6:
        _sum_short(x, 6, count, sums)
    elif n == 7:
        _sum_short(x, 7, count, sums)
    else:
        _sum_short(x, 8, count, sums)


@inline
def _sum_short(x: Pointer[Any], n: int, count: int, sums: Pointer[Any]) -> None:
    for row in range(count):
        total = like(sums, 0)
        for at in range(n):
            total += widened(x[row * n + at])
        sums[row] = total


@jit
def _sum_dense_rows(x: Pointer[Any], n: int, across: int, count: int, sums: Pointer[Any]) -> None:
    whole, fours, block = n - n % LANES, n - n % (4 * LANES), _chain(n) * LANES
    for row in range(count):
        start, total = x + row * across, splat(sums, 0)
        for first in range(0, fours, block):
            a = b = c = d = splat(sums, 0)
            for at in range(first, min(first + block, fours), 4 * LANES):
                a, b = a + widened(load(start + at)), b + widened(load(start + (at + LANES)))
                c, d = c + widened(load(start + (at + 2 * LANES))), d + widened(load(start + (at + 3 * LANES)))
            total = total + ((a + b) + (c + d))
        for at in range(fours, whole, LANES):
            total = total + widened(load(start + at))
        if whole < n:
            total = total + widened(load_first(start + whole, n - whole))
        sums[row] = sum_of(total)


@inline
def _sum_strided(x: Pointer[Any], n: int, step: int, sums: Pointer[Any]) -> Any:
    total, fours, block = like(sums, 0), n - n % 4, _chain(n)
    for first in range(0, fours, block):
        a = b = c = d = like(sums, 0)
        for at in range(first, min(first + block, fours), 4):
            a, b = a + widened(x[at * step]), b + widened(x[(at + 1) * step])
            c, d = c + widened(x[(at + 2) * step]), d + widened(x[(at + 3) * step])
        total += (a + b) + (c + d)
    for at in range(fours, n):
        total += widened(x[at * step])
    return total


@Kernel
def sum_columns(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    splits: int,
    partial: Pointer[Sum],
    out: Pointer[Result],
    scratch: Pointer[Sum],
    tiles: int,
) -> None:
    """For rows that lie side by side, in this many tiles. A line holds one element of each row of a tile."""
    rows, sums = rows_at(geometry), scratch + part * 3 * _TILE
    block_sums, run, width, across = sums + _TILE, sums + 2 * _TILE, rows.sizes[0], rows.strides[0]
    for job in range(*share(rows.total // width * tiles * splits, part, parts)):
        tile, split = divmod(job, splits) if splits > 1 else (job, 0)
        group, place = divmod(tile, tiles) if tiles > 1 else (tile, 0)
        column, last_column = share(width, place, tiles) if tiles > 1 else (0, width)
        begin, end = share(rows.n, split, splits) if splits > 1 else (0, rows.n)
        output, count, lines = group * width + column, last_column - column, end - begin
        start = x + (row_offset(rows, output) + begin * rows.step)
        if across == 1 and lines <= _FEW_LINES and count >= 4 * LANES:
            _sum_few_lines(start, lines, rows.step, count, sums)
            _finish(sums, count, splits, partial + (split * rows.total + output), out + output)
            continue
        is_gapless = across == 1 and rows.step == count and lines * count >= 4 * _RUN
        together = max(_RUN // count, 1) if is_gapless else 1
        block = _chain(lines) * together
        _sum_lines(start, min(block, lines), rows.step, across, count, together, sums, run)
        for first in range(block, lines, block):
            length = min(block, lines - first)
            _sum_lines(start + first * rows.step, length, rows.step, across, count, together, block_sums, run)
            for at in range(count):
                sums[at] += block_sums[at]
        _finish(sums, count, splits, partial + (split * rows.total + output), out + output)


@jit
def _sum_few_lines(x: Pointer[Any], lines: int, step: int, width: int, sums: Pointer[Any]) -> None:
    """The sums stay in registers. The last four vectors overlap those before them."""
    for first in range(0, width, 4 * LANES):
        at = min(first, width - 4 * LANES)
        a = b = c = d = splat(sums, 0)
        for line in range(lines):
            start = x + (line * step + at)
            a, b = a + widened(load(start)), b + widened(load(start + LANES))
            c, d = c + widened(load(start + 2 * LANES)), d + widened(load(start + 3 * LANES))
        store(sums + at, a)
        store(sums + (at + LANES), b)
        store(sums + (at + 2 * LANES), c)
        store(sums + (at + 3 * LANES), d)


@jit
def _sum_lines(
    x: Pointer[Any],
    lines: int,
    step: int,
    across: int,
    width: int,
    together: int,
    sums: Pointer[Any],
    run: Pointer[Any],
) -> None:
    """`together` lines are added as one."""
    if across != 1:
        for at in range(width):
            sums[at] = 0
        for line in range(lines):
            for at in range(width):
                sums[at] += widened(x[line * step + at * across])
        return
    runs = lines // together if together > 1 else 0
    _sum_dense_lines(x + runs * together * step, lines - runs * together, step, width, sums)
    if runs:
        _sum_dense_lines(x, runs, together * width, together * width, run)
        for line in range(together):
            for at in range(width):
                sums[at] += run[line * width + at]


@jit
def _sum_dense_lines(x: Pointer[Any], lines: int, step: int, width: int, sums: Pointer[Any]) -> None:
    """Four lines at a time, which keeps several streams of memory in flight. It writes whole vectors."""
    whole, rest = width - width % LANES, width % LANES
    for at in range(0, width, LANES):
        store(sums + at, splat(sums, 0))
    for line in range(0, lines - 3, 4):
        a, b, c, d = x + line * step, x + (line + 1) * step, x + (line + 2) * step, x + (line + 3) * step
        for at in range(0, whole, LANES):
            terms = (widened(load(a + at)) + widened(load(b + at))) + (widened(load(c + at)) + widened(load(d + at)))
            store(sums + at, load(sums + at) + terms)
        if rest:
            one = widened(load_first(a + whole, rest)) + widened(load_first(b + whole, rest))
            other = widened(load_first(c + whole, rest)) + widened(load_first(d + whole, rest))
            store(sums + whole, load(sums + whole) + (one + other))
    for line in range(lines - lines % 4, lines):
        for at in range(0, width, LANES):
            store(sums + at, load(sums + at) + widened(load_first(x + (line * step + at), width - at)))
