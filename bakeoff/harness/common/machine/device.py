"""One CPU or accelerator, through torch's generic API wherever that is enough."""

import math
import os
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch

from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.internals import spin_gpu
from bakeoff.harness.common.machine.persisting import PersistingL2
from bakeoff.harness.common.machine.settings import TorchSettings

# A cache is not strictly least-recently-used, so reading its size once would not empty it.
_FLUSH_FACTOR = 4
_ASSUMED_CACHE_BYTES = 64 * 2**20
# Only the order of magnitude of these two matters: a timer doubles its hold until it is long enough.
_CYCLES_PER_US = 2000
_FLUSH_US = 100


class Device:
    current: ClassVar["Device | None"] = None  # a worker's own
    keeps_default_stream = False

    def __init__(self, name: str | None = None, threads: int | None = None) -> None:
        self.torch = _resolve(name)
        self.type = self.torch.type
        self.is_cpu = self.type == "cpu"
        self.threads = threads or torch.get_num_threads()
        self.reset_threads()
        if not self.is_cpu:
            torch.accelerator.set_device_index(self.torch.index)
            # Not the default stream, so that a kernel which ignores the current stream is found out.
            torch.accelerator.set_stream(torch.Stream(self.torch))
        self._settings = TorchSettings()
        self._l2: PersistingL2 | None = None

    def keep_settings(self) -> None:
        """From now on `reset_settings` returns to the present ones, which a plugin may have chosen as it loaded."""
        self.reset_threads()
        self._settings = TorchSettings()
        if self.type == "cuda" and not torch.version.hip:
            from cuda.bindings import driver

            self.synchronize()  # makes the context current
            self._l2 = PersistingL2(driver, lambda: torch.cuda.current_stream().cuda_stream)

    def reset_settings(self) -> list[str]:
        """Undo a variant's changes to what all variants share, and name them."""
        return self._settings.restore() + (self._l2.restore() if self._l2 else [])

    def use_default_stream(self) -> None:
        """Use the default stream from now on, for kernels that were written for a harness which never leaves it."""
        self.keeps_default_stream = True
        if self.type == "cuda":
            torch.cuda.set_stream(torch.cuda.default_stream(self.torch))

    def reset_threads(self) -> None:
        """Undo a change to torch's thread count, as numba's first call makes."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)

    def synchronize(self) -> None:
        if not self.is_cpu:
            torch.accelerator.synchronize(self.torch)

    def is_broken(self) -> bool:
        """Whether an earlier fault, such as a device-side assert, has left the device unusable."""
        try:
            self.synchronize()
        except RuntimeError:
            return True
        return False

    def flush_cache(self) -> None:
        """Flush by reading, since a written buffer would leave dirty lines for the next kernel to pay for."""
        if self._l2 is not None:
            self._l2.release_lines()
        self._flush_buffer.sum()

    def hold(self, microseconds: float) -> None:
        """Keep the current stream busy. Bounded, so a variant that syncs or compiles cannot deadlock."""
        if self.type == "cuda" and spin_gpu:
            spin_gpu(int(microseconds * _CYCLES_PER_US))
        elif not self.is_cpu:
            for _ in range(math.ceil(microseconds / _FLUSH_US)):
                self.flush_cache()

    @cached_property
    def properties(self) -> Any:
        return properties_of(self.torch)

    @cached_property
    def cache_bytes(self) -> int:
        """The size of the last-level cache."""
        if self.is_cpu:
            return _cpu_cache_bytes() or _ASSUMED_CACHE_BYTES
        return getattr(self.properties, "L2_cache_size", 0) or _ASSUMED_CACHE_BYTES

    @cached_property
    def _flush_buffer(self) -> torch.Tensor:
        return torch.ones(_FLUSH_FACTOR * self.cache_bytes // 4, device=self.torch)


def properties_of(device: torch.device) -> Any:
    query = getattr(torch.get_device_module(device.type), "get_device_properties", None)
    return query(device) if query else None


def _resolve(name: str | None) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True) if name != "cpu" else None
    try:
        device = torch.device(name or accelerator or "cpu")
    except RuntimeError:
        raise InvalidArgument(f"--device {name}: not a device; write cpu, cuda or cuda:1") from None
    if device.type == "cpu":
        return torch.device("cpu")
    count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if (device.index or 0) >= count:
        raise InvalidArgument(f"--device {name}: torch {torch.__version__} sees {count} {device.type} devices")
    return torch.device(device.type, device.index or 0)


def _cpu_cache_bytes() -> int:
    """The total size of the separate last-level caches of the cores that this process may use."""
    caches = {}
    for core in os.sched_getaffinity(0):
        levels = sorted(Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*/size"))
        for size in levels[-1:]:
            caches[size.with_name("shared_cpu_list").read_text()] = int(size.read_text().strip("K\n")) * 1024
    return sum(caches.values())
