"""A Python module of CPU kernels. It is imported, and numba with it, only when the cache lacks its machine code."""

import importlib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from bakeoff.harness.common import InvalidArgument, cached_file
from bakeoff.harness.common.hashing.project_modules import is_library, is_python, located
from bakeoff.harness.common.hashing.source_hash import SourceFiles
from bakeoff.harness.launch.cpu import threads
from bakeoff.harness.launch.plans import RECORDER, machine_code

# The type of element that each type variable of the kernels stands for, such as {"Element": "int32"}.
Types = Mapping[str, str]

_COMPILER = f"{__package__}.compiler"
_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)", re.MULTILINE)


class Program(SourceFiles):
    """`ahead` lists the types that `bakeoff compile` builds it for."""

    launcher = "cpu"
    declared: ClassVar[list["Program"]] = []

    def __init__(self, module: str, *, ahead: Iterable[Types]) -> None:
        self.module, self.ahead = module, list(ahead)
        self._loaded: dict[tuple[Any, ...], Module] = {}
        Program.declared.append(self)

    @cached_property
    def path(self) -> Path:
        if (path := _path_of(self.module)) is None:
            raise InvalidArgument(f"there is no module of kernels named {self.module!r}")
        return path

    def python_files(self) -> list[Path]:
        return self._files

    @cached_property
    def _files(self) -> list[Path]:
        """The module, its compiler, and the modules that they import from."""
        files = [self.path, Path(__file__).with_name("compiler.py")]
        for file in files:
            imported = filter(None, map(_path_of, _IMPORT.findall(file.read_text())))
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


def lacks(feature: str) -> bool:
    """Whether this processor could have a feature, such as "avx2", and does not."""
    return f"-{feature}" in machine_code.host()[1].split(",")


def _path_of(name: str) -> Path | None:
    """The file of a module that kernels may come from: one of ours or of the user's project, and no library's."""
    module = located(name)
    is_own = module and is_python(module) and (name.startswith("bakeoff.") or not is_library(module))
    return Path(str(module.__file__)) if module and is_own and not name.startswith("bakeoff.harness") else None
