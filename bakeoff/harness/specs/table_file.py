"""CSV specs, as a spreadsheet or a person saves them: a header, then one case a row."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bakeoff.harness.core import InvalidArgument, Signature
from bakeoff.harness.core.errors import located, nearest, unknown
from bakeoff.harness.core.named import NamedSignature
from bakeoff.harness.core.signature import find_op
from bakeoff.harness.specs.cells import read_cell
from bakeoff.harness.specs.spelling import is_by_tensor, keys_of, respelt

_DELIMITERS = ",;\t"

Row = dict[str, Any]
Numbered = list[tuple[int, list[str]]]


def read_rows(text: str, ops: Mapping[str, Signature]) -> Iterator[tuple[str, Row]]:
    """Each case's place and its keys. Columns that are no keys are notes, and an empty cell is a default."""
    delimiter, header, rows = _below_header(text, ops)
    lowered = [name.lower() for name in header]
    rows = [(number, cells) for number, cells in rows if any(cells) and not cells[0].startswith("#")]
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

    for number, cells in rows:
        op, place = row_ops[number], f"row {number}"
        with located(place):
            if any(cells[len(header) :]):
                raise InvalidArgument("has more cells than the header; quote a cell that holds a comma")
            own = columns[op.name if op else ""]
            taken = (at for at in sorted(in_use) if at < len(cells) and cells[at])
            row = {own[at]: read_cell(own[at], cells[at], op, delimiter) for at in taken}
        yield place, row | ({"op": op.name} if op else {})


def _keys(op: Signature | None, ops: Mapping[str, Signature]) -> set[str]:
    """The ops along a dim share their columns, so a k in a row of sum is refused and not taken for a note."""
    if isinstance(op, NamedSignature):
        return set(keys_of(op))
    return {key for other in ops.values() if not isinstance(other, NamedSignature) for key in keys_of(other)}


def _column(written: str, header: list[str], keys: Collection[str], every_key: Collection[str]) -> str:
    """In any letter case, unless one op's n stands next to another's N."""
    key = respelt(written, keys)
    return written if key in header and written in every_key else key


def _refuse_bad_columns(header: list[str], keys: Collection[str], in_use: Collection[int]) -> None:
    missing = {key for key in keys if key not in header}
    for at, name in enumerate(header):
        if name in keys and header.count(name) > 1:
            raise InvalidArgument(f"the header has the column {name!r} twice")
        if at in in_use:
            continue
        if "." in name and is_by_tensor(name) and "shape" not in keys:
            raise unknown("column", name, [key for key in keys if "." in key])
        if meant := nearest(name, [key for key in missing if "." not in key], cutoff=0.78):
            raise InvalidArgument(f"unknown column {name!r}; did you mean {meant!r}? If it is a note, rename it")


def _below_header(text: str, ops: Mapping[str, Signature]) -> tuple[str, list[str], Numbered]:
    """The delimiter, the header and the rows.

    The header is the first row that has `shape` and another column, or `op` and a key of an op with named sizes.
    """
    named = {key.lower() for op in ops.values() if isinstance(op, NamedSignature) for key in keys_of(op)} - {"op"}
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(number, _cells(row, delimiter)) for number, row in enumerate(reader, start=1)]
        except csv.Error as error:
            raise InvalidArgument(f"line {reader.line_num}: is not valid CSV: {error}") from None
        for number, cells in rows:
            names = [cell.lower() for cell in cells if cell]
            if ("shape" in names and len(names) > 1) or ("op" in names and not named.isdisjoint(names)):
                return delimiter, cells, rows[number:]
    raise InvalidArgument(
        "has no header; it needs a row such as op,shape,dim,k,dtype, or op and the sizes of an op from a --plugin"
    )


def _cells(row: list[str], delimiter: str) -> list[str]:
    """A shape such as [39, 222075] that was typed without quotes is put together again."""
    cells: list[str] = []
    for cell in row:
        if cells and re.fullmatch(r"(torch\.size\()?[\[(][0-9, ;\t]*", cells[-1], re.IGNORECASE):
            cells[-1] += delimiter + cell.strip()
        else:
            cells.append(cell.strip())
    return cells
