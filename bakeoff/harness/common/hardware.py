"""The part of an environment that decides which kernel is fastest."""

import re
from collections.abc import Mapping
from typing import Any

# Stored runs and tables know a GPU only by its name.
_ARCHITECTURES = {"sm_80": "A100|A800", "sm_90": "H100|H200|H800|GH200", "sm_100": "B100|B200|GB200"}


def hardware_of(environment: Mapping[str, Any]) -> str:
    threads = f" with {environment['threads']} threads" if environment["device"] == "cpu" else ""
    return f"{environment['hardware']}{threads}"


def architecture_of(hardware: str) -> str:
    """Data-centre GPUs that are built on one chip share their rules. Other hardware, and a MIG slice, stands alone."""
    known = (name for name, models in _ARCHITECTURES.items() if re.match(rf"NVIDIA ({models})\b(?!.*MIG)", hardware))
    return next(known, hardware)
