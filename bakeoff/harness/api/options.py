"""Validates the Python API's options as click does for the command line, and reads specs that are given in Python."""

import math
import os
from collections.abc import Mapping
from typing import Any

from bakeoff.harness.api.session import listed, op_name
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.runs.specs import parse_overrides

# A built-in name, a path, a dict with "op", or a list of these.
Spec = Any


def specs_of(spec: Spec) -> list[Any]:
    specs = [spec] if isinstance(spec, Mapping) else listed(spec)
    if not specs or not all(isinstance(one, str | os.PathLike | Mapping) for one in specs):
        raise InvalidArgument(f'a spec is a name, a path, or a list of dicts with "op"; not {spec!r}')
    return [{**one, "op": op_name(one.get("op"))} if isinstance(one, Mapping) else os.fspath(one) for one in specs]


def overrides_of(settings: Any) -> dict[str, Any]:
    """The overrides in {"sorted": False}, or in ["sorted=false"]."""
    return dict(settings) if isinstance(settings, Mapping) else parse_overrides(listed(settings))


def require_positive(**numbers: Any) -> None:
    for name, number in numbers.items():
        is_number = isinstance(number, int | float) and not isinstance(number, bool)
        if number is not None and not (is_number and 0 < number < math.inf):
            raise InvalidArgument(f"{name} must be a number above 0, not {number!r}")
