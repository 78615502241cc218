"""A fingerprint of the code behind a variant, so that times of different code are never mixed."""

import ast
import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from bakeoff.harness.common import PACKAGE
from bakeoff.harness.common.hashing.canonical import canonical_c, canonical_python
from bakeoff.harness.common.hashing.project_modules import (
    closure,
    imported_names,
    is_library,
    is_python,
    module_name_of,
    source_of,
    tree_of,
)

_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl")
LAUNCH = PACKAGE / "harness" / "launch"
# For each package that compiles and launches kernels, its files that a variant's time depends on.
_LAUNCHERS = {
    "cuda": ("driver.py", "library.py", "parameters.py", "program.py", "source.py"),
    "cpu": ("program.py", "threads.py", "threads.ll"),
    "plans": ("bindings.ll", "buffers.py", "launcher.ll", "plan.py", "planned.py", "steps.py", "structs.py"),
}
_CUDA_NAME = re.compile(r"bakeoff\.cuda\b")


class SourceFiles:
    """The code of some kernels. A module that holds one at top level has that code and its launcher in its hash."""

    launcher: ClassVar[str]

    def texts(self) -> Iterable[str]:
        """The C or CUDA source of each file."""
        return ()

    def paths(self) -> Iterable[Path]:
        """Where those files are."""
        return ()

    def python_files(self) -> Iterable[Path]:
        return ()


class Digests(NamedTuple):
    """The digests of one file."""

    behaviour: str
    content: str


def source_hash(
    function: Callable[..., Any] | None, sources: Iterable[Path], *, salt: str, params: Iterable[object] = ()
) -> str:
    """Covers the function's module, the project's modules that it imports, their CUDA files and launcher, `sources`,
    and the project's code among `params`.

    Comments, docstrings and formatting do not count, nor do the folder and the version of Python.
    """
    files = files_of(function, sources)
    for value in params:
        if (home := home_of(value)) and not is_library(home):
            files += files_of(value, ())
    return _combined(salt, {file.behaviour for file in files})


def content_hash(function: Callable[..., Any], sources: Iterable[Path], *, salt: str) -> str:
    """The hash that older runs and tables hold for this code, which covers the files' bytes."""
    return _combined(salt, {file.content for file in files_of(function, sources)})


@cache
def earlier_hashes() -> dict[str, list[str]]:
    """From the hash of a built-in variant to those that it had before edits that cannot change a time.

    After such an edit, rename the variant's key in this file, and add the old key to its list.
    """
    return json.loads((PACKAGE / "variants" / "earlier_hashes.json").read_bytes())


def files_of(function: object, sources: Iterable[Path]) -> list[Digests]:
    home = home_of(function)
    return [*map(_of_file, sources), *(file for module in (closure(home) if home else ()) for file in _digests(module))]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def behaviour_of(path: Path) -> str:
    return _of_file(path).behaviour


def _combined(salt: str, parts: set[str]) -> str:
    return digest("\n".join([salt, *sorted(parts)]).encode())


def home_of(function: Any) -> ModuleType | None:
    if isinstance(function, ModuleType):
        return function
    home = sys.modules.get(module_name_of(function))
    return home if home is not None and is_python(home) else None


@cache
def _digests(module: ModuleType) -> list[Digests]:
    held = [value for value in vars(module).values() if issubclass(type(value), SourceFiles)]
    files = [_of_python(tree_of(module), source_of(module))]
    files += [_of_c(text.encode()) for source in held for text in source.texts()]
    files += [_of_own_file(path) for source in held for path in source.python_files()]
    launchers = {source.launcher for source in held} or ({"cuda"} if _names_cuda(module) else set())
    if any(type(value).__module__ == "bakeoff.harness.launch.plans.planned" for value in vars(module).values()):
        launchers.add("plans")
    return files + [_of_own_file(LAUNCH / package / name) for package in launchers for name in _LAUNCHERS[package]]


def _names_cuda(module: ModuleType) -> bool:
    if any(_CUDA_NAME.match(name) for name, _ in imported_names(module)):
        return True
    nodes = ast.walk(tree_of(module)) if b"cuda" in source_of(module) else ()
    return any(isinstance(n, ast.Attribute) and n.attr == "cuda" and _CUDA_NAME.match(ast.unparse(n)) for n in nodes)


@cache
def _of_own_file(path: Path) -> Digests:
    return _of_file(path)


def _of_file(path: Path) -> Digests:
    data = path.read_bytes()
    if path.suffix in _C_SUFFIXES:
        return _of_c(data)
    if path.suffix.lower() == ".py":
        try:
            return _of_python(ast.parse(data), data)
        except (SyntaxError, ValueError):  # a template, say
            pass
    return Digests(digest(data), digest(data))


def _of_python(tree: ast.Module, data: bytes) -> Digests:
    return Digests(digest(canonical_python(tree).encode()), digest(data))


@cache
def _of_c(data: bytes) -> Digests:
    text = data.decode("utf-8-sig", "surrogateescape")
    return Digests(digest(canonical_c(text).encode(errors="surrogateescape")), digest(data))
