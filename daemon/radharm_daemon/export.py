"""A node's results as one table."""

import sqlite3
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import pandas as pd

from radharm.columns import DESCRIPTIVE, HARMONIZED_BY, IDENTITY, OK, SOURCE_ROW, STATUS
from radharm.config import ConfigSource
from radharm.errors import InputError, nearest
from radharm.pipeline.table import to_table
from radharm_daemon.config import load_node_config
from radharm_daemon.pseudonyms import pseudonym_key, pseudonymised
from radharm_daemon.state.database import open_database
from radharm_daemon.state.format_1 import roles_of_format_1
from radharm_daemon.state.results import Row, unpack
from radharm_daemon.work.chains import DEFAULT_ROUTES, Chain, load_chains

PIECE = 2000
RAW_AMONG_HARMONIZED = "raw: the route has no model"
RAW_OF_A_FORMER_ROUTE = "raw: the route is no longer in the config. See `radharm status`"
SUPERSEDED = "superseded: no longer the current result"


def _rows(result: sqlite3.Row, history: bool) -> list[Row]:
    provenance = {"route": result["route"], "result_id": result["id"], "config_id": result["config_id"]}
    if history or result["ended"]:
        ended = result["ended"] and f"{datetime.fromtimestamp(result['ended'], UTC):%Y-%m-%dT%H:%M:%SZ}"
        provenance |= {"ended": ended, "why_ended": result["why_ended"]}
    # Rows stored under format 1 lack these columns, which the node has since looked up in their headers.
    described = {name: result[name] or None for name in DESCRIPTIVE}
    return [provenance | described | row for row in unpack(result["raw"])]


def _raw_table(results: Iterator[sqlite3.Row], history: bool) -> pd.DataFrame:
    """Built in pieces, since rows take ten times as much memory as dicts as they do in a table."""
    pieces = []
    layouts: dict[tuple[str, ...], Row] = {}
    while rows := [row for result in islice(results, PIECE) for row in _rows(result, history)]:
        pieces.append(to_table(rows, roles_of_format_1(rows)))
        layouts |= {tuple(row): row for row in rows}
    if len(pieces) == 1:
        return pieces[0]
    # A column that is empty in one piece must not decide the type that it has in the whole.
    whole = pd.concat([piece.dropna(axis=1, how="all") for piece in pieces], ignore_index=True)
    return whole.reindex(columns=to_table(layouts.values(), roles_of_format_1(layouts.values())).columns)


def _stored(state: Path, history: bool, only: int | None, route: str | None) -> dict[str, pd.DataFrame]:
    """Each route's raw rows. One query reads them all, so they are of one moment."""
    chosen = "(:history OR ended IS NULL) AND route = coalesce(:route, route)"
    if only is not None:
        chosen = "id = :only"
    with open_database(state) as database:
        results = database.execute(
            "SELECT id, route, config_id, ended, why_ended, study_date, series_description, raw "
            "FROM results JOIN contents ON result_id = id "
            f"WHERE {chosen} ORDER BY route, patient_id, id",
            {"only": only, "history": history, "route": route},
        )
        return {name: _raw_table(own, history) for name, own in groupby(results, itemgetter("route"))}


def _finished(
    stored: dict[str, pd.DataFrame], chains: dict[str, Chain], augmented: bool = True
) -> dict[str, pd.DataFrame]:
    """Each route's rows through its chain. Raw rows say so wherever they could be taken for harmonized."""
    parts = dict(stored)
    for route in stored.keys() & chains.keys():
        chain, raw = chains[route], stored[route]
        parts[route] = chain.finish(raw) if augmented else chain.harmonize(raw)
    harmonized = any(HARMONIZED_BY in part for part in parts.values())
    for route, part in parts.items():
        if route not in chains and any(chain.model for chain in chains.values()):
            part[STATUS] = RAW_OF_A_FORMER_ROUTE
        elif harmonized and HARMONIZED_BY not in part:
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


def measured_rows(results: Sequence[sqlite3.Row], chains: dict[str, Chain]) -> pd.DataFrame:
    """Give some results' rows as an export does, with real IDs and without the rows of table augmenters.

    Args:
        results: Rows of `results` joined to `contents`, all of one route.
        chains: The config's routes.

    Returns:
        One row for each stored raw row, in their order.

    Example:
        >>> measured_rows([result], chains)["status"].tolist()
        ['ok']
    """
    route = results[0]["route"]
    return _finished({route: _raw_table(iter(results), history=False)}, chains, augmented=False)[route]


def export(
    config: ConfigSource = None,
    *,
    raw: bool = False,
    route: str | None = None,
    history: bool = False,
    result: int | None = None,
    chains: dict[str, Chain] | None = None,
) -> pd.DataFrame:
    """The current results of the config's node, each route's through its model and table augmenters.

    `raw` leaves them as extracted, and `history` also adds the results that have been superseded.
    `route` and `result` choose a part, and a superseded `result` says so in its status.
    `chains` spares loading the config's routes again.
    """
    config = load_node_config(config)
    key = pseudonym_key(config.node.pseudonym_key_file)
    chains = {} if raw or history else chains or load_chains(config)
    stored = _stored(config.node.state, history, result, route)
    known = [configured.name for configured in config.routes or DEFAULT_ROUTES]
    if route is not None and not stored and route not in known:
        raise InputError(f"There is no route {route!r}. {nearest(route, known)}")
    if result is not None and not stored:
        raise InputError(f"There is no result {result}.")
    table = _together(_finished(stored, chains))
    if result is not None and "ended" in table and table["ended"].notna().all():
        table[STATUS] = table[STATUS].map(_marked_superseded)
    return pseudonymised(table, key) if key else table
