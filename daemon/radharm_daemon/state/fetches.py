"""The table of series to fetch from the PACS. The node and `radharm fetch` add to it, and the node moves."""

import time
from collections.abc import Collection
from typing import TypedDict

from radharm_daemon.state.database import Database, one_row, rows, update
from radharm_daemon.state.objects import objects_received

WANTED, FOUND, DONE, ABSENT, UNROUTED = "wanted", "found", "done", "absent", "unrouted"
FETCHING = "its images are being fetched from the PACS"
NOT_FETCHED = "its images could not be fetched"
GIVEN_UP = "the administrator has given the series up"


class FetchRow(TypedDict):
    """A series to fetch. The migrations explain the columns."""

    series_uid: str
    study_uid: str
    patient_id: str
    mask_series: str
    mask_arrived: float
    state: str
    expected: int
    reason: str
    attempts: int
    due: float | None
    updated: float


def find_fetch(database: Database, series_uid: str) -> FetchRow | None:
    """Return a series' row, if it has ever been wanted."""
    return one_row(FetchRow, database, "SELECT * FROM fetches WHERE series_uid = ?", series_uid)


def fetches_for(database: Database, uids: Collection[str], *, done_too: bool = False) -> list[FetchRow]:
    """List the unfinished rows of these series, and of the series that their masks need."""
    query = "SELECT * FROM fetches WHERE (series_uid = ? OR mask_series = ?) AND (state != 'done' OR ?)"
    found = {}
    for uid in sorted(uids):
        for row in rows(FetchRow, database, query, uid, uid, done_too):
            found[row["series_uid"]] = row
    return list(found.values())


def first_due_fetch(database: Database, by: float) -> FetchRow | None:
    return one_row(FetchRow, database, "SELECT * FROM fetches WHERE due <= ? ORDER BY due, rowid LIMIT 1", by)


def fetches_due_before(database: Database, moment: float) -> list[FetchRow]:
    return rows(FetchRow, database, "SELECT * FROM fetches WHERE due < ?", moment)


def queue_fetch(
    database: Database,
    state: str,
    series_uid: str,
    study_uid: str,
    patient_id: str,
    *,
    mask_series: str = "",
    expected: int = 0,
    due: float,
) -> None:
    """Add a series to the table, or start its row afresh. The arguments are the table's columns."""
    database.execute(
        "INSERT INTO fetches (series_uid, study_uid, patient_id, mask_series, state, expected, due, updated) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (series_uid) DO UPDATE SET "
        "study_uid = excluded.study_uid, patient_id = excluded.patient_id, state = excluded.state, "
        "mask_series = iif(excluded.mask_series = '', mask_series, excluded.mask_series), "
        "expected = excluded.expected, due = excluded.due, updated = excluded.updated, "
        "reason = '', attempts = 0",
        [series_uid, study_uid, patient_id, mask_series, state, expected, due, time.time()],
    )


def update_fetch(database: Database, series_uid: str, **columns: str | float | None) -> None:
    update(database, "fetches", series_uid, columns, key="series_uid")


def set_fetch_state(
    database: Database, series_uid: str, state: str, reason: str, due: float | None, *, counts: bool
) -> None:
    """Record how an attempt ended. It `counts` unless the PACS could not be reached."""
    database.execute(
        "UPDATE fetches SET state = ?, reason = ?, due = ?, attempts = attempts + ?, updated = ? "
        "WHERE series_uid = ?",
        [state, reason, due, counts, time.time(), series_uid],
    )


def drop_fetch(database: Database, series_uid: str) -> None:
    database.execute("DELETE FROM fetches WHERE series_uid = ?", [series_uid])


def drop_unfinished_fetches(database: Database) -> int:
    """Return how many there were."""
    return database.execute("DELETE FROM fetches WHERE state != ?", [DONE]).rowcount


def restart_fetches(database: Database, now: float) -> None:
    """End all pauses, and forget which series had no route, since the config may have changed."""
    database.execute("DELETE FROM fetches WHERE state = ?", [UNROUTED])
    database.execute("UPDATE fetches SET due = ? WHERE due IS NOT NULL", [now])


def has_all_objects(database: Database, fetch: FetchRow) -> bool:
    """Whether the node holds as many objects of a series as the PACS does, however they came."""
    return bool(0 < fetch["expected"] <= objects_received(database, fetch["series_uid"]))


def ask_again(database: Database, now: float, case_ids: Collection[int] | None = None) -> int:
    """End the pause of the unfinished fetches, or of those that some cases need. Return how many."""
    unfinished = "UPDATE fetches SET due = :now, attempts = 0 WHERE state IN ('wanted', 'found', 'absent')"
    if case_ids is None:
        return database.execute(f"{unfinished} AND reason != :why", {"now": now, "why": GIVEN_UP}).rowcount
    used = "(SELECT series_uid FROM uses WHERE case_id = :case)"
    query = f"{unfinished} AND (series_uid IN {used} OR mask_series IN {used})"
    return database.executemany(query, [{"now": now, "case": case} for case in case_ids]).rowcount


def ask_again_for_masks(database: Database, mask_series: str, now: float) -> None:
    """Start afresh on what the masks of a series lack, even if it was given up."""
    database.execute(
        "UPDATE fetches SET due = ?, reason = '', attempts = 0 WHERE mask_series = ? AND state NOT IN (?, ?)",
        [now, mask_series, DONE, UNROUTED],
    )
