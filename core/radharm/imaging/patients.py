"""The checks across a patient's cases, which may have been found one by one as a manifest's rows are."""

import logging
from collections import defaultdict
from dataclasses import replace

from radharm.columns import SEQUENCE
from radharm.errors import Problem, listed
from radharm.imaging.case import Case
from radharm.imaging.catalog import Catalog
from radharm.imaging.dicom.header import Header
from radharm.imaging.dicom.volume import Volume
from radharm.imaging.people import TRUST_IDS, told_apart
from radharm.imaging.sequences import competing_reason, lacking_reason

log = logging.getLogger(__name__)


def _first_images(catalog: Catalog) -> dict[Case, Header]:
    """Give each case of DICOM images its first file."""
    cases = [*catalog.cases, *catalog.unmasked]
    return {case: case.image.headers[0] for case in cases if isinstance(case.image, Volume)}


def keep_people_apart(catalog: Catalog) -> None:
    """Give people who share a PatientID an ID each, unless a manifest has given them another."""
    images = {
        case: header
        for case, header in _first_images(catalog).items()
        if case.identity["patient_id"] in (header.written_id, header.patient_id)
    }
    renamed, new_ids = {}, {}
    for case, header in zip(images, told_apart(list(images.values())), strict=True):
        renamed[case] = replace(case, identity={**case.identity, "patient_id": header.patient_id})
        new_ids[case.identity["patient_id"], header.series_uid] = header.patient_id

    def with_new_id(one: Problem) -> Problem:
        return replace(one, patient_id=new_ids.get((one.patient_id, one.series_uid), one.patient_id))

    for cases in (catalog.cases, catalog.unmasked):
        cases[:] = [renamed.get(case, case) for case in cases]
    for problems in (catalog.problems, catalog.waiting, catalog.lacking_masks):
        problems[:] = map(with_new_id, problems)


def warn_of_shared_ids(catalog: Catalog) -> None:
    """Name the IDs that were made for people who share a PatientID."""
    made = set()
    for case, header in _first_images(catalog).items():
        if str(case.identity["patient_id"]).startswith(f"{header.written_id} ("):
            made.add(case.identity["patient_id"])
    if made:
        log.warning(
            "People who differ in issuer, sex or birth date share a PatientID, and are kept apart as %s. %s.",
            listed(sorted(made)),
            TRUST_IDS,
        )


def keep_one_study_per_sequence(catalog: Catalog) -> None:
    """Refuse a patient's sequence that several studies offer, and forget that one study lacked it."""
    studies: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    for case in catalog.cases:
        if all(_patient_and_sequence(case)):
            study = str(case.identity.get("study_uid") or case.source)
            studies[_patient_and_sequence(case)].setdefault(study, case)

    found = {(patient, lacking_reason(sequence, catalog.options)) for patient, sequence in studies}
    catalog.problems = [one for one in catalog.problems if (one.patient_id, one.reason) not in found]

    competing = {key: cases for key, cases in studies.items() if len(cases) > 1}
    for (_, sequence), cases in competing.items():
        first = next(iter(cases.values()))
        catalog.problems.append(first.problem(competing_reason(sequence, list(cases))))
    catalog.cases = [case for case in catalog.cases if _patient_and_sequence(case) not in competing]


def _patient_and_sequence(case: Case) -> tuple[str, str]:
    return str(case.identity.get("patient_id") or ""), str(case.identity.get(SEQUENCE) or "")
