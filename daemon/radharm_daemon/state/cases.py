"""The cases, and the series that each uses. A case is waiting, queued, running, done, failed or skipped."""

import time
from collections.abc import Iterable
from typing import TypedDict, Unpack

from radharm_daemon.state.database import Database, column, insert, one_row, rows, update, value

DISMISSED = "dismissed by the administrator"
SPARE = "adds no ROI to those of the other masks"
STILL_SENDING = "its sender is still connected or copying, so more may come"


class CaseRow(TypedDict, total=False):
    """A case, or some of its columns. The migrations explain them."""

    id: int
    route: str
    key: str
    patient_id: str
    series_uid: str
    title: str
    inputs: str
    tried: str
    extraction: str
    state: str
    reason: str
    due: float | None
    awaits_mask: bool
    attempts: int
    updated: float


def find_case(database: Database, number: int) -> CaseRow | None:
    # As text, since a user may type a number that is too large for SQLite.
    return one_row(CaseRow, database, "SELECT * FROM cases WHERE id = ?", str(number))


def case_with_key(database: Database, route: str, key: str) -> CaseRow | None:
    return one_row(CaseRow, database, "SELECT * FROM cases WHERE route = ? AND key = ?", route, key)


def cases_using(database: Database, series_uids: Iterable[str]) -> list[CaseRow]:
    query = "SELECT cases.* FROM uses JOIN cases ON id = case_id WHERE uses.series_uid = ?"
    by_number = {case["id"]: case for uid in series_uids for case in rows(CaseRow, database, query, uid)}
    return list(by_number.values())


def case_numbers(database: Database, state: str) -> list[int]:
    return column(database, "SELECT id FROM cases WHERE state = ?", state)


def awaits_a_sender(database: Database) -> bool:
    """Whether a case waits for the end of a transfer, which may have come since the case was planned."""
    query = "SELECT EXISTS (SELECT 1 FROM cases WHERE state = 'waiting' AND reason = ?)"
    return bool(value(database, query, STILL_SENDING))


def first_due_case(database: Database, by: float) -> CaseRow | None:
    return one_row(CaseRow, database, "SELECT * FROM cases WHERE due <= ? ORDER BY due LIMIT 1", by)


def next_due_time(database: Database, after: float) -> float | None:
    return value(database, "SELECT min(due) FROM cases WHERE due > ?", after)


def failed_and_skipped_cases(database: Database) -> list[CaseRow]:
    """List the routes' cases that could run again: they are neither dismissed nor without inputs."""
    query = """
        SELECT * FROM cases WHERE state IN ('failed', 'skipped')
        AND route != '' AND inputs != '' AND reason != ?
    """
    return rows(CaseRow, database, query, DISMISSED)


def add_case(database: Database, **columns: Unpack[CaseRow]) -> int:
    """Add a case, and return its number."""
    return insert(database, "cases", {**columns, "updated": time.time()})


def update_case(database: Database, number: int, **columns: Unpack[CaseRow]) -> None:
    update(database, "cases", number, {**columns, "updated": time.time()})


def set_state(
    database: Database, number: int, state: str, reason: str = "", due: float | None = None
) -> None:
    """Move a case to a state. It will start at the time `due`, or never if that is None."""
    update_case(database, number, state=state, reason=reason, due=due)


def set_uses(database: Database, number: int, series_uids: Iterable[str]) -> None:
    database.execute("DELETE FROM uses WHERE case_id = ?", [number])
    database.executemany("INSERT INTO uses VALUES (?, ?)", [(uid, number) for uid in series_uids])


def postpone_case(database: Database, number: int, due: float) -> None:
    """Put a case off, if it still waits."""
    database.execute("UPDATE cases SET due = ? WHERE id = ? AND state = 'waiting'", [due, number])


def queue_cases(database: Database, numbers: Iterable[int], now: float) -> int:
    """Queue those of the cases that are not running, and return how many they are."""
    return database.executemany(
        "UPDATE cases SET state = 'queued', reason = '', attempts = 0, due = :now, updated = :now "
        "WHERE id = :case AND state != 'running'",
        [{"now": now, "case": number} for number in numbers],
    ).rowcount


def delete_case(database: Database, number: int) -> None:
    database.execute("DELETE FROM cases WHERE id = ?", [number])
