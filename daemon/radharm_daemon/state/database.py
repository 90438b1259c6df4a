"""The SQLite file in the state folder. One connection serves one thread.

The file `format_N.sql` is the step from format N - 1 to format N. A new database takes all the steps, and
one of an earlier release takes those that it lacks, so both end up the same.
"""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from radharm.errors import InputError
from radharm.runtime.system import replace_file
from radharm_daemon.state.folder import running_node

FORMAT = 3
Database = sqlite3.Connection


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


def _format_of(database: Database) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _statements(step: int) -> Iterator[str]:
    """A step's statements one by one, since `executescript` would end the transaction that they run in."""
    statement = ""
    for line in (
        files(__package__).joinpath(f"format_{step}.sql").read_text("utf-8").splitlines(keepends=True)
    ):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _header_tag(header: str, keyword: str) -> str:
    """For the steps. SQLite's own functions refuse the NaN that a stored header may hold."""
    return str(json.loads(header)["tags"].get(keyword, ""))


def _migrate(database: Database) -> None:
    """Take the missing steps in one transaction: a kill or a full disk leaves the earlier format whole."""
    database.create_function("header_tag", 2, _header_tag)
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Read under the lock, since another process may just have taken the steps.
        for step in range(_format_of(database) + 1, FORMAT + 1):
            for statement in _statements(step):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {step}")


def create_database(state: Path) -> None:
    """Make the database if the folder has none."""
    path = state / "node.sqlite"
    if not path.exists():
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        with closing(_connect(draft)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            _migrate(database)
            database.execute("PRAGMA journal_mode = WAL")
        replace_file(draft, path)


def _bring_up_to_date(database: Database, path: Path) -> None:
    version = _format_of(database)
    if not 1 <= version <= FORMAT:
        raise InputError(f"{path} has format version {version}, and this radharm reads 1 to {FORMAT}.")
    if version < FORMAT:
        if running_node(path.parent):
            raise InputError(f"A node of an earlier release runs on {path.parent}. Restart it first.")
        _migrate(database)


@contextmanager
def open_database(state: Path) -> Iterator[Database]:
    """Connect to a node's database, whether or not the node runs. `with database:` is a transaction.

    A database of an earlier format is migrated first.
    """
    path = state / "node.sqlite"
    if not path.exists():
        raise InputError(f"No node has run with the state folder {state}. Give the node's config with -c.")
    with ExitStack() as stack:
        try:
            database = stack.enter_context(closing(_connect(path)))
            _bring_up_to_date(database, path)
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be opened: {error}") from error
        yield database


def insert(database: Database, table: str, values: Mapping[str, Any]) -> int:
    """Add a row, and return its id."""
    query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
    return database.execute(query, list(values.values())).lastrowid or 0


def update(database: Database, table: str, row_id: int, values: Mapping[str, Any]) -> None:
    changes = ", ".join(f"{name} = ?" for name in values)
    database.execute(f"UPDATE {table} SET {changes} WHERE id = ?", [*values.values(), row_id])
