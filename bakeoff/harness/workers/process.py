"""The parent's handle on a fork server and on the worker that it has forked, and the spare servers."""

import atexit
import contextlib
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from bakeoff.harness.common import PACKAGE, InvalidArgument
from bakeoff.harness.workers.channel import Channel
from bakeoff.harness.workers.protocol import VERSION

_TAIL_BYTES = 2**16
# The top-level modules that a server imports before it forks, as far as any has told.
_imported = {PACKAGE.name}


def replaces_a_preloaded_module(folders: Sequence[str]) -> bool:
    """If so, it is too late for a worker to put these folders on its import path."""
    return any(module.name in _imported for module in pkgutil.iter_modules(folders))


def inheritance() -> tuple[object, ...]:
    """What a process that starts now inherits from this one. pytest's name of the running test does not count."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    folder = Path().stat()
    return variables, folder.st_dev, folder.st_ino, os.sched_getaffinity(0)


def origin_of(python: str | None, wrapper: Sequence[str], variables: Mapping[str, str]) -> tuple[object, ...]:
    """All that a server which starts now is given or inherits."""
    return python, [*wrapper], dict(variables), inheritance()


class ForkServer:
    """`wrapper` is a command to run it under. Its output, and its workers', goes to a temporary file."""

    def __init__(self, python: str | None, wrapper: Sequence[str], variables: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - lives as long as the server
        self._seen = 0
        self.worker: int | None = None
        self.origin = origin_of(python, wrapper, variables)
        environment = {**os.environ, **variables, "PYTHONUNBUFFERED": "1"}
        if python is None:  # this very package, even when it is run from a checkout
            paths = [*filter(None, [environment.get("PYTHONPATH")]), str(PACKAGE.parent)]
            environment["PYTHONPATH"] = os.pathsep.join(paths)
        ours, theirs = socket.socketpair()
        # -P keeps a stray torch.py or numpy.py in the user's folder from being imported.
        server = [python or sys.executable, "-P", "-m", "bakeoff.harness.workers.child.server", str(theirs.fileno())]
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [*wrapper, *server],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                    start_new_session=True,  # Ctrl-C reaches the parent alone
                )
        except OSError as error:
            raise InvalidArgument(f"{error.filename}: cannot be run: {error.strerror}") from None
        self.control = Channel(ours)
        self._greet(server[0])

    def is_running(self) -> bool:
        return self._process.poll() is None

    def _greet(self, python: str) -> None:
        try:
            greeting = self.control.receive(dict)
        except EOFError:
            cause = self.new_output().strip().rpartition("\n")[2] or "it exited without a word"
            self.close()
            raise InvalidArgument(f"{python} cannot start a worker; is bakeoff installed there? {cause}") from None
        if greeting["protocol"] != VERSION:
            self.close()
            raise InvalidArgument(
                f"{python} has another version of bakeoff; install this one there "
                "(or, for a revision of bakeoff itself, give --from-working-tree bakeoff/harness)"
            )
        _imported.update(set(greeting["imported"]) - {"__main__"})

    def fork(self) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.control.connection, [b"f"], [theirs.fileno()])
        self.worker = self.control.receive(dict)["pid"]
        return Channel(ours)

    def reap(self, grace_seconds: float) -> int | None:
        """End the worker, and return its exit code. None means that the server has died too."""
        worker, self.worker = self.worker, None
        assert worker is not None
        try:
            with contextlib.suppress(TimeoutError):
                return self.control.receive(dict, grace_seconds)["exit"]
            _kill_group(worker)
            return self.control.receive(dict)["exit"]
        except EOFError:
            _kill_group(worker)
            return None

    def new_output(self) -> str:
        """The end of what was printed since the last call."""
        end = os.fstat(self._log.fileno()).st_size
        start, self._seen = max(self._seen, end - _TAIL_BYTES), end
        return os.pread(self._log.fileno(), end - start, start).decode(errors="replace")

    def wait(self, seconds: float) -> None:
        """Tell the server to exit, and wait for it and its wrapper."""
        self.control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def close(self) -> None:
        self.control.close()
        if self.worker is not None:
            _kill_group(self.worker)
        _kill_group(self._process.pid)
        self._process.wait()
        self._log.close()


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


# Starting a server takes seconds, nearly all of it to import torch. It runs no plugin and no kernel itself, so its next
# workers are as fresh as those of a new one. An idle server holds some 300 MB.
_MOST_SPARES = 2

_lock = threading.Lock()
_spares: list[ForkServer] = []


def take_server(python: str | None, wrapper: Sequence[str], variables: Mapping[str, str]) -> ForkServer:
    """A spare server that started just as a new one would now, or else a new one."""
    wanted = origin_of(python, wrapper, variables)
    with _lock:
        for server in _spares:
            if server.origin == wanted and server.is_running():
                _spares.remove(server)
                return server
    return ForkServer(python, wrapper, variables)


def keep_as_spare(server: ForkServer) -> None:
    """The server must have no worker."""
    with _lock:
        _spares.append(server)
        if len(_spares) > _MOST_SPARES:
            _spares.pop(0).close()


@atexit.register
def _close_all() -> None:
    while _spares:
        _spares.pop().close()


os.register_at_fork(after_in_child=_spares.clear)  # they still belong to the parent
