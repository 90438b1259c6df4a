"""Storing results. A case has at most one current result, and no result is ever deleted."""

import hashlib
import json
import math
import sqlite3
import time
import uuid
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic_core import from_json

from radharm.data.columns import AUGMENTATION, ColumnRoles
from radharm.plugin.output import Predecessor
from radharm_daemon.state.database import Database, insert, update
from radharm_daemon.state.format_1 import roles_of_format_1

Row = dict[str, Any]


@dataclass(frozen=True)
class Summary:
    """What lists and plots show of a result."""

    rois: str
    status: str
    scanner: str
    protocol: str


@dataclass(frozen=True)
class Fingerprints:
    """Digests of all that a route makes its results with.

    Attributes:
        config_id: The route's config.
        model_id: Its model, if it has one.
        extraction: All that the raw features depend on.
        finishing: All that turns raw features into final ones: model, joined tables and table augmenters.
    """

    config_id: str
    model_id: str | None
    extraction: str
    finishing: str


@dataclass
class Outcome:
    """What a worker made of a case.

    Attributes:
        raw: The extracted rows.
        finished: Those rows after the route's table augmenters and model.
        pictures: A PNG for each position in `raw` that has one.
        objects: The digests of the case's files, images first.
        features: The feature columns that the config chooses.
        harmonized: The features that the model corrects.
        failures: Why ROIs could not be measured.
        skips: Why ROIs were left out on purpose.
        summary: What lists show. None if there are no rows.
        extraction: If `raw` was taken from an earlier result, that result's extraction fingerprint.
        roles: The roles of the columns of `raw`.
        matched: The rows of `raw` after a model's image correctors; empty without any.
    """

    raw: list[Row] = field(default_factory=list)
    finished: list[Row] = field(default_factory=list)
    pictures: dict[int, bytes] = field(default_factory=dict)
    objects: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    harmonized: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skips: list[str] = field(default_factory=list)
    summary: Summary | None = None
    extraction: str | None = None
    roles: ColumnRoles = field(default_factory=ColumnRoles)
    matched: list[Row] = field(default_factory=list)


_RECORD = ("objects", "features", "harmonized", "failures", "skips")


def is_augmented(row: Row) -> bool:
    """Tell whether an augmenter made a row, which is then no measurement of the patient."""
    return isinstance(row.get(AUGMENTATION), str)


def _pack(value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":"), default=str, ensure_ascii=False)
    return zlib.compress(text.encode(errors="replace"), 1)


def unpack(blob: bytes) -> Any:
    """Decode a stored value. Python's own JSON parser would take half of an export's time."""
    return from_json(zlib.decompress(blob))


def unpack_roles(blob: bytes | None, raw: Iterable[Row]) -> ColumnRoles:
    """Decode a result's column roles. Format 1 stored none, so they are worked out from its `raw` rows."""
    if blob is None:
        return roles_of_format_1(raw)
    return ColumnRoles(**unpack(blob))


def unpack_matched(blob: bytes | None) -> list[Row]:
    """Decode a result's rows after image correctors, which most results lack."""
    return unpack(blob) if blob else []


def current_result(database: Database, case_id: int) -> sqlite3.Row | None:
    return database.execute("SELECT * FROM results WHERE case_id = ? AND ended IS NULL", [case_id]).fetchone()


def load_outcome(database: Database, result_id: int) -> Outcome:
    """Read back what was stored for a result."""
    contents = database.execute("SELECT * FROM contents WHERE result_id = ?", [result_id]).fetchone()
    pictures = database.execute("SELECT position, png FROM pictures WHERE result_id = ?", [result_id])
    raw = unpack(contents["raw"])
    return Outcome(
        raw=raw,
        finished=unpack(contents["finished"]),
        pictures=dict(map(tuple, pictures)),
        roles=unpack_roles(contents["roles"], raw),
        matched=unpack_matched(contents["matched"]),
        **unpack(contents["record"]),
    )


def _same_cell(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(old) and math.isnan(new))
    return bool(old == new)


def _same_rows(old: Sequence[Row], new: Sequence[Row]) -> bool:
    """Tell whether rows differ by rounding at most, as they do when a slice far from the ROI changes."""
    if len(old) != len(new):
        return False
    for before, after in zip(old, new, strict=True):
        if before.keys() != after.keys():
            return False
        if not all(_same_cell(before[name], after[name]) for name in before):
            return False
    return True


def end_result(database: Database, case_id: int, why: str) -> None:
    """Take a case's result out of the exports, and cancel its deliveries that were not sent."""
    result = current_result(database, case_id)
    if result:
        database.execute(
            "UPDATE results SET ended = ?, why_ended = ? WHERE id = ?", [time.time(), why, result["id"]]
        )
        database.execute(
            "UPDATE deliveries SET state = 'cancelled' WHERE result_id = ? AND state != 'sent'",
            [result["id"]],
        )


def withdraw_results(database: Database, uid: str, patient_id: str, why: str) -> None:
    """End the results that were made from a patient's series or mask. Their cases count as changed."""
    query = """
        SELECT case_id FROM sources JOIN results ON id = result_id
        WHERE sources.uid = ? AND sources.patient_id = ? AND ended IS NULL
    """
    for (case_id,) in database.execute(query, [uid, patient_id]).fetchall():
        end_result(database, case_id, why)
        database.execute("UPDATE cases SET inputs = '' WHERE id = ?", [case_id])


def move_to_patient(database: Database, series_uid: str, wrong_id: str, right_id: str) -> None:
    """Withdraw a series' results under a wrong ID. Its next result under the right ID supersedes them."""
    withdraw_results(database, series_uid, wrong_id, "its patient ID was corrected")
    database.execute(
        "UPDATE sources SET patient_id = ? WHERE uid = ? AND patient_id = ?", [right_id, series_uid, wrong_id]
    )


