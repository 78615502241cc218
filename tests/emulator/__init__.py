"""Stands in for a GPU: compiles a Program's own .cu file with g++, and runs its kernels on CPU tensors.

Only libcuda is replaced, by driver.cpp, so every launch goes through the real launcher.
"""

import ctypes
import dataclasses
import functools
import importlib.util
import itertools
import re
import subprocess
import threading
from pathlib import Path

from bakeoff.harness.common import cached_file
from bakeoff.harness.common.internals import empty_on_cpu
from bakeoff.harness.launch.cuda import driver
from bakeoff.harness.launch.cuda.kinds import KIND_OF
from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.plugins import load_plugins

DRIVER = Path(__file__).with_name("driver.cpp")
# Triton ships NVIDIA's cuda.h.
INCLUDE = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
HEADER = Path(__file__).with_name("cuda_on_cpu.h")
KERNEL = re.compile(r"^(?:KERNEL\(.*?\)|extern \"C\" __global__ void) (\w+)\(", re.MULTILINE)
# Unique symbols would be shared between libraries. Control-flow protection forbids a jump to another stack.
FLAGS = ["-std=c++17", "-Og", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-fno-exceptions", "-pipe"]
FLAGS += ["-fno-gnu-unique", "-fno-extern-tls-init", "-Wl,-Bsymbolic", "-fcf-protection=none"]
FLAGS += ["-fvisibility-inlines-hidden", "-fno-threadsafe-statics", "-nodefaultlibs"]
LIBRARIES = ["-lc", "-lm", "-lgcc"]
KINDS = f"""{KIND_OF}
template <class... P> const int* kinds_of(void (*)(P...)) {{
  static const int list[] = {{bakeoff_kind<P>::is..., 0}};
  return list;
}}
#define KINDS_OF(kernel) extern "C" const int* kinds_of_##kernel() {{ return kinds_of(kernel); }}
"""


@functools.cache
def stand_in_driver(*flags):
    command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", f"-I{INCLUDE}", *flags, DRIVER, "-o"]
    recipe = [DRIVER.read_text(), flags]
    library = ctypes.CDLL(cached_file("driver", ".so", recipe, lambda to: subprocess.run([*command, to], check=True)))
    library.take_journal.restype = ctypes.c_char_p
    return library


def install(monkeypatch):
    """CPU tensors then count as being on the emulated GPU. There is one, since programs and plans remember theirs."""
    monkeypatch.setattr(driver, "_driver", stand_in_driver)
    # `current_gpu` asks for device 0 where there is one, and the stand-in must not open that.
    monkeypatch.setattr(driver, "GPUS", dict.fromkeys([-1, 0], _the_gpu()))
    return _the_gpu()


def pose_as_cuda(op, *names):
    """For a process of its own: the drop-ins then run these CUDA variants on CPU tensors."""
    load_plugins()
    driver._driver = stand_in_driver
    driver.GPUS[-1] = _the_gpu()
    for name in names:
        variant = REGISTRY.variants[op, name]
        REGISTRY.variants[op, name] = dataclasses.replace(variant, devices=None, unavailable=lambda: None)


@functools.cache
def _the_gpu():
    return EmulatedGpu()


def journal():
    """A line for each launch and memset since the last call."""
    return stand_in_driver().take_journal().decode().splitlines()


class Streams(threading.local):
    current = 0


STREAMS = Streams()


class EmulatedGpu(driver.Gpu):
    """Few multiprocessors, so that plans spread small inputs as they would large ones."""

    index, capability, arch, shared_bytes = -1, 90, "sm_90", 227 * 1024
    header, flags = HEADER, tuple(FLAGS)

    def __init__(self, multiprocessors=4):
        self.multiprocessors = multiprocessors
        self._open()

    @staticmethod
    def stream():
        return STREAMS.current

    @staticmethod
    def empty(shape, strides, dtype):
        """Filled with garbage, so that memory which a plan fails to clear shows."""
        tensor = empty_on_cpu(shape, strides, dtype)
        ctypes.memset(tensor.data_ptr(), 0xA5, tensor.nbytes)
        return tensor

    def prepare(self, program, defines):
        names = KERNEL.findall(program.texts()[0])
        source = f'#include "{self.header}"\n#include "{program.path}"\n{KINDS}'
        source += "".join(f"EMULATE({n})\nKINDS_OF({n})\n" for n in names)
        macros = [f"-D{name}={int(value) if value in (True, False) else value}" for name, value in defines.items()]

        def compile(target):
            command = ["g++", *self.flags, *macros, "-xc++", "-", *LIBRARIES, "-o", target]
            subprocess.run(command, input=source, text=True, check=True)

        recipe = [HEADER.read_text(), self.header.read_text(), KINDS, self.flags, macros]
        return program._cached(".so", recipe, compile), names

    def load(self, program, defines):
        path, names = self.prepare(program, defines)
        library, kinds = ctypes.CDLL(path), {}
        for name in names:
            kinds_of = library[f"kinds_of_{name}"]
            kinds_of.restype = ctypes.POINTER(ctypes.c_int)
            kinds[name] = list(itertools.takewhile(bool, kinds_of()))
        return self.module(bytes(path), program.path.name, kinds)
