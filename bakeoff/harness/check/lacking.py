"""Tells a solution's own error from one that comes of this machine."""

import os
import re

import torch

_FOR_A_GPU = re.compile(rb"cuda|cupy|cutlass|tilelang", re.IGNORECASE)


def what_is_lacking(error: Exception, source: bytes, device: torch.device) -> str:
    """The library or the device that the solution needs, and that is not here. It is "" if the fault is its own."""
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return f"it needs {error.name}, which is not installed"
    is_compiled_triton = b"triton" in source and os.environ.get("TRITON_INTERPRET") != "1"
    if device.type != "cuda" and (is_compiled_triton or _FOR_A_GPU.search(source)):
        return f"it is written for a GPU, and on the {device.type.upper()} it raised {type(error).__name__}"
    if "CUDA_HOME" in str(error) or "Ninja is required" in str(error):
        return f"it needs a tool that is not installed: {str(error).splitlines()[0]}"
    return ""
