"""An NVIDIA GPU's clock, its throttling and its other users, from the driver's management library."""

import ctypes
from time import monotonic
from typing import Any, NamedTuple

# From nvml.h.
_SM_CLOCK = 1
_POWER_CAP = 0x4
_SLOWDOWNS = {0x8: "a hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power brake"}
_INSUFFICIENT_SIZE = 7
# A query can take milliseconds, and what it reports changes no faster than this.
_FRESH_SECONDS = 0.1


class GpuState(NamedTuple):
    clock_mhz: int | None = None
    slowdown: str = ""  # why the GPU is protecting itself
    at_power_limit: bool = False  # usual under a long, heavy kernel, and part of what that kernel costs
    other_processes: int = 0


class GpuMonitor:
    """`library` is libnvidia-ml, as ctypes loads it. What it cannot tell is left at its default."""

    def __init__(self, library: Any, uuid: str) -> None:
        self._library, self._handle = library, ctypes.c_void_p()
        self._whole_gpu = self._handle
        self._found = not library.nvmlInit_v2() and (self._find(f"GPU-{uuid}") or self._find_part(f"MIG-{uuid}"))
        self._state, self._read_at = GpuState(), -float("inf")

    def _find(self, uuid: str) -> bool:
        return not self._library.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(self._handle))

    def _find_part(self, uuid: str) -> bool:
        """A MIG device has its own processes, but the clock of the GPU that it is a part of."""
        self._whole_gpu, find_gpu = ctypes.c_void_p(), self._library.nvmlDeviceGetDeviceHandleFromMigDeviceHandle
        return self._find(uuid) and not find_gpu(self._handle, ctypes.byref(self._whole_gpu))

    def state(self) -> GpuState:
        if self._found and monotonic() - self._read_at >= _FRESH_SECONDS:
            self._state, self._read_at = self._read(), monotonic()
        return self._state

    def _read(self) -> GpuState:
        clock, reasons, processes = ctypes.c_uint(), ctypes.c_ulonglong(), ctypes.c_uint()
        self._library.nvmlDeviceGetClockInfo(self._whole_gpu, _SM_CLOCK, ctypes.byref(clock))
        self._library.nvmlDeviceGetCurrentClocksThrottleReasons(self._whole_gpu, ctypes.byref(reasons))
        # Asked to list them in no space, it gives their number.
        code = self._library.nvmlDeviceGetComputeRunningProcesses_v3(self._handle, ctypes.byref(processes), None)
        others = processes.value - 1 if code == _INSUFFICIENT_SIZE else 0
        slowdown = " and ".join(dict.fromkeys(why for bit, why in _SLOWDOWNS.items() if reasons.value & bit))
        return GpuState(clock.value or None, slowdown, bool(reasons.value & _POWER_CAP), others)
