"""A node's results as one table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby, islice, starmap
from operator import itemgetter
from pathlib import Path

import pandas as pd

from radharm_daemon.config import load_node_config
from radharm_daemon.core import (
    DESCRIPTIVE,
    HARMONIZED_BY,
    IDENTITY,
    MACHINE_CHANGE,
    OK,
    SOURCE_ROW,
    STATUS,
    ColumnRoles,
    ConfigSource,
    InputError,
    nearest,
    to_table,
)
from radharm_daemon.outputs.pseudonyms import pseudonym_key, pseudonymised
from radharm_daemon.state.changes import label_for_model
from radharm_daemon.state.database import open_database
from radharm_daemon.state.results import (
    FullResult,
    Row,
    find_result,
    results_for_export,
    unpack,
    unpack_matched,
    unpack_roles,
)
from radharm_daemon.work.routes import Route, load_routes

RESULTS_PER_BATCH = 2000
RAW_AMONG_HARMONIZED = "raw: the route has no model"
RAW_OF_A_FORMER_ROUTE = "raw: the route is no longer in the config. See `radharm status`"
SUPERSEDED = "superseded: no longer the current result"


@dataclass(frozen=True)
class _RawTable:
    """The stored rows of one route before any feature corrector, and the roles of their columns."""

    table: pd.DataFrame
    roles: ColumnRoles


def _leading_columns(result: FullResult, history: bool) -> Row:
    """Return the cells that an export adds to each row of a result."""
    cells = {"route": result["route"], "result_id": result["id"], "config_id": result["config_id"]}
    if history or result["ended"]:
        ended = result["ended"] and f"{datetime.fromtimestamp(result['ended'], UTC):%Y-%m-%dT%H:%M:%SZ}"
        cells |= {"ended": ended, "why_ended": result["why_ended"]}
    if label := label_for_model(result["change"], result["verdict"]):
        cells[MACHINE_CHANGE] = label
    # Rows stored under format 1 lack these columns, which the node has since looked up in their headers.
    for name in DESCRIPTIVE:
        cells[name] = result.get(name) or None
    return cells


def _read_batch(
    results: Iterator[FullResult], history: bool, route: Route | None
) -> tuple[list[Row], ColumnRoles]:
    """Read the rows of the next `RESULTS_PER_BATCH` results, as the route's model takes them."""
    rows = []
    rows_by_roles = defaultdict(list)
    for result in islice(results, RESULTS_PER_BATCH):
        leading = _leading_columns(result, history)
        stored = unpack(result["raw"])
        if route and route.corrects_images:
            roles = unpack_roles(result["roles"], stored)
            change = leading.get(MACHINE_CHANGE, "")
            stored = route.rows_for_model(stored, unpack_matched(result["matched"]), roles, change)
        for row in stored:
            rows.append(leading | row)
            rows_by_roles[result["roles"]].append(row)
    return rows, ColumnRoles.combined(starmap(unpack_roles, rows_by_roles.items()))


def _raw_table(results: Iterator[FullResult], history: bool, route: Route | None) -> _RawTable:
    """Build a table in batches, since rows take ten times as much memory as dicts as they do in a table."""
    tables, roles = [], ColumnRoles()
    row_of_layout: dict[tuple[str, ...], Row] = {}
    while True:
        rows, batch_roles = _read_batch(results, history, route)
        if not rows:
            break
        tables.append(to_table(rows, batch_roles))
        roles = ColumnRoles.combined([roles, batch_roles])
        row_of_layout |= {tuple(row): row for row in rows}
    if len(tables) == 1:
        return _RawTable(tables[0], roles)
    # A column that is empty in one batch must not decide the type that it has in the whole table.
    whole = pd.concat([table.dropna(axis=1, how="all") for table in tables], ignore_index=True)
    return _RawTable(whole.reindex(columns=to_table(row_of_layout.values(), roles).columns), roles)


