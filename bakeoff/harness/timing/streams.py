"""Picks the stream that a worker times on.

On an H100 the gap between two kernels is about 0.2 us longer on some streams than on others, which moves a call of
many small kernels by 4% from one process to the next. So a worker settles on one of the quick streams.
"""

import statistics
from functools import cache

import torch

from bakeoff.harness.machine import Device
from bakeoff.harness.timing.timers import ColdTimer

_SURVEYED, _MOST_TRIES = 16, 48
_LAUNCHES, _SAMPLES = 24, 5
# How much slower than the quickest a stream may be. It grows with each try, so that the search ends.
_ALLOWANCE, _ALLOWANCE_PER_TRY = 0.008, 0.0005


@cache
def settle_on_a_quick_stream(device: Device) -> None:
    if device.is_cpu:
        return
    cell = torch.zeros(1, device=device.torch)
    device.flush_cache()
    device.synchronize()
    chain = ColdTimer(lambda: [cell.zero_() for _ in range(_LAUNCHES)], device)

    def time_on_another_stream() -> float:
        torch.accelerator.set_stream(torch.Stream(device.torch))
        return statistics.median(chain.sample(_SAMPLES))

    # A stream may not keep its speed once others have been used, so the one that is kept is the last measured.
    quickest = min(time_on_another_stream() for _ in range(_SURVEYED))
    for tries in range(_MOST_TRIES):
        if time_on_another_stream() <= quickest * (1 + _ALLOWANCE + tries * _ALLOWANCE_PER_TRY):
            return
