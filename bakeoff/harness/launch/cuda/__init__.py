"""Compile, cache and launch CUDA code. Our kernels use it, and so can a plugin, as `bakeoff.cuda`."""

from bakeoff.harness.launch.cuda.driver import CudaError, Gpu, Module, current_gpu, current_stream, gpu_of, no_gpu
from bakeoff.harness.launch.cuda.library import Library, no_nvcc
from bakeoff.harness.launch.cuda.program import Program
from bakeoff.harness.launch.cuda.source import CompileError
from bakeoff.harness.launch.plans import Struct

__all__ = [
    "CompileError",
    "CudaError",
    "Gpu",
    "Library",
    "Module",
    "Program",
    "Struct",
    "current_gpu",
    "current_stream",
    "gpu_of",
    "no_gpu",
    "no_nvcc",
]
