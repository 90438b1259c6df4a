"""Delivering stored results to their routes' outputs, and retrying until that succeeds."""

import logging
import sqlite3
import time
from collections.abc import Mapping
from dataclasses import replace

from radharm.plugin.registry import lookup
from radharm_daemon.state.database import Database
from radharm_daemon.state.results import load_outcome, predecessors, queue_deliveries
from radharm_daemon.state.spool import Spool
from radharm_daemon.work.pool import Failure, Pool
from radharm_daemon.work.routes import Route, third_party_hint
from radharm_daemon.work.tasks import DeliveryTask

log = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 300


def redirect_deliveries(database: Database, route: Route) -> None:
    """Move deliveries whose output's options have changed to the route's present outputs of that kind."""
    outputs = route.outputs
    query = "SELECT * FROM deliveries WHERE state IN ('pending', 'failed') AND route = ?"
    for delivery in database.execute(query, [route.name]).fetchall():
        if delivery["output"] not in outputs:
            use = delivery["output"].rpartition(" ")[0]
            alike = [name for name, step in outputs.items() if step.use == use]
            if alike:
                queue_deliveries(database, delivery["result_id"], route.name, alike)
                database.execute(
                    "UPDATE deliveries SET state = 'cancelled', reason = ? WHERE id = ?",
                    ["the route's outputs changed", delivery["id"]],
                )


def dispatch_delivery(database: Database, spool: Spool, pool: Pool) -> None:
    """Start a delivery that is due. The one tried least goes first, so that none can block the rest."""
    if not pool.idle():
        return
    delivery = database.execute(
        "SELECT * FROM deliveries WHERE state = 'pending' AND due <= ? ORDER BY due, attempts, id LIMIT 1",
        [time.time()],
    ).fetchone()
    if delivery:
        query = "SELECT uid, created, model_id FROM results WHERE id = ?"
        uid, created, model_id = database.execute(query, [delivery["result_id"]]).fetchone()
        earlier = predecessors(database, delivery["result_id"], delivery["output"])
        outcome = load_outcome(database, delivery["result_id"])
        files = [spool.image(digest) for digest in outcome.objects]
        task = DeliveryTask(
            delivery["route"], delivery["output"], uid, created, model_id, earlier, outcome, files
        )
        pool.submit(delivery, task)


def record_delivery(
    database: Database, delivery: sqlite3.Row, failure: Failure | None, routes: Mapping[str, Route]
) -> None:
    """Store how an attempt to deliver ended, and schedule the next one if it failed."""
    name = f"Result {delivery['result_id']} to {delivery['output']}"
    route = routes.get(delivery["route"])
    if failure and failure.lost and route and delivery["output"] in route.outputs:
        step = route.outputs[delivery["output"]]
        failure = replace(failure, reason=failure.reason + third_party_hint([lookup("output", step.use)]))
    with database:
        if failure is None:
            database.execute(
                "UPDATE deliveries SET state = 'sent', reason = '' WHERE id = ?", [delivery["id"]]
            )
            log.info("%s: delivered", name)
            return
        database.execute(
            "UPDATE deliveries SET state = ?, reason = ?, attempts = attempts + 1 "
            "WHERE id = ? AND state = 'pending'",
            ["failed" if failure.final else "pending", failure.reason, delivery["id"]],
        )
        if failure.final:
            log.error("%s: %s", name, failure.reason)
            return
        # What fails for one result is likely to fail for all, so the whole output pauses.
        pause = min(2 ** min(delivery["attempts"], 20), LONGEST_PAUSE_SECONDS)
        database.execute(
            "UPDATE deliveries SET due = ? WHERE state = 'pending' AND route = ? AND output = ?",
            [time.time() + pause, delivery["route"], delivery["output"]],
        )
        log.warning("%s: %s. Trying again in %d s.", name, failure.reason, pause)
