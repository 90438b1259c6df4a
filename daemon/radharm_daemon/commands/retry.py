"""Queueing cases and deliveries again. A running node sees the change within a second."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from radharm.config import ConfigSource
from radharm.errors import InputError
from radharm_daemon.config import load_node_config
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.dismiss import DISMISSED, find_case
from radharm_daemon.state.fetches import ask_again
from radharm_daemon.state.folder import running_node

# A case waits with unchanged inputs if it was outdated after its images were deleted. When the config is
# changed back, it must run once more to be done again.
_CURRENT_RESULTS = """
    SELECT case_id, state = 'waiting' AND cases.inputs = results.inputs,
        results.route, results.extraction, finishing
    FROM results JOIN cases ON cases.id = case_id WHERE ended IS NULL
"""


@dataclass(frozen=True)
class Queued:
    """How many cases, deliveries and fetches were queued, and whether a node runs that will start them."""

    cases: int
    deliveries: int
    running: bool
    fetches: int = 0


def _outdated(database: Database, config: ConfigSource, running: bool) -> list[int]:
    """Find the cases that last ran with another config or model."""
    from radharm_daemon.work.routes import load_routes  # loads pandas, which a plain `retry` does without

    wanted = set()
    for name, route in load_routes(load_node_config(config)).items():
        wanted.add((name, route.fingerprints.extraction, route.fingerprints.finishing))
    in_use = set(map(tuple, database.execute("SELECT name, extraction, finishing FROM routes")))
    if running and wanted != in_use:
        raise InputError("The node still runs with an earlier config or model. Restart it first.")
    outdated = []
    for case, may_be_restored, *made_with in database.execute(_CURRENT_RESULTS):
        if may_be_restored or tuple(made_with) not in wanted:
            outdated.append(case)
    # A case that gave no result under other settings may give one now.
    settings = {(name, extraction) for name, extraction, _ in wanted}
    without_result = database.execute(
        "SELECT id, route, extraction FROM cases "
        "WHERE state IN ('failed', 'skipped') AND route != '' AND inputs != '' AND reason != ?",
        [DISMISSED],
    )
    return outdated + [case for case, *tried_with in without_result if tuple(tried_with) not in settings]


def retry(config: ConfigSource = None, cases: Sequence[int] = (), *, outdated: bool = False) -> Queued:
    """Queue the named cases, the outdated ones, or by default all that has failed."""
    state = load_node_config(config, only=["node"]).node.state
    running, now = running_node(state) is not None, time.time()
    with open_database(state) as database, database:
        for case in cases:
            find_case(database, case)
        chosen = list(cases)
        if outdated:
            chosen += _outdated(database, config, running)
        resend = "UPDATE deliveries SET state = 'pending', attempts = 0, due = ? "
        resend += "WHERE state IN ('pending', 'failed')"
        if cases or outdated:
            resend += " AND result_id IN (SELECT id FROM results WHERE case_id = ?)"
            deliveries = database.executemany(resend, [(now, case) for case in cases]).rowcount
            fetches = ask_again(database, now, cases)
        else:
            chosen = [row[0] for row in database.execute("SELECT id FROM cases WHERE state = 'failed'")]
            deliveries = database.execute(resend, [now]).rowcount
            fetches = ask_again(database, now)
            database.execute("DELETE FROM watched WHERE problem IS NOT NULL")
        queued = database.executemany(
            "UPDATE cases SET state = 'queued', reason = '', attempts = 0, due = :now, updated = :now "
            "WHERE id = :case AND state != 'running'",
            [{"now": now, "case": case} for case in set(chosen)],
        ).rowcount
    return Queued(queued, deliveries, running, fetches)
