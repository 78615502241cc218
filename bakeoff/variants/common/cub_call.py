"""Calls a library function that follows CUB's convention: first for the size of its workspace, then to run."""

import ctypes

import torch
from torch import Tensor

from bakeoff import cuda


def no_cub() -> str | None:
    return cuda.no_gpu() or cuda.no_nvcc()


def call(library: ctypes.CDLL, name: str, x: Tensor, *arguments: Tensor | int) -> None:
    """Runs `name(workspace, &bytes, stream, x, *arguments)`, with tensors as pointers and ints as int64."""
    stream, size = ctypes.c_void_p(cuda.current_stream(x.get_device())), ctypes.c_size_t()
    passed = [ctypes.c_void_p(a.data_ptr()) if isinstance(a, Tensor) else ctypes.c_int64(a) for a in (x, *arguments)]

    def run(workspace: int | None) -> None:
        if error := getattr(library, name)(ctypes.c_void_p(workspace), ctypes.byref(size), stream, *passed):
            library.error_text.restype = ctypes.c_char_p
            raise cuda.CudaError(f"{name}: {library.error_text(error).decode()}")

    with torch.cuda.device(x.get_device()):
        run(None)
        workspace = x.new_empty(max(size.value, 1), dtype=torch.uint8)
        run(workspace.data_ptr())
