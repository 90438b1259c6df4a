"""The lists and counts that `radharm status`, the page and the metrics show. They change nothing."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple, TypedDict

from radharm_daemon.state.changes import DAY, OPEN
from radharm_daemon.state.database import Database, column, rows, value
from radharm_daemon.state.results import ResultRow

# A line of a list: its `case`, `state`, `patient_id`, `title` and `reason`, and what else its kind has.
Item = dict[str, Any]

# A case whose quiet time is over lacks only a free worker. It is stored as waiting, and shown as queued.
_IS_DUE = "(state = 'waiting' AND due IS NOT NULL AND due <= now())"
_CASES = f"""
    SELECT id AS "case", iif({_IS_DUE}, 'queued', state) AS state, route, patient_id, series_uid, title,
        iif({_IS_DUE}, '', reason) AS reason, updated
    FROM cases
"""
# For each state, the SQL condition for the cases that are shown in it.
_SHOWN_AS = {
    "done": "state = 'done'",
    "running": "state = 'running'",
    "queued": f"(state = 'queued' OR {_IS_DUE})",
    "waiting": f"(state = 'waiting' AND NOT {_IS_DUE})",
    "failed": "state = 'failed'",
    "skipped": "state = 'skipped'",
}
_DELIVERIES = """
    SELECT case_id AS "case", '{}' AS state, patient_id, 'result ' || result_id || ' to ' || output AS title,
        reason
    FROM deliveries JOIN results ON results.id = result_id WHERE state = '{}' AND reason != ''
    ORDER BY deliveries.id DESC
"""
# The reasons that show an ROI to be empty by mistake. Points and lines are skipped too, but are not listed.
_EMPTY = "(reason GLOB '*has no contours*' OR reason GLOB '* is empty*' OR reason GLOB '*fewer than three*')"
CASE_STATES = tuple(_SHOWN_AS)
# For each kind of item that needs attention, the query that lists it with the latest first.
_ATTENTION = {
    "failed": _CASES + "WHERE state = 'failed' ORDER BY updated DESC",
    "files": """SELECT NULL AS "case", 'failed' AS state, '' AS patient_id, path AS title, problem AS reason
        FROM watched WHERE problem IS NOT NULL ORDER BY path""",
    "undelivered": _DELIVERIES.format("failed", "failed"),
    "retrying": _DELIVERIES.format("retrying", "pending"),
    # A case that waits for a series gives the reason itself.
    "fetching": """SELECT NULL AS "case", 'retrying' AS state, patient_id,
            'series ' || series_uid AS title, reason, series_uid AS series
        FROM fetches WHERE due IS NOT NULL AND reason != '' AND NOT EXISTS (
            SELECT 1 FROM uses JOIN cases ON id = case_id
            WHERE uses.series_uid IN (fetches.series_uid, mask_series) AND cases.state = 'waiting'
        ) ORDER BY updated DESC""",
    "waiting": _CASES + f"WHERE {_SHOWN_AS['waiting']} ORDER BY updated DESC",
    "uncorrected": """SELECT case_id AS "case", 'uncorrected' AS state, patient_id, 'result ' || id AS title,
            status AS reason
        FROM results INDEXED BY uncorrected_results WHERE ended IS NULL AND status GLOB 'not corrected*'
        ORDER BY id DESC""",
    "empty": f"""SELECT id AS "case", 'empty' AS state, route, patient_id, series_uid, title, reason, updated
        FROM cases WHERE id IN (
            SELECT id FROM cases INDEXED BY done_with_remarks
            WHERE state = 'done' AND reason != '' AND {_EMPTY}
            UNION ALL SELECT id FROM cases WHERE state = 'skipped' AND {_EMPTY}
        ) ORDER BY updated DESC""",
}


def _of_patient(database: Database, part: str) -> str:
    """Make a condition for the rows whose `patient_id` holds some text, in any letter case."""
    if not part:
        return "TRUE"
    folded = part.casefold()  # SQLite alone knows only the case of ASCII letters.
    database.create_function("is_sought", 1, lambda patient_id: folded in patient_id.casefold())
    return "is_sought(patient_id)"


def exactness(patient_id: str, sought: str) -> int:
    """Rank an ID in a search: 2 for the sought one, 1 for that in another letter case, and else 0."""
    return (patient_id == sought) + (patient_id.casefold() == sought.casefold())


def _exact_first(database: Database, sought: str, query: str) -> str:
    """Put the sought ID's rows first in a sorted query, which otherwise keeps its order."""
    if not sought:
        return query
    database.create_function("exactness", 1, lambda patient_id: exactness(patient_id, sought))
    return f"SELECT * FROM ({query} LIMIT -1) ORDER BY exactness(patient_id) DESC"


