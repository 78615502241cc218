"""Notices what, other than the variant, has made a sample slower."""

from functools import cache
from typing import NamedTuple

from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.nvml import GpuMonitor, GpuState
from bakeoff.harness.measure.timing.cpu_load import WAITING_SHARE, CpuLoad, waited_us


class Conditions(NamedTuple):
    """The machine during one turn of samples."""

    contention: str = ""
    gpu: GpuState = GpuState()

    @property
    def remarks(self) -> dict[str, str]:
        """The remarks by their kind, so that a row says each kind once."""
        remarks = {
            "cpu": self.contention,
            "slowdown": self.gpu.slowdown and f"the GPU was throttled by {self.gpu.slowdown}",
            "power": "the GPU was at its power limit" * self.gpu.at_power_limit,
            "processes": "other processes were on the GPU" * bool(self.gpu.other_processes),
        }
        return {kind: remark for kind, remark in remarks.items() if remark}

    def mark(self) -> float:
        """A reading to take just before a sample, and to pass to `disturbed` after it."""
        return waited_us() if self.contention else 0

    def disturbed(self, sample_us: float, mark: float) -> bool:
        return bool(self.gpu.slowdown) or self.mark() - mark > WAITING_SHARE * sample_us


class Monitor:
    def __init__(self, device: Device) -> None:
        self.helpers: list[int] = []  # the processes that work for this one, and rest while it takes a sample
        self._load = CpuLoad(device.threads if device.is_cpu else 1, lambda: self.helpers)
        self._gpu = GpuMonitor(str(device.properties.uuid)) if device.type == "cuda" else None

    def conditions(self, *, times_the_host: bool) -> Conditions:
        """The CPU's load matters only to a timer that includes the host."""
        contention = self._load.contention() if times_the_host else ""
        gpu = self._gpu.state() if self._gpu else GpuState()
        return Conditions(contention, gpu._replace(other_processes=max(gpu.other_processes - len(self.helpers), 0)))


@cache
def monitor_of(device: Device) -> Monitor:
    return Monitor(device)
