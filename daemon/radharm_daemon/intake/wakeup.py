"""Waking the node's main loop when an object has arrived, and keeping it out of an upload's way."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress

LULL_SECONDS, LONGEST_WAIT_SECONDS = 0.05, 2


class Wakeup:
    """A pair of sockets. The main loop waits on `reader`, and any thread or child process may `notify` it."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        self._uploading_until = 0.0

    def notify(self) -> None:
        """Wake the main loop. This never blocks."""
        with suppress(OSError):
            self._writer.setblocking(False)
            self._writer.send(b"!")

    def note_upload(self) -> None:
        """Say that an object is being uploaded, so that more may follow at once."""
        self._uploading_until = time.monotonic() + LULL_SECONDS

    def wait_for_a_lull(self, sleep: Callable[[float], object]) -> None:
        """Let a burst of uploads pass. They share the main loop's interpreter, and its work slows them.

        The wait ends early if `sleep` returns something true.
        """
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while (seconds := min(self._uploading_until, deadline) - time.monotonic()) > 0:
            if sleep(seconds):
                return

    def clear(self) -> None:
        """Discard the notifications so far."""
        self.reader.setblocking(False)
        with suppress(BlockingIOError):
            self.reader.recv(2**16)

    def close(self) -> None:
        self.reader.close()
        self._writer.close()
