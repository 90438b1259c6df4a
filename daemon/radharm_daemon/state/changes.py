"""The changes of machines, which are noted on the results that came after them."""

import json
from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple, TypedDict

from radharm_daemon.state.database import Database, rows
from radharm_daemon.state.names import machine_name, stored_header

#: The verdicts on a change. The step to format 4 explains them.
OPEN, ABSORBED, ADOPTED = "open", "absorbed", "adopted"
#: A scan without a date counts for the day on which its result was made.
DAY = "coalesce(nullif(study_date, ''), date(created, 'unixepoch', 'localtime'))"


class Source(NamedTuple):
    """A machine and a protocol under a route. Its scans are compared with each other."""

    route: str
    scanner: str
    machine: str
    protocol: str


class Note(NamedTuple):
    """What a result holds of the change that its scan came after. It is empty before any change."""

    change: str = ""
    what_changed: str = ""
    verdict: str = ""
    judged: str = ""


class WatchedScan(TypedDict):
    id: int
    patient_id: str
    day: str
    drift: float | None
    watched: bool
    change: str
    what_changed: str
    verdict: str
    judged: str


class _OfPeriod(TypedDict):
    route: str
    scanner: str
    machine: str
    protocol: str
    change: str
    verdict: str


class LatestScan(_OfPeriod):
    id: int
    inputs: str
    series_uid: str


class Change(_OfPeriod):
    """A change, dated by the first scan after it. It is `present` until its source changes again."""

    day: str
    what_changed: str
    scans: int
    patients: int
    present: bool


def sources_to_watch(database: Database, route: str, basis: str) -> list[Source]:
    """List a route's sources with a result that is not watched, or a change not judged on this `basis`."""
    sources = "SELECT route, scanner, machine, protocol FROM results INDEXED BY"
    current = "WHERE ended IS NULL AND route = :route AND machine IS NOT NULL"
    changed = f"{sources} results_after_changes {current} AND change != ''"
    # Two ranges, since SQLite can use an index for those and not for `!=`.
    query = f"""
        {sources} unwatched_results {current} AND NOT watched
        UNION {changed} AND judged < :basis UNION {changed} AND judged > :basis
    """
    return [Source(*row) for row in database.execute(query, {"route": route, "basis": basis})]


def scans_of(database: Database, source: Source) -> list[WatchedScan]:
    """List a source's current results, the oldest scan first."""
    query = f"""
        SELECT id, patient_id, {DAY} AS day, drift, watched, change, what_changed, verdict, judged
        FROM results WHERE ended IS NULL AND route = ? AND scanner = ? AND machine = ? AND protocol = ?
        ORDER BY day, study_time, case_id
    """
    return rows(WatchedScan, database, query, *source)


def set_watched(database: Database, result_ids: Iterable[int], watched: bool) -> None:
    query = "UPDATE results SET watched = ? WHERE id IN (SELECT value FROM json_each(?))"
    database.execute(query, [watched, json.dumps(list(result_ids))])


def store_note(database: Database, result_ids: Iterable[int], note: Note) -> None:
    """Note a change on some results. Their statuses are then to be assessed again."""
    query = """
        UPDATE results SET change = ?, what_changed = ?, verdict = ?, judged = ?, assessed = ''
        WHERE id IN (SELECT value FROM json_each(?))
    """
    database.execute(query, [*note, json.dumps(list(result_ids))])


def changes_found(database: Database) -> list[Change]:
    """List the changes that current results came after, the oldest first."""
    query = f"""
        SELECT route, scanner, machine, protocol, change, min({DAY}) AS day, what_changed, verdict,
            count(*) AS scans, count(DISTINCT coalesce(nullif(patient_id, ''), id)) AS patients
        FROM results INDEXED BY results_after_changes WHERE ended IS NULL AND change != ''
        GROUP BY route, change ORDER BY min({DAY} || study_time), min(case_id)
    """
    changes = rows(Change, database, query)
    latest = {source_of(change): change for change in changes}
    for change in changes:
        change["present"] = latest[source_of(change)] is change
    return changes


def latest_of_each_period(database: Database, route: str, most: int) -> list[LatestScan]:
    """List a route's last results from between the changes of each source."""
    query = f"""
        SELECT latest.*, series_uid FROM (
            SELECT id, case_id, inputs, route, scanner, machine, protocol, change, verdict,
                row_number() OVER (
                    PARTITION BY scanner, machine, protocol, change
                    ORDER BY {DAY} DESC, study_time DESC, case_id DESC
                ) AS place
            FROM results WHERE ended IS NULL AND route = ?
        ) AS latest JOIN cases ON cases.id = case_id WHERE place <= ? ORDER BY case_id
    """
    return rows(LatestScan, database, query, route, most)


def label_for_model(change: str, verdict: str) -> str:
    """The label that sets a scan apart from its batch. After a harmless change, it stays in that batch."""
    return "" if verdict == ABSORBED else change


def labels_for_new_scan(database: Database, route: str, objects: Sequence[str]) -> dict[tuple[str, str], str]:
    """By scanner and protocol, the label of the last change of the machine that made these images."""
    changes = [change for change in changes_found(database) if change["route"] == route]
    header = stored_header(database, objects[0]) if changes and objects else None
    if header is None:
        return {}
    machine, day = machine_name(header), header.study_date or date.today().isoformat()
    return {
        (change["scanner"], change["protocol"]): label_for_model(change["change"], change["verdict"])
        for change in changes
        if change["machine"] == machine and change["day"] <= day
    }


def source_of(change: _OfPeriod) -> Source:
    return Source(change["route"], change["scanner"], change["machine"], change["protocol"])
