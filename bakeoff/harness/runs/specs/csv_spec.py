"""CSV specs, as a spreadsheet or a person saves them: a header, then one case a row."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from bakeoff.harness.common import InvalidArgument, located, nearest, unknown
from bakeoff.harness.ops import Signature
from bakeoff.harness.ops.signature import find_op
from bakeoff.harness.runs.specs.cells import read_cell
from bakeoff.harness.runs.specs.choices import MAX_CASES
from bakeoff.harness.runs.specs.csv_rows import UnclosedQuote, raw_rows, refuse_hidden_rows, tidy_cells
from bakeoff.harness.runs.specs.spelling import is_by_tensor, keys_of, respelt

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS, _MOST_LISTED = 10_000, 8
# What a spreadsheet shows for a formula that failed or a number that does not fit, and a row's number.
_NO_COMMENT = re.compile(r"#([A-Z][A-Z_/0]*[!?]|N/[AV]|#{2,}|[0-9]+)")

Row = dict[str, Any]
Numbered = list[tuple[int, list[str]]]


def read_rows(text: str, ops: Mapping[str, Signature], warn: Callable[[str], None]) -> Iterator[tuple[str, Row]]:
    """Each case's place and its keys. Columns that are no keys are notes, and an empty cell is a default."""
    delimiter, header, rows = _below_header(text, ops)
    lowered = [name.lower() for name in header]
    leads_with_key = lowered[0] in {key.lower() for op in ops.values() for key in keys_of(op)}
    comments = {number: any(cells[1:]) for number, cells in rows if _is_comment(cells, leads_with_key)}
    rows = [(number, cells) for number, cells in rows if any(cells) and number not in comments]
    rows = [(number, cells) for number, cells in rows if [cell.lower() for cell in cells] != lowered]
    row_ops = {}
    for number, cells in rows:
        with located(f"row {number}"):
            name = dict(zip(lowered, cells, strict=False)).get("op")
            row_ops[number] = find_op(name.lower() if name not in ops else name, ops) if name else None

    keys = {name: _keys(op, ops) for name, op in {op.name if op else "": op for op in row_ops.values()}.items()}
    every_key = {key for known in keys.values() for key in known}
    columns = {name: [_column(written, header, known, every_key) for written in header] for name, known in keys.items()}
    in_use = {at for name, own in columns.items() for at, column in enumerate(own) if column in keys[name]}
    for name, own in columns.items():
        _refuse_bad_columns(own, keys[name], in_use)
    unused = (at for at in range(len(header)) if at not in in_use)
    filled = (at for at in unused if header[at] or any(any(cells[at : at + 1]) for _, cells in rows))
    if rows and (ignored := [repr(header[at]) if header[at] else f"column {at + 1}" for at in filled]):
        known = ", ".join(sorted(key for key in every_key if "." not in key))
        warn(f"ignored columns: {', '.join(ignored)}. The keys are {known}")
    if left_out := [str(number) for number, has_cells in comments.items() if has_cells]:
        more = f" and {len(left_out) - _MOST_LISTED} more" if len(left_out) > _MOST_LISTED else ""
        warn(f"rows left out as comments, since they start with #: {', '.join(left_out[:_MOST_LISTED])}{more}")

    for number, cells in rows:
        op, place = row_ops[number], f"row {number}"
        with located(place):
            if any(cells[len(header) :]):
                raise InvalidArgument("has more cells than the header; quote a cell that holds a comma")
            own = columns[op.name if op else ""]
            taken = (at for at in sorted(in_use) if at < len(cells) and cells[at])
            row = {own[at]: read_cell(own[at], cells[at], op, delimiter) for at in taken}
        yield place, row | ({"op": op.name} if op else {})


def _is_comment(cells: list[str], leads_with_key: bool) -> bool:
    """In a column of notes, `#7` or `#big` is a note. Before a key's value, `#` switches the row off."""
    first = cells[0] if cells else ""
    if not first.startswith("#"):
        return False
    if not any(cells[1:]):
        return not (leads_with_key and first.endswith(("!", "?", "N/A")) and _NO_COMMENT.fullmatch(first))
    return not _NO_COMMENT.fullmatch(first) and (leads_with_key or first.startswith("# "))


def _keys(op: Signature | None, ops: Mapping[str, Signature]) -> set[str]:
    return {key for one in ([op] if op else ops.values()) for key in keys_of(one)}


def _column(written: str, header: list[str], keys: Collection[str], every_key: Collection[str]) -> str:
    """The key that a heading names. Letter case does not matter, unless one op has an n and another an N."""
    key = respelt(written, keys)
    return written if key in header and written in every_key else key


def _refuse_bad_columns(header: list[str], keys: Collection[str], in_use: Collection[int]) -> None:
    missing = {key for key in keys if key not in header}
    for at, name in enumerate(header):
        if name in keys and header.count(name) > 1:
            raise InvalidArgument(f"the header has the column {name!r} twice")
        if at in in_use:
            continue
        if "." in name and is_by_tensor(name):
            raise unknown("column", name, [key for key in keys if "." in key])
        if meant := nearest(name, [key for key in missing if "." not in key], cutoff=0.78):
            raise InvalidArgument(f"unknown column {name!r}; did you mean {meant!r}? If it is a note, rename it")


def _below_header(text: str, ops: Mapping[str, Signature]) -> tuple[str, list[str], Numbered]:
    """The delimiter, the header and the rows.

    The header is the first row that has `shape` and another column, or `op` and another key.
    """
    keys = {key.lower() for key in _keys(None, ops)} - {"op"}
    unclosed = None
    for delimiter in _DELIMITERS:
        rows = raw_rows(text, delimiter)
        try:
            for number, row in itertools.islice(rows, _MOST_TITLE_ROWS):
                names = [cell.lower() for cell in tidy_cells(row, delimiter) if cell]
                if ("shape" in names and len(names) > 1) or ("op" in names and not keys.isdisjoint(names)):
                    header = [(number, row)]
                    break
            else:
                continue
        except UnclosedQuote as error:  # perhaps only under this delimiter
            unclosed = unclosed or error
            continue
        numbered = []
        for number, row in header + _up_to_the_limit(rows, header[0][1]):
            with located(f"row {number}"):
                refuse_hidden_rows(row, delimiter, ops)
            numbered.append((number, tidy_cells(row, delimiter)))
        return delimiter, numbered[0][1], numbered[1:]
    raise unclosed or InvalidArgument(
        "has no header; it needs a row such as op,shape,dim,k,dtype, or op and the sizes of an op from a --plugin"
    )


def _up_to_the_limit(rows: Iterator[tuple[int, list[str]]], header: list[str]) -> Numbered:
    """A file with too many cases is refused before any cell is read."""
    kept, cases = [], 0
    for number, row in rows:
        if any(row):
            kept.append((number, row))
            cases += row != header and not _is_comment(row, leads_with_key=False)
        if cases > MAX_CASES:
            raise InvalidArgument(f"holds more than {MAX_CASES:,} cases, which is the limit")
    return kept