def count_attention(database: Database, kind: str) -> int:
    return int(value(database, f"SELECT count(*) FROM ({_ATTENTION[kind]})"))


def needing_attention(database: Database, kind: str, limit: int, skip: int, patient: str) -> list[Item]:
    """List the items of a kind, the latest first. `patient` is a part of an ID, or empty for all."""
    query = f"SELECT * FROM ({_ATTENTION[kind]}) WHERE {_of_patient(database, patient)}"
    return rows(Item, database, f"{_exact_first(database, patient, query)} LIMIT ? OFFSET ?", limit, skip)


def count_cases(database: Database, state: str) -> int:
    return int(value(database, f"SELECT count(*) FROM cases WHERE {_SHOWN_AS[state]}"))


def cases_in(
    database: Database, states: Iterable[str], limit: int, skip: int = 0, patient: str = ""
) -> list[Item]:
    """List the cases that are shown in one of some states, the latest first."""
    shown = " OR ".join(_SHOWN_AS[state] for state in states)
    chosen = f"({shown}) AND {_of_patient(database, patient)}"
    query = _exact_first(database, patient, f"{_CASES} WHERE {chosen} ORDER BY updated DESC")
    return rows(Item, database, f"{query} LIMIT ? OFFSET ?", limit, skip)


def cases_using(database: Database, series_uids: Iterable[str]) -> list[Item]:
    """List the cases that some series' images or masks belong to."""
    chosen = "SELECT case_id FROM uses WHERE series_uid IN (SELECT value FROM json_each(?))"
    return rows(Item, database, f"{_CASES} WHERE id IN ({chosen}) ORDER BY id", json.dumps(list(series_uids)))


def ids_listed_instead(database: Database, part: str, limit: int) -> list[str]:
    """Find the IDs of the cases whose series also hold objects that came under a sought ID."""
    query = f"""
        SELECT DISTINCT patient_id FROM cases WHERE patient_id != '' AND id IN (
            SELECT case_id FROM uses WHERE series_uid IN (
                SELECT series_uid FROM (SELECT DISTINCT patient_id, series_uid FROM objects LIMIT -1)
                WHERE {_of_patient(database, part)}
            )
        ) ORDER BY patient_id LIMIT ?
    """
    return column(database, query, limit)


def has_planned_work(database: Database) -> bool:
    """Whether a series is to be planned, a case is to start, or a fetch is yet to be tried."""
    query = """
        SELECT EXISTS (SELECT 1 FROM series WHERE dirty)
            OR EXISTS (SELECT 1 FROM cases WHERE due IS NOT NULL)
            OR EXISTS (SELECT 1 FROM fetches WHERE due IS NOT NULL AND reason = '')
    """
    return bool(value(database, query))


def latest_results(database: Database, before: int, limit: int, patient: str) -> list[ResultRow]:
    """List the current results that follow the one numbered `before`: a sought ID's, then the latest."""
    follows = "id < ?1"
    if patient:
        rank = "coalesce((SELECT exactness(patient_id) FROM results WHERE id = ?1), 2)"
        follows = f"(exactness(patient_id), id) < ({rank}, ?1)"
    chosen = f"ended IS NULL AND {_of_patient(database, patient)} AND {follows}"
    query = _exact_first(database, patient, f"SELECT * FROM results WHERE {chosen} ORDER BY id DESC")
    return rows(ResultRow, database, f"{query} LIMIT ?2", before, limit)


