"""The fork server: it imports the heavy libraries once, then forks one worker at a time.

It must do nothing but import and read files. A child hangs if its parent has run a parallel torch op, and is killed
if its parent has run numba. When its parent goes, however that happens, it kills the worker and exits.
"""

import contextlib
import gc
import importlib
import os
import select
import signal
import socket
import sys
import traceback
import warnings

from bakeoff.harness.ops import REGISTRY
from bakeoff.harness.ops.variants import BUILT_IN
from bakeoff.harness.workers.channel import Channel
from bakeoff.harness.workers.protocol import VERSION

_POLL_SECONDS = 0.005


def main(descriptor: int) -> None:
    control = Channel(socket.socket(fileno=descriptor))
    gc.disable()  # importing makes no garbage, and looking for it would take a sixth of the time
    for module in ("bakeoff.harness.launch.cpu", "bakeoff.harness.check.jobs", BUILT_IN):
        importlib.import_module(module)
    for variant in REGISTRY.variants.values():
        _ = variant.source_hash  # of the code as it was imported, and once for all workers
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork")  # BLAS has idle threads, and restarts them
    gc.freeze()  # a child's collections would otherwise copy every page
    gc.enable()
    control.send({"protocol": VERSION, "imported": [name for name in sys.modules if "." not in name]})
    while descriptors := socket.recv_fds(control.connection, 1, 1)[1]:
        worker = os.fork()
        if worker == 0:
            control.close()
            _work(descriptors[0])
        os.close(descriptors[0])
        try:
            os.setpgid(worker, worker)
            control.send({"pid": worker})
            code = _wait(worker, control)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker, signal.SIGKILL)  # with whatever the worker started
        control.send({"exit": code})


def _work(descriptor: int) -> None:
    from bakeoff.harness.launch.cpu import allow_threads_after_the_fork
    from bakeoff.harness.workers.child import jobs

    os.set_inheritable(descriptor, False)
    allow_threads_after_the_fork()
    try:
        jobs.serve(Channel(socket.socket(fileno=descriptor)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _wait(worker: int, control: Channel) -> int:
    while True:
        pid, status = os.waitpid(worker, os.WNOHANG)
        if pid:
            return os.waitstatus_to_exitcode(status)
        if select.select([control.connection], [], [], _POLL_SECONDS)[0]:
            raise ConnectionError  # the parent sends nothing while a worker lives, so it has gone


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):
        main(int(sys.argv[1]))
    os._exit(0)
