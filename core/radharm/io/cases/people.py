"""Giving people who share a PatientID an ID each, so that nothing later takes them for one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, count

from radharm.io.dicom.header import Header
from radharm.io.dicom.traits import Traits

TRUST_IDS = "If they are one person or phantom, set `trust_patient_ids: true`"


@dataclass(eq=False)
class Person:
    """One of the people under a PatientID, with the UIDs of their studies and the ID that their rows get."""

    traits: Traits
    studies: set[str] = field(default_factory=set)
    patient_id: str = ""

    def distinct_id(
        self, written_id: str, people: Sequence["Person"], is_taken: Callable[[str], bool]
    ) -> str:
        """Make an ID among the people: `001 (NORTH)` if the issuer tells them apart, or else `001 (2)`."""
        issuer = self.traits.issuer
        has_own_issuer = issuer and sum(other.traits.issuer == issuer for other in people) == 1
        marks: Iterable[object] = chain([issuer] if has_own_issuer else [], count(people.index(self) + 1))
        return next(name for mark in marks if not is_taken(name := f"{written_id} ({mark})"))


def are_several_people(traits: Iterable[Traits]) -> bool:
    """Whether any two of these contradict each other."""
    return any(one.contradicts(other) for one, other in combinations(set(traits), 2))


def person_of(header: Header, people: Sequence[Person]) -> Person | None:
    """Find whose a file is: one of the people, a new person, or None if the file does not tell."""

    def closeness(person: Person) -> tuple[int, bool, bool]:
        in_common = person.traits.in_common(header.traits)
        return in_common, header.study_uid in person.studies, person.traits == header.traits

    possible = [person for person in people if not person.traits.contradicts(header.traits)]
    if not header.tells_of_person:
        possible = [person for person in possible if any(closeness(person)[:2])]
    best = max(map(closeness, possible), default=None)
    closest = [person for person in possible if closeness(person) == best]
    if closest and len({person.patient_id or person for person in closest}) == 1:
        return closest[0]
    # An image that may be either's stays apart from both. A mask is left to the series that it names.
    is_new = header.tells_of_person and not (header.is_mask and possible)
    return Person(header.traits) if is_new else None


def _owners(headers: Sequence[Header]) -> dict[int, Person]:
    """Find whose the files of one PatientID are, by each header's `id`. Their order does not matter."""

    def most_telling_first(header: Header) -> tuple[object, ...]:
        unknown = header.traits.count("")
        return not header.tells_of_person, header.is_mask, unknown, header.study_uid, header.location

    people: list[Person] = []
    owners = {}
    for header in sorted(headers, key=most_telling_first):
        person = person_of(header, people)
        if person is None:
            continue
        owners[id(header)] = person
        if person not in people:
            people.append(person)
        if header.tells_of_person:
            person.traits = person.traits.completed_by(header.traits)
            person.studies |= {header.study_uid} - {""}
    return owners


def told_apart(headers: Sequence[Header]) -> list[Header]:
    """Return the headers in their order, with a `person_id` where several people share their PatientID."""
    by_id = defaultdict(list)
    for header in headers:
        by_id[header.written_id].append(header)
    taken = set(by_id)
    owners: dict[int, Person] = {}
    for written_id, files in by_id.items():
        if not written_id or not are_several_people(one.traits for one in files if one.tells_of_person):
            continue
        found = _owners(files)
        people = list(dict.fromkeys(found.values()))
        with_images = {found[id(one)] for one in files if one.tells_of_person and not one.is_mask}
        for person in people:
            # Somebody else's stray mask is no reason to change the ID of the only person with images.
            keeps_id = with_images == {person}
            person.patient_id = (
                written_id if keeps_id else person.distinct_id(written_id, people, taken.__contains__)
            )
            taken.add(person.patient_id)
        owners |= found
    return [
        replace(header, person_id=owners[id(header)].patient_id) if id(header) in owners else header
        for header in headers
    ]
