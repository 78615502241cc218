"""What a run records about the machine and the software."""

import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import torch

from bakeoff.harness.machine.device import Device

_PACKAGES = ("numpy", "numba", "triton", "cuda-core", "cuda-cccl", "nvidia-cuda-nvrtc")


def describe(device: Device) -> dict[str, Any]:
    """Everything here can change a time, so a run resumes only where all of it is the same."""
    cpu = _first_match("/proc/cpuinfo", r"model name\s*: (.*)") or platform.machine()
    return {
        "hardware": cpu if device.is_cpu else getattr(device.properties, "name", device.type),
        "device": device.type,
        "cpu": cpu,
        "threads": device.threads,
        "driver": None if device.is_cpu else _driver_version(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        **{name: _version(name) for name in _PACKAGES},
    }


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
