"""A fingerprint of the code behind a variant, so that times of different code are never mixed."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class SourceFiles:
    """Code that is not Python. A module that holds one at top level has its text in its hash."""

    def texts(self) -> Iterable[str]:
        raise NotImplementedError


def source_hash(function: Callable[..., Any], sources: Iterable[Path], *, salt: str) -> str:
    """Covers the function's module, the project's modules that it imports, their CUDA files and `sources`.

    Only contents count, so the same code has the same hash in any folder.
    """
    function = inspect.unwrap(getattr(function, "func", function))
    home = sys.modules.get(getattr(function, "__module__", None) or "")
    parts = {_digest(path.read_bytes()) for path in sources}
    if home is not None and _is_python(home):
        parts.update(digest for module in _closure(home) for digest in _digests(module))
    return _digest("\n".join([salt, *sorted(parts)]).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _is_python(module: ModuleType) -> bool:
    return str(getattr(module, "__file__", "")).endswith(".py")


@cache
def _source(module: ModuleType) -> bytes:
    return Path(str(module.__file__)).read_bytes()


@cache
def _digests(module: ModuleType) -> list[str]:
    held = [value for value in vars(module).values() if issubclass(type(value), SourceFiles)]
    return [_digest(_source(module)), *(_digest(text.encode()) for files in held for text in files.texts())]


@cache
def _closure(home: ModuleType) -> set[ModuleType]:
    found, pending = {home}, [home]
    while pending:
        for module in _imports(pending.pop()):
            if module not in found and _is_python(module) and _same_project(module, home):
                found.add(module)
                pending.append(module)
    return found


def _same_project(module: ModuleType, home: ModuleType) -> bool:
    name = module.__name__
    if name == "bakeoff" or name.startswith("bakeoff.harness"):
        return False
    if name.partition(".")[0] in ("bakeoff", home.__name__.partition(".")[0]):
        return True
    path = Path(str(module.__file__))
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, _LIBRARY_FOLDERS))


@cache
def _imports(module: ModuleType) -> list[ModuleType]:
    return [sys.modules[name] for name in _imported_names(module) if name in sys.modules]


def _imported_names(module: ModuleType) -> Iterator[str]:
    for node in ast.walk(ast.parse(_source(module))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in sys.modules else base
