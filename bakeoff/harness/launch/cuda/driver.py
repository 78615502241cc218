"""Loads and launches kernels through the CUDA driver, on torch's context and current stream."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from bakeoff.harness.common.internals import current_gpu_index, empty_on_current_gpu, stream_handle
from bakeoff.harness.launch.cuda.parameters import Parameters
from bakeoff.harness.launch.plans import RECORDER, Address, Buffer, Recorder, steps
from bakeoff.harness.launch.plans.steps import BODY, STREAM, Step, argument_at, relocation

if TYPE_CHECKING:
    from bakeoff.harness.launch.cuda.source import Defines, Source

# From cuda.h.
_ERROR_INVALID_VALUE = 1
_STREAM_PER_THREAD = 2
_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
_LAUNCH_CLUSTER_DIMENSION, _LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6
_LAUNCH_ATTRIBUTE = struct.Struct("I4x3I52x")
_LAUNCH_CONFIG = struct.Struct("7IPPI4x")
_STREAM_IN_CONFIG = struct.calcsize("7I0P")

_POINTERS = (Address, Tensor)
_KEPT: list[object] = []  # memory that plans point to

Dimensions = int | Sequence[int]


class CudaError(RuntimeError):
    pass


def no_gpu() -> str | None:
    """Why CUDA kernels cannot run here, or None. It can be passed as a variant's `unavailable`.

    @bakeoff.variant("sum", devices="cuda", unavailable=bakeoff.cuda.no_gpu)
    """
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build"
    if not torch.cuda.is_available():
        return "torch sees no NVIDIA GPU"
    return None


def current_stream(device_index: int) -> int:
    """The handle of torch's current stream. `torch.cuda.current_stream()` takes 5 us to say the same."""
    return stream_handle(device_index)


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _address_of(function: str) -> int:
    return ctypes.cast(getattr(_driver(), function), c_void_p).value or 0


@cache
def _launch_attributes(overlap: bool, cluster: int) -> tuple[int, int]:
    """The address of the launch attributes, and their number."""
    attributes = [_LAUNCH_ATTRIBUTE.pack(_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0)] * overlap
    attributes += [_LAUNCH_ATTRIBUTE.pack(_LAUNCH_CLUSTER_DIMENSION, cluster, 1, 1)] * (cluster > 1)
    _KEPT.append(memory := ctypes.create_string_buffer(b"".join(attributes)))
    return ctypes.addressof(memory), len(attributes)


def _error(doing: str, result: int) -> CudaError:
    name = c_char_p()
    _driver().cuGetErrorName(result, byref(name))
    return CudaError(f"{(name.value or b'CUDA error').decode()} while {doing}")


def _launch_error(name: str, grid: Sequence[int], block: Sequence[int], shared: int, result: int) -> CudaError:
    return _error(f"launching {name} with grid {grid}, block {block} and {shared} shared bytes", result)


def _require(result: int, doing: str) -> None:
    if result:
        raise _error(doing, result)


