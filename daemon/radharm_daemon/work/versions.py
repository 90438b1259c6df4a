"""Deciding which of the objects that share a UID is the current one.

The version that came last wins, with three exceptions:

- A damaged copy does not replace a sound one.
- A watched file that was replaced does not come back just because it is seen again.
- Another patient's image or mask replaces nothing. `patient_ids` decides whether an ID was corrected.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Row

from radharm.io.cases import Header
from radharm_daemon.state.database import Database, insert
from radharm_daemon.state.spool import Spool, watched_source
from radharm_daemon.work.patient_ids import apply_correction, stored_checksum

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Version:
    """An object that has just arrived: its file, its header, the file's digest and its pixels' checksum."""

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


def _is_version_of(new: Version, old: Row) -> bool:
    """Tell whether an object is a later version of a stored one that has its UID."""
    header = new.header
    if old["patient_id"] == header.patient_id or old["damaged"] or header.damage:
        return True
    return not header.is_mask and header.kind != "image"


def _reason_to_set_aside(database: Database, new: Version, current: Sequence[Row]) -> str | None:
    """Say why an object must not replace its `current` versions, or return None if it may."""
    if new.header.damage and not all(old["damaged"] for old in current):
        return f"it is damaged: {new.header.damage}"
    source = watched_source(new.path)
    if not source or not current:
        return None
    query = "SELECT 1 FROM objects WHERE digest = ? AND NOT current"
    was_replaced = database.execute(query, [new.digest]).fetchone()
    if was_replaced and all(old["source"] != source for old in current):
        return "a later version has replaced it. To go back, save it over the later version's file"
    return None


def _deleted_masks_edited_by(database: Database, mask: Header) -> list[Row]:
    """Find the masks that retention has deleted, and that share a series and an ROI name with a new mask.

    The old and the new mask can never be measured together, so the new one counts as an edit.
    """
    names = {name.casefold() for _, name in mask.rois}
    query = """
        SELECT objects.* FROM links JOIN objects USING (series_uid)
        WHERE link = ? AND is_mask AND current AND NOT stored AND patient_id = ?
    """
    edited = []
    for series_uid in mask.references:
        for row in database.execute(query, [f"series {series_uid}", mask.patient_id]):
            if any(name.casefold() in names for _, name in Header.from_json(row["header"]).rois):
                edited.append(row)
    return edited


def admit(database: Database, spool: Spool, new: Version, options: str) -> None:
    """Record an object, and retire the versions that it replaces.

    Args:
        database: The node's database.
        spool: The stored images.
        new: The object.
        options: A digest of the options with which its header was read.
    """
    execute, header = database.execute, new.header
    with_same_uid = execute(
        "SELECT * FROM objects INDEXED BY objects_by_uid "
        "WHERE sop_uid = ? AND current AND (series_uid = ? OR damaged) AND digest != ?",
        [new.sop_uid, new.series_uid, new.digest],
    ).fetchall()
    replaced, copies_under_other_ids = [], []
    for old in with_same_uid:
        if _is_version_of(new, old):
            replaced.append(old)
        elif header.kind == "image" and not old["is_mask"] and stored_checksum(old, spool) == new.checksum:
            copies_under_other_ids.append(old)
    known = execute("SELECT dismissed FROM objects WHERE digest = ?", [new.digest]).fetchone()
    set_aside = _reason_to_set_aside(database, new, replaced + copies_under_other_ids)
    if set_aside:
        log.warning("Series %s: a copy of %s is set aside (%s)", new.series_uid, new.sop_uid, set_aside)
        replaced, copies_under_other_ids = [], []
    elif header.is_mask and not header.damage and not known:
        replaced += _deleted_masks_edited_by(database, header)
    for old in replaced:
        execute("UPDATE objects SET current = 0 WHERE digest = ?", [old["digest"]])
        execute("UPDATE series SET dirty = 1 WHERE uid = ?", [old["series_uid"]])
    row = {
        "digest": new.digest,
        "series_uid": new.series_uid,
        "sop_uid": new.sop_uid,
        "patient_id": header.patient_id,
        "is_mask": header.is_mask,
        "checksum": new.checksum,
        "source": watched_source(new.path),
        "current": not set_aside,
        "damaged": bool(header.damage),
        "dismissed": known["dismissed"] if known else False,
        "stored": True,
        "options": options,
        "header": header.to_json(),
    }
    execute("DELETE FROM objects WHERE digest = ?", [new.digest])
    insert(database, "objects", row)
    for old_id in {old["patient_id"] for old in copies_under_other_ids}:
        apply_correction(database, spool, new.path, header, old_id)
