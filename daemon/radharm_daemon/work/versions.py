"""Which of the objects that share a UID is the current one.

The version that came last wins. There are three exceptions: a damaged copy does not replace a sound one, a
watched file that is only seen again does not come back, and another patient's object replaces nothing.
"""

import hashlib
import logging
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Row

from radharm.imaging import Header
from radharm_daemon.state.database import Database, insert
from radharm_daemon.state.results import move_to_patient
from radharm_daemon.state.spool import MEGABYTE, Spool, watched_source

log = logging.getLogger(__name__)


def digest_and_checksum(path: Path, header: Header) -> tuple[str, int]:
    """The SHA-256 of a whole file, and the CRC-32 of its pixel data, which a change of ID leaves alone."""
    with path.open("rb") as file:
        whole, checksum = hashlib.sha256(file.read(header.offset)), 0
        for chunk in iter(lambda: file.read(MEGABYTE), b""):
            whole.update(chunk)
            checksum = zlib.crc32(chunk, checksum)
    return whole.hexdigest(), checksum


@dataclass(frozen=True)
class Version:
    """An object that has just come, and lies at `path`."""

    path: Path
    header: Header
    digest: str
    checksum: int

    @property
    def series_uid(self) -> str:
        return self.header.series_uid or f"unknown {self.digest}"

    @property
    def sop_uid(self) -> str:
        return self.header.instance_uid or self.digest


def _checksum(row: Row, spool: Spool) -> int | None:
    """Format 1 kept no checksums, so there it is taken from the file."""
    path = spool.image(row["digest"])
    if row["checksum"] is None and path.exists():
        return digest_and_checksum(path, Header.from_json(row["header"]))[1]
    return row["checksum"]


def _is_version_of(new: Version, old: Row, spool: Spool) -> bool:
    """Under another PatientID, the same pixels show a corrected ID, and others show another patient."""
    header = new.header
    if old["patient_id"] == header.patient_id or old["damaged"] or header.damage:
        return True
    if header.is_mask:  # Masks follow their images: see `without_former_ids`.
        return False
    return header.kind != "image" or _checksum(old, spool) == new.checksum


def _objection(database: Database, new: Version, rivals: Sequence[Row]) -> str | None:
    """Why an object does not replace the current versions of it."""
    if new.header.damage and not all(rival["damaged"] for rival in rivals):
        return f"it is damaged: {new.header.damage}"
    source = watched_source(new.path)
    replaced = database.execute("SELECT 1 FROM objects WHERE digest = ? AND NOT current", [new.digest])
    if source and rivals and replaced.fetchone() and all(rival["source"] != source for rival in rivals):
        return "a later version has replaced it. To go back, save it over the later version's file"
    return None


def _deleted_drafts(database: Database, mask: Header) -> list[Row]:
    """The masks that retention has deleted, and whose ROIs a new mask on the same series draws again.

    No case could be measured with both, so the new one counts as an edit of them.
    """
    names = {name.casefold() for _, name in mask.rois}
    query = """
        SELECT objects.* FROM links JOIN objects USING (series_uid)
        WHERE link = ? AND is_mask AND current AND NOT stored AND patient_id = ?
    """
    drafts = []
    for series_uid in mask.references:
        for row in database.execute(query, [f"series {series_uid}", mask.patient_id]):
            if any(name.casefold() in names for _, name in Header.from_json(row["header"]).rois):
                drafts.append(row)
    return drafts


def _log_correction(database: Database, new: Version) -> None:
    query = "SELECT 1 FROM objects WHERE series_uid = ? AND patient_id = ? AND current"
    if not database.execute(query, [new.series_uid, new.header.patient_id]).fetchone():
        log.warning(
            "Series %s: the same images come under another PatientID, taken as corrected", new.series_uid
        )


def admit(database: Database, spool: Spool, new: Version, options: str) -> None:
    """Record an object, and retire the versions that it replaces. `options` is how its header was read."""
    execute, header = database.execute, new.header
    namesakes = execute(
        "SELECT * FROM objects INDEXED BY objects_by_uid "
        "WHERE sop_uid = ? AND current AND (series_uid = ? OR damaged) AND digest != ?",
        [new.sop_uid, new.series_uid, new.digest],
    ).fetchall()
    rivals = [old for old in namesakes if _is_version_of(new, old, spool)]
    known = execute("SELECT dismissed FROM objects WHERE digest = ?", [new.digest]).fetchone()
    objection = _objection(database, new, rivals)
    if objection:
        log.warning("Series %s: a copy of %s is set aside (%s)", new.series_uid, new.sop_uid, objection)
        rivals = []
    elif header.is_mask and not header.damage and not known:
        rivals += _deleted_drafts(database, header)
    for old in rivals:
        execute("UPDATE objects SET current = 0 WHERE digest = ?", [old["digest"]])
        execute("UPDATE series SET dirty = 1 WHERE uid = ?", [old["series_uid"]])
        if old["patient_id"] != header.patient_id and not old["damaged"]:
            _log_correction(database, new)
            move_to_patient(database, new.series_uid, old["patient_id"], header.patient_id)
    row = {
        "digest": new.digest,
        "series_uid": new.series_uid,
        "sop_uid": new.sop_uid,
        "patient_id": header.patient_id,
        "is_mask": header.is_mask,
        "checksum": new.checksum,
        "source": watched_source(new.path),
        "current": not objection,
        "damaged": bool(header.damage),
        "dismissed": known["dismissed"] if known else False,
        "stored": True,
        "options": options,
        "header": header.to_json(),
    }
    execute("DELETE FROM objects WHERE digest = ?", [new.digest])
    insert(database, "objects", row)


def without_former_ids(headers: Sequence[Header]) -> list[Header]:
    """Leave out a mask whose images, and the mask itself, have since come under another PatientID."""
    images = {(header.patient_id, header.series_uid) for header in headers if header.kind == "image"}
    patients = {patient for patient, _ in images}

    def has_images(mask: Header) -> bool:
        named = [(mask.patient_id, uid) for uid in mask.references if uid]
        return not images.isdisjoint(named) if named else mask.patient_id in patients

    in_use = {header.instance_uid for header in headers if header.is_mask and has_images(header)}
    return [
        header
        for header in headers
        if not header.is_mask or has_images(header) or header.instance_uid not in in_use
    ]


def shares_uids_between_patients(headers: Sequence[Header]) -> bool:
    """Whether different images of several patients have one instance UID."""
    patients = defaultdict(set)
    for header in headers:
        if header.kind == "image":
            patients[header.instance_uid].add(header.patient_id)
    return any(len(owners) > 1 for owners in patients.values())