def _stored(
    state: Path, history: bool, only: int | None, route: str | None, routes: dict[str, Route]
) -> dict[str, _RawTable]:
    """Read each route's raw rows."""
    with open_database(state) as database:
        results: Iterable[FullResult]
        if only is None:
            results = results_for_export(database, route, history=history)
        else:
            results = filter(None, [find_result(database, only)])
        by_route = groupby(results, itemgetter("route"))
        return {name: _raw_table(group, history, routes.get(name)) for name, group in by_route}


def _finished(
    stored: dict[str, _RawTable], routes: dict[str, Route], augmented: bool = True
) -> dict[str, pd.DataFrame]:
    """Run each route's rows through its recipe. Mark raw rows that could be mistaken for harmonized ones."""
    parts = {}
    for route, raw in stored.items():
        if route not in routes:
            parts[route] = raw.table
        elif augmented:
            parts[route] = routes[route].finish(raw.table, raw.roles)
        else:
            parts[route] = routes[route].harmonize(raw.table, raw.roles)
    any_route_has_a_model = any(route.model for route in routes.values())
    any_row_is_harmonized = any(HARMONIZED_BY in part for part in parts.values())
    for route, part in parts.items():
        if route not in routes and any_route_has_a_model:
            part[STATUS] = RAW_OF_A_FORMER_ROUTE
        elif any_row_is_harmonized and HARMONIZED_BY not in part:
            part[STATUS] = RAW_AMONG_HARMONIZED
    return parts


def _together(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if len(parts) <= 1:
        return next(iter(parts.values()), pd.DataFrame(columns=[*IDENTITY, STATUS]))
    for route, part in parts.items():
        if SOURCE_ROW in part:
            part[SOURCE_ROW] = route + "/" + part[SOURCE_ROW]
    return pd.concat(parts.values(), ignore_index=True)


def _marked_superseded(status: str) -> str:
    return SUPERSEDED if status == OK else f"{SUPERSEDED}; {status}"


def measured_rows(results: Sequence[FullResult], routes: dict[str, Route]) -> pd.DataFrame:
    """Give some results' rows as an export does, with real IDs and without the rows of table augmenters.

    The results are all of one route, and each stored raw row gives one row, in their order.
    """
    route = results[0]["route"]
    stored = _raw_table(iter(results), history=False, route=routes.get(route))
    return _finished({route: stored}, routes, augmented=False)[route]


def export(
    config: ConfigSource = None,
    *,
    raw: bool = False,
    route: str | None = None,
    history: bool = False,
    result: int | None = None,
    routes: dict[str, Route] | None = None,
) -> pd.DataFrame:
    """Make a table of a node's current results, each route's through its table augmenters and model.

    Args:
        config: The node's config.
        raw: Leave the features as they were extracted.
        route: Export only this route's results. Raw ones then have the joined columns that its model reads.
        history: Give raw features, and include the superseded results.
        result: Export only the result with this number. If it is superseded, its status says so.
        routes: The config's routes, if they are already loaded.

    Returns:
        The table, pseudonymised if the config names a key.
    """
    config = load_node_config(config)
    key = pseudonym_key(config.node.pseudonym_key_file)
    if raw or history:
        routes = {}
    elif not routes:
        routes = load_routes(config)
    stored = _stored(config.node.state, history, result, route, routes)
    known = [configured.name for configured in config.routes_in_effect]
    if route is not None and not stored and route not in known:
        raise InputError(f"There is no route {route!r}. {nearest(route, known)}")
    if result is not None and not stored:
        raise InputError(f"There is no result {result}.")
    table = _together(_finished(stored, routes))
    # `adopt` could not join these later: it knows neither the node's config nor the real IDs.
    if raw and (key or config.join):
        for options in config.routes or ():
            if options.name == route:
                table = Route.load(options, config).with_covariates(table)
    if result is not None and "ended" in table and table["ended"].notna().all():
        table[STATUS] = table[STATUS].map(_marked_superseded)
    return pseudonymised(table, key) if key else table
