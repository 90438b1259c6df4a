"""Delivering stored results to their routes' outputs, and retrying until that succeeds."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from radharm_daemon.core import lookup
from radharm_daemon.state.database import Database
from radharm_daemon.state.deliveries import (
    DeliveryRow,
    end_delivery,
    first_due_delivery,
    note_failed_attempt,
    pause_output,
    queue_deliveries,
    undelivered,
)
from radharm_daemon.state.results import find_result, load_outcome
from radharm_daemon.state.spool import Spool
from radharm_daemon.state.succession import predecessors
from radharm_daemon.work.pool import Failure, Pool
from radharm_daemon.work.routes import Route, third_party_hint
from radharm_daemon.work.tasks import DeliveryTask

log = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 300


def pause_after(failures: int, longest: float = LONGEST_PAUSE_SECONDS) -> float:
    """The seconds to wait before the next attempt, which double with each failure."""
    return float(min(2 ** min(failures, 20), longest))


def redirect_deliveries(database: Database, route: Route) -> None:
    """Move deliveries whose output's options have changed to the route's present outputs of that kind."""
    outputs = route.outputs
    for delivery in undelivered(database, route.name):
        if delivery["output"] not in outputs:
            use = delivery["output"].rpartition(" ")[0]
            alike = [name for name, step in outputs.items() if step.use == use]
            if alike:
                queue_deliveries(database, delivery["result_id"], route.name, alike)
                end_delivery(database, delivery["id"], "cancelled", "the route's outputs changed")


def dispatch_delivery(database: Database, spool: Spool, pool: Pool) -> None:
    """Start a delivery that is due."""
    if not pool.idle():
        return
    delivery = first_due_delivery(database, time.time())
    result = find_result(database, delivery["result_id"]) if delivery else None
    if delivery and result:
        uid, created, model_id = result["uid"], result["created"], result["model_id"]
        earlier = predecessors(database, delivery["result_id"], delivery["output"])
        outcome = load_outcome(database, delivery["result_id"])
        files = [spool.image(digest) for digest in outcome.objects]
        task = DeliveryTask(
            delivery["route"], delivery["output"], uid, created, model_id, earlier, outcome, files
        )
        pool.submit(delivery, task)


def record_delivery(
    database: Database, delivery: DeliveryRow, failure: Failure | None, routes: Mapping[str, Route]
) -> None:
    """Store how an attempt to deliver ended, and schedule the next one if it failed."""
    name = f"Result {delivery['result_id']} to {delivery['output']}"
    route = routes.get(delivery["route"])
    if failure and failure.lost and route and delivery["output"] in route.outputs:
        step = route.outputs[delivery["output"]]
        failure = replace(failure, reason=failure.reason + third_party_hint([lookup("output", step.use)]))
    with database:
        if failure is None:
            end_delivery(database, delivery["id"], "sent")
            log.info("%s: delivered", name)
            return
        note_failed_attempt(database, delivery["id"], failure.reason, final=failure.final)
        if failure.final:
            log.error("%s: %s", name, failure.reason)
            return
        # What fails for one result is likely to fail for all, so the whole output pauses.
        pause = pause_after(delivery["attempts"])
        pause_output(database, delivery["route"], delivery["output"], time.time() + pause)
        log.warning("%s: %s. Trying again in %d s.", name, failure.reason, pause)
