"""Writes a solution's files into a folder of its own, and imports or compiles them there."""

import importlib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from bakeoff.harness.check.trace_json.solution import TORCH, TVM_FFI, Solution
from bakeoff.harness.common import Unsupported, off_the_clock
from bakeoff.harness.common.build_cache import cache_folder
from bakeoff.harness.common.errors import BuildError

_ON_ANY_DEVICE = {"python", "pytorch", "cpp"}
_COMPILED_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
# NVIDIA's wheels of these hold headers and libraries.
_WHEELS = ("cublas", "cudnn")


def folder_of(solution: Solution) -> Path:
    return cache_folder() / "solutions" / f"solution_{solution.digest}"


def build(solution: Solution, device: torch.device) -> Callable[..., Any]:
    """Build the solution, and return its entry function.

    If this machine lacks a tool or a library, that is no fault of the solution, and Unsupported is raised.
    """
    runs_anywhere = _ON_ANY_DEVICE | ({"triton"} if os.environ.get("TRITON_INTERPRET") == "1" else set())
    if device.type != "cuda" and (languages := set(solution.languages) - runs_anywhere):
        raise Unsupported(f"a {', '.join(sorted(languages))} solution needs an NVIDIA GPU")
    folder = folder_of(solution)
    folder.mkdir(parents=True, exist_ok=True)
    with off_the_clock(), FileLock(folder.with_suffix(".lock")):  # several workers may want it at once
        for name, text in solution.sources.items():
            if not (file := folder / name).is_file() or file.read_bytes() != text.encode():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(text.encode())
        module = _import(solution) if solution.entry_file.endswith(".py") else _compile(solution)
    if not callable(function := getattr(module, solution.entry_function, None)):
        raise BuildError(f"{solution.entry_file} has no function {solution.entry_function}")
    return function


@contextmanager
def own_modules(solution: Solution) -> Iterator[None]:
    """Let a solution import its files by their plain names, which another solution may have too."""
    folder = folder_of(solution)
    sys.path[:0] = added = [str(folder), str(folder.parent)]
    importlib.invalidate_caches()
    before = set(sys.modules)
    try:
        yield
    except ModuleNotFoundError as error:
        if not error.name or "." in error.name:  # the package is there, and has no such module
            raise
        raise Unsupported(f"it needs {error.name}, which is not installed") from None
    finally:
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        own = {Path(name).parts[0].removesuffix(".py") for name in solution.sources}
        for name in [name for name in sys.modules.keys() - before if name.partition(".")[0] in own]:
            del sys.modules[name]


def _import(solution: Solution) -> Any:
    """Import the solution as a package, so that relative imports work too."""
    name = ".".join([folder_of(solution).name, *Path(solution.entry_file).with_suffix("").parts])
    try:
        with own_modules(solution):
            return importlib.import_module(name)
    except Unsupported:
        raise
    except Exception as error:
        raise BuildError(f"{type(error).__name__}: {error}") from None


def _compile(solution: Solution) -> Any:
    folder = folder_of(solution)
    sources = [str(folder / name) for name in solution.sources if name.endswith(_COMPILED_SUFFIXES)]
    builders = {TORCH: _torch_extension, TVM_FFI: _tvm_ffi_module}
    if solution.binding not in builders:
        raise Unsupported(f"the binding {solution.binding} is not supported")
    os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"  # for the ninja of an inactive environment
    if not shutil.which("ninja"):
        raise Unsupported("it needs ninja, which is not installed")
    (built := folder.with_suffix(".build")).mkdir(exist_ok=True)
    try:
        return builders[solution.binding](solution, sources, built)
    except (RuntimeError, ImportError, OSError) as error:
        lines = str(error).splitlines() or [repr(error)]
        cause = next((line for line in lines[1:] if re.search(r"\berror\b.*:|cannot find -l", line)), lines[0])
        lacking = re.search(
            r"(\S*(?:cutlass|cute|cudnn|cublas)\S*): No such file|cannot find (-l\S+)|(CUDA_HOME)", cause
        )
        if lacking:
            raise Unsupported(f"it needs {lacking[lacking.lastindex or 0]}, which was not found") from None
        if "not supported on .target" in cause and "LOCAL" not in solution.targets:
            raise Unsupported(f"it is written for another GPU: {cause.rpartition(':')[2].strip()}") from None
        raise BuildError(cause.replace(f"{folder}/", "")) from None


def _torch_extension(solution: Solution, sources: list[str], built: Path) -> Any:
    from torch.utils import cpp_extension

    (built / "lock").unlink(missing_ok=True)  # torch would wait for ever on the lock of a build that was killed
    named = re.search(r"PYBIND11_MODULE\(\s*(?!TORCH_EXTENSION_NAME)(\w+)", "".join(solution.sources.values()))
    with_cuda, cuda_flags, link_flags = (
        not set(solution.languages) <= _ON_ANY_DEVICE,
        list[str](),
        solution.flags["ld_flags"],
    )
    if with_cuda:
        cuda_flags, link_flags = solution.cuda_flags(torch.cuda.get_device_capability())
    includes, link_flags = _libraries(solution, link_flags)
    return cpp_extension.load(
        named[1] if named else built.stem,
        sources,
        extra_cflags=solution.flags["cflags"],
        extra_cuda_cflags=cuda_flags,
        extra_ldflags=link_flags,
        extra_include_paths=includes,
        build_directory=str(built),
        with_cuda=with_cuda,
    )


def _tvm_ffi_module(solution: Solution, sources: list[str], built: Path) -> Any:
    if importlib.util.find_spec("tvm_ffi") is None:
        raise Unsupported("it needs apache-tvm-ffi, which is not installed")
    tvm_ffi, cpp = map(importlib.import_module, ("tvm_ffi", "tvm_ffi.cpp"))
    includes, link_flags = _libraries(solution, solution.flags["ld_flags"])
    cuda_files = [source for source in sources if source.endswith(".cu")]
    library = cpp.build(
        name=built.stem,
        cpp_files=[source for source in sources if source not in cuda_files],
        cuda_files=cuda_files,
        extra_include_paths=includes,
        extra_ldflags=[*link_flags, *(["-lcuda", "-lcublas"] if cuda_files else [])],
        build_directory=str(built),
    )
    return tvm_ffi.load_module(library)


def _libraries(solution: Solution, link_flags: list[str]) -> tuple[list[str], list[str]]:
    """The folders of headers, and the linker's flags."""
    cutlass = Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))
    includes = [folder_of(solution), cutlass / "include", cutlass / "tools" / "util" / "include"]
    nvidia = importlib.util.find_spec("nvidia")
    wanted = [name for name in _WHEELS if name in (*solution.languages, *solution.dependencies)]
    for root in (nvidia and nvidia.submodule_search_locations) or ():
        for name in wanted:
            for library in sorted(Path(root, name, "lib").glob(f"lib{name}.so.*"))[:1]:
                includes.append(Path(root, name, "include"))
                link_flags = [flag for flag in link_flags if flag != f"-l{name}"]
                link_flags += [str(library), f"-Wl,-rpath,{library.parent}"]
    return [str(folder) for folder in includes if folder.is_dir()], link_flags
