"""What a run records about the machine and the software."""

import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import torch

from bakeoff.harness.common.machine.device import Device, properties_of

_PACKAGES = ("numpy", "numba", "triton", "cuda-core", "cuda-cccl", "nvidia-cuda-nvrtc")


def describe(device: Device) -> dict[str, Any]:
    """Everything here can change a time, so a run resumes only where all of it is the same."""
    return {
        "hardware": hardware_name(device.torch),
        "device": device.type,
        "cpu": hardware_name(torch.device("cpu")),
        "threads": device.threads,
        "driver": None if device.is_cpu else _driver_version(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **{name: _version(name) for name in _PACKAGES},
    }


def hardware_name(device: torch.device) -> str:
    if device.type == "cpu":
        return _first_match("/proc/cpuinfo", r"model name\s*: (.*)") or platform.machine()
    return getattr(properties_of(device), "name", device.type)


def _driver_version() -> str | None:
    nvidia = _first_match("/proc/driver/nvidia/version", r"\s(\d+\.\d+(?:\.\d+)?)\s")
    return nvidia or _first_match("/sys/module/amdgpu/version", r"(\S+)")


def _first_match(file: str, pattern: str) -> str | None:
    found = re.search(pattern, Path(file).read_text()) if Path(file).exists() else None
    return found[1] if found else None


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
