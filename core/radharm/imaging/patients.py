"""`wide: patient` for cases that were found one by one, as those of a manifest's rows are."""

from collections import defaultdict

from radharm.columns import SEQUENCE
from radharm.imaging.case import Case
from radharm.imaging.catalog import Catalog
from radharm.imaging.sequences import competing_reason, lacking_reason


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
