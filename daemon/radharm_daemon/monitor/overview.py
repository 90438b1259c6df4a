"""How a node is doing, for `radharm status`, the page and the metrics. Each query uses an index."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from radharm_daemon.config import Node, load_node_config
from radharm_daemon.core import ConfigSource, counted
from radharm_daemon.monitor import attention
from radharm_daemon.monitor.drift import drifting_machines
from radharm_daemon.monitor.unseen import adoption_notices
from radharm_daemon.state.cases import awaits_a_sender
from radharm_daemon.state.changes import changes_found
from radharm_daemon.state.database import Database, open_database, read_transaction
from radharm_daemon.state.deliveries import count_deliveries
from radharm_daemon.state.folder import RunningNode, running_node
from radharm_daemon.state.lists import (
    CASE_STATES,
    cases_in,
    count_attention,
    count_by_fingerprints,
    count_cases,
    has_planned_work,
)
from radharm_daemon.state.routes import routes_in_use, stored_notices
from radharm_daemon.state.spool import DISK_FULL, Spool

DELIVERY_STATES = ("sent", "pending", "failed")
SKIPPED_SHOWN = 5


def _notices(database: Database, spool: Spool, node: RunningNode | None) -> list[str]:
    notices = []
    if not spool.has_room():
        notices.append(DISK_FULL)
    changed = node.changed_files() if node else []
    if changed:
        notices.append(f"Restart the node to use what has changed since it started: {', '.join(changed)}")
    notices += stored_notices(database)
    return notices + adoption_notices(database) + _notices_of_outdated_results(database)


def _notices_of_outdated_results(database: Database) -> list[str]:
    present = {route["name"]: (route["extraction"], route["finishing"]) for route in routes_in_use(database)}
    outdated, of_removed_routes = 0, Counter[str]()
    for (route, extraction, finishing), count in count_by_fingerprints(database).items():
        if route not in present:
            of_removed_routes[route] += count
        elif (extraction, finishing) != present[route]:
            outdated += count
    notices = []
    for route, count in of_removed_routes.items():
        notices.append(
            f"The route {route!r} is no longer in the config, so exports give its {counted(count, 'result')} "
            "raw. To move those that a present route matches, run `radharm retry --outdated`."
        )
    if outdated:
        notices.append(
            f"{counted(outdated, 'result was', 'results were')} made with another config or model. "
            "Exports apply the present model. To make and deliver anew, run `radharm retry --outdated`."
        )
    return notices


def overview(database: Database, options: Node) -> dict[str, Any]:
    """Sum up a node's state, as `radharm status --json` prints it.

    Returns:
        Counts and notices, and these keys: `attention` lists the latest items that failed or wait, and
        `attention_totals` counts all of each kind. `skipped` lists the latest series that need no result.
        `idle` says that nothing will happen until more objects arrive, or a fetch that has failed succeeds.
    """
    spool = Spool(options.state, options.min_free_mb)
    node = running_node(options.state)
    # Read in the order in which work moves, so that no object is missed between two steps.
    unread = spool.backlog()
    with read_transaction(database):
        cases = {state: count_cases(database, state) for state in CASE_STATES}
        deliveries = {state: count_deliveries(database, state) for state in DELIVERY_STATES}
        planned = has_planned_work(database) or awaits_a_sender(database)
        totals = {kind: count_attention(database, kind) for kind in attention.KINDS}
        latest = []
        for kind in attention.KINDS:
            latest += attention.listed(database, options.state, kind)
        return {
            "node": node and asdict(node),
            "idle": not (unread or planned or cases["running"] or deliveries["pending"]),
            "unread": unread,
            "cases": cases,
            "uncorrected": totals["uncorrected"],
            "deliveries": deliveries,
            "notices": _notices(database, spool, node),
            "skipped": cases_in(database, ["skipped"], SKIPPED_SHOWN),
            "attention": latest,
            "attention_totals": totals,
        }


def status(config: ConfigSource = None) -> dict[str, Any]:
    """The overview of the config's node, whether or not it runs, with the machines' `drift` and `changes`."""
    options = load_node_config(config, only=["node"]).node
    with open_database(options.state) as database:
        return {
            **overview(database, options),
            "drift": drifting_machines(database),
            "changes": changes_found(database),
        }
