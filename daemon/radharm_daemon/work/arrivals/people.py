"""Keeping apart the people who come under one PatientID. The first keeps it, and each other gets a new ID."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from radharm_daemon.core import (
    TRUST_IDS,
    DamagedFileError,
    Header,
    Person,
    Traits,
    person_of,
    read_header,
)
from radharm_daemon.state.database import Database
from radharm_daemon.state.objects import (
    PersonRow,
    add_person,
    is_id_taken,
    objects_with_uid,
    people_under,
    update_person,
)
from radharm_daemon.state.series import has_link
from radharm_daemon.state.spool import Spool
from radharm_daemon.work.arrivals.patient_ids import is_blank, stored_checksum
from radharm_daemon.work.arrivals.versions import Version

log = logging.getLogger(__name__)


def study_link(study_uid: str, patient_id: str) -> str:
    """Name the link that the series of one patient's study share."""
    return f"study {study_uid} {patient_id}"


class People:
    """The table `people`, and in memory the birth dates of those whose objects have come since the start."""

    def __init__(self, database: Database, spool: Spool) -> None:
        self._database, self._spool = database, spool
        self._traits_of_witness: dict[str, Traits] = {}

    def identified(self, new: Version) -> Header:
        """Return an object's header with its `person_id`, and record what it tells of that person."""
        header = new.header
        if not header.written_id:
            return header
        rows = {self._person(row, header): row for row in people_under(self._database, header.written_id)}
        person = person_of(header, list(rows))
        if person is None:
            return header
        if person not in rows:
            person.patient_id = self._id_of_corrected(new, list(rows)) or self._new_id(
                header, [*rows, person]
            )
        if header.tells_of_person:
            self._record(person, rows.get(person), new)
        return replace(header, person_id=person.patient_id)

    def _person(self, row: PersonRow, header: Header) -> Person:
        """Load a person. Of their studies, only the header's is looked up."""
        witness = row["witness"]
        if witness and witness not in self._traits_of_witness:
            with suppress(DamagedFileError):  # Retention may have deleted it.
                stored = read_header(self._spool.image(witness))
                self._traits_of_witness[witness] = stored.traits if stored else Traits()
        traits = Traits(row["issuer"], row["sex"]).completed_by(
            self._traits_of_witness.get(witness, Traits())
        )
        link = study_link(header.study_uid, row["patient_id"])
        has_study = has_link(self._database, link)
        return Person(traits, {header.study_uid} if has_study else set(), row["patient_id"])

    def _id_of_corrected(self, new: Version, people: list[Person]) -> str:
        """Find the person who already has this image or mask, but with other traits."""
        for old in objects_with_uid(self._database, new.sop_uid, other_than=new.digest):
            is_theirs = any(old["patient_id"] == person.patient_id for person in people)
            is_copy = is_theirs and stored_checksum(old, self._spool) == new.checksum
            if is_copy and not is_blank(new.path, new.header):
                return old["patient_id"]
        return ""

    def _new_id(self, header: Header, people: list[Person]) -> str:
        """Make the ID for the last of the people."""
        is_taken = partial(is_id_taken, self._database)
        if not is_taken(header.written_id):
            return header.written_id
        log.warning(
            "Series %s: its PatientID is also that of somebody with another issuer, sex or birth date, so it "
            "gets an ID of its own. %s.",
            header.series_uid,
            TRUST_IDS,
        )
        return people[-1].distinct_id(header.written_id, people, is_taken)

    def _record(self, person: Person, row: PersonRow | None, new: Version) -> None:
        traits = person.traits.completed_by(new.header.traits)
        values = {"issuer": traits.issuer, "sex": traits.sex}
        if new.header.traits.born:
            # The latest object is the last that retention deletes.
            self._traits_of_witness.pop(row["witness"] if row else "", None)
            self._traits_of_witness[new.digest] = traits
            values["witness"] = new.digest
        if row is None:
            add_person(self._database, new.header.written_id, person.patient_id, values)
        else:
            update_person(self._database, row, values)
