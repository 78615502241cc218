"""Fork servers that have finished their work, kept for this process's next command.

Starting one takes seconds, nearly all of it to import torch. It runs no plugin and no kernel itself, so its next
workers are as fresh as those of a new one.
"""

import atexit
import os
import threading
from collections.abc import Mapping, Sequence

from bakeoff.harness.workers.process import ForkServer, origin_of

# An idle server holds some 300 MB.
_MOST_SPARES = 2

_lock = threading.Lock()
_spares: list[ForkServer] = []


def take(python: str | None, wrapper: Sequence[str], variables: Mapping[str, str]) -> ForkServer:
    """A spare server that started just as a new one would now, or else a new one."""
    wanted = origin_of(python, wrapper, variables)
    with _lock:
        for server in _spares:
            if server.origin == wanted and server.is_running():
                _spares.remove(server)
                return server
    return ForkServer(python, wrapper, variables)


def keep(server: ForkServer) -> None:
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
