"""The kernels of numba_gather.py."""

from typing import Any, TypeVar

from numpy import int64

from bakeoff.simd.language import Kernel, Pointer, inline, itemsize, prefetch, share
from bakeoff.simd.vectors import LANES, load, load_first, store, store_first
from bakeoff.variants.common.host.rows import output_offset, row_offset, rows_at

Element = TypeVar("Element")
Index = TypeVar("Index")

# Slices lie far apart, so the first few cache lines of each are requested this many indices before it is copied.
_LOOK_AHEAD, _LINES_AHEAD = 8, 8


@Kernel
def check_index(part: int, parts: int, index: Pointer[Index], index_step: int, count: int, n: int) -> int:
    """1 if an index is out of range."""
    signs = 0
    for at in range(count):
        chosen = index[at * index_step]
        signs |= chosen | (n - 1 - chosen)
    return int(signs < 0)


@Kernel
def gather_last_dim(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    index: Pointer[Index],
    count: int,
    out: Pointer[Element],
) -> None:
    """For dense, evenly spaced rows and a dense index. Four rows share each load of an index."""
    rows = rows_at(geometry)
    (row, end), across = share(rows.total, part, parts), rows.strides[0]
    while row + 4 <= end:
        source, target = x + row * across, out + row * count
        for at in range(count):
            column = source + index[at]
            a, b, c, d = column[0], column[across], column[2 * across], column[3 * across]
            target[at], target[count + at], target[2 * count + at], target[3 * count + at] = a, b, c, d
        row += 4
    for last in range(row, end):
        for at in range(count):
            out[last * count + at] = x[last * across + index[at]]


@Kernel
def gather(
    part: int,
    parts: int,
    x: Pointer[Element],
    geometry: Pointer[int64],
    index: Pointer[Index],
    index_step: int,
    count: int,
    run: int,
    together: int,
    out: Pointer[Element],
) -> None:
    """A job is one index of a piece: `together` rows out of a run."""
    rows, pieces = rows_at(geometry), (run + together - 1) // together
    job, end = share(rows.total // run * pieces * count, part, parts)
    piece, first = divmod(job, count)
    while job < end:
        length = min(count - first, end - job)
        row, width = piece * run, run
        if pieces > 1:
            start = piece % pieces * together
            row, width = piece // pieces * run + start, min(together, run - start)
        source, target = x + row_offset(rows, row), out + (output_offset(rows, row, count) + first * rows.inner)
        chosen = index + first * index_step
        if width == 1:
            for at in range(length):
                target[at * rows.inner] = source[chosen[at * index_step] * rows.step]
        else:
            for at in range(length):
                ahead = source + chosen[min(at + _LOOK_AHEAD, length - 1) * index_step] * rows.step
                line = source + chosen[at * index_step] * rows.step
                _copy_slice(line, rows.strides[0], width, target + at * rows.inner, ahead)
        job, piece, first = job + length, piece + 1, 0


@inline
def _copy_slice(source: Pointer[Any], step: int, width: int, target: Pointer[Any], ahead: Pointer[Any]) -> None:
    if step != 1:
        prefetch(ahead)
        for at in range(width):
            target[at] = source[at * step]
        return
    line = 64 // itemsize(source)
    for at in range(0, min(width, _LINES_AHEAD * line), line):
        prefetch(ahead + at)
    whole = width - width % LANES
    for at in range(0, whole, LANES):
        store(target + at, load(source + at))
    if whole < width:
        store_first(target + whole, load_first(source + whole, width - whole), width - whole)
