"""The part of an environment that decides which kernel is fastest."""

from collections.abc import Mapping
from typing import Any


def hardware_of(environment: Mapping[str, Any]) -> str:
    threads = f" with {environment['threads']} threads" if environment["device"] == "cpu" else ""
    return f"{environment['hardware']}{threads}"
