"""The objects that the node has received, the people they belong to, and the watched files they came from."""

import os
from collections.abc import Iterable, Mapping
from typing import TypedDict

from radharm_daemon.state.database import Database, column, exists, insert, one_row, rows, update, value


class ObjectRow(TypedDict):
    """One version of a DICOM object. The migrations explain the columns."""

    digest: str
    series_uid: str
    sop_uid: str
    patient_id: str
    is_mask: bool
    checksum: int | None
    source: str
    current: bool
    damaged: bool
    dismissed: bool
    stored: bool
    options: str
    header: str


def find_object(database: Database, digest: str) -> ObjectRow | None:
    return one_row(ObjectRow, database, "SELECT * FROM objects WHERE digest = ?", digest)


def current_objects(database: Database, series_uid: str) -> list[ObjectRow]:
    return rows(ObjectRow, database, "SELECT * FROM objects WHERE series_uid = ? AND current", series_uid)


def objects_with_uid(database: Database, sop_uid: str, *, other_than: str) -> list[ObjectRow]:
    """List the current objects with a SOPInstanceUID, except the one with the digest `other_than`."""
    query = "SELECT * FROM objects INDEXED BY objects_by_uid WHERE sop_uid = ? AND current AND digest != ?"
    return rows(ObjectRow, database, query, sop_uid, other_than)


def masks_with_uid(database: Database, sop_uid: str) -> list[ObjectRow]:
    query = "SELECT * FROM objects WHERE sop_uid = ? AND current AND is_mask"
    return rows(ObjectRow, database, query, sop_uid)


def masks_among(database: Database, digests: Iterable[str]) -> list[ObjectRow]:
    query = "SELECT * FROM objects WHERE digest = ? AND is_mask"
    return [mask for digest in digests for mask in rows(ObjectRow, database, query, digest)]


def deleted_masks(database: Database, link: str, patient_id: str) -> list[ObjectRow]:
    """List a patient's current masks with this link whose files retention has deleted."""
    query = """
        SELECT objects.* FROM links JOIN objects USING (series_uid)
        WHERE link = ? AND is_mask AND current AND NOT stored AND patient_id = ?
    """
    return rows(ObjectRow, database, query, link, patient_id)


def images_of_several_patients(database: Database, series_uid: str) -> list[ObjectRow]:
    """List a series' current, sound images, or none if they are all one patient's."""
    images = "FROM objects WHERE series_uid = ? AND current AND NOT is_mask AND NOT damaged"
    if value(database, f"SELECT count(DISTINCT patient_id) {images}", series_uid) < 2:
        return []
    return rows(ObjectRow, database, f"SELECT * {images}", series_uid)


def objects_received(database: Database, series_uid: str, *, deleted_too: bool = False) -> int:
    """Count a series' objects in the node, perhaps with those that retention has deleted."""
    query = "SELECT count(DISTINCT sop_uid) FROM objects WHERE series_uid = ? AND current AND (stored OR ?)"
    return int(value(database, query, series_uid, deleted_too))


def stored_digests(database: Database, series_uid: str) -> list[str]:
    """List the digests of all of a series' versions that still have a file."""
    return column(database, "SELECT digest FROM objects WHERE series_uid = ? AND stored", series_uid)


def store_object(database: Database, row: ObjectRow) -> None:
    """Add an object. One that is sent again gets a new row, so that rows are in the order of arrival."""
    database.execute("DELETE FROM objects WHERE digest = ?", [row["digest"]])
    insert(database, "objects", row)


def store_header(database: Database, digest: str, header: str, options: str) -> None:
    database.execute("UPDATE objects SET options = ?, header = ? WHERE digest = ?", [options, header, digest])


def retire_object(database: Database, digest: str) -> None:
    database.execute("UPDATE objects SET current = 0 WHERE digest = ?", [digest])


def retire_images(database: Database, series_uid: str, patient_id: str) -> None:
    query = "UPDATE objects SET current = 0 WHERE series_uid = ? AND patient_id = ? AND NOT is_mask"
    database.execute(query, [series_uid, patient_id])


def set_dismissed(database: Database, digest: str, dismissed: bool) -> None:
    database.execute("UPDATE objects SET dismissed = ? WHERE digest = ?", [dismissed, digest])


class PersonRow(TypedDict):
    """One of the people who come under the PatientID `written_id`."""

    id: int
    written_id: str
    patient_id: str
    issuer: str
    sex: str
    witness: str


def people_under(database: Database, written_id: str) -> list[PersonRow]:
    return rows(PersonRow, database, "SELECT * FROM people WHERE written_id = ? ORDER BY id", written_id)


def marked_ids(database: Database) -> dict[str, str]:
    """Give each bare PatientID that others share the mark of the person who keeps it, as in `001 (NORTH)`."""
    query = """
        SELECT first.patient_id, iif(first.issuer = '' OR max(other.issuer = first.issuer), '1', first.issuer)
        FROM people other JOIN people first ON first.patient_id = other.written_id
        WHERE other.patient_id != other.written_id AND first.patient_id = first.written_id
        GROUP BY first.id ORDER BY first.id
    """
    return {patient_id: f"{patient_id} ({mark})" for patient_id, mark in database.execute(query)}


def is_id_taken(database: Database, patient_id: str) -> bool:
    return exists(database, "SELECT 1 FROM people WHERE patient_id = ?", patient_id)


def add_person(database: Database, written_id: str, patient_id: str, traits: Mapping[str, str]) -> None:
    insert(database, "people", {"written_id": written_id, "patient_id": patient_id, **traits})


def update_person(database: Database, person: PersonRow, traits: Mapping[str, str]) -> None:
    if not traits.items() <= person.items():
        update(database, "people", person["id"], traits)


# A watched file's size and times when it was last taken, and why it could not be, if so.
WatchedNote = tuple[str, str | None]


def watched_files(database: Database) -> dict[str, WatchedNote]:
    found = database.execute("SELECT path, stamp, problem FROM watched")
    return {os.fsdecode(path): (stamp, problem) for path, stamp, problem in found}


def update_watched_files(database: Database, notes: Mapping[str, WatchedNote], gone: Iterable[str]) -> None:
    database.executemany("DELETE FROM watched WHERE path = ?", [[os.fsencode(path)] for path in gone])
    taken = [(os.fsencode(path), *note) for path, note in notes.items()]
    database.executemany("INSERT OR REPLACE INTO watched VALUES (?, ?, ?)", taken)


def retry_watched_files(database: Database) -> None:
    """Forget the files that could not be taken, so that the next scan tries them again."""
    database.execute("DELETE FROM watched WHERE problem IS NOT NULL")
