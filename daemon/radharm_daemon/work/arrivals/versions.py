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

from radharm_daemon.core import Header
from radharm_daemon.state.database import Database
from radharm_daemon.state.objects import (
    ObjectRow,
    deleted_masks,
    find_object,
    objects_with_uid,
    retire_object,
    store_object,
)
from radharm_daemon.state.series import plan_after_pause
from radharm_daemon.state.spool import Spool, watched_source
from radharm_daemon.work.arrivals.patient_ids import apply_correction, stored_checksum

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


def _is_version_of(new: Version, old: ObjectRow) -> bool:
    """Tell whether an object is a later version of a stored one that has its UID."""
    header = new.header
    if old["patient_id"] == header.patient_id or old["damaged"] or header.damage:
        return True
    return not header.is_mask and header.kind != "image"


def _reason_to_set_aside(database: Database, new: Version, current: Sequence[ObjectRow]) -> str | None:
    """Say why an object must not replace its `current` versions, or return None if it may."""
    if new.header.damage and not all(old["damaged"] for old in current):
        return f"it is damaged: {new.header.damage}"
    source = watched_source(new.path)
    if not source or not current:
        return None
    known = find_object(database, new.digest)
    if known and not known["current"] and all(old["source"] != source for old in current):
        return "a later version has replaced it. To go back, save it over the later version's file"
    return None


def _deleted_masks_edited_by(database: Database, mask: Header) -> list[ObjectRow]:
    """Find the masks that retention has deleted, and that share a series and an ROI name with a new mask.

    The old and the new mask can never be measured together, so the new one counts as an edit.
    """
    names = {name.casefold() for _, name in mask.rois}
    edited = []
    for series_uid in mask.references:
        for row in deleted_masks(database, f"series {series_uid}", mask.patient_id):
            if any(name.casefold() in names for _, name in Header.from_json(row["header"]).rois):
                edited.append(row)
    return edited


def admit(database: Database, spool: Spool, new: Version, options: str) -> None:
    """Record an object, and retire the versions it replaces. `options` digests how it was read."""
    header = new.header
    with_same_uid = [
        old
        for old in objects_with_uid(database, new.sop_uid, other_than=new.digest)
        if old["series_uid"] == new.series_uid or old["damaged"]
    ]
    replaced, copies_under_other_ids = [], []
    for old in with_same_uid:
        if _is_version_of(new, old):
            replaced.append(old)
        elif header.kind == "image" and not old["is_mask"] and stored_checksum(old, spool) == new.checksum:
            copies_under_other_ids.append(old)
    known = find_object(database, new.digest)
    set_aside = _reason_to_set_aside(database, new, replaced + copies_under_other_ids)
    if set_aside:
        log.warning("Series %s: a copy of %s is set aside (%s)", new.series_uid, new.sop_uid, set_aside)
        replaced, copies_under_other_ids = [], []
    elif header.is_mask and not header.damage and not known:
        replaced += _deleted_masks_edited_by(database, header)
    for old in replaced:
        retire_object(database, old["digest"])
        plan_after_pause(database, old["series_uid"])
    row: ObjectRow = {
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
    store_object(database, row)
    for old_id in {old["patient_id"] for old in copies_under_other_ids}:
        apply_correction(database, spool, new.path, header, old_id)
