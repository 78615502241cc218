"""The kernel of numba_scan.py.

A total is the sum of the earlier parts of the dim plus the total within its own part. A part's sum is its last such
total, so the totals of terms that are not negative never fall.
"""

from typing import Any, TypeVar

from llvmlite import ir
from numba.extending import intrinsic

from bakeoff.simd.language import Kernel, Pointer, inline, itemsize, jit, like, share
from bakeoff.simd.vectors import LANES, Vector, lane, load, load_first, store
from bakeoff.variants.sum.widening import rounded, widened

Element = TypeVar("Element")
Wide = TypeVar("Wide")
Sum = TypeVar("Sum")
Result = TypeVar("Result")

_TILE, _LONGEST_UNROLLED = 1024, 31


@Kernel
def scan(
    part: int,
    parts: int,
    writes: int,
    x: Pointer[Element],
    out: Pointer[Result],
    outer: int,
    n: int,
    width: int,
    splits: int,
    totals: Pointer[Sum],
    scratch: Pointer[Sum],
    wide: Pointer[Wide],
) -> None:
    """Unless it `writes`, it leaves the sum of each part in `totals[outer][split][column]`."""
    sums, strips = scratch + part * 3 * _TILE, (width + _TILE - 1) // _TILE
    carries = sums + _TILE
    first, last = share(outer * strips * splits, part, parts)
    if width == 1 and splits == 1 and n <= _LONGEST_UNROLLED:
        _scan_short_rows(x + first * n, out + first * n, last - first, n, sums, wide)
        return
    if width == 1 and splits == 1:
        for row in range(first, last):
            _scan_row(x + row * n, out + row * n, n, like(sums, 0), sums, wide, True)
        return
    for job in range(first, last):
        tile, split = divmod(job, splits) if splits > 1 else (job, 0)
        matrix, strip = divmod(tile, strips) if strips > 1 else (tile, 0)
        column, end_column = share(width, strip, strips) if strips > 1 else (0, width)
        begin, end = share(n, split, splits) if splits > 1 else (0, n)
        count, start = end_column - column, (matrix * n + begin) * width + column
        of_parts = totals + (matrix * splits * width + column)
        for at in range(count):
            sums[at], carries[at] = 0, 0
        for earlier in range(split * writes):
            for at in range(count):
                carries[at] += of_parts[earlier * width + at]
        if width == 1:
            sums[0] = _scan_row(x + start, out + start, end - begin, carries[0], sums, wide, writes != 0)
        elif width <= LANES:
            _scan_few_columns(x + start, out + start, end - begin, width, sums, wide, writes != 0)
        else:
            _scan_columns(x + start, out + start, end - begin, width, count, sums, wide, writes != 0)
        for at in range(0 if writes else count):
            of_parts[split * width + at] = sums[at]


@intrinsic
def _as_totals(_: Any, pointer: Any, terms: Any) -> Any:
    """A vector in the type that `pointer` points to: its own, or a wider float."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return arguments[1] if arguments[1].type == kind else builder.fpext(arguments[1], kind)

    return Vector(pointer.dtype)(pointer, terms), generate


@intrinsic
def _scanned(_: Any, terms: Any) -> Any:
    """The running totals of a vector.

    In Sklansky's scan each upper half gets the lower half's last total, so that rounding cannot make a total fall.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, totals = arguments[0].type, arguments[0]
        add = builder.add if isinstance(kind.element, ir.IntType) else builder.fadd
        for half in (2**step for step in range(LANES.bit_length() - 1)):
            places = [at - at % half - 1 if at & half else LANES for at in range(LANES)]
            picked = ir.VectorType(ir.IntType(32), LANES)(places)
            totals = add(totals, builder.shuffle_vector(totals, kind(None), picked))
        return totals

    return terms(terms), generate


@inline
def _scan_row(
    x: Pointer[Any], out: Pointer[Any], n: int, carry: Any, sums: Pointer[Any], wide: Pointer[Any], writes: bool
) -> Any:
    """The totals of a tile pass through `sums`, so that rounding them is a loop that vectorises."""
    is_integer = like(sums, 0.5) == 0  # an integer's addition takes one cycle, which a scan in SIMD cannot beat
    total, whole = like(sums, 0), 0 if is_integer else n - n % LANES
    for begin in range(0, whole, _TILE):
        count, results = min(whole - begin, _TILE), out + begin
        for at in range(0, count, LANES):
            totals = _scanned(_as_totals(sums, widened(load(x + (begin + at))))) + total
            store(sums + at, totals)
            total = lane(totals, LANES - 1)
        for at in range(count if writes else 0):
            results[at] = rounded(out, like(wide, carry + sums[at]))
    for at in range(whole, n):
        total += widened(x[at])
        if writes:
            out[at] = rounded(out, like(wide, carry + total))
    return total


