"""What grids and random sections share: keys that list several settings."""

from collections.abc import Collection
from typing import Any

from bakeoff.harness.core import InvalidArgument
from bakeoff.harness.core.errors import unknown

_PLURALS = {"shapes": "shape", "ranks": "rank", "dims": "dim", "dtypes": "dtype", "layouts": "layout"}


def singular(table: dict[str, Any], known: Collection[str] | None = None) -> dict[str, Any]:
    """The table with `dtypes` read as `dtype`, and so on. A key outside `known` is refused."""
    renamed = {}
    for written, value in table.items():
        key = _PLURALS.get(written, written)
        if known is not None and key not in known:
            raise unknown("key", written, known)
        if key in renamed:
            raise InvalidArgument(f"{key} and {key}s are one key; give it once")
        renamed[key] = value
    return renamed


def choices(key: str, value: object) -> list[Any]:
    """The settings that a key lists. One value is a list of one, and so is one shape."""
    if value == []:
        raise InvalidArgument(f"{key} lists nothing")
    if not isinstance(value, list) or (key == "shape" and all(isinstance(v, int | float) for v in value)):
        return [value]
    return value
