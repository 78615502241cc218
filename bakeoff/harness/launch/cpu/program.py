"""A Python module of CPU kernels. It is imported, and numba with it, only when the cache lacks its machine code."""

import importlib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from bakeoff.harness.common import PACKAGE
from bakeoff.harness.common.build_cache import cached_file
from bakeoff.harness.common.hashing.source_hash import SourceFiles
from bakeoff.harness.launch.cpu import threads
from bakeoff.harness.launch.plans import RECORDER, machine_code

# The type of element that each type variable of the kernels stands for, such as {"Element": "int32"}.
Types = Mapping[str, str]

_ROOT = PACKAGE.parent
_COMPILER = f"{__package__}.compiler"
_IMPORT = re.compile(r"^from (bakeoff\.[\w.]+) import", re.MULTILINE)


class Program(SourceFiles):
    """`ahead` lists the types that `bakeoff compile` builds it for."""

    launcher = "cpu"
    declared: ClassVar[list["Program"]] = []

    def __init__(self, module: str, *, ahead: Iterable[Types]) -> None:
        self.module, self.path, self.ahead = module, _path_of(module), list(ahead)
        self._loaded: dict[tuple[Any, ...], Module] = {}
        Program.declared.append(self)

    def python_files(self) -> list[Path]:
        return self._files

    @cached_property
    def _files(self) -> list[Path]:
        """The module, its compiler, and our modules that they import from."""
        files = [self.path, _path_of(_COMPILER)]
        for file in files:
            imported = map(_path_of, _IMPORT.findall(file.read_text()))
            files += [path for path in dict.fromkeys(imported) if path not in files]
        return files

    def build(self, types: Types) -> Path:
        def compile(target: Path) -> None:
            kernels = importlib.import_module(self.module)
            target.write_bytes(importlib.import_module(_COMPILER).object_file(kernels, types))

        recipe = [[file.read_text() for file in self._files], types, machine_code.host()]
        return cached_file(self.path.stem, ".o", recipe, compile)

    def load(self, **types: str) -> "Module":
        key = tuple(types.items())
        if key not in self._loaded:
            self._loaded[key] = Module(machine_code.load(self.build(types).read_bytes()))
        return self._loaded[key]


class Module:
    """The kernels of one compiled program."""

    def __init__(self, address_of: Callable[[str], int]) -> None:
        self._address_of = address_of

    def launch(self, name: str, parts: int, *arguments: Any, failure: Callable[[int], Exception] | None = None) -> None:
        """Add `name(part, parts, *arguments)` to the plan, for every part at once.

        A kernel of one part may return a number other than 0, and the call then raises `failure(number)`.
        """
        recorder = RECORDER.get()
        if recorder is None:
            raise TypeError(f"{name} can be launched only from a planned function")
        threads.record(recorder, self._address_of(name), parts, arguments, failure)


def _path_of(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py")
