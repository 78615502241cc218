"""Loads and launches kernels through the CUDA driver, on torch's context and current stream."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from bakeoff.harness.cuda.parameters import Parameters

if TYPE_CHECKING:
    from bakeoff.harness.cuda.source import Defines, Source

# From cuda.h.
_ERROR_INVALID_VALUE = 1
_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_LAUNCH_CONFIG = struct.Struct("7IPPI4x")
_OVERLAP = ctypes.create_string_buffer(struct.pack("I4xi60x", _LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION, 1))
_OVERLAP_ADDRESS = ctypes.addressof(_OVERLAP)

Dimensions = int | Sequence[int]


class CudaError(RuntimeError):
    pass


def no_gpu() -> str | None:
    """Why CUDA kernels cannot run here, or None. Fit to pass as a variant's `unavailable`."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build"
    if not torch.cuda.is_available():
        return "torch sees no NVIDIA GPU"
    return None


def current_stream(device_index: int) -> int:
    """The handle of torch's current stream. `torch.cuda.current_stream()` takes 5 us to say the same."""
    return torch._C._cuda_getCurrentRawStream(device_index)


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _require(result: int, doing: str) -> None:
    if result:
        name = c_char_p()
        _driver().cuGetErrorName(result, byref(name))
        raise CudaError(f"{(name.value or b'CUDA error').decode()} while {doing}")


class Gpu:
    """One device: what a launch plan needs to know, and its context."""

    def __init__(self, index: int) -> None:
        properties: Any = torch.cuda.get_device_properties(index)
        self.index = index
        self.capability: int = 10 * properties.major + properties.minor
        self.arch = f"sm_{self.capability}"
        self.multiprocessors: int = properties.multi_processor_count
        self.shared_bytes: int = properties.shared_memory_per_block_optin
        device, self._context = c_int(), c_void_p()
        _require(_driver().cuDeviceGet(byref(device), index), "finding the device")
        _require(_driver().cuDevicePrimaryCtxRetain(byref(self._context), device), "finding the context")

    def load(self, program: Source, defines: Defines) -> Module:
        handle = c_void_p()
        cubin = program.build(self.arch, defines).read_bytes()
        _require(self.call("cuModuleLoadData", byref(handle), cubin), f"loading {program.path.name}")
        return Module(self, handle, program.parameter_kinds(self.arch, defines))

    def call(self, function: str, *arguments: Any) -> int:
        """A driver call in this device's context, whichever one the thread has."""
        driver, current = _driver(), c_void_p()
        driver.cuCtxGetCurrent(byref(current))
        if current.value == self._context.value:
            return getattr(driver, function)(*arguments)
        driver.cuCtxPushCurrent_v2(self._context)
        try:
            return getattr(driver, function)(*arguments)
        finally:
            driver.cuCtxPopCurrent_v2(byref(current))


GPUS: dict[int, Gpu] = {}


def gpu_of(tensor: Tensor) -> Gpu:
    index = tensor.get_device()
    if index not in GPUS and not tensor.is_cuda:
        raise CudaError(f"a CUDA kernel needs a tensor on a GPU, not on {tensor.device}")
    return GPUS.get(index) or GPUS.setdefault(index, Gpu(index))


def current_gpu() -> Gpu:
    """For a `supports` rule, which has no tensor to ask."""
    index = torch.cuda.current_device() if torch.cuda.is_available() else -1
    return GPUS.get(index) or GPUS.setdefault(index, Gpu(index))


class Module:
    """The kernels of one compiled program."""

    def __init__(self, gpu: Gpu, handle: c_void_p, kinds: Mapping[str, Sequence[int]] | None = None) -> None:
        self.gpu, self._handle, self._kinds = gpu, handle, kinds or {}
        self._kernels: dict[str, _Kernel] = {}

    def launch(
        self,
        name: str,
        grid: Dimensions,
        block: Dimensions,
        *arguments: Any,
        shared: int = 0,
        overlap: bool = False,
    ) -> None:
        """Queue a kernel on torch's current stream. A failed launch raises; an empty grid does nothing.

        arguments: a tensor or None for a pointer, an int or a float for a number, bytes for a struct.
                   A number arrives with its value, or is a TypeError.
        shared:    bytes of dynamic shared memory
        overlap:   from sm_90 on, let it start before the previous kernel ends. It must then run
                   `griddepcontrol.wait` before it touches memory.
        """
        grid = (grid, 1, 1) if isinstance(grid, int) else (*grid, 1, 1)[:3]
        block = (block, 1, 1) if isinstance(block, int) else (*block, 1, 1)[:3]
        if 0 in grid:
            return
        gpu = self.gpu
        kernel = self._kernels.get(name) or self._find(name)
        attributes = int(overlap and gpu.capability >= 90)
        config = _LAUNCH_CONFIG.pack(*grid, *block, shared, current_stream(gpu.index), _OVERLAP_ADDRESS, attributes)
        with kernel.parameters.lock:
            if shared > kernel.shared:
                limit = _FUNCTION_MAX_DYNAMIC_SHARED_BYTES
                _require(gpu.call("cuFuncSetAttribute", kernel.handle, limit, shared), f"giving {name} {shared} bytes")
                kernel.shared = shared
            result = gpu.call("cuLaunchKernelEx", config, kernel.handle, kernel.parameters.pack(arguments), None)
        if result:
            _require(result, f"launching {name} with grid {grid}, block {block} and {shared} shared bytes")

    def _find(self, name: str) -> _Kernel:
        handle, offset, size = c_void_p(), c_size_t(), c_size_t()
        found = self.gpu.call("cuModuleGetFunction", byref(handle), self._handle, name.encode())
        _require(found, f'finding the kernel {name}, which must be extern "C"')
        sizes: list[int] = []
        while True:
            result = self.gpu.call("cuFuncGetParamInfo", handle, c_size_t(len(sizes)), byref(offset), byref(size))
            if result == _ERROR_INVALID_VALUE:  # past the last parameter
                break
            _require(result, f"reading the parameters of {name}")
            sizes.append(size.value)
        return self._kernels.setdefault(name, _Kernel(handle, Parameters(name, sizes, self._kinds.get(name))))


class _Kernel:
    def __init__(self, handle: c_void_p, parameters: Parameters) -> None:
        self.handle, self.parameters = handle, parameters
        self.shared = 0
