"""Tables as aligned text or as Markdown. Given a width, text is wrapped to it, and never cut."""

import itertools
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A spreadsheet takes a cell that starts with one of these for a formula, even after spaces.
_FORMULA = re.compile(r"\s*[=+\-@]")


# A column of words is wrapped to no less than this.
_NARROWEST = 16


def terminal_width() -> int:
    return max(shutil.get_terminal_size((120, 24)).columns, 40)


def change_text(ratio: float) -> str:
    """A percentage, or from a factor of two either way a multiple."""
    if 0.5 < ratio < 2:
        return f"{ratio - 1:+.1%}"
    factor = max(ratio, 1 / ratio)
    digits = f"{factor:,.0f}" if factor >= 9.95 else f"{factor:.1f}"
    return f"{digits}x {'slower' if ratio > 1 else 'faster'}"


def spreadsheet_text(cell: object) -> object:
    """Users' text stays text: no formula, and no escape for a terminal that prints the file."""
    if not isinstance(cell, str):
        return cell
    text = _CONTROL.sub(" ", cell)
    return f"'{text}" if _FORMULA.match(text) else text


@dataclass(frozen=True)
class TextTable:
    """Columns outside `left` are numbers, aligned right. Where room is short, the `optional` ones go in turn."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Collection[int]
    optional: Sequence[str] = ()

    def without(self, names: Collection[str]) -> "TextTable":
        kept = [at for at, name in enumerate(self.header) if name not in names]
        header, *rows = ([row[at] for at in kept] for row in (self.header, *self.rows))
        return TextTable(header, rows, {new for new, at in enumerate(kept) if at in self.left}, self.optional)

    def with_columns(self, position: int, columns: Mapping[str, Sequence[str]]) -> "TextTable":
        """The table with more columns, aligned right, inserted before `position`."""
        header = [*self.header[:position], *columns, *self.header[position:]]
        rows = [
            [*row[:position], *added, *row[position:]] for row, *added in zip(self.rows, *columns.values(), strict=True)
        ]
        return TextTable(header, rows, {at + len(columns) * (at >= position) for at in self.left}, self.optional)


@dataclass(frozen=True)
class Style:
    markdown: bool = False
    width: int | None = None

    def text(self, text: str) -> str:
        """Users' text stays text: no terminal escapes, and no Markdown or HTML."""
        text = _CONTROL.sub(" ", text)
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text) if self.markdown else text

    def paragraph(self, text: str) -> str:
        return "\n".join(_wrapped(self.text(text), self.width)) if self.width else self.text(text)

    def heading(self, text: str) -> str:
        return f"## {self.text(text)}" if self.markdown else self.paragraph(text)

    def table(self, table: TextTable) -> str:
        if self.width:
            table, widths = _fitted(table, self.width)
        header, left = table.header, table.left
        cells = [[self.text(cell) for cell in row] for row in (header, *table.rows)]
        if self.markdown:
            cells.insert(1, ["---" if at in left else "---:" for at in range(len(header))])
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)
        if not self.width:
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rule = ["-" * width for width in widths]
        if len(header) - 1 in left:
            rule[-1] = rule[-1][: len(header[-1])]
        cells.insert(1, rule)
        pads = [str.ljust if at in left else str.rjust for at in range(len(header))]
        lines = (line for row in cells for line in itertools.zip_longest(*map(_wrapped, row, widths), fillvalue=""))
        return "\n".join(
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)).rstrip()
            for line in lines
        )


def speaker(is_heard: bool) -> Callable[[str], None]:
    """A function that prints a line on standard error."""
    return (lambda line: print(Style().text(line), file=sys.stderr, flush=True)) if is_heard else lambda line: None


def _wrapped(text: str, width: int) -> list[str]:
    """A variant's name breaks after a comma or a bracket."""
    if len(text) <= width:
        return [text]
    marked = re.sub(r"[,\[](?=[A-Za-z_])", "\\g<0>\0 ", text)
    lines = [""]
    for word in marked.split(" "):
        joint = "" if not lines[-1] or lines[-1].endswith("\0") else " "
        if len((lines[-1] + joint + word).replace("\0", "")) <= width:
            lines[-1] += joint + word
        else:
            pieces = textwrap.wrap(word.replace("\0", ""), width) or [""]
            lines += [*pieces[:-1], pieces[-1] + "\0" * word.endswith("\0")]
    return [line.replace("\0", "") for line in lines if line]


def _fitted(table: TextTable, width: int) -> tuple[TextTable, list[int]]:
    """Fit the table to the width.

    Optional columns are dropped while the words in the others would be squeezed, and then the widest columns are
    wrapped.
    """
    optional = iter(table.optional)
    while True:
        columns = list(zip(table.header, *table.rows, strict=True))
        # A heading of several words may take two lines.
        widths = [max(map(len, [*column[1:], *column[0].split(" ", 1)])) for column in columns]
        room = width - 2 * (len(widths) - 1)
        comfortable = sum(min(own, 2 * _NARROWEST) if at in table.left else own for at, own in enumerate(widths))
        if comfortable <= room or (name := next(optional, None)) is None:
            break
        table = table.without([name])
    wanted = [max(map(len, column)) for column in columns]
    widths = wanted if sum(wanted) <= room else widths
    while sum(widths) > room and widths[widest := max(table.left, key=widths.__getitem__, default=0)] > _NARROWEST // 2:
        widths[widest] -= 1
    return table, widths