def uses_only_current_objects(database: Database, result_id: int) -> bool:
    """Whether none of a result's images and masks has been replaced or dismissed."""
    record = database.execute("SELECT record FROM contents WHERE result_id = ?", [result_id]).fetchone()[0]
    query = "SELECT 1 FROM objects WHERE digest = ? AND current AND NOT dismissed"
    return all(database.execute(query, [digest]).fetchone() for digest in unpack(record)["objects"])


def _source_uids(database: Database, outcome: Outcome) -> set[str]:
    query = "SELECT CASE WHEN is_mask THEN sop_uid ELSE series_uid END FROM objects WHERE digest = ?"
    return {row[0] for digest in outcome.objects for row in database.execute(query, [digest])}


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


def _results_to_supersede(database: Database, case: sqlite3.Row, sources: Iterable[str]) -> list[int]:
    """Find the results that a case's next result supersedes. The case's own comes first.

    They belong to other cases after a corrected ID, a renamed route, or a mask's move to another series.
    """
    of_other_cases: set[int] = set()
    for uid in sources:
        names = {"uid": uid, "patient": case["patient_id"], "route": case["route"]}
        of_other_cases.update(row["id"] for row in database.execute(_WITHOUT_SUCCESSOR, names))
    latest = database.execute(_LATEST_OF_CASE, [case["id"]]).fetchone()
    if latest:
        # A wide row whose series were corrected one by one has had a result under each ID.
        return [latest["id"], *sorted(of_other_cases)]
    # A series may give several cases, and each of the new ones takes over from one of the old.
    return sorted(of_other_cases)[:1]


def predecessors(database: Database, result_id: int, output: str) -> list[Predecessor]:
    """List the earlier results that an output may still hold as current, the latest first.

    The list reaches back to the last result that the output is known to have received. A result whose
    delivery was cancelled is included, since it may have arrived just before the node was killed.
    """
    superseded = """
        SELECT id, uid, raw FROM results JOIN contents ON result_id = id
        WHERE id = (SELECT supersedes FROM results WHERE id = :new) OR merged_into = :new ORDER BY id DESC
    """
    sent = "SELECT 1 FROM deliveries WHERE result_id = ? AND output = ? AND state = 'sent'"
    earlier = []
    to_follow = [result_id]
    while to_follow:
        for row in database.execute(superseded, {"new": to_follow.pop(0)}).fetchall():
            earlier.append(Predecessor(row["uid"], unpack(row["raw"])[0].get("study_uid") or ""))
            if not database.execute(sent, [row["id"], output]).fetchone():
                to_follow.append(row["id"])
    return earlier


def _result_uid(database: Database, case: sqlite3.Row, rows: bytes, superseded: Sequence[int]) -> str:
    """Derive a new result's UID from its route, its rows and its predecessors.

    A node that was restored from a backup makes some results again. With random UIDs, the PACS would then
    hold two current reports for each.
    """
    parts = [case["route"], case["key"], hashlib.sha256(rows).hexdigest()]
    for result_id in superseded:
        parts.append(database.execute("SELECT uid FROM results WHERE id = ?", [result_id]).fetchone()["uid"])
    in_use = "SELECT 1 FROM results WHERE patient_id = ? AND uid = ?"
    while True:
        uid = f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(parts)).int}"
        if not database.execute(in_use, [case["patient_id"], uid]).fetchone():
            return uid
        parts.append(uid)


def store_result(
    database: Database,
    case: sqlite3.Row,
    fingerprints: Fingerprints,
    outcome: Outcome,
    outputs: Iterable[str],
) -> None:
    """Store an outcome as the case's result, and queue it for the `outputs`.

    If its values equal the current result's, that result stays, so that no second report is sent.
    """
    contents: dict[str, Any] = {
        "raw": _pack(outcome.raw),
        "finished": _pack(outcome.finished),
        "record": _pack({name: getattr(outcome, name) for name in _RECORD}),
        "roles": _pack(asdict(outcome.roles)),
        "matched": _pack(outcome.matched) if outcome.matched else None,
    }
    made_from = {"inputs": case["inputs"], **vars(fingerprints)}
    made_from["extraction"] = outcome.extraction or fingerprints.extraction
    sources = _source_uids(database, outcome)
    old = current_result(database, case["id"])
    before = load_outcome(database, old["id"]) if old else Outcome()
    if old and _same_rows(before.raw, outcome.raw) and _same_rows(before.finished, outcome.finished):
        result_id = old["id"]
        update(database, "results", result_id, made_from)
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
        result_id = insert(database, "results", result | made_from | vars(outcome.summary))
        for merged in superseded[1:]:
            update(database, "results", merged, {"merged_into": result_id})
        for position, png in outcome.pictures.items():
            insert(database, "pictures", {"result_id": result_id, "position": position, "png": png})
    insert(database, "contents", {"result_id": result_id, **contents})
    database.executemany(
        "INSERT OR REPLACE INTO sources (uid, patient_id, result_id) VALUES (?, ?, ?)",
        [(uid, case["patient_id"], result_id) for uid in sources],
    )
    queue_deliveries(database, result_id, case["route"], outputs)


def queue_deliveries(database: Database, result_id: int, route: str, outputs: Iterable[str]) -> None:
    """Queue a result for those of the outputs that neither have it nor wait for it."""
    query = "SELECT output FROM deliveries WHERE result_id = ? AND state != 'cancelled'"
    already_queued = {row["output"] for row in database.execute(query, [result_id])}
    for output in set(outputs) - already_queued:
        delivery = {"result_id": result_id, "route": route, "output": output}
        insert(database, "deliveries", delivery | {"state": "pending", "due": time.time()})