@jit
def _scan_short_rows(
    x: Pointer[Any], out: Pointer[Any], rows: int, n: int, sums: Pointer[Any], wide: Pointer[Any]
) -> None:
    """With a constant length, LLVM shuffles a row into each lane."""
    if n == 2:
        _scan_unrolled(x, out, rows, 2, sums, wide)
    elif n == 3:
        _scan_unrolled(x, out, rows, 3, sums, wide)
    elif n == 4:
        _scan_unrolled(x, out, rows, 4, sums, wide)
    elif itemsize(x) == 8:  # nothing is widened or rounded
        _scan_unrolled(x, out, rows, n, sums, wide)
    else:
        _scan_in_tiles(x, out, rows, n, sums, wide)


@inline
def _scan_unrolled(
    x: Pointer[Any], out: Pointer[Any], rows: int, n: int, sums: Pointer[Any], wide: Pointer[Any]
) -> None:
    """The bound on the inner loop has the compiler unroll it in full, with no set-up for each row."""
    for row in range(rows):
        total, terms, results = like(sums, 0), x + row * n, out + row * n
        for at in range(_LONGEST_UNROLLED):
            if at == n:
                break
            total += widened(terms[at])
            results[at] = rounded(out, like(wide, total))


@inline
def _scan_in_tiles(
    x: Pointer[Any], out: Pointer[Any], rows: int, n: int, sums: Pointer[Any], wide: Pointer[Any]
) -> None:
    """Whole rows are widened, and later rounded, by loops that vectorise."""
    for begin in range(0, rows * n, _TILE // n * n):
        count, terms, results, first = min(_TILE // n * n, rows * n - begin), x + begin, out + begin, 0
        for at in range(count):
            sums[at] = widened(terms[at])
        while first < count:
            total, row = like(sums, 0), sums + first
            for at in range(_LONGEST_UNROLLED):
                if at == n:
                    break
                total += row[at]
                row[at] = total
            first += n
        for at in range(count):
            results[at] = rounded(out, like(wide, sums[at]))


@jit
def _scan_few_columns(
    x: Pointer[Any], out: Pointer[Any], lines: int, width: int, sums: Pointer[Any], wide: Pointer[Any], writes: bool
) -> None:
    """A tile of whole lines at a time, so that rounding their totals is a loop that vectorises."""
    totals, together = sums + 2 * _TILE, (_TILE - LANES) // width * width
    for begin in range(0, lines * width, together):
        count, terms, results = min(together, lines * width - begin), x + begin, out + begin
        if width == 2:
            _scan_pairs(terms, count, sums, totals)
        else:
            _scan_lines(terms, count, width, sums, totals, writes)
        for at in range(count if writes else 0):
            results[at] = rounded(out, like(wide, totals[at]))


@inline
def _scan_pairs(x: Pointer[Any], count: int, sums: Pointer[Any], totals: Pointer[Any]) -> None:
    for at in range(count):
        totals[at] = widened(x[at])
    left, right, left_carry, right_carry = sums[0], sums[1], sums[_TILE], sums[_TILE + 1]
    for line in range(count // 2):
        pair = totals + 2 * line
        left, right = left + pair[0], right + pair[1]
        pair[0], pair[1] = left_carry + left, right_carry + right
    sums[0], sums[1] = left, right


@inline
def _scan_lines(
    x: Pointer[Any], count: int, width: int, sums: Pointer[Any], totals: Pointer[Any], writes: bool
) -> None:
    """A line is one vector, which is stored over the unused lanes of the one before."""
    total, carries, at = load(sums), load(sums + _TILE), 0
    while at < count:
        total = total + _as_totals(sums, widened(load_first(x + at, width)))
        if writes:
            store(totals + at, carries + total)
        at += width
    store(sums, total)


@jit
def _scan_columns(
    x: Pointer[Any],
    out: Pointer[Any],
    lines: int,
    width: int,
    count: int,
    sums: Pointer[Any],
    wide: Pointer[Any],
    writes: bool,
) -> None:
    """The carries lie a tile after the sums."""
    for line in range(lines):
        terms, results = x + line * width, out + line * width
        if writes:
            for at in range(count):
                sums[at] = total = sums[at] + widened(terms[at])
                results[at] = rounded(out, like(wide, sums[_TILE + at] + total))
        else:
            for at in range(count):
                sums[at] += widened(terms[at])
