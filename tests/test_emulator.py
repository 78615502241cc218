"""The emulator, which runs our kernels without a GPU, does notice faults. So does its sanitizer."""

import pytest
import torch

from bakeoff import cuda
from tests.emulator.sanitizer import SanitizedGpu


def test_the_emulator_shows_a_missing_barrier_and_a_deadlock(write, emulated):
    source = """
        extern "C" __global__ void swap(int* out, int barrier) {
          __shared__ int passed[64];
          passed[threadIdx.x] = threadIdx.x;
          if (barrier) __syncthreads();
          out[threadIdx.x] = passed[63 - threadIdx.x];
        }
        extern "C" __global__ void stuck() { if (threadIdx.x) __syncthreads(); else __syncwarp(); }"""
    module, out = (
        emulated.load(cuda.Program(write("f.cu", source)), {}),
        torch.zeros(64, dtype=torch.int32),
    )
    for barrier in (1, 0):
        module.launch("swap", 1, 64, out, barrier)
        assert (out.tolist() == list(range(63, -1, -1))) == bool(barrier)
    with pytest.raises(cuda.CudaError, match="deadlock"):
        module.launch("stuck", 1, 64)


# Each kernel has its fault only if `bad` is 1. It runs as two clusters of two blocks, with 64 threads and 64 words.
PLANTED = {
    "read_after_write": ("race", "s[t] = t; if (!bad) __syncthreads(); x[t] = s[63 - t];"),
    "write_after_read": ("race", "x[t] = s[0]; if (!bad) __syncthreads(); else __syncwarp(); if (!t) s[0] = 1;"),
    "two_writes": ("race", "s[bad ? t / 2 : t] = t;"),
    "vote_as_barrier": ("race", "s[t] = t; if (bad) __any_sync(~0u, 1); else __syncwarp(); x[t] = s[t ^ 1];"),
    "plain_and_atomic": ("race", "if (!t) s[0] = 0; if (!bad) __syncthreads(); x[atomicAdd(s, 1) & 63] = 0;"),
    "between_blocks": ("race", "s[t] = t; if (!bad) cluster_sync(); x[t] = other[t]; cluster_sync();"),
    "ended_block": ("ended", "cluster_sync(); x[t] = other[t]; if (!bad) cluster_sync();"),
    "past_shared": ("past the dynamic", "x[t] = s[t + bad];"),
    "past_input": ("read outside", "s[t] = x[t + bad];"),
    "before_output": ("write outside", "x[t - bad] = t;"),
    "misaligned": ("misaligned", "if (!t) *reinterpret_cast<uint4*>(s) = *reinterpret_cast<uint4*>(x + bad);"),
}


def test_the_sanitizer_finds_each_planted_fault_and_passes_its_repair(write, emulated):
    start = "int t = threadIdx.x, *s = (int*)dynamic_shared; const int* other = in_block(s, blockIdx.x % 2 ^ 1);"
    kernels = [
        f'extern "C" __global__ void {name}(int* x, int bad) {{ {start} {code} }}'
        for name, (_, code) in PLANTED.items()
    ]
    gpu, x = SanitizedGpu(), torch.zeros(128, dtype=torch.int32)[32:96]
    module = gpu.load(cuda.Program(write("f.cu", "\n".join(kernels))), {})
    for name, (fault, _) in PLANTED.items():
        gpu.run(module.launch, name, 4, 64, x, 0, shared=256, cluster=2)
        with pytest.raises(cuda.CudaError, match=fault):
            gpu.run(module.launch, name, 4, 64, x, 1, shared=256, cluster=2)
