"""The least time that a case's bytes and FLOPs take on this device, as measured here."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from bakeoff.harness.common import DType
from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing.peak import peak_flops_per_us
from bakeoff.harness.measure.timing.timers import ColdTimer, WallTimer

# The probe is many times the cache, and long enough that launching it does not count.
_ACCELERATOR_PROBE_BYTES = 2**31
_CPU_PROBE_BYTES = 2**28
_PROBE_SAMPLES = 7
# How far the best code may beat the probe. A shared host's bandwidth varies much more than a GPU's.
_ACCELERATOR_HEADROOM = 1.3
_CPU_HEADROOM = 4
# No cache is this many times faster than the memory behind it.
_CACHE_SPEEDUP = 30


@dataclass(frozen=True)
class Floor:
    """Its fields are stored in runs, and sent to workers of other versions by a gate, so they must stay as they are."""

    bytes_per_us: float
    launch_us: float

    @classmethod
    def measure(cls, device: Device) -> "Floor":
        def microseconds(call: Callable[[], Any]) -> list[float]:
            call()
            return (WallTimer if device.is_cpu else ColdTimer)(call, device).sample(_PROBE_SAMPLES)

        if device.is_cpu:
            size, launch_us = max(_CPU_PROBE_BYTES, 4 * device.cache_bytes), 0.0
        else:
            size = min(_ACCELERATOR_PROBE_BYTES, getattr(device.properties, "total_memory", 2**32) // 8)
            cell = torch.ones(1, device=device.torch)
            least_kernel = partial(device.hold, 0) if device.type == "cuda" else cell.zero_
            launch_us = statistics.median(microseconds(least_kernel))
        # A CPU takes longer to draw random numbers than to read them twenty times, and reads all values alike.
        probe = (torch.ones if device.is_cpu else torch.rand)(size // 4, device=device.torch)
        # torch's reductions reach the bandwidth only on some shapes.
        reads = (probe.sum, lambda: probe.view(-1, 2**14).sum(1), lambda: probe.view(-1, 2**11).sum(1))
        fastest = min(min(microseconds(read)) for read in reads)
        return cls(size / (fastest - launch_us), launch_us)

    def microseconds(self, size: int) -> float:
        return self.launch_us + size / self.bytes_per_us

    def least_us(self, size: int, flops: int | None, dtype: DType, precision: str | None, device: Device) -> float:
        """The time of the bytes or of the FLOPs, whichever is longer.

        A process measures each peak when it first needs it.
        """
        peak = max(peak_flops_per_us(str(name), device) for name in {dtype, precision or dtype}) if flops else 0
        return max(self.microseconds(size), self.launch_us + flops / peak if flops and peak else 0)

    def least_read_us(self, read: int, device: Device, *, cold: bool) -> float:
        """No honest call reads its input faster than the memory and the cache can deliver it."""
        uncached = read if cold else read - 2 * device.cache_bytes
        headroom = _CPU_HEADROOM if device.is_cpu else _ACCELERATOR_HEADROOM
        return max(uncached / headroom, read / _CACHE_SPEEDUP) / self.bytes_per_us
