"""A number reaches a kernel with its value, or the launch is refused."""

import ctypes
import struct

import pytest
import torch

from bakeoff import cuda
from bakeoff.harness.launch.cuda.parameters import Kind, Parameters

SOURCE = """
    using Real = float;
    #define COUNT const int
    extern "C" __global__ void f(double* __restrict__ out, Real eps, COUNT n, unsigned u, double d, bool b) {
      out[0] = eps, out[1] = n, out[2] = u, out[3] = d, out[4] = b;
    }"""


def test_numbers_take_the_declared_types(write, gpu):
    out = torch.zeros(5, dtype=torch.float64, device=gpu)
    module = cuda.Program(write("f.cu", SOURCE)).load(out)
    right = [1, -5.0, 3_000_000_000, 2**40, True]
    module.launch("f", 1, 32, out, *right)
    assert out.tolist() == right
    for at, wrong in [(0, 1e39), (1, 3_000_000_000), (1, 3e9), (1, 0.5), (2, -1), (3, out), (3, None), (4, 2)]:
        with pytest.raises(TypeError, match=f"does not fit parameter {at + 2}"):
            module.launch("f", 1, 32, out, *right[:at], wrong, *right[at + 1 :])


def test_nvrtc_tells_the_kinds(write):
    source = """
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        enum Mode { A };
        extern "C" __global__ void g(__half, __nv_bfloat16, Mode, float2, size_t, const __grid_constant__ long n) {}
        extern "C" __global__ void none() {}
        namespace outer { namespace inner { extern "C" __global__ void h(float) {} } }
        __global__ void mangled(int) {}  // and no newline"""
    kinds = cuda.Program(write("g.cu", source)).parameter_kinds("sm_90", {})
    assert kinds.pop("g") == [Kind.FLOAT, Kind.BFLOAT16, Kind.ENUM, Kind.STRUCT, Kind.UNSIGNED, Kind.SIGNED]
    assert kinds == {"none": [], "h": [Kind.FLOAT]}


def test_a_number_is_refused_where_the_type_is_unknown():
    with pytest.raises(TypeError, match="of unknown type"):
        Parameters("mangled", [4]).pack([1])


def test_16_bit_floats_get_their_own_bits():
    parameters = Parameters("g", [2, 2], [Kind.FLOAT, Kind.BFLOAT16])
    assert struct.unpack("HH", ctypes.string_at(parameters.pack([1, 1.0])[0], 4)) == (0x3C00, 0x3F80)
    for wrong in ([1e5, 1], [1, 1e39]):
        with pytest.raises(TypeError, match="does not fit"):
            parameters.pack(wrong)


def test_the_real_launcher_knows_the_kinds(write, emulated):
    """NVRTC's answer, where the emulator's own comes from g++."""
    program = cuda.Program(write("f.cu", SOURCE))
    assert program.parameter_kinds("sm_90", {}) == emulated.load(program, {})._kinds
