"""Picks the stream that a worker times on.

On an H100 the gap between two kernels is about 0.17 us longer on some streams than on others, which moves a call of
many small kernels by 4% from one process to the next. A stream keeps its speed, and shares it with those that were
created next to it. In about one process of eight, all the streams of torch's pool are slow.
"""

import statistics
from functools import cache

import torch

from bakeoff.harness.common.machine import Device
from bakeoff.harness.measure.timing.timers import ColdTimer

_POOLED, _CREATED, _SURVEYED_ONE_IN = 32, 256, 4
_FINALISTS = 6
_LAUNCHES, _SURVEY_SAMPLES, _FINAL_SAMPLES = 24, 3, 11


@cache
def settle_on_a_quick_stream(device: Device) -> None:
    if device.is_cpu or device.keeps_default_stream:
        return
    cell = torch.zeros(1, device=device.torch)
    chain = ColdTimer(lambda: [cell.zero_() for _ in range(_LAUNCHES)], device)
    chain.sample(4 * _FINAL_SAMPLES)  # a process's first samples are too quick

    def microseconds(stream: torch.Stream, samples: int) -> float:
        torch.accelerator.set_stream(stream)
        return statistics.median(chain.sample(samples))

    streams = [torch.Stream(device.torch) for _ in range(_POOLED)] + _outside_the_pool(device)
    finalists = sorted(streams[::_SURVEYED_ONE_IN], key=lambda one: microseconds(one, _SURVEY_SAMPLES))[:_FINALISTS]
    torch.accelerator.set_stream(min(finalists, key=lambda one: microseconds(one, _FINAL_SAMPLES)))
    torch.accelerator.empty_cache()  # the allocator keeps blocks for each stream that was tried


def _outside_the_pool(device: Device) -> list[torch.Stream]:
    """New streams.

    Like torch's own, they do not synchronise with the default stream, and last as long as the process.
    """
    if device.type != "cuda" or torch.version.hip:
        return []
    from cuda.bindings import driver

    created = (driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING) for _ in range(_CREATED))
    return [torch.cuda.ExternalStream(int(handle), device.torch) for error, handle in created if not error]
