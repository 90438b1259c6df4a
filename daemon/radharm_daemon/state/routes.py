"""What the node last started with: its routes, their configs and its PACS. And the notices that it shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

from radharm_daemon.state.database import Database, column, rows, value


@dataclass(frozen=True)
class Fingerprints:
    """Digests of all that a route makes its results with.

    Attributes:
        config_id: The route's config.
        model_id: Its model, if it has one.
        extraction: All that the raw features depend on.
        finishing: All that turns raw features into final ones: model, joined tables and table augmenters.
    """

    config_id: str
    model_id: str | None
    extraction: str
    finishing: str


class RouteRow(TypedDict):
    name: str
    extraction: str
    finishing: str
    config_id: str


def routes_in_use(database: Database) -> list[RouteRow]:
    return rows(RouteRow, database, "SELECT * FROM routes")


def store_routes(database: Database, routes: Mapping[str, Fingerprints]) -> None:
    database.execute("DELETE FROM routes")
    for name, route in routes.items():
        row = [name, route.extraction, route.finishing, route.config_id]
        database.execute("INSERT INTO routes VALUES (?, ?, ?, ?)", row)


def store_config(database: Database, config_id: str, yaml: str) -> None:
    database.execute("INSERT OR IGNORE INTO configs VALUES (?, ?)", [config_id, yaml])


def stored_config(database: Database, config_id: str) -> str:
    return str(value(database, "SELECT yaml FROM configs WHERE id = ?", config_id))


def config_of_route(database: Database, route: str) -> str | None:
    query = "SELECT yaml FROM routes JOIN configs ON configs.id = config_id WHERE name = ?"
    return value(database, query, route)


def pacs_in_use(database: Database) -> str:
    """Name the PACS. Empty if the node had none."""
    return value(database, "SELECT name FROM pacs") or ""


def store_pacs(database: Database, name: str) -> None:
    database.execute("DELETE FROM pacs")
    database.execute("INSERT INTO pacs VALUES (?)", [name])


def stored_notices(database: Database) -> list[str]:
    return column(database, "SELECT text FROM notices")


def store_notices(database: Database, notices: Iterable[str]) -> None:
    database.execute("DELETE FROM notices")
    database.executemany("INSERT INTO notices VALUES (?)", zip(notices))
