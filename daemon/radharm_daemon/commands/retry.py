"""Queueing cases and deliveries again. A running node sees the change within a second."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from radharm_daemon.commands.dismiss import numbered_case
from radharm_daemon.config import load_node_config
from radharm_daemon.core import ConfigSource, InputError
from radharm_daemon.state.cases import case_numbers, failed_and_skipped_cases, queue_cases
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.deliveries import deliver_again
from radharm_daemon.state.fetches import ask_again
from radharm_daemon.state.folder import running_node
from radharm_daemon.state.lists import cases_refused_as
from radharm_daemon.state.objects import retry_watched_files
from radharm_daemon.state.results import current_fingerprints
from radharm_daemon.state.routes import routes_in_use


@dataclass(frozen=True)
class Queued:
    """How many cases, deliveries and fetches were queued, and whether a node runs that will start them."""

    cases: int
    deliveries: int
    running: bool
    fetches: int = 0


def _outdated(database: Database, config: ConfigSource, running: bool) -> list[int]:
    """Find the cases that last ran with another config or model."""
    # This loads pandas, which a plain `retry` does without.
    from radharm_daemon.work.routes import NOT_MATCHED, load_routes

    wanted = set()
    for name, route in load_routes(load_node_config(config)).items():
        wanted.add((name, route.fingerprints.extraction, route.fingerprints.finishing))
    in_use = {(route["name"], route["extraction"], route["finishing"]) for route in routes_in_use(database)}
    if running and wanted != in_use:
        raise InputError("The node still runs with an earlier config or model. Restart it first.")
    outdated = cases_refused_as(database, NOT_MATCHED)
    for number, waits, made_with in current_fingerprints(database):
        # A case waits with unchanged inputs if it was outdated after its images were deleted. When the
        # config is changed back, it must run once more to be done again.
        if waits or made_with not in wanted:
            outdated.append(number)
    # A case that gave no result under other settings may give one now.
    settings = {(name, extraction) for name, extraction, _ in wanted}
    for case in failed_and_skipped_cases(database):
        if (case["route"], case["extraction"]) not in settings:
            outdated.append(case["id"])
    return sorted(set(outdated))


def retry(config: ConfigSource = None, cases: Sequence[int] = (), *, outdated: bool = False) -> Queued:
    """Queue the named cases, the outdated ones, or by default all that has failed."""
    state = load_node_config(config, only=["node"]).node.state
    running, now = running_node(state) is not None, time.time()
    with open_database(state) as database, database:
        for case in cases:
            numbered_case(database, case)
        chosen = list(cases)
        if outdated:
            chosen += _outdated(database, config, running)
        everything = not (cases or outdated)
        if everything:
            chosen = case_numbers(database, "failed")
            retry_watched_files(database)
        deliveries = deliver_again(database, now, None if everything else cases)
        fetches = ask_again(database, now, None if everything else cases)
        queued = queue_cases(database, set(chosen), now)
    return Queued(queued, deliveries, running, fetches)
