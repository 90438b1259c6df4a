"""Warm worker processes, each of which can crash, hang or run out of memory without harm to the rest."""

import logging
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from radharm_daemon.core import THREAD_VARIABLES, RadharmError, explain, third_party_origin
from radharm_daemon.processes import SPAWN, set_up_child_process, yield_to_others
from radharm_daemon.state.spool import MEGABYTE

log = logging.getLogger(__name__)

START_SECONDS, RESTART_PAUSE_SECONDS = 900, 5


@dataclass(frozen=True)
class Failure:
    """Why a task gave no outcome.

    Attributes:
        reason: The message for the administrator.
        final: Another attempt would end the same way.
        lost: The worker crashed, hung or ran out of memory.
    """

    reason: str
    final: bool = False
    lost: bool = False


def _yield_to_the_receiver() -> None:
    """Be the last to get the processor, and the first that the kernel ends when memory runs out."""
    yield_to_others()
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500", encoding="ascii")


def _work(pipe: Connection) -> None:
    set_up_child_process()
    for variable in THREAD_VARIABLES:
        os.environ.setdefault(variable, "1")
    with suppress(EOFError, BrokenPipeError):
        start, arguments = pipe.recv()
        perform = attempt(lambda given: start(*given), arguments)
        if isinstance(perform, Failure):
            pipe.send(perform)
            return
        _yield_to_the_receiver()
        pipe.send(None)
        while True:
            pipe.send(attempt(perform, pipe.recv()))


def attempt(perform: Callable[[Any], Any], task: Any) -> Any:
    """Return `perform(task)`, or a `Failure` that describes what it raised."""
    try:
        return perform(task)
    except RadharmError as error:
        return Failure(str(error), final=True)
    except MemoryError:
        return Failure("the worker ran out of memory", lost=True)
    except OSError as error:
        return Failure(explain(error) if third_party_origin(error) else str(error))
    except (Exception, SystemExit) as error:
        log.error(
            "%s in a worker:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        )
        return Failure(explain(error))


class _Worker:
    def __init__(self) -> None:
        self.pipe, child_pipe = SPAWN.Pipe()
        self.process = SPAWN.Process(target=_work, args=(child_pipe,), daemon=True)
        self.process.start()
        child_pipe.close()
        self.ready = False
        self.ticket: Any = None
        self.since = time.monotonic()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def cause_of_death(self) -> str:
        self.process.join(5)
        code = self.process.exitcode or 0
        if code >= 0:
            return f"the worker crashed (exit status {code})"
        hint = ", as happens when memory runs out" if code == -9 else ""
        return f"the worker crashed ({signal.strsignal(-code)}{hint})"


class Pool:
    """A fixed number of worker processes. A worker that is lost is replaced.

    Args:
        size: The number of workers.
        start: Each worker calls `start(*arguments)` once. It returns the function that performs a task.
        arguments: What `start` is given.
        timeout: The seconds after which a task's worker counts as hung.
        memory_mb: The memory above which a task's worker is ended.
    """

    def __init__(
        self,
        size: int,
        start: Callable[..., Callable[[Any], Any]],
        arguments: tuple[Any, ...],
        timeout: float,
        memory_mb: float | None = None,
    ) -> None:
        self._size, self._start, self._timeout, self._memory_mb = size, (start, arguments), timeout, memory_mb
        self._workers: list[_Worker] = []
        self._next_start = 0.0
        self.trouble: str | None = None
        self._fill()

    @property
    def pipes(self) -> list[Any]:
        """The connections that become readable when `collect` has something to yield."""
        return [worker.pipe for worker in self._workers]

    @property
    def tickets(self) -> list[Any]:
        """The tickets of the tasks that are running."""
        return [worker.ticket for worker in self._workers if worker.ticket is not None]

    def idle(self) -> _Worker | None:
        return next((worker for worker in self._workers if worker.ready and worker.ticket is None), None)

    def submit(self, ticket: Any, task: Any) -> None:
        """Give a task to an idle worker. `collect` yields its outcome under `ticket`."""
        worker = self.idle()
        assert worker, "no worker is idle"
        worker.ticket, worker.since = ticket, time.monotonic()
        with suppress(OSError):  # a dead worker shows in `collect`
            worker.pipe.send(task)

    def collect(self) -> Iterator[tuple[Any, Any]]:
        """Yield (ticket, outcome or `Failure`) for each task that has ended, and replace lost workers."""
        for worker in list(self._workers):
            ticket = worker.ticket
            try:
                if worker.pipe.poll():
                    outcome = worker.pipe.recv()
                    if worker.ready or outcome is None:
                        worker.ready, worker.ticket, self.trouble = True, None, None
                    else:
                        self._lose(worker, outcome.reason)
                else:
                    reason = self._exceeded_limit(worker)
                    if not reason:
                        continue
                    outcome = self._lose(worker, reason)
            except (EOFError, OSError):
                outcome = self._lose(worker, worker.cause_of_death())
            if ticket is not None:
                yield ticket, outcome
        self._fill()

    def _fill(self) -> None:
        while len(self._workers) < self._size and time.monotonic() >= self._next_start:
            self._workers.append(_Worker())
            with suppress(OSError):
                self._workers[-1].pipe.send(self._start)

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()
        self._workers.clear()

    def _exceeded_limit(self, worker: _Worker) -> str | None:
        """Say which limit of time or memory a worker has exceeded, if any."""
        seconds = time.monotonic() - worker.since
        if not worker.ready and seconds > START_SECONDS:
            return f"it is not ready after {START_SECONDS} s"
        if worker.ticket is None:
            return None
        if seconds > self._timeout:
            return f"the worker gave no answer in {self._timeout:g} s (`case_timeout_seconds`)"
        limit = self._memory_mb
        with suppress(psutil.Error):
            if limit and psutil.Process(worker.process.pid).memory_info().rss > limit * MEGABYTE:
                return f"the worker ran out of memory: it took over {limit:g} MB (`worker_memory_mb`)"
        return None

    def _lose(self, worker: _Worker, reason: str) -> Failure:
        worker.stop()
        self._workers.remove(worker)
        if not worker.ready:
            self.trouble = f"A worker cannot start: {reason.rstrip('.')}."
            self._next_start = time.monotonic() + RESTART_PAUSE_SECONDS
            log.error("A worker cannot start: %s", reason)
        return Failure(reason, lost=True)
