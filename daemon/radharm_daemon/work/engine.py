"""The loop that moves work along. It alone decides a case's state, so no two steps can race."""

import logging
import sqlite3
import time
from multiprocessing.connection import wait

from radharm_daemon.config import NodeConfig
from radharm_daemon.intake.process import Bell
from radharm_daemon.state.database import Database
from radharm_daemon.state.spool import DISK_FULL, Spool
from radharm_daemon.work.chains import Chain, unfitted_notice
from radharm_daemon.work.deliveries import dispatch_delivery, record_delivery, redirect_deliveries
from radharm_daemon.work.objects import Objects
from radharm_daemon.work.pool import Pool
from radharm_daemon.work.retention import DAY, apply_retention
from radharm_daemon.work.scheduler import Scheduler
from radharm_daemon.work.tasks import start_courier, start_worker

log = logging.getLogger(__name__)

# Arrivals are read in batches, since each batch costs the database a flush to disk.
BATCH_SECONDS = 0.05
IDLE_SECONDS = 0.25
STUCK_SECONDS = 120
DELIVERY_TIMEOUT_SECONDS = 600


class Engine:
    def __init__(
        self, config: NodeConfig, chains: dict[str, Chain], database: Database, spool: Spool, bell: Bell
    ) -> None:
        options = config.node
        self._options, self._chains, self._database = options, chains, database
        self._spool, self._bell = spool, bell
        self._objects = Objects(config, database, spool)
        self._scheduler = Scheduler(config, chains, database, self._objects)
        self._workers = Pool(
            options.workers, start_worker, (chains,), options.case_timeout_seconds, options.worker_memory_mb
        )
        undelivered = database.execute("SELECT 1 FROM deliveries WHERE state IN ('pending', 'failed')")
        delivers = bool(undelivered.fetchall()) or any(chain.outputs for chain in chains.values())
        self._courier = Pool(int(delivers), start_courier, (chains,), DELIVERY_TIMEOUT_SECONDS)
        self._unfitted = unfitted_notice(config)
        if self._unfitted:
            log.warning(self._unfitted)
        self._noted: list[str] | None = None
        self._resumed = False
        self._fault: str | None = None
        self._turned = time.monotonic()
        self._next_retention = 0.0

    def close(self) -> None:
        self._workers.stop()
        self._courier.stop()

    def troubles(self) -> list[str]:
        """What keeps the node from its work. Any thread may ask."""
        stuck = time.monotonic() - self._turned > STUCK_SECONDS
        troubles = [self._fault, self._workers.trouble, self._courier.trouble]
        troubles += [
            None if self._spool.has_room() else DISK_FULL,
            "The node's loop is stuck." if stuck else None,
        ]
        return [trouble for trouble in troubles if trouble]

    def turn(self) -> None:
        """Do what can be done, then sleep until there may be more. A full disk only delays the work."""
        began = self._turned = time.monotonic()
        try:
            more = self._work()
            self._fault = None
        except (sqlite3.OperationalError, OSError) as error:
            fault = f"The state folder cannot be written: {error}."
            if fault != self._fault:
                log.error("%s Trying again every second.", fault)
            self._fault, self._resumed = fault, False
            time.sleep(1)
            return
        pipes = self._workers.pipes + self._courier.pipes
        if not more and not wait(pipes, max(began + BATCH_SECONDS - time.monotonic(), 0)):
            wait([self._bell.heard, *pipes], min(IDLE_SECONDS, self._scheduler.seconds_to_next()))

    def _work(self) -> bool:
        database = self._database
        more = self._retain()
        if not self._resumed:
            self._resume()
        self._bell.clear()
        now = time.time()
        read_until = self._objects.ingest()
        more |= self._scheduler.plan_changes()
        for case, outcome in self._workers.collect():
            self._scheduler.record(case, outcome)
        self._scheduler.dispatch(self._workers, read_until or now)
        for delivery, failure in self._courier.collect():
            record_delivery(database, delivery, failure, self._chains)
        dispatch_delivery(database, self._spool, self._courier)
        self._note([note for note in (self._unfitted, self._workers.trouble, self._courier.trouble) if note])
        return more or read_until is not None

    def _resume(self) -> None:
        """Record the chains in use, and queue again what was running when the node or its disk gave out."""
        with self._database as database:
            before = {row[0] for row in database.execute("SELECT config_id FROM routes")}
            database.execute("DELETE FROM routes")
            for name, chain in self._chains.items():
                stamp = chain.stamp
                route = [name, stamp.extraction, stamp.finishing, stamp.config_id]
                database.execute("INSERT INTO routes VALUES (?, ?, ?, ?)", route)
                database.execute("INSERT OR IGNORE INTO configs VALUES (?, ?)", [stamp.config_id, chain.yaml])
                redirect_deliveries(database, chain)
            changed = before != {chain.stamp.config_id for chain in self._chains.values()}
            self._scheduler.resume({case["id"] for case in self._workers.tickets}, changed)
        self._resumed = True

    def _retain(self) -> bool:
        options = self._options
        rules = [days for days in (options.keep_images_days, options.unfinished_days) if days is not None]
        if not rules or time.monotonic() < self._next_retention:
            return False
        more = apply_retention(self._database, self._spool, options)
        self._next_retention = 0 if more else time.monotonic() + min(max(min(rules) * DAY / 10, 1), 600)
        return more

    def _note(self, notices: list[str]) -> None:
        if notices != self._noted:
            with self._database as database:
                database.execute("DELETE FROM notices")
                database.executemany("INSERT INTO notices VALUES (?)", [[notice] for notice in notices])
            self._noted = notices