class Gpu:
    """One device: what a launch plan needs to know, and its context. It is the `Target` of the plans that run on it."""

    def __init__(self, index: int) -> None:
        properties: Any = torch.cuda.get_device_properties(index)
        self.index = index
        self.capability: int = 10 * properties.major + properties.minor
        self.arch = f"sm_{self.capability}"
        self.multiprocessors: int = properties.multi_processor_count
        self.shared_bytes: int = properties.shared_memory_per_block_optin
        self.stream: Callable[[], int] = partial(stream_handle, index)
        self.empty: Callable[[Any, Any, Any], Tensor] = (
            empty_on_current_gpu if torch.cuda.device_count() == 1 else self._empty_among_several
        )
        self._open()

    def _open(self) -> None:
        if not hasattr(_driver(), "cuFuncGetParamInfo"):
            raise CudaError("the NVIDIA driver is too old; bakeoff needs one for CUDA 12.4 or later")
        device, self._context = c_int(), c_void_p()
        _require(_driver().cuDeviceGet(byref(device), self.index), "finding the device")
        _require(_driver().cuDevicePrimaryCtxRetain(byref(self._context), device), "finding the context")
        switches = map(_address_of, ("cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"))
        self.context: tuple[int, ...] = (self._context.value or 0, *switches)
        self._counters: dict[int, int] = {}

    def _empty_among_several(self, shape: Any, strides: Any, dtype: Any) -> Tensor:
        """Allocate where there are several GPUs. The quick way would allocate on the current device."""
        if current_gpu_index() == self.index:
            return empty_on_current_gpu(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", self.index))

    def prepare(self, program: Source, defines: Defines) -> None:
        program.prepare(self.arch, defines)

    def load(self, program: Source, defines: Defines) -> Module:
        cubin = program.build(self.arch, defines).read_bytes()
        return self.module(cubin, program.path.name, program.parameter_kinds(self.arch, defines))

    def module(self, image: bytes, name: str, kinds: Mapping[str, Sequence[int]]) -> Module:
        handle = c_void_p()
        _require(self.call("cuModuleLoadData", byref(handle), image), f"loading {name}")
        return Module(self, handle, kinds)

    def zeroing(self, region: int, size: int) -> Step:
        places = relocation(argument_at(0), region) + relocation(argument_at(3), STREAM)
        return steps.step((_address_of("cuMemsetD8Async"), 0, 0, size, 0), b"", places, _ZEROING_ERROR)

    def counters(self, stream: int) -> int:
        """A graph may be replayed on any stream, so a capture gets none. The default stream is never captured.
        The per-thread stream gets none either, since its one handle stands for another stream in each thread.

        The memory is not torch's, whose graph pools allow no tensor to outlive a call but its outputs.
        """
        if stream == _STREAM_PER_THREAD:
            return 0
        if stream:
            capturing = c_int()
            if _driver().cuStreamIsCapturing(c_void_p(stream), byref(capturing)) or capturing:
                return 0
        if stream not in self._counters:
            address, size = c_uint64(), c_size_t(steps.KEPT_COUNTER_BYTES)
            if self.call("cuMemAlloc_v2", byref(address), size):
                return 0
            _require(self.call("cuMemsetD8Async", address, 0, size, c_void_p(stream)), "clearing memory")
            self._counters.setdefault(stream, address.value)
        return self._counters[stream]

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
_ZEROING_ERROR = partial(_error, "clearing memory")


def gpu_of(tensor: Tensor | Buffer) -> Gpu:
    """The GPU that holds a tensor.

    blocks = 2 * bakeoff.cuda.gpu_of(x).multiprocessors
    """
    index = tensor.get_device()
    if index not in GPUS and not tensor.is_cuda:
        raise CudaError(f"a CUDA kernel needs a tensor on a GPU, not on {tensor.device}")
    return GPUS.get(index) or GPUS.setdefault(index, Gpu(index))


def current_gpu() -> Gpu:
    """The current device, for a `supports` rule, which has no tensor to ask.

    supports = lambda case: 4 * case.n <= bakeoff.cuda.current_gpu().shared_bytes
    """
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
        cluster: int = 1,
    ) -> None:
        """Queue a kernel on torch's current stream. A failed launch raises; an empty grid does nothing.
        Inside a planned function, the launch becomes a step of the plan.

        arguments: a tensor or None for a pointer, an int or a float for a number, a `Struct`'s bytes for a struct.
                   A number arrives with its value, or is a TypeError.
        shared:    bytes of dynamic shared memory
        overlap:   from sm_90 on, let it start before the previous kernel ends. It must then run
                   `griddepcontrol.wait` before it touches memory.
        cluster:   from sm_90 on, how many blocks along x form a thread block cluster
        """
        grid = (grid, 1, 1) if isinstance(grid, int) else (*grid, 1, 1)[:3]
        block = (block, 1, 1) if isinstance(block, int) else (*block, 1, 1)[:3]
        if 0 in grid:
            return
        gpu = self.gpu
        kernel = self._kernels.get(name) or self._find(name)
        if shared > kernel.shared:
            self._allow(kernel, name, shared)
        recorder, attributes = RECORDER.get(), _launch_attributes(bool(overlap) and gpu.capability >= 90, cluster)
        config = _LAUNCH_CONFIG.pack(*grid, *block, shared, 0 if recorder else gpu.stream(), *attributes)
        if recorder:
            recorder.add(
                gpu, kernel.step(recorder, config, arguments, partial(_launch_error, name, grid, block, shared))
            )
            return
        with kernel.parameters.lock:
            result = gpu.call("cuLaunchKernelEx", config, kernel.handle, kernel.parameters.pack(arguments), None)
        if result:
            raise _launch_error(name, grid, block, shared, result)

    def _allow(self, kernel: _Kernel, name: str, shared: int) -> None:
        """Raise the kernel's limit on dynamic shared memory.

        It is never lowered, since other threads and earlier plans count on it.
        """
        with kernel.parameters.lock:
            if shared > kernel.shared:
                result = self.gpu.call("cuFuncSetAttribute", kernel.handle, _FUNCTION_MAX_DYNAMIC_SHARED_BYTES, shared)
                _require(result, f"giving {name} {shared} bytes")
                kernel.shared = shared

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
    """After its call, the body of a launch holds the configuration, a pointer to each parameter, and the parameters."""

    def __init__(self, handle: c_void_p, parameters: Parameters) -> None:
        self.handle, self.parameters = handle, parameters
        self.shared = 0
        count, pointers_at = len(parameters.offsets), steps.CALL_BYTES + _LAUNCH_CONFIG.size
        self._positions = [pointers_at + 8 * count + offset for offset in parameters.offsets]
        self._pointers = struct.pack(f"{count}Q", *self._positions)
        self._call = _address_of("cuLaunchKernelEx"), steps.CALL_BYTES, handle.value or 0, pointers_at, 0
        into_body = [argument_at(0), argument_at(2), *range(pointers_at, pointers_at + 8 * count, 8)]
        self._relocations = b"".join(relocation(position, BODY) for position in into_body)
        self._relocations += relocation(steps.CALL_BYTES + _STREAM_IN_CONFIG, STREAM)

    def step(self, recorder: Recorder, config: bytes, arguments: Sequence[Any], failure: Any) -> Step:
        body, relocations = config + self._pointers + self.parameters.encode(arguments), self._relocations
        for position, argument in zip(self._positions, arguments, strict=True):
            if isinstance(argument, bytes):
                for offset, target in getattr(argument, "pointers", ()):
                    relocations += relocation(position + offset, recorder.number_of(target))
            elif isinstance(argument, _POINTERS):
                relocations += relocation(position, recorder.number_of(argument))
        return steps.step(self._call, body, relocations, failure)
