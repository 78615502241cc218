"""Device code, compiled by NVRTC. It needs no CUDA toolkit, and compiling needs no GPU."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from bakeoff.harness.launch.cuda import kinds
from bakeoff.harness.launch.cuda.driver import Module, gpu_of
from bakeoff.harness.launch.cuda.source import CompileError, Defines, Source, with_own_features
from bakeoff.harness.launch.plans import Buffer

_OPTIONS = {"std": "c++17", "lineinfo": True, "device_as_default_execution_space": True}
# cuda.core takes on the __spec__ of a finished submodule as it loads, so a second thread would not wait for the rest.
_IMPORTING = threading.Lock()


@cache
def _nvrtc_version() -> tuple[int, ...]:
    from cuda.bindings import nvrtc

    return tuple(nvrtc.nvrtcVersion()[1:])


class Program(Source):
    """A .cu file of `extern "C" __global__` kernels.

    PROGRAM = bakeoff.cuda.Program("twice.cu")
    PROGRAM.load(x, BLOCK=256).launch("twice", blocks, 256, x, out, x.numel())
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._modules: dict[tuple[Any, ...], Module] = {}

    def load(self, tensor: Tensor | Buffer, /, **defines: int | str) -> Module:
        """The kernels, compiled with these macros, on the GPU that holds `tensor`."""
        key = (tensor.get_device(), *defines.items())
        module = self._modules.get(key)
        if module is None:
            module = self._modules[key] = gpu_of(tensor).load(self, defines)
        return module

    def compile_meanwhile(self, tensor: Tensor | Buffer, /, **defines: int | str) -> None:
        """Start on what `load` will need, in another thread, so that a first call compiles several programs at once."""
        if (tensor.get_device(), *defines.items()) not in self._modules:
            pool = ThreadPoolExecutor(1)
            pool.submit(gpu_of(tensor).prepare, self, defines)  # if that fails, `load` tries again and says why
            pool.shutdown(wait=False)

    def unavailable(self) -> str | None:
        try:
            _nvrtc_version()
        except (ImportError, RuntimeError):
            return "NVRTC was not found; install a CUDA build of torch, or the extra [nvrtc]"
        return None

    def build(self, arch: str, defines: Defines) -> Path:
        if reason := self.unavailable():
            raise CompileError(self.path, f"error: {reason}")
        recipe = [with_own_features(arch), dict(defines), _OPTIONS, _nvrtc_version()]
        return self._cached(".cubin", recipe, lambda target: target.write_bytes(self._compile(arch, defines)))

    def prepare(self, arch: str, defines: Defines) -> None:
        self.parameter_kinds(arch, defines)

    def parameter_kinds(self, arch: str, defines: Defines) -> dict[str, list[int]]:
        cubin = self.build(arch, defines)

        def ask(target: Path) -> None:
            kernels, log = kinds.kernels_in(cubin.read_bytes()), ""
            try:
                self._compile(arch, defines, kinds.question(kernels, "".join(self.texts())))
            except CompileError as error:
                log = str(error)
            target.write_text(json.dumps(kinds.answers(kernels, log)))

        recipe = [cubin.name, kinds.question(["kernel"], "namespace any {")]
        return json.loads(self._cached(".json", recipe, ask).read_text())

    def _compile(self, arch: str, defines: Defines, appendix: str = "") -> bytes:
        with _IMPORTING:
            from cuda import core, pathfinder

        folders = filter(None, [self.path.parent, pathfinder.find_nvidia_header_directory("cudart")])
        options = core.ProgramOptions(
            name=self.path.name,
            arch=with_own_features(arch),
            define_macro=[f"{name}={int(v) if isinstance(v, bool) else v}" for name, v in defines.items()] or None,
            include_path=list(map(str, folders)),
            **_OPTIONS,
        )
        try:
            return bytes(core.Program(self.texts()[0] + appendix, "c++", options).compile("cubin").code)
        except Exception as error:  # cuda.core exports no type for NVRTC's errors
            raise CompileError(self.path, str(error).partition("compilation log:")[2] or str(error)) from None
