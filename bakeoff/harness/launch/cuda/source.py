"""A CUDA source file, with the headers that it includes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import ClassVar

from bakeoff.harness.common import InvalidArgument, cached_file
from bakeoff.harness.common.hashing.source_hash import SourceFiles

Defines = Mapping[str, int | str]

_LOCAL_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


class CompileError(RuntimeError):
    """The message's first line is the compiler's first error; its whole log follows."""

    def __init__(self, path: Path, log: str) -> None:
        first = next((line for line in log.splitlines() if re.search(r"\b(error|fatal)\b", line)), "")
        super().__init__(f"{path.name} does not compile: {first.strip()}\n{log}")


def with_own_features(arch: str) -> str:
    """From sm_90 on, a GPU's own instructions, such as `wgmma`, need the target that ends in "a"."""
    number = arch.removeprefix("sm_")
    return f"{arch}a" if number.isdigit() and int(number) >= 90 else arch


class Source(SourceFiles):
    """`ahead` lists the sets of macros that `bakeoff compile` builds. Any other is built on first use."""

    launcher = "cuda"
    declared: ClassVar[list["Source"]] = []

    def __init__(self, path: str | PathLike[str], *, ahead: Iterable[Defines] = ({},)) -> None:
        self.path = Path(path).resolve()
        if not self.path.is_file():
            raise InvalidArgument(f"{path}: no such CUDA source file")
        self.ahead = list(ahead)
        Source.declared.append(self)

    def texts(self) -> list[str]:
        """The file and every header that it includes with quotes."""
        return list(self._texts.values())

    def paths(self) -> list[Path]:
        return list(self._texts)

    def unavailable(self) -> str | None:
        """Why this machine cannot compile it."""
        raise NotImplementedError

    def build(self, arch: str, defines: Defines) -> Path:
        """The compiled file, from the cache if it is there."""
        raise NotImplementedError

    def prepare(self, arch: str, defines: Defines) -> None:
        """Put all that loading it needs in the cache."""
        self.build(arch, defines)

    def parameter_kinds(self, arch: str, defines: Defines) -> dict[str, list[int]]:
        """The `Kind` of each parameter of each kernel that `launch` can run."""
        return {}

    @cached_property
    def _texts(self) -> dict[Path, str]:
        files, texts = [self.path], {}
        for file in files:
            texts[file] = file.read_text(encoding="utf-8-sig", errors="replace")
            headers = ((file.parent / name).resolve() for name in _LOCAL_INCLUDE.findall(texts[file]))
            files += [header for header in dict.fromkeys(headers) if header not in files and header.is_file()]
        return texts

    def _cached(self, suffix: str, recipe: Sequence[object], compile: Callable[[Path], object]) -> Path:
        """`recipe` is all that the result depends on besides the text. `compile` writes the file it is given."""
        return cached_file(self.path.stem, suffix, [self.texts(), recipe], compile)
