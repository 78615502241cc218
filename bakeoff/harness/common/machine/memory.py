"""Peak memory of a call, and the limit that turns a runaway allocation into an error."""

import contextlib
import ctypes
import gc
import re
import resource
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from bakeoff.harness.common.machine.device import Device

# The share of the free memory that a CPU worker may take; the rest keeps the machine responsive.
_SHARE_OF_FREE_MEMORY = 0.85
_KEPT_BYTES = 2**31
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc|OUT_OF_MEMORY")


def peak_bytes(device: Device, call: Callable[[], Any]) -> int:
    """The most memory that `call` holds at once, its outputs included.

    On an accelerator this is torch's allocator's count. On a CPU it is the rise in resident pages.
    """
    if device.is_cpu:
        ctypes.CDLL(None).malloc_trim(0)  # or reused pages would not count
        with contextlib.suppress(OSError):  # some containers lack the file; the peak is then an upper bound
            Path("/proc/self/clear_refs").write_text("5")
        before = _own_bytes("VmRSS")
        result = call()
        peak = _own_bytes("VmHWM") - before
        del result
        return max(peak, 0)
    was_collecting = gc.isenabled()
    gc.disable()  # or earlier tensors could be freed once they have been counted, and hide the call's own
    try:
        torch.accelerator.reset_peak_memory_stats()
        before = torch.accelerator.memory_allocated()
        call()
        return torch.accelerator.max_memory_allocated() - before
    finally:
        if was_collecting:
            gc.enable()


def limit_memory(device: Device) -> None:
    """Make this process the first that the kernel kills and, on a CPU, have allocations fail before that."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if device.is_cpu:  # GPU drivers map far more than they use
        free = psutil.virtual_memory().available
        limit = _own_bytes("VmData") + int(_SHARE_OF_FREE_MEMORY * free)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


@cache
def total_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total


def free_bytes(device: Device) -> int:
    return psutil.virtual_memory().available if device.type != "cuda" else torch.cuda.mem_get_info(device.torch)[0]


def release_spare_memory(device: Device) -> None:
    """Give back what an accelerator holds for earlier cases, unless that is little. Allocating it again takes time."""
    if not device.is_cpu and torch.accelerator.memory_reserved() > _KEPT_BYTES:
        gc.collect()
        torch.accelerator.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def _own_bytes(field: str) -> int:
    """psutil does not give the peak."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024
