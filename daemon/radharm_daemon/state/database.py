"""The SQLite file in the state folder, and what the queries beside it are built from.

One connection serves one thread. No query commits: `with database:` around it is the transaction.
"""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from radharm_daemon.core import InputError, replace_file
from radharm_daemon.state.folder import DATABASE_FILE, running_node
from radharm_daemon.state.migrations.steps import FORMAT, format_of, migrate

Database = sqlite3.Connection
DatabaseError = sqlite3.Error
# What a full or failing disk raises. The engine then waits, and no case is blamed.
DISK_ERRORS = (sqlite3.OperationalError, OSError)
RowType = TypeVar("RowType")


def _connect(path: Path) -> Database:
    database = sqlite3.connect(path, timeout=30, isolation_level="IMMEDIATE")
    database.row_factory = sqlite3.Row
    database.create_function("now", 0, time.time)
    database.executescript(
        "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;"
        "PRAGMA journal_size_limit = 16777216;"
        "PRAGMA fullfsync = ON"  # Only macOS needs this, and there it also covers checkpoints.
    )
    return database


def create_database(state: Path) -> None:
    """Make the database if the folder has none."""
    path = state / DATABASE_FILE
    if not path.exists():
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        with closing(_connect(draft)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            migrate(database)
            database.execute("PRAGMA journal_mode = WAL")
        replace_file(draft, path)


def _bring_up_to_date(database: Database, path: Path) -> None:
    version = format_of(database)
    if not 1 <= version <= FORMAT:
        raise InputError(f"{path} has format version {version}, and this radharm reads 1 to {FORMAT}.")
    if version < FORMAT:
        if running_node(path.parent):
            raise InputError(f"A node of an earlier release runs on {path.parent}. Restart it first.")
        migrate(database)


@contextmanager
def open_database(state: Path) -> Iterator[Database]:
    """Connect to a node's database, whether or not the node runs. `with database:` is a transaction.

    A database of an earlier format is migrated first.
    """
    path = state / DATABASE_FILE
    if not path.exists():
        raise InputError(f"No node has run with the state folder {state}. Give the node's config with -c.")
    with ExitStack() as stack:
        try:
            database = stack.enter_context(closing(_connect(path)))
            _bring_up_to_date(database, path)
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be opened: {error}") from error
        yield database


@contextmanager
def write_transaction(database: Database) -> Iterator[None]:
    """Keep other writers out from the start, so that what the block reads is still true when it writes."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def read_transaction(database: Database) -> Iterator[None]:
    """Let all queries of the block see the database at one moment."""
    with database:
        hold_moment(database)
        yield


def hold_moment(database: Database) -> None:
    """Let a connection see the database as it is now, until its transaction ends."""
    database.execute("BEGIN")
    database.execute("SELECT count(*) FROM routes").fetchall()  # The first read fixes the moment.


def copy_held_moment(database: Database, path: Path) -> None:
    """Write the moment that a connection holds to a new file, and let go of it."""
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as copy:
        database.backup(copy)
    database.rollback()


def each_row(kind: type[RowType], database: Database, query: str, *arguments: object) -> Iterator[RowType]:
    """Yield a query's rows as dicts. `kind` is the `TypedDict` that names their columns."""
    cursor = database.execute(query, arguments)
    names = [description[0] for description in cursor.description]
    return (cast(RowType, dict(zip(names, row, strict=True))) for row in cursor)


def rows(kind: type[RowType], database: Database, query: str, *arguments: object) -> list[RowType]:
    return list(each_row(kind, database, query, *arguments))


def one_row(kind: type[RowType], database: Database, query: str, *arguments: object) -> RowType | None:
    return next(each_row(kind, database, query, *arguments), None)


def column(database: Database, query: str, *arguments: object) -> list[Any]:
    return [row[0] for row in database.execute(query, arguments)]


def value(database: Database, query: str, *arguments: object) -> Any:
    """Return the first cell of a query's first row, or None if it has no row."""
    row = database.execute(query, arguments).fetchone()
    return row[0] if row else None


def exists(database: Database, query: str, *arguments: object) -> bool:
    return database.execute(query, arguments).fetchone() is not None


def insert(database: Database, table: str, values: Mapping[str, Any]) -> int:
    """Add a row, and return its id."""
    query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
    return database.execute(query, list(values.values())).lastrowid or 0


def update(
    database: Database, table: str, row_id: int | str, values: Mapping[str, Any], key: str = "id"
) -> None:
    changes = ", ".join(f"{name} = ?" for name in values)
    database.execute(f"UPDATE {table} SET {changes} WHERE {key} = ?", [*values.values(), row_id])
