"""Where the rows of a strided tensor lie. `Rows.words` in common/rows.py writes what is read here."""

from typing import Any, NamedTuple

from bakeoff.simd.language import Pointer, inline


class Rows(NamedTuple):
    total: int
    n: int
    step: int  # between the elements of a row
    inner: int  # the product of the sizes after dim
    dims: int
    sizes: Pointer[Any]  # of the other dimensions, merged where they can be, innermost first
    strides: Pointer[Any]


@inline
def rows_at(words: Pointer[Any]) -> Rows:
    return Rows(words[0], words[1], words[2], words[3], words[4], words + 5, words + (5 + words[4]))


@inline
def row_offset(rows: Rows, row: int) -> int:
    offset = 0
    for d in range(rows.dims - 1):
        outer = row // rows.sizes[d]
        offset += (row - outer * rows.sizes[d]) * rows.strides[d]
        row = outer
    return offset + row * rows.strides[rows.dims - 1]


@inline
def output_offset(rows: Rows, row: int, length: int) -> int:
    """Where a row starts in a contiguous output whose dim has this length. Its step there is `inner`."""
    return row * length if rows.inner == 1 else row + row // rows.inner * rows.inner * (length - 1)
