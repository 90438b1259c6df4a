"""The receiver in a process of its own, where no other Python thread can slow it."""

import errno
import logging
import socket
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from radharm.errors import InputError
from radharm_daemon.config import Dicom
from radharm_daemon.processes import SPAWN, become_child
from radharm_daemon.state.spool import Spool

log = logging.getLogger(__name__)


class Bell:
    """Wakes the node's loop from any thread or child process. Ringing never blocks."""

    def __init__(self) -> None:
        self.heard, self._rung = socket.socketpair()

    def ring(self) -> None:
        with suppress(OSError):
            self._rung.setblocking(False)
            self._rung.send(b"!")

    def clear(self) -> None:
        self.heard.setblocking(False)
        with suppress(BlockingIOError):
            self.heard.recv(2**16)

    def close(self) -> None:
        self.heard.close()
        self._rung.close()


def _receive(options: Dicom, spool: Spool, bell: Bell, counts: Any, pipe: Connection) -> None:
    become_child()
    import pynetdicom

    from radharm_daemon.intake.messages import Status
    from radharm_daemon.intake.receiver import Receiver

    def report(status: Status) -> None:
        counts[status != Status.SUCCESS] += 1
        bell.ring()

    pynetdicom._config.LOG_HANDLER_LEVEL = "none"
    try:
        pipe.recv()
    except EOFError:
        return
    try:
        receiver = Receiver(options, spool, report)
    except InputError as error:
        pipe.send(str(error))
    except OSError as error:
        hint = " Stop what uses it, or set `node.dicom.port`." if error.errno == errno.EADDRINUSE else ""
        pipe.send(f"Cannot listen for DICOM on {options.host}:{options.port}: {error.strerror}.{hint}")
    else:
        pipe.send(receiver.server_address[1])
        receiver.serve_forever()


class ReceiverProcess:
    """`counts` holds the numbers of objects stored and refused."""

    def __init__(self, options: Dicom, spool: Spool, bell: Bell) -> None:
        self._options, self._spool, self._bell = options, spool, bell
        self.counts = SPAWN.RawArray("Q", 2)
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = SPAWN.Pipe()
        arguments = (self._options, self._spool, self._bell, self.counts, theirs)
        self._process = SPAWN.Process(target=_receive, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def listen(self) -> int:
        """Open the port, and return its number."""
        with self._pipe:
            try:
                self._pipe.send("listen")
                answer = self._pipe.recv()
            except (EOFError, OSError):
                answer = "The DICOM receiver ended as it started."
        if isinstance(answer, str):
            raise InputError(answer)
        self._options = self._options.model_copy(update={"port": answer})
        return answer

    def revive(self) -> None:
        """Start the receiver again, on the same port, if it has died."""
        if not self._process.is_alive():
            log.error("The DICOM receiver died (exit status %s). Starting it again.", self._process.exitcode)
            self._start()
            self.listen()

    def stop(self) -> None:
        """All that was acknowledged is on disk, so there is nothing to finish."""
        self._process.kill()
        self._process.join()
