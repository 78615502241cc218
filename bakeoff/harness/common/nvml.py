"""An NVIDIA GPU's clock, its throttling and its other users, from the driver's management library."""

from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

import pynvml

_SLOWDOWNS = {
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "a hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "heat",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "heat",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "the power brake",
}
# A query can take milliseconds, and what it reports changes no faster than this.
_FRESH_SECONDS = 0.1


class GpuState(NamedTuple):
    clock_mhz: int | None = None
    slowdown: str = ""  # why the GPU is protecting itself
    at_power_limit: bool = False  # usual under a long, heavy kernel, and part of what that kernel costs
    other_processes: int = 0


class GpuMonitor:
    """What the library cannot tell is left at its default. That is everything on ROCm, which calls its devices cuda."""

    def __init__(self, uuid: str) -> None:
        _asked(pynvml.nvmlInit)
        self._handle = self._whole_gpu = _asked(pynvml.nvmlDeviceGetHandleByUUID, f"GPU-{uuid}")
        # A MIG device has its own processes, but the clock of the GPU that it is a part of.
        if not self._handle and (part := _asked(pynvml.nvmlDeviceGetHandleByUUID, f"MIG-{uuid}")):
            self._handle, self._whole_gpu = part, _asked(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, part)
        self._state, self._read_at = GpuState(), -float("inf")

    def state(self) -> GpuState:
        if self._whole_gpu and monotonic() - self._read_at >= _FRESH_SECONDS:
            self._state, self._read_at = self._read(), monotonic()
        return self._state

    def _read(self) -> GpuState:
        clock = _asked(pynvml.nvmlDeviceGetClockInfo, self._whole_gpu, pynvml.NVML_CLOCK_SM)
        reasons = _asked(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._whole_gpu) or 0
        processes = _asked(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle) or []
        slowdown = " and ".join(dict.fromkeys(why for bit, why in _SLOWDOWNS.items() if reasons & bit))
        is_capped = bool(reasons & pynvml.nvmlClocksThrottleReasonSwPowerCap)
        return GpuState(clock or None, slowdown, is_capped, max(len(processes) - 1, 0))


def least_free_bytes() -> int:
    """Of the memory of any NVIDIA GPU here, or 0 if there is none."""
    _asked(pynvml.nvmlInit)
    handles = (_asked(pynvml.nvmlDeviceGetHandleByIndex, at) for at in range(_asked(pynvml.nvmlDeviceGetCount) or 0))
    memories = (_asked(pynvml.nvmlDeviceGetMemoryInfo, handle) for handle in handles)
    return min((memory.free for memory in memories if memory), default=0)


def _asked(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
