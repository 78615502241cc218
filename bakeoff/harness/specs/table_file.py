"""CSV specs, as a spreadsheet or a person saves them: a header, then one case a row."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any

from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.core.errors import nearest

_DELIMITERS = ",;\t"
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_WHOLE = re.compile(r"[+-]?[0-9]{1,18}(\.0{1,2})?(e\+?[0-9]{1,2})?")
_GROUPED = re.compile(r"[0-9]{1,3}([,.\s'\u2019][0-9]{3})+")
_BRACKETED = re.compile(r"(?:torch\.size\()?[\[(](.*?)[\])]\)?")

Row = dict[str, Any]


def read_rows(text: str, keys: Collection[str], flags: Collection[str]) -> Iterator[tuple[str, Row]]:
    """Each case's place and its keys. Columns other than `keys` are notes, and an empty cell is a default."""
    header, rows = _below_header(text)
    for name in header:
        if name in keys and header.count(name) > 1:
            raise InvalidArgument(f"the header has the column {name!r} twice")
        if name not in keys and (meant := nearest(name, set(keys) - set(header), cutoff=0.78)):
            raise InvalidArgument(f"unknown column {name!r}; did you mean {meant!r}? If it is a note, rename it")
    for number, cells in rows:
        if not any(cells) or cells[0].startswith("#") or cells == header:
            continue
        if any(cells[len(header) :]):
            raise InvalidArgument(f"row {number}: has more cells than the header; quote a cell that holds a comma")
        try:
            written = zip(header, cells, strict=False)
            yield (
                f"row {number}",
                {key: _value(key, cell, key in flags) for key, cell in written if key in keys and cell},
            )
        except InvalidArgument as error:
            raise InvalidArgument(f"row {number}: {error}") from None


def _below_header(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first row with a `shape` column. That also tells the delimiter."""
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(number, _cells(row, delimiter)) for number, row in enumerate(reader, start=1)]
        except csv.Error as error:
            raise InvalidArgument(f"line {reader.line_num}: is not valid CSV: {error}") from None
        for number, cells in rows:
            if "shape" in cells and any(cells[: cells.index("shape")] + cells[cells.index("shape") + 1 :]):
                return cells, rows[number:]
    raise InvalidArgument("has no header; it needs a row such as op,shape,dim,k,dtype")


def _cells(row: list[str], delimiter: str) -> list[str]:
    """In lower case. A shape such as [39, 222075] that was typed without quotes is put together again."""
    cells: list[str] = []
    for cell in row:
        if cells and re.fullmatch(r"(torch\.size\()?[\[(][0-9, ;\t]*", cells[-1]):
            cells[-1] += delimiter + cell.strip().lower()
        else:
            cells.append(cell.strip().lower())
    return cells


def _value(key: str, cell: str, is_flag: bool) -> object:
    if is_flag:
        return (_FLAGS | {"1": True, "0": False}).get(cell, cell)
    if key == "shape":
        bracketed = _BRACKETED.fullmatch(cell)
        sizes = re.split(r"[,;\t]", bracketed[1].rstrip(", ")) if bracketed else re.split(r"[x×*]", cell)  # noqa: RUF001
        if not bracketed and len(sizes) == 1 and "," in cell:
            raise InvalidArgument(f"shape {cell!r} may be one size or several; write it as 39x222075 or [39, 222075]")
        return [_number(key, size.strip()) for size in sizes]
    return _number(key, cell)


def _number(key: str, cell: str) -> object:
    """A whole number if the cell is one, and else the cell."""
    if _WHOLE.fullmatch(cell):
        return int(Decimal(cell))
    if _GROUPED.fullmatch(cell):
        if re.fullmatch(r"[0-9]+[,.]000", cell):
            raise InvalidArgument(f"{key} {cell!r} may have decimals or thousands; write it with digits alone")
        return int(re.sub(r"\D", "", cell))
    return cell
