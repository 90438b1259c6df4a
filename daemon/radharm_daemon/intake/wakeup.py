"""Waking the node's main loop when an object has arrived."""

import socket
from contextlib import suppress


class Wakeup:
    """A pair of sockets. The main loop waits on `reader`, and any thread or child process may `notify` it."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()

    def notify(self) -> None:
        """Wake the main loop. This never blocks."""
        with suppress(OSError):
            self._writer.setblocking(False)
            self._writer.send(b"!")

    def clear(self) -> None:
        """Discard the notifications so far."""
        self.reader.setblocking(False)
        with suppress(BlockingIOError):
            self.reader.recv(2**16)

    def close(self) -> None:
        self.reader.close()
        self._writer.close()
