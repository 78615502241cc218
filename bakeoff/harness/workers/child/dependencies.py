"""What a variant's result rests on, as far as it shows only while the variant and its op run.

A source hash follows import statements. This adds what was loaded in any other way, and the libraries. A dependency has
a key, by which a later worker finds it without running anything, and a digest.
"""

import hashlib
import os
import re
import sys
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from bakeoff.harness.common import PACKAGE
from bakeoff.harness.common.hashing.project_modules import closure, is_library, is_python, located, source_of
from bakeoff.harness.common.hashing.source_hash import SourceFiles, behaviour_of, home_of
from bakeoff.harness.launch.cuda.source import Source
from bakeoff.harness.ops import REGISTRY, Variant

_IMPORTS_BY_NAME = re.compile(rb"import_module|__import__|sys\.modules")
# A run records its version with the environment, as it does for all that a worker starts with.
_IN_THE_ENVIRONMENT = {"triton"}

# The sources that torch has built an extension from.
extension_sources: set[Path] = set()


class Dependencies:
    """Make it before the plugins are loaded."""

    def __init__(self) -> None:
        self._at_the_start, self._started = {*sys.modules, *_IN_THE_ENVIRONMENT}, time.time_ns()
        self._imported: dict[str, int] = {}  # when each module was first asked for
        self._digests: dict[Path, str] = {}  # of the files as this process has read them
        self._known: dict[Variant, tuple[object, dict[str, str]]] = {}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any) -> None:
        self._imported.setdefault(name, time.time_ns())

    def op_hash(self, variant: Variant) -> str:
        """The hash of its op's code. It is empty where the variant's own hash covers that."""
        op = REGISTRY.ops[variant.op]
        # What a script or a notebook has sent belongs to no file here.
        is_covered = op.homes and op.homes <= _modules_of([variant.function]) - {sys.modules["__main__"]}
        return "" if is_covered else op.source_hash

    def of(self, variant: Variant) -> dict[str, str]:
        """The digest of each of its dependencies so far."""
        if variant.is_built_in and not REGISTRY.ops[variant.op].source_hash:
            return {}
        state = len(sys.modules), len(Source.declared), len(extension_sources)
        if self._known.get(variant, [None])[0] != state:
            folder, files = _folder_of(variant), self._files_of(variant)
            found = {
                f"{name}:{os.path.relpath(path, folder)}": self._digest(name, path) for path, name in files.items()
            }
            self._known[variant] = state, found | {name: _library_digest(name) for name in self._libraries()}
        return self._known[variant][1]

    def now(self, variant: Variant, keys: Iterable[str]) -> dict[str, str]:
        """The present digests for keys that `of` gave in an earlier process.

        A module may be found by its name or by its path. If those are different files, either may be the one that runs.
        """
        digests, folder = {}, _folder_of(variant)
        for key in keys:
            name, is_file, path = key.partition(":")
            if not is_file:
                digests[key] = _library_digest(name)
                continue
            places = [folder / path, *filter(None, [getattr(name and located(name), "__file__", None)])]
            digests[key] = " ".join(sorted({_file_digest(Path(place)) for place in places if Path(place).is_file()}))
        return digests

    def are_outdated(self) -> bool:
        """Whether a file has changed since this process loaded it."""
        files = self._files(self._modules(), Source.declared)
        return any(self._digest(name, path) != _file_digest(path) for path, name in files.items())

    def files(self) -> list[Path]:
        return list(self._files(self._modules(), Source.declared))

    def _files_of(self, variant: Variant) -> dict[Path, str]:
        """Its own files and its op's, and those that nobody's import statements account for."""
        loaded, own = self._modules(), _modules_of([variant.function, *REGISTRY.ops[variant.op].functions])
        others = [one.function for one in REGISTRY.variants.values() if not one.is_built_in]
        unused = _modules_of([*others, *(function for op in REGISTRY.ops.values() for function in op.homes)]) - own
        if any(_IMPORTS_BY_NAME.search(source_of(module)) for module in loaded - unused if is_python(module)):
            unused = set()
        theirs = {id(value) for module in unused for value in vars(module).values()}
        theirs -= {id(value) for module in own for value in vars(module).values()}
        return self._files(loaded - unused, [source for source in Source.declared if id(source) not in theirs])

    def _files(self, modules: set[ModuleType], sources: Iterable[SourceFiles]) -> dict[Path, str]:
        """Each with the name of its module, if it is one."""
        compiled = {path for source in sources if not _is_ours(source) for path in source.paths()}
        return dict.fromkeys(compiled | extension_sources, "") | {Path(str(m.__file__)): m.__name__ for m in modules}

    def _modules(self) -> set[ModuleType]:
        """The loaded modules of the user's project."""
        new = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in self._at_the_start]
        libraries = self._libraries()
        with_files = (m for m in new if isinstance(m, ModuleType) and isinstance(vars(m).get("__file__"), str))
        return {m for m in with_files if m.__name__.partition(".")[0] not in libraries and self._is_of_the_project(m)}

    def _is_of_the_project(self, module: ModuleType) -> bool:
        """A compiler's product is not. Nobody imports that, and its sources count instead."""
        is_source = is_python(module) or module.__name__ in self._imported
        return is_source and not is_library(module)

    def _libraries(self) -> set[str]:
        names = {name for name in list(sys.modules) if "." not in name} - self._at_the_start - sys.stdlib_module_names
        return {name for name in names if any("-packages" in str(path) for path in _paths_of(sys.modules[name]))}

    def _digest(self, name: str, path: Path) -> str:
        """A file that was edited after it was loaded gets a digest that no file has."""
        if path not in self._digests:
            is_edited = name and path.exists() and path.stat().st_ctime_ns > self._imported.get(name, self._started)
            self._digests[path] = "edited" if is_edited else _file_digest(path)
        return self._digests[path]


def _modules_of(functions: Iterable[Any]) -> set[ModuleType]:
    homes = {home for home in map(home_of, functions) if home and not is_library(home)}
    return {module for home in homes for module in closure(home)}


def _folder_of(variant: Variant) -> Path:
    """Paths are stored from here, so that a project can move with its runs."""
    home = home_of(variant.function)
    return Path.cwd() if home is None or _is_ours(home) or is_library(home) else Path(str(home.__file__)).parent


def _is_ours(holder: Any) -> bool:
    return Path(getattr(holder, "__file__", None) or holder.path).is_relative_to(PACKAGE)


def _file_digest(path: Path) -> str:
    return behaviour_of(path) if path.is_file() else "missing"


def _paths_of(module: object) -> list[Path]:
    """A package's folders, or a module's file."""
    own = getattr(module, "__dict__", {})
    return [Path(path) for path in own.get("__path__") or filter(None, [own.get("__file__")])]


@cache
def _library_digest(name: str) -> str:
    """Of the text of its Python files, and the sizes of the others, which may be gigabytes."""
    digest = hashlib.sha256()
    for root in _paths_of(located(name)):
        for path in [root] if root.is_file() else sorted(root.rglob("*")):
            if "__pycache__" not in path.parts and path.is_file():
                digest.update(path.read_bytes() if path.suffix == ".py" else b"%d" % path.stat().st_size)
    return digest.hexdigest()[:16]
