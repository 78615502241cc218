"""Tables as aligned text or as Markdown. Lines are never wrapped or cut, so they survive a pipe."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A spreadsheet takes a cell that starts with one of these for a formula, even after spaces.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def spreadsheet_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Table:
    """Columns outside `left` hold numbers, and are aligned right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Collection[int]

    def with_columns(self, position: int, columns: Mapping[str, Sequence[str]]) -> "Table":
        """With columns that are aligned right put in before `position`."""
        header = [*self.header[:position], *columns, *self.header[position:]]
        rows = [
            [*row[:position], *added, *row[position:]] for row, *added in zip(self.rows, *columns.values(), strict=True)
        ]
        return Table(header, rows, {at + len(columns) * (at >= position) for at in self.left})


@dataclass(frozen=True)
class Style:
    markdown: bool = False

    def text(self, text: str) -> str:
        """Users' text stays text: no terminal escapes, and no Markdown or HTML."""
        text = _CONTROL.sub(" ", text)
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text) if self.markdown else text

    def heading(self, text: str) -> str:
        return f"## {self.text(text)}" if self.markdown else self.text(text)

    def table(self, table: Table) -> str:
        header, rows, left = table.header, table.rows, table.left
        cells = [[self.text(cell) for cell in row] for row in (header, *rows)]
        if self.markdown:
            cells.insert(1, ["---" if at in left else "---:" for at in range(len(header))])
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rule = ["-" * width for width in widths]
        if len(header) - 1 in left:
            rule[-1] = "-" * len(header[-1])
        cells.insert(1, rule)
        pads = [str.ljust if at in left else str.rjust for at in range(len(header))]
        return "\n".join(
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
            for row in cells
        )
