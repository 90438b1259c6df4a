"""Results, and reading them. A case has at most one current result, and no result is ever deleted."""

import json
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from pydantic_core import from_json

from radharm_daemon.core import AUGMENTATION, ColumnRoles
from radharm_daemon.state.database import (
    Database,
    column,
    each_row,
    exists,
    one_row,
    rows,
    update,
    value,
)
from radharm_daemon.state.deliveries import cancel_unsent
from radharm_daemon.state.migrations.format_1 import roles_of_format_1

Row = dict[str, Any]


class ResultRow(TypedDict):
    """A result without its rows. The migrations explain the columns."""

    id: int
    uid: str
    case_id: int
    route: str
    patient_id: str
    created: float
    inputs: str
    config_id: str
    model_id: str | None
    extraction: str
    finishing: str
    rois: str
    status: str
    scanner: str
    protocol: str
    drift: float | None
    assessed: str
    machine: str | None
    study_date: str
    study_time: str
    series_description: str
    watched: bool
    change: str
    what_changed: str
    verdict: str
    judged: str
    supersedes: int | None
    merged_into: int | None
    ended: float | None
    why_ended: str | None


class FullResult(ResultRow):
    """A result with its packed raw rows."""

    raw: bytes
    roles: bytes | None
    matched: bytes | None


@dataclass(frozen=True)
class Summary:
    """What lists and plots show of a result."""

    rois: str
    status: str
    scanner: str
    protocol: str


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


def is_augmented(row: Row) -> bool:
    """Tell whether an augmenter made a row, which is then no measurement of the patient."""
    return isinstance(row.get(AUGMENTATION), str)


def pack(content: Any) -> bytes:
    text = json.dumps(content, separators=(",", ":"), default=str, ensure_ascii=False)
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


_FULL_RESULTS = "SELECT results.*, raw, roles, matched FROM results JOIN contents ON result_id = id"


def current_result(database: Database, case_id: int) -> ResultRow | None:
    return one_row(ResultRow, database, "SELECT * FROM results WHERE case_id = ? AND ended IS NULL", case_id)


def results_of_case(database: Database, case_id: int) -> list[ResultRow]:
    """List a case's results, the latest first."""
    return rows(ResultRow, database, "SELECT * FROM results WHERE case_id = ? ORDER BY id DESC", case_id)


def find_result(database: Database, result_id: int) -> FullResult | None:
    return one_row(FullResult, database, f"{_FULL_RESULTS} WHERE id = ?", result_id)


def results_for_export(database: Database, route: str | None, *, history: bool) -> Iterator[FullResult]:
    """Yield the results by route and patient. One query reads them, so they show the node at one moment."""
    chosen = "(? OR ended IS NULL) AND route = coalesce(?, route)"
    query = f"{_FULL_RESULTS} WHERE {chosen} ORDER BY route, patient_id, id"
    return each_row(FullResult, database, query, history, route)


def routes_with_results(database: Database) -> list[str]:
    return column(database, "SELECT DISTINCT route FROM results")


def results_to_assess(database: Database, route: str, basis: str, most: int) -> list[FullResult]:
    """List a route's current results whose status and drift were not worked out on this `basis`."""
    # Two ranges, since SQLite can use an index for those and not for `!=`.
    of_route = "SELECT id FROM results WHERE ended IS NULL AND route = ?"
    stale = f"{of_route} AND assessed < ? UNION ALL {of_route} AND assessed > ? LIMIT ?"
    query = f"{_FULL_RESULTS} WHERE id IN ({stale})"
    return rows(FullResult, database, query, route, basis, route, basis, most)


def update_result(database: Database, result_id: int, columns: Mapping[str, object]) -> None:
    update(database, "results", result_id, columns)


def current_fingerprints(database: Database) -> Iterator[tuple[int, bool, tuple[str, str, str]]]:
    """Yield each current result's case, whether that waits with unchanged inputs, and what made the result.

    The last is its route, and its `extraction` and `finishing` fingerprints.
    """
    query = """
        SELECT case_id, state = 'waiting' AND cases.inputs = results.inputs,
            results.route, results.extraction, finishing
        FROM results JOIN cases ON cases.id = case_id WHERE ended IS NULL
    """
    for case_id, waits, route, extraction, finishing in database.execute(query):
        yield case_id, waits, (route, extraction, finishing)


def objects_of_result(database: Database, result_id: int) -> list[str]:
    """List the digests of the files that a result was made from, images first."""
    record = value(database, "SELECT record FROM contents WHERE result_id = ?", result_id)
    return list(unpack(record)["objects"])


def find_picture(database: Database, result_id: int, position: int) -> bytes | None:
    query = "SELECT png FROM pictures WHERE result_id = ? AND position = ?"
    return value(database, query, result_id, position)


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


def end_result(database: Database, case_id: int, why: str) -> None:
    """Take a case's result out of the exports, and cancel its deliveries that were not sent."""
    result = current_result(database, case_id)
    if result:
        update_result(database, result["id"], {"ended": time.time(), "why_ended": why})
        cancel_unsent(database, result["id"])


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
    query = "SELECT 1 FROM objects WHERE digest = ? AND current AND NOT dismissed"
    return all(exists(database, query, digest) for digest in objects_of_result(database, result_id))
