"""A solution: its source files, and how they are built and called. Reading it needs no torch."""

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from bakeoff.harness.check.trace_json.fields import field, read_object, strings
from bakeoff.harness.common import InvalidArgument, located, read_text

TORCH, TVM_FFI = "torch", "tvm-ffi"


@dataclass(frozen=True)
class Solution:
    name: str
    definition: str
    is_flashinfers: bool  # FlashInfer has one `language`, and SOL-ExecBench a list of `languages`
    languages: tuple[str, ...]
    entry_file: str
    entry_function: str
    takes_outputs: bool  # the formats' "destination passing style"
    binding: str
    dependencies: tuple[str, ...]
    flags: dict[str, list[str]]  # cflags, cuda_cflags and ld_flags
    sources: dict[str, str]
    targets: tuple[str, ...] = ()  # the hardware that it is written for

    def cuda_flags(self, capability: tuple[int, int]) -> tuple[list[str], list[str]]:
        """The flags for nvcc and for the linker, on a GPU of this compute capability.

        Unless a solution names an architecture, SOL-ExecBench compiles for sm_100a if it targets a B200, and for the
        local GPU if it targets that. It then links the driver too.
        """
        own, link = self.flags["cuda_cflags"], self.flags["ld_flags"]
        is_named = any("-gencode" in flag or "-arch" in flag for flag in own)
        if self.is_flashinfers or is_named or not {"B200", "LOCAL"} & set(self.targets):
            return own, link
        local = "100a" if "B200" in self.targets and capability == (10, 0) else "{}{}".format(*capability)
        return [f"-gencode=arch=compute_{local},code=sm_{local}", *own], link or ["-lcuda"]

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(dataclasses.astuple(self)).encode()).hexdigest()[:16]


def is_solution(data: Mapping[str, Any]) -> bool:
    return "sources" in data and "spec" in data


def read_solution(path: Path) -> Solution:
    with located(path):
        data = read_object(path)
        if not is_solution(data):
            raise InvalidArgument("is not a solution, which has the fields 'spec' and 'sources'")
        spec, sources = field(data, "spec", dict), dict[str, str]()
        for source in field(data, "sources", list):
            name = _inside_its_folder(field(source, "path", str))
            if name in sources:
                raise InvalidArgument(f"has two sources named {name}")
            content = field(source, "content", str, None)
            with located(name):  # SOL-ExecBench lets a source lie beside the solution
                sources[name] = read_text(path.parent / name) if content is None else content
        entry_file, separator, entry_function = field(spec, "entry_point", str).rpartition("::")
        if not separator or (entry_file := _inside_its_folder(entry_file)) not in sources:
            raise InvalidArgument("its entry_point must be one of its sources and a function, as in kernel.py::run")
        is_flashinfers, options = "languages" not in spec, field(spec, "compile_options", dict, {})
        # SOL-ExecBench has defaults for the options that a solution leaves out, if it gives any.
        defaults = {"cuda_cflags": ["-O3", "--use_fast_math"], "ld_flags": ["-lcuda"]} if options else {}
        return Solution(
            field(data, "name", str),
            field(data, "definition", str),
            is_flashinfers,
            (field(spec, "language", str),) if is_flashinfers else tuple(strings(spec, "languages")),
            entry_file,
            entry_function,
            field(spec, "destination_passing_style", bool, True),
            field(spec, "binding", str, TVM_FFI if is_flashinfers else TORCH),
            tuple(strings(spec, "dependencies")),
            {kind: strings(defaults | options, kind) for kind in ("cflags", "cuda_cflags", "ld_flags")},
            sources,
            tuple(name.upper() for name in strings(spec, "target_hardware")),
        )


def files_beside(path: Path, solution: Solution) -> list[Path]:
    """The files beside the solution, from which it may have taken its sources."""
    return [file for name in solution.sources if (file := path.parent / name).is_file()]


def _inside_its_folder(written: str) -> str:
    path = PurePosixPath(written)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in written:
        raise InvalidArgument(f"the source {written!r} would not lie inside the solution's own folder")
    return str(path)
