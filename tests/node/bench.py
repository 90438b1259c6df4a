"""A node's engine in the test's own process, on a clock that the test moves."""

import io
import os
import sys
import time
from contextlib import ExitStack, closing

from radharm.config import load_config
from radharm_daemon.commands import dismiss, retry
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.monitor.overview import status
from radharm_daemon.outputs.export import export
from radharm_daemon.state import spool
from radharm_daemon.state.database import create_database, open_database
from radharm_daemon.state.lists import cases_in
from radharm_daemon.work import engine, pool
from radharm_daemon.work.pool import attempt
from radharm_daemon.work.routes import load_routes
from tests.node.support import write_config


class Clock:
    """Stands in for the `time` module."""

    def __init__(self):
        self.now = time.time()

    def time(self):
        self.now += 1e-6
        return self.now

    monotonic = time

    def time_ns(self):
        return int(self.time() * 1e9)

    def sleep(self, seconds):
        self.now += seconds


class InlinePool:
    """Does a task when its outcome is collected, unless it is `held`."""

    pipes, trouble, held = (), None, False

    def __init__(self, size, start, arguments, *limits):
        self.perform, self.tasks, self.done = size and start(*arguments), [], []

    @property
    def tickets(self):
        return [ticket for ticket, _ in self.tasks]

    def idle(self):
        return self.perform and not self.tasks

    def submit(self, ticket, task):
        self.tasks.append((ticket, task))

    def collect(self):
        if self.tasks and not self.held:
            ticket, task = self.tasks.pop()
            self.done.append(task)
            yield ticket, attempt(self.perform, task)

    def stop(self):
        self.tasks.clear()


def encoded(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


class Bench(ExitStack):
    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.folder, self.state, self.clock = folder, folder / "state", Clock()
        on_the_clock = [
            module
            for name, module in sys.modules.items()
            if name.startswith(("radharm_daemon.state.", "radharm_daemon.work.")) and hasattr(module, "time")
        ]
        for module in {*on_the_clock, dismiss, retry} - {pool}:
            monkeypatch.setattr(module, "time", self.clock)
        monkeypatch.setattr(spool, "_CLOCK", spool._ArrivalClock())  # An earlier test left it in the future.
        monkeypatch.setattr(os, "fsync", os.fstat)  # The power stays on, so nothing need wait for the disk.
        monkeypatch.setattr(engine, "Pool", InlinePool)
        monkeypatch.setattr(engine, "wait", lambda _, seconds: self.clock.sleep(seconds))

    def start(self, node=None, **keys):
        """Start, or stop without warning and start again."""
        self.close()
        self.config = load_config(write_config(self.folder, node, **keys))
        self.state.mkdir(exist_ok=True)
        create_database(self.state)
        self.spool = spool.Spool(self.state, 0)
        self.spool.prepare()
        self.database = self.enter_context(open_database(self.state))
        self.routes = load_routes(self.config)
        wakeup = self.enter_context(closing(Wakeup()))
        self.engine = engine.Engine(self.config, self.routes, self.database, self.spool, wakeup)
        self.workers = self.engine._workers
        return self

    def store(self, datasets, sender="SCANNER", source=""):
        for dataset in datasets:
            upload = spool.Upload(self.spool, spool.Origin(sender, "127.0.0.1"))
            upload.write(dataset if isinstance(dataset, bytes) else encoded(dataset))
            upload.commit(source)

    def receive(self, datasets, sender="SCANNER"):
        """Store, and work for much less than the quiet time."""
        self.store(datasets, sender)
        self.run(2 + len(datasets) / 20)

    def run(self, seconds):
        end = self.clock.now + seconds
        while self.clock.now < end:
            self.engine.run_once()

    def outwait(self):
        self.clock.sleep(self.config.node.quiet_seconds)
        self.run(3)

    def export(self, **options):
        return export(self.config, **options)

    def status(self):
        return status(self.config)

    def reasons(self, state):
        return [case["reason"] for case in cases_in(self.database, [state], 50)]

    def stored_files(self):
        return list(self.spool.images.glob("*/*.dcm"))
