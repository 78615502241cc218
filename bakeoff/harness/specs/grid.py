"""A [[grid]] section: every combination of the settings that it lists."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from bakeoff.harness.core import InvalidArgument, Signature
from bakeoff.harness.core.errors import whole_number
from bakeoff.harness.core.signature import MAX_ELEMENTS
from bakeoff.harness.specs.choices import choices, singular


def size(table: dict[str, Any]) -> int:
    """The number of combinations, found without listing them."""
    return math.prod(len(choices(key, value)) for key, value in singular(table).items())


def expand(table: dict[str, Any], op: Signature) -> Iterator[dict[str, Any]]:
    table = singular(table, (*op.keys, "rows", "n", "max_elements", "skip_invalid"))
    max_elements = whole_number("max_elements", table.pop("max_elements", MAX_ELEMENTS))
    skip_invalid = table.pop("skip_invalid", False)
    if not isinstance(skip_invalid, bool):
        raise InvalidArgument(f"skip_invalid must be true or false, not {skip_invalid!r}")
    if ("shape" in table) == ("n" in table) or {"shape", "rows"} <= set(table):
        raise InvalidArgument("a grid needs either shape, or n with optional rows")

    counts = [arg for arg in op.args if arg.is_count]
    for settings in itertools.product(*(choices(key, value) for key, value in table.items())):
        keys = dict(zip(table, settings, strict=True))
        if "n" in keys:
            shape = [keys.pop("rows", 1), keys.pop("n")]
            keys["shape"] = shape[::-1] if keys.get("dim") in (0, -2) else shape
        # Counts are left out here, so that every other mistake is refused even with skip_invalid.
        case = op.case(keys | {arg.name: 0 for arg in counts})
        too_large = (
            isinstance(keys.get(arg.name), int | float) and keys[arg.name] > arg.most(case.n) for arg in counts
        )
        if case.elements <= max_elements and not (skip_invalid and any(too_large)):
            yield keys
