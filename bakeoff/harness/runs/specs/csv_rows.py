"""Splits CSV text into rows of cells, so that no row is lost inside a quoted cell."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops.keys import plain_word

# A last line of our own. It comes back as a row only if every quote before it was closed.
_END = "end"
_OPEN_SHAPE = re.compile(r"(torch\.size\()?[\[(][0-9, ;\t]*", re.IGNORECASE)
_UNCLOSED = "a quote is never closed, which would hide the rest; close it, or write a quote as two inside quotes"


class UnclosedQuote(InvalidArgument):
    def __init__(self, row: int) -> None:
        super().__init__(f"row {row}: {_UNCLOSED}")


def raw_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its number. They are read only as they are asked for."""
    lines = itertools.chain(io.StringIO(text, newline=None), [_END])
    number, held = 0, None
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            if held is not None:
                yield number, held
            number, held = number + 1, row
    except csv.Error as error:
        if "field limit" in str(error) and '"' in text:
            raise UnclosedQuote(number + 1) from None
        raise InvalidArgument(f"row {number + 1}: is not valid CSV: {error}") from None
    if held != [_END]:
        raise UnclosedQuote(number)


def refuse_hidden_rows(cells: list[str], delimiter: str, ops: Collection[str]) -> None:
    """Two stray quotes make one cell of all the rows between them. A real note of several lines holds no case."""
    for line in (line for cell in cells for line in cell.split("\n")[1:]):
        words = {plain_word(word).strip('"').replace("-", "_") for word in line.split(delimiter)}
        if len(words) > 1 and not words.isdisjoint(map(plain_word, ops)):
            raise InvalidArgument(f"a quote is not closed on its line, and takes in the row {line[:60]!r}; close it")


def tidy_cells(row: list[str], delimiter: str) -> list[str]:
    """A shape such as [39, 222075] that was typed without quotes is put together again."""
    cells: list[str] = []
    for cell in row:
        if cells and _OPEN_SHAPE.fullmatch(cells[-1]):
            cells[-1] += delimiter + cell.strip()
        else:
            cells.append(cell.strip())
    return cells
