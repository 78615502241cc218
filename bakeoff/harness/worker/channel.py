"""Messages between processes: one JSON object a line, so that the two sides may be different Pythons."""

import json
import select
import socket
import threading
from typing import Any

# Raise it with any change to a message.
PROTOCOL = 6
# The oldest worker that can still be driven, as the gate's baseline may be. It knows no ops from references.
OLDEST_PROTOCOL = 2

Message = dict[str, Any]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unread = b""
        self._sending = threading.Lock()

    def send(self, **message: Any) -> None:
        with self._sending:
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout: float | None = None, *, unless: "Channel | None" = None) -> Message:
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
        return json.loads(line)

    def close(self) -> None:
        self.connection.close()
