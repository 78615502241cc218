"""What grids and random sections share: keys that list several settings."""

import itertools
import math
from collections.abc import Collection
from typing import Any

from bakeoff.harness.common import InvalidArgument, unknown
from bakeoff.harness.ops import Signature
from bakeoff.harness.runs.specs.spelling import is_by_tensor

# At about 20 ms a variant, this many cases already take hours.
MAX_CASES = 200_000

_PLURALS = {"shapes": "shape", "ranks": "rank", "dims": "dim", "dtypes": "dtype", "layouts": "layout"}


def singular(table: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The table with `dtypes` read as `dtype`, and so on, unless the plural is itself `known`. Others are refused."""
    renamed = {}
    for written, value in table.items():
        key = written if written in known else _PLURALS.get(written, written)
        if key not in known and not is_by_tensor(key):
            raise unknown("key", written, known)
        if key in renamed:
            raise InvalidArgument(f"{key} and {key}s are one key; give it once")
        renamed[key] = value
    return renamed


def pop_option(table: dict[str, Any], key: str, default: object, op: Signature) -> Any:
    """Take out one of the section's own keys, unless the op has a size or an argument of that name."""
    return default if key in op.keys else table.pop(key, default)


def is_axes(key: str, op: Signature) -> bool:
    """Whether one value of this key is a list of lengths."""
    return key == "shape" or key in op.variadic


def choices(key: str, value: object, *, of_axes: bool = False) -> list[Any]:
    """The settings that a key lists. One value is a list of one, and so is one list of axes."""
    if value == [] and not of_axes:
        raise InvalidArgument(f"{key} lists nothing")
    is_one = not isinstance(value, list) or (of_axes and all(isinstance(v, int | float) for v in value))
    listed: Any = [value] if is_one else value
    return [one for entry in listed for one in _combinations(key, entry)] if is_by_tensor(key) else listed


def _combinations(key: str, entry: object) -> list[Any]:
    """A table by tensor may list several words for each."""
    if not isinstance(entry, dict):
        return [entry]
    words = [choices(f"{key}.{tensor}", value) for tensor, value in entry.items()]
    if math.prod(map(len, words)) > MAX_CASES:
        raise InvalidArgument(f"{key} has more than {MAX_CASES:,} combinations")
    return [dict(zip(entry, combination, strict=True)) for combination in itertools.product(*words)]
