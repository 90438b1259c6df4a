"""Bringing a database to the present format.

The file `format_N.sql` is the step from format N - 1 to format N. A new database takes all the steps, and
one of an earlier release takes those that it lacks, so both end up the same.
"""

import json
import sqlite3
from collections.abc import Iterator
from importlib.resources import files

FORMAT = 4


def format_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _statements(step: int) -> Iterator[str]:
    """A step's statements one by one, since `executescript` would end the transaction that they run in."""
    script = files(__package__).joinpath(f"format_{step}.sql").read_text("utf-8")
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _header_tag(header: str, keyword: str) -> str:
    """For the steps. SQLite's own functions refuse the NaN that a stored header may hold."""
    return str(json.loads(header)["tags"].get(keyword, ""))


def migrate(database: sqlite3.Connection) -> None:
    """Take the missing steps in one transaction: a kill or a full disk leaves the earlier format whole."""
    database.create_function("header_tag", 2, _header_tag)
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Read under the lock, since another process may just have taken the steps.
        for step in range(format_of(database) + 1, FORMAT + 1):
            for statement in _statements(step):
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {step}")
