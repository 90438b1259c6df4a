"""How a node is doing, for `radharm status`, the page and the metrics. Each query uses an index."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from radharm.config import ConfigSource
from radharm_daemon.config import Node, load_node_config
from radharm_daemon.monitor import attention
from radharm_daemon.monitor.attention import SHOWN, SHOWN_AS
from radharm_daemon.monitor.drift import drifting_machines
from radharm_daemon.monitor.unseen import adoption_notices
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.folder import RunningNode, running_node
from radharm_daemon.state.spool import DISK_FULL, Spool

CASE_STATES = tuple(SHOWN_AS)
DELIVERY_STATES = ("sent", "pending", "failed")
SKIPPED_SHOWN = 5


def counted(count: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun, as in `1 case` or `2 cases`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {plural or noun + 's'}"


def _count_cases(database: Database) -> dict[str, int]:
    query = "SELECT count(*) FROM cases WHERE "
    return {state: database.execute(query + SHOWN_AS[state]).fetchone()[0] for state in CASE_STATES}


def _count_deliveries(database: Database) -> dict[str, int]:
    query = "SELECT count(*) FROM deliveries WHERE state = ?"
    return {state: database.execute(query, [state]).fetchone()[0] for state in DELIVERY_STATES}


def cases_in(database: Database, state: str, limit: int = SHOWN, offset: int = 0) -> list[dict[str, Any]]:
    """The cases in a state, the latest first."""
    query = attention.CASES + f"WHERE {SHOWN_AS[state]} ORDER BY updated DESC LIMIT ? OFFSET ?"
    return [dict(row) for row in database.execute(query, [limit, offset])]


def _notices(database: Database, spool: Spool, node: RunningNode | None) -> list[str]:
    notices = []
    if not spool.has_room():
        notices.append(DISK_FULL)
    changed = node.changed_files() if node else []
    if changed:
        notices.append(f"Restart the node to use what has changed since it started: {', '.join(changed)}")
    notices += [row["text"] for row in database.execute("SELECT text FROM notices")]
    return notices + adoption_notices(database) + _notices_of_outdated_results(database)


def _notices_of_outdated_results(database: Database) -> list[str]:
    present = {}
    for name, *fingerprints in database.execute("SELECT name, extraction, finishing FROM routes"):
        present[name] = fingerprints
    outdated, of_removed_routes = 0, Counter[str]()
    for count, route, *fingerprints in database.execute(
        "SELECT count(*), route, extraction, finishing FROM results INDEXED BY results_by_chain "
        "WHERE ended IS NULL GROUP BY route, extraction, finishing"
    ):
        if route not in present:
            of_removed_routes[route] += count
        elif fingerprints != present[route]:
            outdated += count
    notices = []
    for route, count in of_removed_routes.items():
        notices.append(
            f"The route {route!r} is no longer in the config, so exports give its {counted(count, 'result')} "
            "raw. `radharm retry --outdated` moves those that a present route matches."
        )
    if outdated:
        notices.append(
            f"{counted(outdated, 'result was', 'results were')} made with another config or model. "
            "`radharm export` applies the present model; `radharm retry --outdated` makes and delivers anew."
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
    with database:
        database.execute("BEGIN")
        cases = _count_cases(database)
        deliveries = _count_deliveries(database)
        planned = database.execute(
            "SELECT EXISTS (SELECT 1 FROM series WHERE dirty) "
            "OR EXISTS (SELECT 1 FROM cases WHERE due IS NOT NULL) "
            "OR EXISTS (SELECT 1 FROM fetches WHERE due IS NOT NULL AND reason = '')"
        ).fetchone()[0]
        totals = {kind: attention.count(database, kind) for kind in attention.KINDS}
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
            "skipped": cases_in(database, "skipped", SKIPPED_SHOWN),
            "attention": latest,
            "attention_totals": totals,
        }


def status(config: ConfigSource = None) -> dict[str, Any]:
    """The overview of the config's node, whether or not it runs, with the machines that `drift`."""
    options = load_node_config(config, only=["node"]).node
    with open_database(options.state) as database:
        return {**overview(database, options), "drift": drifting_machines(database)}
