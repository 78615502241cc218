"""Messages between processes: one JSON object a line, so that the two sides may be different Pythons."""

import json
import select
import socket
import threading
from functools import cache, reduce
from operator import or_
from typing import Any

import msgspec


@cache
def any_of(base: type) -> Any:
    """The union of a message's kinds."""
    return reduce(or_, base.__subclasses__())


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unread = b""
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        """Through `json`, since msgspec's own encoder has no NaN, and refuses some names of files."""
        with self._sending:
            self.connection.sendall(json.dumps(msgspec.to_builtins(message)).encode() + b"\n")

    def receive(self, kind: Any, timeout: float | None = None, *, unless: "Channel | None" = None) -> Any:
        """Raises TimeoutError, or EOFError once the other side has gone or `unless` has something to read."""
        watched = [self.connection, *([unless.connection] if unless else [])]
        while b"\n" not in self._unread:
            ready = select.select(watched, [], [], timeout)[0]
            if not ready:
                raise TimeoutError
            try:
                data = self.connection.recv(2**16) if self.connection in ready else b""
            except ConnectionError:
                data = b""
            if not data:
                raise EOFError
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return msgspec.convert(json.loads(line), kind)

    def close(self) -> None:
        self.connection.close()
