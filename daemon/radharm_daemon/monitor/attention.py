"""What needs an administrator's attention, each with its reason and the step that mends it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radharm.data.status import LACKING, cause_of
from radharm_daemon.state.database import Database
from radharm_daemon.state.fetches import FETCHING, NOT_FETCHED
from radharm_daemon.state.names import with_named_objects
from radharm_daemon.state.spool import IMAGES_DELETED

SHOWN = 50
Item = dict[str, Any]

# A case whose quiet time is over lacks only a free worker. It is stored as waiting, and shown as queued.
_IS_DUE = "(state = 'waiting' AND due IS NOT NULL AND due <= now())"
CASES = f"""
    SELECT id AS "case", iif({_IS_DUE}, 'queued', state) AS state, route, patient_id, series_uid, title,
        iif({_IS_DUE}, '', reason) AS reason, updated
    FROM cases
"""
# For each state, the SQL condition for the cases that are shown in it.
SHOWN_AS = {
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
_CHECK_THE_PACS = (
    "Check that the PACS runs, has the series, and knows this node's AE title, address and port. "
    "The node keeps asking; `radharm retry` asks now."
)
_THEN_RESEND = "Exports follow at once. For new reports, restart the node and run `radharm retry --outdated`."


@dataclass(frozen=True)
class Kind:
    """One kind of item: its heading, the query that lists it with the latest first, and the next step."""

    heading: str
    query: str
    next_step: str


KINDS = {
    "failed": Kind(
        "Failed cases",
        CASES + "WHERE state = 'failed' ORDER BY updated DESC",
        "Send the missing or mended objects. If the cause lay in the node, run `radharm retry {case}`. "
        "To give it up, run `radharm dismiss {case}`.",
    ),
    "files": Kind(
        "Watched files that cannot be taken",
        """SELECT NULL AS "case", 'failed' AS state, '' AS patient_id, path AS title, problem AS reason
        FROM watched WHERE problem IS NOT NULL ORDER BY path""",
        "Replace or remove the file, or let the node's user read it. Then run `radharm retry`.",
    ),
    "undelivered": Kind(
        "Failed deliveries",
        _DELIVERIES.format("failed", "failed"),
        "Check the route's `outputs` and the receiver's settings. Then run `radharm retry {case}`.",
    ),
    "retrying": Kind(
        "Deliveries that are being retried",
        _DELIVERIES.format("retrying", "pending"),
        "Check that the receiver runs and can be reached. The node keeps trying.",
    ),
    "fetching": Kind(
        "Series that could not be fetched yet",
        # A case that waits for a series gives the reason itself.
        """SELECT NULL AS "case", 'retrying' AS state, patient_id, 'series ' || series_uid AS title, reason,
            series_uid AS series
        FROM fetches WHERE due IS NOT NULL AND reason != '' AND NOT EXISTS (
            SELECT 1 FROM uses JOIN cases ON id = case_id
            WHERE uses.series_uid IN (fetches.series_uid, mask_series) AND cases.state = 'waiting'
        ) ORDER BY updated DESC""",
        _CHECK_THE_PACS + " To give it up, run `radharm dismiss --series {series}`.",
    ),
    "waiting": Kind(
        "Waiting cases",
        CASES + f"WHERE {SHOWN_AS['waiting']} ORDER BY updated DESC",
        "Send what is missing. If it will never come, run `radharm dismiss {case}`.",
    ),
    "uncorrected": Kind(
        "Results that are not corrected",
        """SELECT case_id AS "case", 'uncorrected' AS state, patient_id, 'result ' || id AS title,
            status AS reason
        FROM results INDEXED BY uncorrected_results WHERE ended IS NULL AND status GLOB 'not corrected*'
        ORDER BY id DESC""",
        f"Give the route a model that covers such scans. {_THEN_RESEND}",
    ),
    "empty": Kind(
        "Cases with an empty ROI",
        f"""SELECT id AS "case", 'empty' AS state, route, patient_id, series_uid, title, reason, updated
        FROM cases WHERE id IN (
            SELECT id FROM cases INDEXED BY done_with_remarks
            WHERE state = 'done' AND reason != '' AND {_EMPTY}
            UNION ALL SELECT id FROM cases WHERE state = 'skipped' AND {_EMPTY}
        ) ORDER BY updated DESC""",
        "Draw the ROI and send the mask again. If it is not wanted, leave it out of the route's `rois`.",
    ),
}


def _next_step(kind: str, reason: str) -> str:
    if kind == "waiting" and "It starts once nothing has come" in reason:
        return "Wait, or start it now with `radharm retry {case}`."
    if kind == "waiting" and "still connected" in reason:
        return "Wait for the sender to finish."
    if reason.startswith(FETCHING):
        return "Wait for the PACS to send them."
    if reason.startswith(NOT_FETCHED) and "no route" not in reason:
        return _CHECK_THE_PACS + " To give it up, run `radharm dismiss {case}`."
    if IMAGES_DELETED in reason:
        return "Send the images and masks again. The report then follows by itself."
    if kind == "undelivered" and "no StudyInstanceUID" in reason:
        return "Send the series with a StudyInstanceUID. Its features are in exports all the same."
    if kind == "failed" and "no ROI matched" in reason:
        return "Change the route's `rois`, restart the node and run `radharm retry {case}`."
    if kind == "failed" and "ROI " in reason:
        # Dismissing the whole case would also take its sound ROIs out of exports.
        masks = set(re.findall(r'mask (?:".*?" \()?(\d+(?:\.\d+)+)', reason))
        uid = masks.pop() if len(masks) == 1 else "UID"
        return (
            "Send the missing slices or the mended mask. If the mask has a new UID, set the faulty one aside "
            f"with `radharm dismiss --mask {uid}`. "
            "To give up the whole case, run `radharm dismiss {case}`."
        )
    if kind == "uncorrected" and cause_of(reason) in LACKING:
        if "acq_" in reason:
            return "Send images whose headers hold this setting, or give the route a model that needs none."
        return f"Enter the patient's value in the joined table. {_THEN_RESEND}"
    return KINDS[kind].next_step


def count(database: Database, kind: str) -> int:
    """Count the items of one of the `KINDS`."""
    return int(database.execute(f"SELECT count(*) FROM ({KINDS[kind].query})").fetchone()[0])


def listed(
    database: Database, state: Path, kind: str, limit: int = SHOWN, skip: int = 0, patient: str = ""
) -> list[Item]:
    """List the items of a kind, the latest first.

    Args:
        database: The node's database.
        state: Its state folder.
        kind: One of `KINDS`.
        limit: The most to list.
        skip: How many of the latest to pass over.
        patient: A part of the patient's ID, in any letter case.

    Returns:
        Each item's `kind`, `case`, `state`, `patient_id`, `title`, `reason` and `next_step`.
    """
    query = f"SELECT * FROM ({KINDS[kind].query}) WHERE {of_patient(database, patient)} LIMIT ? OFFSET ?"
    items = [dict(row) for row in database.execute(query, [limit, skip])]
    for item in items:
        if isinstance(item["title"], bytes):
            item["title"] = item["title"].decode(errors="replace")
        # Reasons that were stored under format 1 hold paths.
        item["reason"] = with_named_objects(database, state, item["reason"])
        item["kind"] = kind
        item["next_step"] = _next_step(kind, item["reason"]).format(**item)
    return items


def ids_listed_instead(database: Database, part: str) -> list[str]:
    """Find the IDs of the cases whose series also hold objects that came under a sought ID."""
    query = f"""
        SELECT DISTINCT patient_id FROM cases WHERE patient_id != '' AND id IN (
            SELECT case_id FROM uses WHERE series_uid IN (
                SELECT series_uid FROM (SELECT DISTINCT patient_id, series_uid FROM objects LIMIT -1)
                WHERE {of_patient(database, part)}
            )
        ) ORDER BY patient_id LIMIT ?
    """
    return [row["patient_id"] for row in database.execute(query, [SHOWN])]


def of_patient(database: Database, part: str) -> str:
    """Make an SQL condition for the rows whose `patient_id` holds some text, in any letter case.

    Args:
        database: The connection that will run it. SQLite alone knows only the case of ASCII letters.
        part: The text. Every row holds the empty one.

    Returns:
        The condition.
    """
    if not part:
        return "TRUE"
    folded = part.casefold()
    database.create_function("is_sought", 1, lambda patient_id: folded in patient_id.casefold())
    return "is_sought(patient_id)"
