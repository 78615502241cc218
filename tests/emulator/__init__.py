"""Stands in for a GPU: compiles a Program's own .cu file with g++, and runs its kernels on CPU tensors."""

import ctypes
import itertools
import re
import subprocess
from pathlib import Path

from bakeoff.harness.cuda import CudaError
from bakeoff.harness.cuda.kinds import KIND_OF
from bakeoff.harness.cuda.parameters import Parameters

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
KERNEL = re.compile(r"^(?:KERNEL\(.*?\)|extern \"C\" __global__ void) (\w+)\(", re.MULTILINE)
# Fortified longjmp refuses to change stacks. Unique symbols would be shared between libraries.
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"]
FLAGS += ["-fno-gnu-unique", "-fno-extern-tls-init", "-Wl,-Bsymbolic", "-fcf-protection=none"]
KINDS = f"""{KIND_OF}
template <class... P> const int* kinds_of(void (*)(P...)) {{
  static const int list[] = {{bakeoff_kind<P>::is..., 0}};
  return list;
}}
#define KINDS_OF(kernel) extern "C" const int* kinds_of_##kernel() {{ return kinds_of(kernel); }}
"""


class EmulatedGpu:
    """Few multiprocessors, so that plans spread small inputs as they would large ones."""

    index, capability, arch, shared_bytes = -1, 90, "sm_90", 227 * 1024

    def __init__(self, multiprocessors=4):
        self.multiprocessors = multiprocessors

    def load(self, program, defines):
        names = KERNEL.findall(program.texts()[0])
        source = f'#include "{HEADER}"\n#include "{program.path}"\n{KINDS}'
        source += "".join(f"EMULATE({n})\nKINDS_OF({n})\n" for n in names)
        macros = [f"-D{name}={int(value) if value in (True, False) else value}" for name, value in defines.items()]

        def compile(target):
            subprocess.run(["g++", *FLAGS, *macros, "-xc++", "-", "-o", target], input=source, text=True, check=True)

        recipe = [HEADER.read_text(), KINDS, FLAGS, macros]
        return EmulatedModule(ctypes.CDLL(program._cached(".cpu.so", recipe, compile)))


class EmulatedModule:
    def __init__(self, library):
        self.library = library

    def launch(self, name, grid, block, *arguments, shared=0, overlap=False):
        grid = (grid, 1, 1) if isinstance(grid, int) else (*grid, 1, 1)[:3]
        if grid[0] >= 2**31 or max(grid[1:]) > 65535 or block > 1024 or block % 32 or shared > EmulatedGpu.shared_bytes:
            raise CudaError(f"{name}: a GPU would refuse grid {grid}, block {block}, {shared} shared bytes")
        if 0 in grid:
            return
        sizes, launch = self.library[f"sizes_of_{name}"], self.library[f"launch_{name}"]
        sizes.restype, launch.restype = ctypes.POINTER(ctypes.c_uint), ctypes.c_char_p
        kinds = self.library[f"kinds_of_{name}"]
        kinds.restype = ctypes.POINTER(ctypes.c_int)
        parameters = Parameters(name, *(list(itertools.takewhile(bool, numbers())) for numbers in (sizes, kinds)))
        if fault := launch((ctypes.c_uint * 3)(*grid), block, shared, parameters.pack(arguments)):
            raise CudaError(f"{name}: {fault.decode()}")
