"""Telling a corrected patient ID from two patients who share UIDs.

In both, images come under known UIDs and another PatientID. A correction leaves the pixel data alone, but
two patients can also have a blank slice in common. So the whole series is compared, and not a single image.

An ID counts as corrected once three different slices match and none differs. A shorter series must match in
full and not be blank. If the pixel data differ, each patient is measured, and the series is listed as failed
until it is dismissed.
"""

import hashlib
import logging
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from radharm_daemon.core import Header
from radharm_daemon.state.database import Database
from radharm_daemon.state.objects import ObjectRow, images_of_several_patients, retire_images
from radharm_daemon.state.results import move_to_patient
from radharm_daemon.state.spool import MEGABYTE, Spool

log = logging.getLogger(__name__)

# This many different slices, each the same under both IDs, show that the two IDs are one patient's.
SLICES_THAT_PROVE_A_CORRECTION = 3
# A blank slice holds a background value, perhaps a padding value, and the header of its DICOM element.
MOST_BYTE_VALUES_IN_A_BLANK_SLICE = 16

# One patient's images of one series: the checksum of the pixel data for each SOPInstanceUID.
Checksums = Mapping[str, int | None]


def digest_and_checksum(path: Path, header: Header) -> tuple[str, int]:
    """Return the SHA-256 of a whole file, and the CRC-32 of its pixel data."""
    with path.open("rb") as file:
        whole, checksum = hashlib.sha256(file.read(header.offset)), 0
        while chunk := file.read(MEGABYTE):
            whole.update(chunk)
            checksum = zlib.crc32(chunk, checksum)
    return whole.hexdigest(), checksum


def stored_checksum(row: ObjectRow, spool: Spool) -> int | None:
    """Return the checksum of a stored image. Format 1 kept none, so there it is taken from the file."""
    if row["checksum"] is None and spool.image(row["digest"]).exists():
        return digest_and_checksum(spool.image(row["digest"]), Header.from_json(row["header"]))[1]
    return row["checksum"]


def is_blank(path: Path, header: Header) -> bool:
    """Tell whether an image shows nothing, so that another patient may have the same."""
    byte_values: set[int] = set()
    with path.open("rb") as file:
        file.seek(header.offset)
        while chunk := file.read(MEGABYTE):
            byte_values.update(chunk)
            if len(byte_values) > MOST_BYTE_VALUES_IN_A_BLANK_SLICE:
                return False
    return True


def checksums_by_patient(database: Database, spool: Spool, series_uid: str) -> dict[str, Checksums]:
    """Return each patient's current images of a series, or nothing if they are all one patient's."""
    by_patient: dict[str, dict[str, int | None]] = defaultdict(dict)
    for row in images_of_several_patients(database, series_uid):
        by_patient[row["patient_id"]][row["sop_uid"]] = stored_checksum(row, spool)
    return dict(by_patient)


def _conflict(first: Checksums, second: Checksums) -> bool:
    """Tell whether two patients have different images under one UID."""
    return any(first[uid] != second[uid] for uid in first.keys() & second.keys())


def shares_uids_between_patients(by_patient: Mapping[str, Checksums]) -> bool:
    """Tell whether any two patients of a series have different images under one UID."""
    checksum_of: dict[str, int | None] = {}
    for images in by_patient.values():
        if _conflict(checksum_of, images):
            return True
        checksum_of.update(images)
    return False


def may_be_a_correction(by_patient: Mapping[str, Checksums], patient_id: str) -> bool:
    """Tell whether a patient's images are so far only copies of a part of another patient's."""
    images = by_patient.get(patient_id)
    if not images:
        return False
    return any(images.items() < other.items() for other in by_patient.values())


def _is_correction(old: Checksums, new: Checksums, latest_is_blank: bool) -> bool:
    if _conflict(old, new):
        return False
    slices_in_common = {new[uid] for uid in old.keys() & new.keys()}
    if len(slices_in_common) >= SLICES_THAT_PROVE_A_CORRECTION:
        return True
    # A series with fewer slices must have come again in full, and must show something.
    came_in_full = old.keys() <= new.keys()
    return came_in_full and (len(slices_in_common) > 1 or not latest_is_blank)


def apply_correction(database: Database, spool: Spool, path: Path, header: Header, old_id: str) -> None:
    """Move a series to its new patient ID, if its images now prove that the ID was corrected.

    All images under the old ID are retired at once. If the sender then stalls, the rest of them
    cannot give a result of their own under the wrong ID.

    The image at `path` is already in the database, and is a copy of one of `old_id`'s.
    """
    series_uid, new_id = header.series_uid, header.patient_id
    by_patient = checksums_by_patient(database, spool, series_uid)
    if not _is_correction(by_patient[old_id], by_patient[new_id], is_blank(path, header)):
        return
    log.warning("Series %s: the same images come under another PatientID, taken as corrected", series_uid)
    retire_images(database, series_uid, old_id)
    move_to_patient(database, series_uid, old_id, new_id)


def without_masks_of_former_ids(headers: Sequence[Header]) -> list[Header]:
    """Leave out each mask that has since come, together with its images, under another PatientID."""
    images = {(header.patient_id, header.series_uid) for header in headers if header.kind == "image"}
    patients = {patient_id for patient_id, _ in images}

    def has_images(mask: Header) -> bool:
        referenced = [(mask.patient_id, uid) for uid in mask.references if uid]
        if referenced:
            return not images.isdisjoint(referenced)
        return mask.patient_id in patients

    masks_in_use = {header.instance_uid for header in headers if header.is_mask and has_images(header)}
    kept = []
    for header in headers:
        has_moved = header.is_mask and header.instance_uid in masks_in_use and not has_images(header)
        if not has_moved:
            kept.append(header)
    return kept
