"""Compiling is off the clock, and a killed build does not hang the next."""

import importlib
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from bakeoff.harness.common import Status
from bakeoff.harness.ops import Trial
from bakeoff.harness.workers import Worker, WorkerLost
from bakeoff.harness.workers.child import build_locks
from bakeoff.harness.workers.client import Setup
from bakeoff.harness.workers.protocol import Try
from tests.helpers import case

PLUGIN = """
    import time, torch, bakeoff

    def slow_backend(graph, inputs):
        time.sleep(3)
        return graph

    @bakeoff.variant("sum")
    def compiled(x, dim, made=[]):
        if not made:
            torch.compiler.reset()
            made.append(torch.compile(lambda x, dim: x.sum(dim), backend=slow_backend))
        return made[0](x, dim)

    @bakeoff.variant("sum")
    def extension(x, dim, made=[]):
        from torch.utils.cpp_extension import load_inline
        if not made:
            made.append(load_inline("empty", "", build_directory={folder!r}, is_python_module=False,
                                    no_implicit_headers=True))
        return x.sum(dim)

    @bakeoff.variant("sum")
    def hangs_after(x, dim):
        compiled(x, dim), extension(x, dim)
        time.sleep(60)
"""


def test_torchs_compilers_are_off_the_clock(write, tmp_path):
    compiler = tmp_path / "slow-g++"
    compiler.write_text('#!/bin/sh\ncase "$*" in *main.cpp*) sleep 3;; esac\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    (tmp_path / "lock").touch()  # as a killed build leaves it
    plugin = write("compiling.py", PLUGIN.format(folder=str(tmp_path)))
    trial, results = Trial(case("sum", [8])), []
    with Worker(Setup("cpu", (plugin,), variables={"CXX": str(compiler)})) as worker:
        timeout = 2
        worker.request_each(Try(trial, ["compiled", "extension"]), results.append, timeout)
        assert [(result.status, result.message) for result in results] == [(Status.OK, "")] * 2
        with pytest.raises(WorkerLost, match="no answer within 2 s"):
            worker.request_each(Try(trial, ["hangs_after"]), results.append, timeout)


RECOMPILED = """
    import torch, bakeoff

    def wrong_when_long(graph, inputs):
        return (lambda x: [total + 1 for total in graph(x)]) if len(inputs[0]) == 12 else graph

    torch.compiler.config.recompile_limit = 4
    faulty = torch.compile(lambda x: x.sum(0), backend=wrong_when_long, dynamic=False)
    whole = torch.compile(lambda x: x.sum(0), backend="eager", dynamic=False, fullgraph=True)
    bakeoff.variant("sum", name="faulty")(lambda x, dim: faulty(x))
    bakeoff.variant("sum", name="whole")(lambda x, dim: whole(x))
"""


def test_torch_compile_compiles_for_every_case(write):
    results = []
    with Worker(Setup("cpu", (write("recompiled.py", RECOMPILED),))) as worker:
        for n in range(2, 13):
            worker.request_each(Try(Trial(case("sum", [n])), ["whole", "faulty"]), results.append, 60)
    assert [result.status for result in results] == [Status.OK] * 21 + [Status.WRONG]


@contextmanager
def building(lock, marked):
    """Another process, which holds the lock as we do or as plain torch does, and is killed at the end."""
    script = f"""import fcntl, os, sys
fd = os.open({str(lock)!r}, os.O_CREAT | os.O_EXCL | os.O_RDWR)
if {marked}:
    fcntl.flock(fd, fcntl.LOCK_EX), os.write(fd, {build_locks._MARK!r})
print(flush=True), sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        process.kill()


@pytest.mark.parametrize("marked", [True, False])
def test_a_lock_is_taken_only_once_its_builder_is_dead(marked, tmp_path):
    FileBaton = getattr(importlib.import_module("torch.utils.cpp_extension"), "FileBaton", None)
    if FileBaton is None:
        pytest.skip("this torch has a lock that the system releases")
    lock = tmp_path / "lock"
    baton = FileBaton(str(lock), wait_seconds=0.01)
    waiter = threading.Thread(target=build_locks.acquire, args=(baton, FileBaton.try_acquire), daemon=True)
    with building(lock, marked):
        waiter.start()
        waiter.join(0.5)
        assert waiter.is_alive() and baton.fd is None
    waiter.join(30)
    assert baton.fd is not None and build_locks._is_held(lock)
    baton.release()


TRITON_PLUGIN = """
    import contextlib, enum, time, torch, triton, triton.language as tl, bakeoff
    from triton.backends.compiler import GPUTarget

    class CompilesOnly:
        get_current_target = lambda self: GPUTarget("cuda", 90, 32)
        get_current_device = get_current_stream = lambda *_: 0

    triton.runtime.driver.set_active(CompilesOnly())
    triton.knobs.compilation.listener = lambda **_: time.sleep(1)

    @triton.jit
    def one():
        return 1.0

    @triton.jit
    def kernel(p, CONSTANT: tl.constexpr, FITS: tl.constexpr):
        tl.static_assert(FITS)
        tl.store(p, 1.0)

    @bakeoff.variant("sum")
    def constants(x, dim):
        for constant in (enum.Enum("Kind", "A").A, tl.PropagateNan.ALL, (tl.float16, 2), one):
            kernel.warmup(x, constant, True, grid=(1,))
        return x.sum(dim)

    @bakeoff.variant("sum")
    def hangs_after_a_failure(x, dim):
        with contextlib.suppress(triton.CompilationError):
            kernel.warmup(x, 0, False, grid=(1,))
        time.sleep(20)
"""


def test_triton_compiles_any_constant_off_the_clock_and_a_failure_restarts_it(write, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    trial, results = Trial(case("sum", [8])), []
    with Worker(Setup("cpu", (write("constants.py", TRITON_PLUGIN),))) as worker:
        timeout = 3
        worker.request_each(Try(trial, ["constants"]), results.append, timeout)
        assert (results[0].status, results[0].message) == (Status.OK, "")
        with pytest.raises(WorkerLost, match="no answer within 3 s"):
            worker.request_each(Try(trial, ["hangs_after_a_failure"]), results.append, timeout)


def test_a_plugin_can_set_up_triton_before_it_is_imported(write, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    text = """
        import os
        os.environ["TRITON_INTERPRET"] = "1"
        import triton.language as tl
        assert type(tl.sum).__name__ == "InterpretedFunction"
    """
    with Worker(Setup("cpu", (write("interpreted.py", text),))) as worker:
        worker.start()


def test_a_plugins_numba_cache_follows_its_helpers(write, tmp_path):
    text = """
        import numba, bakeoff
        from the_helper import extra

        @numba.njit(cache=True)
        def kernel():
            return extra()

        bakeoff.variant("sum", name="mine")(lambda x, dim: x.sum(dim) + kernel())
    """
    plugin, results = write("cached.py", text), []
    with Worker(Setup("cpu", (plugin,))) as worker:
        for extra in (0, 100):
            write("the_helper.py", f"import numba\n@numba.njit\ndef extra():\n    return {extra}")
            trial = Trial(case("sum", [8]))
            results.append(worker.request(Try(trial, ["mine"])))
            worker.retire()
    assert [result.status for result in results] == [Status.OK, Status.WRONG]
