"""Reading and writing the user's small files, with a message for whatever goes wrong."""

import os
import tomllib
from pathlib import Path
from typing import Any

import bakeoff
from bakeoff.harness.common.errors import InvalidArgument

# The folder of the package `bakeoff`.
PACKAGE = Path(bakeoff.__file__).parent

_MOST_LEVELS, _MOST_DIGITS = 32, 100
_TOO_DEEP = f"nests arrays or tables more than {_MOST_LEVELS} deep"
_TOO_LONG = f"holds an integer of more than {_MOST_DIGITS} digits"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidArgument("is not UTF-8 text; save it as UTF-8") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Whatever it returns can be walked by recursion, and printed in a message."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidArgument(f"is not valid TOML: {error}") from None
    except RecursionError:
        raise InvalidArgument(_TOO_DEEP) from None
    except ValueError:  # Python's limit on the digits of an integer
        raise InvalidArgument(_TOO_LONG) from None
    level: list[Any] = [document]
    for _ in range(_MOST_LEVELS):
        if any(isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS for value in level):
            raise InvalidArgument(_TOO_LONG)
        nests = [
            value.values() if isinstance(value, dict) else value for value in level if isinstance(value, dict | list)
        ]
        if not (level := [value for nest in nests for value in nest]):
            return document
    raise InvalidArgument(_TOO_DEEP)


def make_folder(path: Path | None) -> None:
    try:
        if path is not None:
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidArgument(f"{path}: cannot be made a folder: {error.strerror}") from None


def write_whole(path: Path, text: str) -> None:
    """A write that fails, as on a full disk, leaves an earlier file as it was."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, "utf-8")
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            partial.write_text(text, "utf-8")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidArgument(f"{path}: cannot be written: {error.strerror}") from None
