"""A [[grid]] section: every combination of the settings that it lists."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, InvalidSizes, whole_number
from bakeoff.harness.ops import MAX_ELEMENTS, Signature
from bakeoff.harness.runs.specs.choices import choices, is_axes, pop_option, singular

Keys = dict[str, Any]


def size(table: Keys, op: Signature) -> int:
    """The number of combinations, found without listing them."""
    return math.prod(map(len, _lists(table, op).values()))


def expand(table: Keys, op: Signature, folder: Path, overrides: Keys) -> Iterator[Keys]:
    table = dict(table)
    max_elements = whole_number("max_elements", pop_option(table, "max_elements", MAX_ELEMENTS, op))
    skip_invalid = pop_option(table, "skip_invalid", False, op)
    if not isinstance(skip_invalid, bool):
        raise InvalidArgument(f"skip_invalid must be true or false, not {skip_invalid!r}")
    lists = _lists(table, op)
    for combination in itertools.product(*lists.values()):
        keys = _with_shape(dict(zip(lists, combination, strict=True)), op)
        try:
            if op.case(keys | overrides, folder).elements <= max_elements:
                yield keys
        except InvalidSizes as error:
            if not skip_invalid:
                raise InvalidSizes(f"{error}; skip_invalid = true leaves such combinations out") from None


def _lists(table: Keys, op: Signature) -> dict[str, list[Any]]:
    known = (*op.keys, *(("rows", op.dim.length) if op.dim else ()), "max_elements", "skip_invalid")
    return {key: choices(key, value, of_axes=is_axes(key, op)) for key, value in singular(table, known).items()}


def _with_shape(keys: Keys, op: Signature) -> Keys:
    """The length of a dim and a number of rows stand for a shape of two axes."""
    if op.dim and keys.keys() & {"rows", op.dim.length}:
        if "shape" in keys or op.dim.length not in keys:
            raise InvalidArgument(f"a grid needs either shape, or {op.dim.length} with optional rows")
        shape = [keys.pop("rows", 1), keys.pop(op.dim.length)]
        keys["shape"] = shape[::-1] if keys.get("dim") in (0, -2) else shape
    return keys
