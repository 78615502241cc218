"""JSON files and their fields, with messages that name what is missing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bakeoff.harness.common import InvalidArgument, read_text

_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}
_REQUIRED: Any = object()


def read_object(path: Path) -> dict[str, Any]:
    return parse_object(read_text(path))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a JSON Lines file that are not blank, each with its number."""
    return ((number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip())


def parse_object(text: str) -> dict[str, Any]:
    try:
        data = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidArgument(f"is not JSON: {error}") from None
    if not isinstance(data, dict):
        raise InvalidArgument("is not a JSON object")
    return data


def field(data: Any, name: str, kind: type, default: Any = _REQUIRED) -> Any:
    """A null counts as missing."""
    if not isinstance(data, dict):
        raise InvalidArgument(f"{data!r:.40} must be an object with the field {name!r}")
    if (value := data.get(name)) is None:
        if default is _REQUIRED:
            raise InvalidArgument(f"the field {name!r} is missing")
        return default
    if type(value) is not kind:
        raise InvalidArgument(f"the field {name!r} must be {_KINDS[kind]}, not {value!r:.40}")
    return value


def strings(data: Any, name: str) -> list[str]:
    listed = field(data, name, list, [])
    if not all(isinstance(item, str) for item in listed):
        raise InvalidArgument(f"the field {name!r} must be a list of strings")
    return listed
