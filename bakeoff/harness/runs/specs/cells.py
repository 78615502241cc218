"""The value that one cell of a CSV spec stands for, however a spreadsheet wrote it."""

import re
from decimal import Decimal

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.ops import Signature
from bakeoff.harness.runs.specs.choices import is_axes
from bakeoff.harness.runs.specs.spelling import as_choice, is_by_tensor

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WHOLE = re.compile(r"[+-]?[0-9]{1,18}(\.0{1,2})?(e\+?[0-9]{1,2})?")
_GROUPED = re.compile(r"[0-9]{1,3}([,.\s'\u2019][0-9]{3})+")
_BRACKETED = re.compile(r"(?:torch\.size\()?[\[(](.*?)[\])]\)?")
_DECIMAL = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,3})?")
_THOUSANDS = re.compile(r"([+-]?[1-9][0-9]{0,2}([,.\s'\u2019])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")


def read_cell(key: str, cell: str, op: Signature | None, delimiter: str) -> object:
    """A cell that is no number or flag stays text, for the op to accept or refuse."""
    arg = next((arg for arg in op.args if arg.name == key), None) if op else None
    if is_by_tensor(key):
        return cell  # a file's name keeps its letter case
    if arg and (word := as_choice(arg, cell)) is not None:
        return word
    text, kinds = cell.lower().replace("\u2212", "-"), set(map(type, arg.choices if arg else ()))
    if bool in kinds:
        return _FLAGS.get(text, text)
    if float in kinds:
        return _real(key, text, delimiter)
    if op and is_axes(key, op):
        return _axes(key, text)
    return _whole(key, re.sub(r"[.,]0{1,2}$", "", text) if key != "op" else text)


def _axes(key: str, cell: str) -> list[object]:
    bracketed = _BRACKETED.fullmatch(cell)
    sizes = re.split(r"[,;\t]", bracketed[1].rstrip(", ")) if bracketed else re.split(r"[x×*]", cell)  # noqa: RUF001
    if not bracketed and len(sizes) == 1 and "," in cell:
        raise InvalidArgument(f"{key} {cell!r} may be one size or several; write it as 39x222075 or [39, 222075]")
    return [] if sizes == [""] else [_whole(key, size.strip()) for size in sizes]


def _whole(key: str, cell: str) -> object:
    if _WHOLE.fullmatch(cell):
        return int(Decimal(cell))
    if _GROUPED.fullmatch(cell):
        if re.fullmatch(r"[0-9]+[,.]000", cell):
            raise InvalidArgument(f"{key} {cell!r} may have decimals or thousands; write it with digits alone")
        return int(re.sub(r"\D", "", cell))
    return cell


def _real(key: str, cell: str, delimiter: str) -> object:
    """Where commas separate the cells, a point is decimal. Elsewhere 1.500 may be fifteen hundred."""
    grouped = _THOUSANDS.fullmatch(cell)
    if grouped and _DECIMAL.fullmatch(cell):
        if "," in cell or delimiter != ",":
            raise InvalidArgument(f"{key} {cell!r} may have decimals or thousands; write it as in 1.5 or 1500")
    elif grouped:
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    return float(cell.replace(",", ".")) if _DECIMAL.fullmatch(cell) else cell