def count_current_results(database: Database) -> int:
    return int(value(database, "SELECT count(*) FROM results WHERE ended IS NULL"))


def time_of_last_result(database: Database) -> float | None:
    return value(database, "SELECT created FROM results ORDER BY id DESC LIMIT 1")


def count_by_fingerprints(database: Database) -> dict[tuple[str, str, str], int]:
    """Count the current results by their route, and their `extraction` and `finishing` fingerprints."""
    found = database.execute(
        "SELECT route, extraction, finishing, count(*) FROM results INDEXED BY results_by_chain "
        "WHERE ended IS NULL GROUP BY route, extraction, finishing"
    )
    return {(route, extraction, finishing): count for route, extraction, finishing, count in found}


class ScanRow(TypedDict):
    """What is monitored of a current result. `drift` is its distance from the model's calibration."""

    id: int
    scanner: str
    machine: str
    route: str
    protocol: str
    status: str
    drift: float | None
    day: str
    change: str


_SCANS = f"""
    SELECT id, scanner, coalesce(machine, '') AS machine, route, protocol, status, drift, change, {DAY} AS day
    FROM results WHERE ended IS NULL AND (drift IS NOT NULL OR NOT ?) ORDER BY day, study_time, case_id
"""


def scans_by_date(database: Database, *, only_measured: bool) -> list[ScanRow]:
    """List the current results, or those with a `drift`, the oldest scan first."""
    return rows(ScanRow, database, _SCANS, only_measured)


class Refused(NamedTuple):
    """The current results that a route's model has refused with one status."""

    route: str
    status: str
    row_count: int
    most_rows_in_a_result: int
    patients: int


# Each row has a picture and a name in `rois`. But a name may hold a comma, and a wide table's simulated
# rows have pictures too. A result without a patient's ID is another patient's.
_ROWS = """min(
    1 + (length(rois) - length(replace(rois, ', ', ''))) / 2,
    (SELECT count(*) FROM pictures WHERE result_id = results.id)
)"""
_SUMS = f"""
    sum({_ROWS}), max({_ROWS}), count(DISTINCT coalesce(nullif(patient_id, ''), id))
"""
# What earlier image correctors refused says nothing of the present ones, which may have adopted it.
_IS_STILL_REFUSED = """(
    extraction IN (SELECT extraction FROM routes WHERE name = route)
    OR (SELECT matched IS NULL FROM contents WHERE result_id = results.id)
)"""
_UNSEEN = f"""
    SELECT route, status, {_SUMS} FROM results INDEXED BY uncorrected_results
    WHERE ended IS NULL AND status GLOB 'not corrected*' AND (instr(status, ?) OR instr(status, ?))
        AND {_IS_STILL_REFUSED}
    GROUP BY route, status
"""


def rows_after_open_changes(database: Database) -> list[Refused]:
    """Sum up the results after each change that a model has not absorbed. `status` is the change's label."""
    query = f"""
        SELECT route, change, {_SUMS} FROM results INDEXED BY results_after_changes
        WHERE ended IS NULL AND change != '' AND verdict = ? AND status GLOB 'extrapolated*'
        GROUP BY route, change
    """
    return [Refused(*row) for row in database.execute(query, [OPEN])]


def cases_refused_as(database: Database, status: str) -> list[int]:
    """List the cases whose current result was not corrected, and has a status with this text."""
    query = """
        SELECT case_id FROM results INDEXED BY uncorrected_results
        WHERE ended IS NULL AND status GLOB 'not corrected*' AND instr(status, ?)
    """
    return column(database, query, status)


def refused_rows(database: Database, hint: str, other_hint: str) -> list[Refused]:
    """Sum up the results that were not corrected, and whose status holds one of two texts."""
    return [Refused(*row) for row in database.execute(_UNSEEN, [hint, other_hint])]
