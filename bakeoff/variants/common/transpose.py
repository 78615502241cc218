"""Turns rows that lie side by side into dense ones, and back."""

from collections.abc import Sequence

from bakeoff import Buffer, cuda
from bakeoff.variants.common.rows import Rows, divide_up, rows_of, tile_width, with_rows
from bakeoff.variants.common.task import beside

PROGRAM = cuda.Program(beside(__file__), ahead=[{"BYTES": size} for size in (2, 4, 8)])
_THREADS, _EACH = 256, 8


def pays(x: Buffer, dim: int) -> bool:
    """Whether the rows of `x`, or those of a contiguous result, are strided."""
    rows = rows_of(x.shape, x.stride(), dim)
    return rows.side_by_side or rows.inner > 1


def to_rows(x: Buffer, dim: int) -> tuple[Buffer, int]:
    """A tensor with the same rows, which do not lie side by side, and its dim."""
    x, rows = with_rows(x, dim)
    return (move("to_dense", x, x.new_empty(rows.count, rows.n), rows), 1) if rows.side_by_side else (x, dim)


def from_rows(dense: Buffer, shape: Sequence[int], dim: int) -> Buffer:
    """The contiguous tensor of `shape` whose rows along `dim` these are."""
    if all(size == 1 for size in shape[dim + 1 :]):
        return dense.view(shape)
    result = dense.new_empty(shape)
    return move("from_dense", dense, result, rows_of(result.shape, result.stride(), dim))


def move(kernel: str, source: Buffer, target: Buffer, rows: Rows) -> Buffer:
    across = tile_width(rows)
    tiles = divide_up(rows.count, across) * divide_up(rows.n, _THREADS // across * _EACH)
    module = PROGRAM.load(source, BYTES=source.itemsize)
    module.launch(kernel, tiles, _THREADS, source, target, rows.packed, rows.n, across)
    return target
