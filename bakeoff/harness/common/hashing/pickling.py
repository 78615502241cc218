"""Pickles what a script or a notebook has defined, for a worker, and fingerprints it. cloudpickle does most of that."""

import hashlib
import importlib.util
import io
import linecache
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from bakeoff.harness.common.hashing.project_modules import is_library, is_python
from bakeoff.harness.common.hashing.source_hash import SourceFiles, files_of
from bakeoff.harness.common.internals import parts_of_compiled, parts_of_triton_kernel


class Pickler(cloudpickle.Pickler):
    """`sources` gets the lines of each file whose code goes by value. Triton reads them, and so do tracebacks."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    @property
    def script_globals(self) -> dict[str, Any]:
        """Pickled after the functions of `__main__`, it loads as the globals that they share."""
        return self.globals_ref.get(id(vars(sys.modules["__main__"])), {})

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:
            self.sources.setdefault(value.co_filename, linecache.getlines(value.co_filename))
        elif kind is ModuleType and _is_built_extension(value):
            return _load_extension, (value.__name__, value.__file__)
        elif issubclass(kind, SourceFiles) and kind.launcher == "cuda":
            return _call, (kind, (value.path,), {"ahead": value.ahead})
        elif _holds_float_bytes(value):
            return _call, (kind.view, (value.detach().view(sys.modules["torch"].uint8), value.dtype), {})
        elif callable(value) and not issubclass(kind, type):
            if kind is not FunctionType and is_importable(value):
                return value.__qualname__
            if kernel := parts_of_triton_kernel(value):
                return _triton_kernel, kernel
            if kind is FunctionType and not is_importable(value) and (compiled := parts_of_compiled(value)):
                return _call, (compiled[0], compiled[1:], {})
        return super().reducer_override(value)


def is_importable(value: Any) -> bool:
    """Whether its name, in a module that a worker can import, stands for this very object."""
    own = getattr(value, "__dict__", {})
    home, name = getattr(value, "__module__", None), own.get("__qualname__", getattr(value, "__qualname__", None))
    return isinstance(name, str) and home != "__main__" and getattr(sys.modules.get(home or ""), name, None) is value


def _call(function: Callable[..., Any], arguments: Any, named: Any) -> Any:
    return function(*arguments, **named)


def _holds_float_bytes(value: Any) -> bool:
    """Whether it is a float8 or a float4 tensor, which torch pickles and then fails to load."""
    is_a_tensor = type(value) is getattr(sys.modules.get("torch"), "Tensor", None)
    return is_a_tensor and value.itemsize == 1 and value.is_floating_point()


def _is_built_extension(module: ModuleType) -> bool:
    """Whether it is a module from torch's `load_inline` or the like, which no import finds."""
    is_extension = str(getattr(module, "__file__", "")).endswith(tuple(EXTENSION_SUFFIXES))
    return is_extension and not is_library(module)


def _load_extension(name: str, path: str) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    return importlib.util.module_from_spec(spec)


def _triton_kernel(function: Any, modules: dict[str, Any], options: dict[str, Any]) -> Any:
    function.__globals__.update(modules)
    return importlib.import_module("triton").jit(function, **options)


class _Fingerprinter(Pickler):
    """Leaves out what differs from one session to the next, such as a cell's file name, and adds imported code."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.imported: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:
            return tuple, ((value.co_code, value.co_consts, value.co_names, value.co_varnames),)
        if issubclass(kind, SourceFiles):
            return tuple, (tuple(value.texts()),)
        if kind.__module__.startswith("torch") and hasattr(kind, "untyped_storage") and not value.is_meta:
            data = value.detach().cpu().reshape(-1).contiguous().view(sys.modules["torch"].uint8).clone().numpy()
            return tuple, ((str(value.dtype), tuple(value.shape), hashlib.sha256(data).digest()),)
        if issubclass(kind, type) and value.__module__ == "__main__":
            members = {name: member for name, member in vars(value).items() if callable(member) or name[0] != "_"}
            return list, ((value.__qualname__, value.__bases__),), None, iter(members.items())
        home = value if kind is ModuleType else sys.modules.get(getattr(value, "__module__", None) or "")
        is_named = kind is ModuleType or (callable(value) and is_importable(value))
        if is_named and home and is_python(home) and not is_library(home) and not home.__name__.startswith("bakeoff"):
            self.imported |= {file.behaviour for file in files_of(home, ())}
        return super().reducer_override(value)


def fingerprint(value: Any) -> str:
    """A digest of a function or another object, with the globals, closures and weights that it holds."""
    file = io.BytesIO()
    pickler = _Fingerprinter(file)
    pickler.dump(value)
    return hashlib.sha256(file.getvalue() + "".join(sorted(pickler.imported)).encode()).hexdigest()[:16]
