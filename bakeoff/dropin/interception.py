"""Puts a Python function in front of one of torch's operators, which costs the other operators nothing.

Calls are caught at the dispatch key BackendSelect. Every call passes that key last, after autograd, autocast and any
mode, and these operators have no kernel of their own there, so none is replaced. Unlike replacing `torch.topk` by name,
it leaves TorchScript, `torch.compile` and tensor subclasses the functions that they know, and sees torch's own calls.

An interception is never removed, since that can crash any thread which is calling the operator. It is switched off.
"""

import ctypes
import os
import subprocess
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from bakeoff.dropin.failures import warn_of
from bakeoff.harness.common import cached_file
from bakeoff.harness.common.internals import torch_library

# As in interception.cpp.
NEVER = 2**63 - 1
_TO_PYTHON = "TESTING_ONLY_GenericMode"
SOURCE = Path(__file__).with_suffix(".cpp")


class Interception(ctypes.Structure):
    """`State` of interception.cpp.

    `fewest` has the size from which a call reaches Python: on the CPU, and on any other device. `passed_on` counts the
    smaller calls. Without a C++ compiler, every call reaches Python.
    """

    _fields_ = (("fewest", ctypes.c_int64 * 2), ("passed_on", ctypes.c_int64))

    def install(self, operator: Any, attempt: Callable[..., Any]) -> None:
        """`attempt` takes the operator's arguments, and returns its result, or None to leave the call to torch."""
        native, redispatch = native_code(), operator.redispatch

        def kernel(keys: Any, *arguments: Any, **named: Any) -> Any:
            if (result := attempt(*arguments, **named)) is not None:
                return result
            own_key = keys.highestPriorityTypeId() if native else torch.DispatchKey.BackendSelect
            return redispatch(keys.remove(own_key), *arguments, **named)

        library = torch.library.Library("aten", "IMPL")
        library.impl(operator, kernel, _TO_PYTHON if native else "BackendSelect", with_keyset=True)
        _keep_for_good(library, self)
        if native and not native.install(operator.name().encode(), ctypes.byref(self)):
            raise LookupError(f"{SOURCE.name} does not know {operator.name()}")


def _keep_for_good(*objects: object) -> None:
    """Even while the interpreter exits, when a library would remove its kernels under the threads that are left."""
    for one in objects:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(one))
        for reference in weakref.getweakrefs(one):
            if isinstance(reference.__callback__, weakref.finalize):
                reference.__callback__.detach()


def build() -> Path:
    """Takes some ten seconds, once for each build of torch."""
    home = Path(torch.__file__).parent
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", "-w", f"-I{home / 'include'}", f"-L{home / 'lib'}"]
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")

    def compile(target: Path) -> None:
        command = [os.environ.get("CXX", "c++"), *flags, str(SOURCE), "-ltorch_cpu", "-lc10", "-o", str(target)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise RuntimeError(next((line for line in done.stderr.splitlines() if "error" in line), done.stderr))

    return cached_file(SOURCE.stem, ".so", [SOURCE.read_text(), torch.__version__, torch.version.git_version], compile)


@cache
def native_code() -> ctypes.CDLL | None:
    try:
        native = ctypes.CDLL(str(build()))
    except (OSError, RuntimeError) as error:
        warn_of("a C++ compiler, which it needs to route sum, cumsum, quantile and index_select", error)
        return None
    native.install.restype = ctypes.c_bool
    with suppress(OSError, AttributeError):  # there is no CUDA here
        current_stream = ctypes.CDLL(torch_library()).aoti_torch_get_current_cuda_stream
        native.use_cuda(current_stream, ctypes.CDLL("libcuda.so.1").cuStreamIsCapturing)
    return native
