"""Running the DICOM receiver in a process of its own, where no other Python thread can slow it."""

import logging
from multiprocessing.connection import Connection
from typing import Any

from radharm_daemon.config import Dicom
from radharm_daemon.core import InputError
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.network import is_port_taken
from radharm_daemon.processes import SPAWN, set_up_child_process
from radharm_daemon.state.spool import Spool

log = logging.getLogger(__name__)


def _receive(options: Dicom, spool: Spool, wakeup: Wakeup, counts: Any, pipe: Connection) -> None:
    set_up_child_process()
    import pynetdicom

    from radharm_daemon.intake.cstore.receiver import Receiver
    from radharm_daemon.intake.identity import Status

    def report(status: Status) -> None:
        counts[status != Status.SUCCESS] += 1
        wakeup.notify()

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
        hint = " Stop what uses it, or set `node.dicom.port`." if is_port_taken(error) else ""
        pipe.send(f"Cannot listen for DICOM on {options.host}:{options.port}: {error.strerror}.{hint}")
    else:
        pipe.send(receiver.server_address[1])
        receiver.serve_forever()


class ReceiverProcess:
    """Starts, restarts and stops the receiver. `counts` holds the numbers of objects stored and refused."""

    def __init__(self, options: Dicom, spool: Spool, wakeup: Wakeup) -> None:
        self._options, self._spool, self._wakeup = options, spool, wakeup
        self.counts = SPAWN.RawArray("Q", 2)
        self._start()

    def _start(self) -> None:
        self._pipe, child_pipe = SPAWN.Pipe()
        arguments = (self._options, self._spool, self._wakeup, self.counts, child_pipe)
        self._process = SPAWN.Process(target=_receive, args=arguments, daemon=True)
        self._process.start()
        child_pipe.close()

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

    def restart_if_dead(self) -> None:
        """Start the receiver again, on the same port, if it has died."""
        if not self._process.is_alive():
            log.error("The DICOM receiver died (exit status %s). Starting it again.", self._process.exitcode)
            self._start()
            self.listen()

    def stop(self) -> None:
        """Kill the receiver. That loses nothing, since every acknowledged object is already on disk."""
        self._process.kill()
        self._process.join()
