"""The received series and their links. A series is `dirty` until its cases have been planned again."""

import json
from collections.abc import Iterable
from typing import TypedDict

from radharm_daemon.state.database import Database, column, exists, one_row, value


class SeriesRow(TypedDict):
    """A received series. The migrations explain the columns."""

    uid: str
    senders: str
    arrived: float
    dirty: bool
    stored: bool
    pause: float
    awaited: str
    to_resend: int | None


def find_series(database: Database, uid: str) -> SeriesRow | None:
    return one_row(SeriesRow, database, "SELECT * FROM series WHERE uid = ?", uid)


def is_dirty(database: Database, uid: str) -> bool:
    return exists(database, "SELECT 1 FROM series WHERE uid = ? AND dirty", uid)


def dirty_series(database: Database) -> set[str]:
    return set(column(database, "SELECT uid FROM series WHERE dirty"))


def next_to_plan(database: Database, now: float) -> str | None:
    """Find the oldest dirty series whose sender has paused for long enough."""
    query = "SELECT uid FROM series WHERE dirty AND abs(arrived - ?) >= pause ORDER BY arrived LIMIT 1"
    return value(database, query, now)


def next_planning_time(database: Database) -> float | None:
    return value(database, "SELECT min(arrived + pause) FROM series WHERE dirty")


def note_arrival(
    database: Database,
    uid: str,
    senders: Iterable[str],
    arrived: float,
    *,
    pause: float,
    awaited: str,
    to_resend: int | None,
) -> None:
    """Record that an object of a series has come, which makes the series dirty and stored."""
    database.execute(
        "INSERT OR REPLACE INTO series (uid, senders, arrived, pause, awaited, to_resend) "
        "VALUES (?, ?, ?, ?, ?, ?)",
        [uid, json.dumps(sorted(senders)), arrived, pause, awaited, to_resend],
    )


def expect_resend(database: Database, uid: str) -> None:
    """Record that a transfer broke off. If patients share the UID, it was the latest object's patient's."""
    query = """
        UPDATE series SET to_resend = (
            SELECT count(*) FROM objects WHERE series_uid = :uid AND current
            GROUP BY patient_id ORDER BY max(rowid) DESC LIMIT 1
        )
        WHERE uid = :uid
    """
    database.execute(query, {"uid": uid})


def plan_after_pause(database: Database, uid: str) -> None:
    database.execute("UPDATE series SET dirty = 1 WHERE uid = ?", [uid])


def plan_at_once(database: Database, *uids: str) -> None:
    database.executemany("UPDATE series SET dirty = 1, pause = 0 WHERE uid = ?", zip(uids))


def note_planned(database: Database, uid: str, pause: float, awaited: str) -> None:
    query = "UPDATE series SET dirty = 0, pause = ?, awaited = ? WHERE uid = ?"
    database.execute(query, [pause, awaited, uid])


def stop_planning(database: Database, uids: Iterable[str]) -> None:
    database.executemany("UPDATE series SET dirty = 0 WHERE uid = ?", zip(uids))


_PLAN_STORED = "UPDATE series SET dirty = 1 WHERE stored AND uid IN"
_WAITING_WITHOUT_END = "SELECT series_uid FROM cases WHERE state = 'waiting' AND due IS NULL"


def plan_waiting_cases(database: Database) -> None:
    """Plan again the routes' cases that wait for something other than the quiet time."""
    database.execute(f"{_PLAN_STORED} ({_WAITING_WITHOUT_END} AND route != '')")


def plan_for_new_config(database: Database, unrouted_reason: str) -> None:
    """Plan again the masks that wait, and the series whose reason begins with `unrouted_reason`."""
    masks = f"SELECT series_uid FROM objects WHERE is_mask AND series_uid IN ({_WAITING_WITHOUT_END})"
    database.execute(f"{_PLAN_STORED} ({masks})")
    database.execute(f"{_PLAN_STORED} (SELECT key FROM cases WHERE reason GLOB ?)", [unrouted_reason + "*"])


def plan_masks_of_waiting_cases(database: Database) -> None:
    database.execute(f"""
        {_PLAN_STORED} (SELECT uses.series_uid FROM cases JOIN uses ON case_id = id WHERE state = 'waiting')
        AND EXISTS (SELECT 1 FROM objects WHERE series_uid = uid AND is_mask)
    """)


def add_links(database: Database, uid: str, links: Iterable[str]) -> None:
    database.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", [(link, uid) for link in links])


def has_link(database: Database, link: str) -> bool:
    return exists(database, "SELECT 1 FROM links WHERE link = ?", link)


def related_series(database: Database, uid: str) -> set[str]:
    """Return a series' UID and the UIDs of all series that are linked to it, however indirectly."""
    related, to_visit, followed_links = {uid}, [uid], set()
    while to_visit:
        for link in column(database, "SELECT link FROM links WHERE series_uid = ?", to_visit.pop()):
            if link not in followed_links:
                followed_links.add(link)
                linked = set(column(database, "SELECT series_uid FROM links WHERE link = ?", link))
                to_visit += linked - related
                related |= linked
    return related


# A series is in use, and is never deleted, while one of its cases is due, runs, or has a pending delivery.
# It is unfinished, and has a time limit of its own, while it lacks a mask, or one of its cases waits or has
# failed, or a delivery has failed.
_DELETABLE = """
    SELECT uid FROM (
        SELECT series.uid, arrived,
            total(cases.due IS NOT NULL OR cases.state = 'running' OR deliveries.state = 'pending') AS in_use,
            total(cases.state IN ('waiting', 'failed') OR awaits_mask OR deliveries.state = 'failed')
                AS unfinished
        FROM series INDEXED BY stored_series
        LEFT JOIN uses ON uses.series_uid = series.uid
        LEFT JOIN cases ON cases.id = uses.case_id
        LEFT JOIN results ON results.case_id = cases.id AND ended IS NULL
        LEFT JOIN deliveries ON result_id = results.id
        WHERE stored AND NOT dirty AND arrived < max(:finished, :unfinished)
        GROUP BY arrived, series.uid
    )
    WHERE NOT in_use AND arrived < CASE WHEN unfinished THEN :unfinished ELSE :finished END LIMIT :most
"""


def deletable_series(database: Database, *, finished: float, unfinished: float, most: int) -> list[str]:
    """List the series that are not in use, and came before the time `finished` or `unfinished`."""
    found = database.execute(_DELETABLE, {"finished": finished, "unfinished": unfinished, "most": most})
    return [row["uid"] for row in found]


def note_deleted(database: Database, uid: str, reason: str) -> None:
    """Record that a series' files are deleted. The cases that waited with it are skipped for `reason`."""
    database.execute("UPDATE objects SET stored = 0 WHERE series_uid = ?", [uid])
    database.execute("UPDATE series SET stored = 0, to_resend = NULL WHERE uid = ?", [uid])
    database.execute(
        "UPDATE cases SET state = 'skipped', inputs = '', reason = ?, awaits_mask = 0 "
        "WHERE (state = 'waiting' OR awaits_mask) AND id IN (SELECT case_id FROM uses WHERE series_uid = ?)",
        [reason, uid],
    )
