"""Storing a case's next result, which supersedes earlier ones unless its values are the same."""

import hashlib
import json
import math
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from radharm_daemon.core import HARMONIZED_BY, Predecessor
from radharm_daemon.state.cases import CaseRow
from radharm_daemon.state.database import (
    Database,
    column,
    exists,
    insert,
    value,
)
from radharm_daemon.state.deliveries import queue_deliveries, was_sent
from radharm_daemon.state.results import (
    Outcome,
    Row,
    current_result,
    end_result,
    load_outcome,
    pack,
    unpack,
    update_result,
)
from radharm_daemon.state.routes import Fingerprints

# What the monitor has found out about a scan holds for its next result too.
_OF_THE_SCAN = (
    "machine",
    "study_date",
    "study_time",
    "series_description",
    "change",
    "what_changed",
    "verdict",
)
_RECORD = ("objects", "features", "harmonized", "failures", "skips")

# The ended results of a series or mask that nothing has superseded, and that their own case never will.
_WITHOUT_SUCCESSOR = """
    SELECT id FROM sources JOIN results old ON id = result_id
    WHERE sources.uid = :uid AND sources.patient_id = :patient AND ended IS NOT NULL
        AND (route = :route OR route NOT IN (SELECT name FROM routes))
        AND (old.patient_id != :patient OR case_id NOT IN (SELECT id FROM cases))
        AND merged_into IS NULL AND NOT EXISTS (SELECT 1 FROM results WHERE supersedes = old.id)
"""
_LATEST_OF_CASE = """
    SELECT id FROM results old WHERE id = (SELECT max(id) FROM results WHERE case_id = ?)
        AND merged_into IS NULL AND NOT EXISTS (SELECT 1 FROM results WHERE supersedes = old.id)
"""


def store_result(
    database: Database,
    case: CaseRow,
    fingerprints: Fingerprints,
    outcome: Outcome,
    outputs: Iterable[str],
) -> None:
    """Store an outcome as the case's result, and queue it for the `outputs`.

    If its values equal the current result's, that result stays, so that no second report is sent.
    """
    contents: dict[str, Any] = {
        "raw": pack(outcome.raw),
        "finished": pack(outcome.finished),
        "record": pack({name: getattr(outcome, name) for name in _RECORD}),
        "roles": pack(asdict(outcome.roles)),
        "matched": pack(outcome.matched) if outcome.matched else None,
    }
    made_from = {"inputs": case["inputs"], **vars(fingerprints)}
    made_from["extraction"] = outcome.extraction or fingerprints.extraction
    sources = _source_uids(database, outcome)
    old = current_result(database, case["id"])
    before = load_outcome(database, old["id"]) if old else Outcome()
    if old and _same_rows(before.raw, outcome.raw) and _same_rows(before.finished, outcome.finished):
        result_id = old["id"]
        update_result(database, result_id, made_from)
        database.execute("DELETE FROM contents WHERE result_id = ?", [result_id])
    else:
        end_result(database, case["id"], "superseded")
        superseded = _results_to_supersede(database, case, sources)
        result = {
            "uid": _result_uid(database, case, contents["raw"] + contents["finished"], superseded),
            "case_id": case["id"],
            "route": case["route"],
            "patient_id": case["patient_id"],
            "created": time.time(),
            "supersedes": superseded[0] if superseded else None,
        }
        if old and old["inputs"] == case["inputs"]:
            result |= {name: cell for name, cell in old.items() if name in _OF_THE_SCAN}
        result_id = insert(database, "results", result | made_from | vars(outcome.summary))
        for merged in superseded[1:]:
            update_result(database, merged, {"merged_into": result_id})
        for position, png in outcome.pictures.items():
            insert(database, "pictures", {"result_id": result_id, "position": position, "png": png})
    insert(database, "contents", {"result_id": result_id, **contents})
    database.executemany(
        "INSERT OR REPLACE INTO sources (uid, patient_id, result_id) VALUES (?, ?, ?)",
        [(uid, case["patient_id"], result_id) for uid in sources],
    )
    queue_deliveries(database, result_id, case["route"], outputs)


def predecessors(database: Database, result_id: int, output: str) -> list[Predecessor]:
    """List the earlier results that an output may still hold as current, the latest first.

    The list reaches back to the last result that the output is known to have received. A result whose
    delivery was cancelled is included, since it may have arrived just before the node was killed.
    """
    superseded = """
        SELECT id, uid, raw FROM results JOIN contents ON result_id = id
        WHERE id = (SELECT supersedes FROM results WHERE id = :new) OR merged_into = :new ORDER BY id DESC
    """
    earlier = []
    to_follow = [result_id]
    while to_follow:
        for row in database.execute(superseded, {"new": to_follow.pop(0)}).fetchall():
            earlier.append(Predecessor(row["uid"], unpack(row["raw"])[0].get("study_uid") or ""))
            if not was_sent(database, row["id"], output):
                to_follow.append(row["id"])
    return earlier


def _same_rows(old: Sequence[Row], new: Sequence[Row]) -> bool:
    """Tell whether rows differ at most by rounding, or by the ID of a model that gives the same values."""
    if len(old) != len(new):
        return False
    for before, after in zip(old, new, strict=True):
        if before.keys() != after.keys():
            return False
        compared = (name for name in before if not name.endswith(HARMONIZED_BY))
        if not all(_same_cell(before[name], after[name]) for name in compared):
            return False
    return True


def _same_cell(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(old) and math.isnan(new))
    return bool(old == new)


def _source_uids(database: Database, outcome: Outcome) -> set[str]:
    query = "SELECT CASE WHEN is_mask THEN sop_uid ELSE series_uid END FROM objects WHERE digest = ?"
    return {uid for digest in outcome.objects for uid in column(database, query, digest)}


def _results_to_supersede(database: Database, case: CaseRow, sources: Iterable[str]) -> list[int]:
    """Find the results that a case's next result supersedes. The case's own comes first.

    They belong to other cases after a corrected ID, a renamed route, or a mask's move to another series.
    """
    of_other_cases: set[int] = set()
    for uid in sources:
        names = {"uid": uid, "patient": case["patient_id"], "route": case["route"]}
        of_other_cases.update(row["id"] for row in database.execute(_WITHOUT_SUCCESSOR, names))
    latest = value(database, _LATEST_OF_CASE, case["id"])
    if latest is not None:
        # A wide row whose series were corrected one by one has had a result under each ID.
        return [latest, *sorted(of_other_cases)]
    # A series may give several cases, and each of the new ones takes over from one of the old.
    return sorted(of_other_cases)[:1]


def _result_uid(database: Database, case: CaseRow, packed: bytes, superseded: Sequence[int]) -> str:
    """Derive a new result's UID from its route, its rows and its predecessors.

    A node that was restored from a backup makes some results again. With random UIDs, the PACS would then
    hold two current reports for each.
    """
    parts = [case["route"], case["key"], hashlib.sha256(packed).hexdigest()]
    for result_id in superseded:
        parts.append(value(database, "SELECT uid FROM results WHERE id = ?", result_id))
    in_use = "SELECT 1 FROM results WHERE patient_id = ? AND uid = ?"
    while True:
        uid = f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(parts)).int}"
        if not exists(database, in_use, case["patient_id"], uid):
            return uid
        parts.append(uid)
