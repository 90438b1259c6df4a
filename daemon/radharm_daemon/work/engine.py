"""The node's main loop: read arrivals, plan cases, run them, and deliver their results.

These steps take turns in one thread, so they never race to change a case.
"""

import logging
import time
from functools import partial
from multiprocessing.connection import wait

from radharm_daemon.config import NodeConfig
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.pacs.tasks import start_fetch_worker
from radharm_daemon.state.backup_draft import BackupDraft
from radharm_daemon.state.database import DISK_ERRORS, Database
from radharm_daemon.state.deliveries import any_undelivered
from radharm_daemon.state.routes import routes_in_use, store_config, store_notices, store_routes
from radharm_daemon.state.spool import DISK_FULL, Spool
from radharm_daemon.work.arrivals.objects import Objects
from radharm_daemon.work.deliveries import dispatch_delivery, record_delivery, redirect_deliveries
from radharm_daemon.work.fetcher import Fetcher
from radharm_daemon.work.pool import Pool
from radharm_daemon.work.retention import DAY, apply_retention
from radharm_daemon.work.routes import Route, header_keywords, unused_correctors_notice
from radharm_daemon.work.scheduler import Scheduler
from radharm_daemon.work.tasks import start_case_worker, start_delivery_worker

log = logging.getLogger(__name__)

# Arrivals are read in batches, since each batch costs the database a flush to disk.
BATCH_SECONDS = 0.05
IDLE_SECONDS = 0.25
STUCK_SECONDS = 120
DELIVERY_TIMEOUT_SECONDS = 600
FETCH_TIMEOUT_SECONDS = 6 * 3600


class Engine:
    """Owns the worker processes. The node calls `run_once` until it stops."""

    def __init__(
        self, config: NodeConfig, routes: dict[str, Route], database: Database, spool: Spool, wakeup: Wakeup
    ) -> None:
        options = config.node
        self._options, self._routes, self._database = options, routes, database
        self._spool, self._wakeup = spool, wakeup
        self._objects = Objects(config, database, spool, header_keywords(routes))
        self._scheduler = Scheduler(config, routes, database, self._objects)
        self._workers = Pool(
            options.workers,
            start_case_worker,
            (routes,),
            options.case_timeout_seconds,
            options.worker_memory_mb,
        )
        delivers = any_undelivered(database) or any(route.outputs for route in routes.values())
        self._delivery_workers = Pool(
            int(delivers), start_delivery_worker, (routes,), DELIVERY_TIMEOUT_SECONDS
        )
        self._fetch_workers = Pool(
            int(bool(options.pacs)), start_fetch_worker, (config,), FETCH_TIMEOUT_SECONDS
        )
        self._pools = (self._workers, self._delivery_workers, self._fetch_workers)
        self._fetcher = Fetcher(config, database, self._fetch_workers)
        self._backup_draft = BackupDraft(options.state)
        self._config_notice = unused_correctors_notice(config)
        if self._config_notice:
            log.warning(self._config_notice)
        self._stored_notices: list[str] | None = None
        self._resumed = False
        self._fault: str | None = None
        self._last_run = time.monotonic()
        self._next_retention = 0.0

    def close(self) -> None:
        for pool in self._pools:
            pool.stop()

    def troubles(self) -> list[str]:
        """List what keeps the node from working. Any thread may call this."""
        troubles = [self._fault, *(pool.trouble for pool in self._pools)]
        if not self._spool.has_room():
            troubles.append(DISK_FULL)
        if time.monotonic() - self._last_run > STUCK_SECONDS:
            troubles.append("The node's loop is stuck.")
        return list(filter(None, troubles))

    def run_once(self) -> None:
        """Do what can be done, then sleep until there may be more. A full disk only delays the work."""
        began = self._last_run = time.monotonic()
        try:
            more = self._work()
            self._fault = None
        except DISK_ERRORS as error:
            fault = f"The state folder cannot be written: {error}."
            if fault != self._fault:
                log.error("%s Trying again every second.", fault)
            self._fault, self._resumed = fault, False
            time.sleep(1)
            return
        pipes = [pipe for pool in self._pools for pipe in pool.pipes]
        if more:
            return
        a_worker_has_answered = wait(pipes, max(began + BATCH_SECONDS - time.monotonic(), 0))
        if not a_worker_has_answered:
            wait([self._wakeup.reader, *pipes], min(IDLE_SECONDS, self._scheduler.seconds_to_next()))
            self._wakeup.wait_for_a_lull(partial(wait, pipes))

    def _work(self) -> bool:
        """Take each step once, and return whether more work is waiting."""
        database = self._database
        self._backup_draft.remove_if_abandoned()
        more = self._apply_retention()
        if not self._resumed:
            self._resume()
        self._wakeup.clear()
        now = time.time()
        read_until = self._objects.ingest()
        more |= self._fetcher.work(read_until or now)
        more |= self._scheduler.plan_changes()
        for case, outcome in self._workers.collect():
            self._scheduler.record(case, outcome)
        self._scheduler.dispatch(self._workers, read_until or now)
        for delivery, failure in self._delivery_workers.collect():
            record_delivery(database, delivery, failure, self._routes)
        dispatch_delivery(database, self._spool, self._delivery_workers)
        self._store_notices()
        return more or read_until is not None

    def _resume(self) -> None:
        """Record the routes in use, and queue again what was running when the node or its disk gave out."""
        with self._database as database:
            before = {route["config_id"] for route in routes_in_use(database)}
            store_routes(database, {name: route.fingerprints for name, route in self._routes.items()})
            for route in self._routes.values():
                store_config(database, route.fingerprints.config_id, route.yaml)
                redirect_deliveries(database, route)
            changed = before != {route.fingerprints.config_id for route in self._routes.values()}
            self._scheduler.resume({case["id"] for case in self._workers.tickets}, changed)
            self._fetcher.resume()
        self._resumed = True

    def _apply_retention(self) -> bool:
        """Delete a batch of expired series if it is time to, and return whether more may be due."""
        options = self._options
        rules = [days for days in (options.keep_images_days, options.unfinished_days) if days is not None]
        if not rules or time.monotonic() < self._next_retention:
            return False
        more = apply_retention(self._database, self._spool, options)
        if not more:
            tenth_of_shortest_rule = min(rules) * DAY / 10
            self._next_retention = time.monotonic() + min(max(tenth_of_shortest_rule, 1), 600)
        return more

    def _store_notices(self) -> None:
        """Put the current notices where `radharm status` and the page can read them."""
        possible = [self._config_notice, *(pool.trouble for pool in self._pools)]
        notices = list(filter(None, possible))
        if notices != self._stored_notices:
            with self._database as database:
                store_notices(database, notices)
            self._stored_notices = notices
