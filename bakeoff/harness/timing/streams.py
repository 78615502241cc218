"""Picks the stream that a worker times on.

On an H100 the gap between two kernels depends on the stream, by up to 0.3 us, and stays the same for the life
of the process. That moves the time of a call with many small kernels by several percent from one process to the
next. The quickest of many streams is nearly the same in every process.
"""

import statistics
from functools import cache

import torch

from bakeoff.harness.machine import Device
from bakeoff.harness.timing.timers import ColdTimer

# torch hands out the same 32 streams in turn.
_CANDIDATES = 32
_LAUNCHES, _SAMPLES = 24, 3


def launch_chain_us(device: Device, stream: torch.Stream) -> float:
    """Also makes `stream` the current one."""
    torch.accelerator.set_stream(stream)
    return statistics.median(_chain_timer(device).sample(_SAMPLES))


@cache
def _chain_timer(device: Device) -> ColdTimer:
    cell = torch.zeros(1, device=device.torch)
    device.flush_cache()
    device.synchronize()
    return ColdTimer(lambda: [cell.zero_() for _ in range(_LAUNCHES)], device)


@cache
def settle_on_quickest_stream(device: Device) -> None:
    if device.is_cpu:
        return
    streams = [torch.Stream(device.torch) for _ in range(_CANDIDATES)]
    times = [launch_chain_us(device, stream) for stream in streams]
    quickest = times.index(min(times))
    # Move torch's turn just past it, so that a variant which asks for a stream gets another.
    for _ in range(quickest + 1):
        torch.Stream(device.torch)
    torch.accelerator.set_stream(streams[quickest])
