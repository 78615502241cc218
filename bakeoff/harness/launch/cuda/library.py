"""Host and device code, compiled by nvcc to a library with a C interface: the way to call CUB and Thrust."""

import ctypes
import importlib.metadata
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from bakeoff.harness.launch.cuda.driver import gpu_of
from bakeoff.harness.launch.cuda.source import CompileError, Defines, Source, with_own_features

# The runtime is linked in, so that the library loads wherever torch does.
_FLAGS = ["-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-Xlinker=-s", "-DNDEBUG"]


@cache
def _nvcc() -> str | None:
    return shutil.which("nvcc") or shutil.which(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/nvcc"))


@cache
def _cccl() -> importlib.metadata.Distribution | None:
    return next(iter(importlib.metadata.distributions(name="cuda-cccl")), None)


@cache
def _nvcc_version() -> str:
    return subprocess.run([str(_nvcc()), "--version"], capture_output=True, text=True, check=True).stdout


def no_nvcc() -> str | None:
    """Why a Library cannot be built here, or None.

    @bakeoff.variant("sum", devices="cuda", unavailable=bakeoff.cuda.no_nvcc)
    """
    if _nvcc() is None:
        return "nvcc was not found on PATH or in CUDA_HOME"
    if _cccl() is None:
        return "the CCCL headers are missing; install the extra [cub]"
    return None


class Library(Source):
    """A .cu file of `extern "C"` host functions, marked with default visibility.

    LIBRARY = bakeoff.cuda.Library("scan.cu")
    LIBRARY.load(x, DTYPE="float").scan(ctypes.c_void_p(x.data_ptr()), ctypes.c_int64(x.numel()))
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._loaded: dict[tuple[Any, ...], ctypes.CDLL] = {}

    def load(self, tensor: Tensor, /, **defines: int | str) -> ctypes.CDLL:
        """The library, compiled with these macros, for the GPU that holds `tensor`."""
        key = (tensor.get_device(), *defines.items())
        if key not in self._loaded:
            self._loaded[key] = ctypes.CDLL(str(self.build(gpu_of(tensor).arch, defines)))
        return self._loaded[key]

    def unavailable(self) -> str | None:
        return no_nvcc()

    def build(self, arch: str, defines: Defines) -> Path:
        cccl = _cccl()
        if cccl is None or _nvcc() is None:
            raise CompileError(self.path, f"error: {no_nvcc()}")
        macros = [f"-D{name}={int(v) if isinstance(v, bool) else v}" for name, v in sorted(defines.items())]
        arch = with_own_features(arch)
        flags = [*_FLAGS, f"-gencode=arch=compute_{arch[3:]},code={arch}", *macros]

        def compile(target: Path) -> None:
            headers = cccl.locate_file("cuda/cccl/headers/include")
            command = [str(_nvcc()), *flags, f"-I{headers}", str(self.path), "-o", str(target)]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            if done.returncode:
                raise CompileError(self.path, done.stdout)

        return self._cached(".so", [flags, _nvcc_version(), cccl.version], compile)
