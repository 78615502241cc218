"""An emulated GPU that refuses a race in shared memory, and an access that is misaligned or out of bounds."""

import ctypes
import mmap
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode

from bakeoff.harness.ops.layouts import span
from tests.emulator import EmulatedGpu

# As in sanitizer.h. Only the pages that a kernel touches take memory.
MOST_TENSORS, HISTORY_BYTES = 4096, 8 * 2**19 * 72


class SanitizedGpu(EmulatedGpu):
    header = Path(__file__).with_name("sanitizer.h")
    flags = (*EmulatedGpu.flags, "-g1", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")

    def __init__(self, multiprocessors=4):
        super().__init__(multiprocessors)
        words = 1 + 2 * MOST_TENSORS
        self.memory = (ctypes.c_uint64 * words).from_buffer(mmap.mmap(-1, 8 * words + HISTORY_BYTES, mmap.MAP_PRIVATE))

    def load(self, program, defines):
        path, _ = self.prepare(program, defines)
        ctypes.CDLL(path).watch(self.memory)
        return super().load(program, defines)

    def run(self, function, *arguments, **keywords):
        """The kernels may touch the arguments, and the tensors that the function makes."""
        with KnownTensors(self.memory) as known:
            known.add(*arguments, *keywords.values())
            return function(*arguments, **keywords)


class KnownTensors(TorchFunctionMode):
    """Under a function mode, a plan makes a tensor of each of its buffers."""

    def __init__(self, memory):
        super().__init__()
        self.memory, self.kept = memory, []
        memory[0] = 0

    def add(self, *values):
        for tensor in values:
            if isinstance(tensor, torch.Tensor) and tensor.numel():
                self.kept.append(tensor)
                count = self.memory[0] = len(self.kept)
                self.memory[2 * count - 1] = tensor.data_ptr()
                self.memory[2 * count] = tensor.data_ptr() + span(tensor.shape, tensor.stride()) * tensor.itemsize

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        self.add(result)
        return result
