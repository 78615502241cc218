"""The modules of a user's project that a module relies on, and their source."""

import ast
import importlib.util
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def is_python(module: ModuleType) -> bool:
    return str(getattr(module, "__file__", "")).endswith(".py")


def is_library(module: ModuleType) -> bool:
    path = Path(str(module.__file__))
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def is_interactive(function: object) -> bool:
    """Whether it was defined in a notebook or at a prompt, and so lies in no file."""
    function = getattr(function, "func", function)
    return getattr(function, "__module__", None) == "__main__" and not hasattr(sys.modules["__main__"], "__file__")


@cache
def source_of(module: ModuleType) -> bytes:
    """A module's source as it was when first asked for, since a later edit does not reach the code that runs."""
    return Path(str(module.__file__)).read_bytes()


@cache
def tree_of(module: ModuleType) -> ast.Module:
    return ast.parse(source_of(module))


def closure(home: ModuleType) -> set[ModuleType]:
    """`home`, and the loaded modules of its project that it imports, directly or not.

    The harness's modules are left out.
    """
    found, pending = {home}, [home]
    while pending:
        for module in _imports(pending.pop()):
            if module not in found and is_python(module) and _same_project(module, home):
                found.add(module)
                pending.append(module)
    return found


@cache
def _same_project(module: ModuleType, home: ModuleType) -> bool:
    name = module.__name__
    if name == "bakeoff" or name.startswith("bakeoff.harness"):
        return False
    return name.partition(".")[0] in ("bakeoff", home.__name__.partition(".")[0]) or not is_library(module)


def _imports(module: ModuleType) -> list[ModuleType]:
    for name, base in imported_names(module):
        if base.startswith("bakeoff.variants.") and name not in sys.modules:  # which a function may import only later
            with suppress(ImportError):
                __import__(base, fromlist=[name.rpartition(".")[2]])
    names = (name if name in sys.modules else base for name, base in imported_names(module))
    return [sys.modules[name] for name in names if name in sys.modules]


@cache
def imported_names(module: ModuleType) -> list[tuple[str, str]]:
    """The full name of each thing that it imports, and the module that holds it if it is not one itself."""
    names: list[tuple[str, str]] = []
    for node in ast.walk(tree_of(module)):
        if isinstance(node, ast.Import):
            names += [(alias.name, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            names += [(f"{base}.{alias.name}", base) for alias in node.names]
    return names
