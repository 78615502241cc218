"""The modules of a user's project that a module relies on, and their source."""

import ast
import importlib.util
import inspect
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def is_python(module: ModuleType) -> bool:
    return str(getattr(module, "__file__", "")).lower().endswith(".py")


def is_library(module: ModuleType) -> bool:
    path = Path(str(module.__file__))
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def module_name_of(function: Any) -> str:
    """A method belongs to its object's class, since what it inherits, as `Function.apply`, calls that class's code."""
    function = inspect.unwrap(getattr(function, "func", function))
    if inspect.ismethod(function):
        function = function.__self__ if isinstance(function.__self__, type) else type(function.__self__)
    return getattr(function, "__module__", None) or ""


def is_interactive(function: object) -> bool:
    """Whether it was defined in a notebook or at a prompt, and so lies in no file."""
    return module_name_of(function) == "__main__" and not hasattr(sys.modules["__main__"], "__file__")


@cache
def source_of(module: ModuleType) -> bytes:
    """A module's source as it was when first asked for, since a later edit does not reach the code that runs."""
    return Path(str(module.__file__)).read_bytes()


@cache
def tree_of(module: ModuleType) -> ast.Module:
    try:
        return ast.parse(source_of(module))
    except (SyntaxError, ValueError):  # of a module that is not loaded yet. Whoever imports it will be told.
        return ast.Module([ast.Assert(ast.Constant(source_of(module)))], [])


def located(name: str) -> ModuleType | None:
    """The module that `import name` gives. If it is not loaded, it is an empty stand-in, and none of its code runs."""
    if name in sys.modules:
        return sys.modules[name]
    parent = name.rpartition(".")[0]
    with suppress(ImportError, AttributeError, LookupError, OSError, ValueError):
        spec = PathFinder.find_spec(name, located(parent).__path__) if parent else importlib.util.find_spec(name)  # type: ignore[union-attr]
        if spec is not None:
            file = spec.origin if spec.has_location else None
            folders = None if spec.submodule_search_locations is None else tuple(spec.submodule_search_locations)
            return _stand_in(name, file, folders, file and Path(file).stat().st_ctime_ns)
    return None


@cache
def _stand_in(name: str, file: str | None, folders: tuple[str, ...] | None, version: object) -> ModuleType:
    module = ModuleType(name)
    vars(module).update({"__file__": file} if file else {}, __package__=name.rpartition(".")[0])
    vars(module).update({} if folders is None else {"__path__": list(folders), "__package__": name})
    return module


def closure(home: ModuleType) -> set[ModuleType]:
    """`home`, and the modules of its project that it imports, directly or not, and even if only inside a function.

    The harness's modules are left out. So are torch's thousand, for which its version stands.
    """
    if home.__name__.partition(".")[0] == "torch":
        return {home}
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
    # A library holds many modules that it seldom loads.
    find = sys.modules.get if is_library(module) or module.__name__.startswith("bakeoff.") else located
    found = (find(name) or find(base) for name, base in imported_names(module))
    return [one for one in found if one is not None and (one.__name__ in sys.modules or _is_of_a_project(one))]


def _is_of_a_project(module: ModuleType) -> bool:
    return is_python(module) and not is_library(module) and module.__name__.partition(".")[0] != "bakeoff"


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
