"""The attributes of a report outside its content: patient, study, evidence and predecessors."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset, dcmread
from pydicom.uid import ComprehensiveSRStorage, generate_uid

from radharm_daemon.core import CaseError, Result, __version__
from radharm_daemon.outputs.sr.content import UTF_8, dataset
from radharm_daemon.state.spool import IMAGES_DELETED

# Attributes that a report must have, if only empty, and that anonymised images often lack.
_REQUIRED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
# Further attributes of the patient and the study, which are copied where the image has them.
_OPTIONAL = (
    *("IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "TypeOfPatientID"),
    *("OtherPatientIDsSequence", "OtherPatientNames", "PatientBirthTime", "QualityControlSubject"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("PatientAge", "PatientSize", "PatientWeight"),
    *("StudyDescription", "IssuerOfAccessionNumberSequence", "ProcedureCodeSequence"),
    *("ClinicalTrialSponsorName", "ClinicalTrialProtocolID", "ClinicalTrialProtocolName"),
    *("ClinicalTrialSiteID", "ClinicalTrialSiteName", "ClinicalTrialSubjectID"),
    *("ClinicalTrialSubjectReadingID", "ClinicalTrialTimePointID", "ClinicalTrialTimePointDescription"),
)
_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


class _Reference(NamedTuple):
    study: str
    series: str
    sop_class: str
    instance: str


def derived_uid(*parts: str) -> str:
    """A UID that is always the same for the same parts."""
    return generate_uid(entropy_srcs=["radharm", *parts])


def read_attributes(path: Path, keywords: Sequence[str]) -> Dataset:
    """These attributes of a stored object, with their text decoded."""
    try:
        found = dcmread(path, stop_before_pixels=True, force=True, specific_tags=list(keywords))
    except FileNotFoundError:
        raise CaseError(IMAGES_DELETED) from None
    found.decode()
    return found


def _evidence(files: Sequence[Path]) -> Iterable[_Reference]:
    for path in files:
        found = read_attributes(path, _IDENTIFIERS)
        yield _Reference(*(found.get(keyword, "") for keyword in _IDENTIFIERS))


def _by_study(references: Iterable[_Reference]) -> list[Dataset]:
    """The items of a sequence that lists instances by study and series. What lacks a UID is left out."""
    studies: dict[str, dict[str, list[Dataset]]] = defaultdict(lambda: defaultdict(list))
    for one in filter(all, dict.fromkeys(references)):
        instance = dataset(ReferencedSOPClassUID=one.sop_class, ReferencedSOPInstanceUID=one.instance)
        studies[one.study][one.series].append(instance)
    items = []
    for study_uid, study in studies.items():
        series = [dataset(SeriesInstanceUID=uid, ReferencedSOPSequence=study[uid]) for uid in study]
        items.append(dataset(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series))
    return items


def _predecessors(result: Result, study_uid: str) -> Iterable[_Reference]:
    for one in result.predecessors:
        yield _Reference(one.study_uid or study_uid, derived_uid(one.uid), ComprehensiveSRStorage, one.uid)


def document_attributes(result: Result) -> Dataset:
    """All of a result's report but its content. The patient and the study are those of its first image."""
    image = read_attributes(result.files[0], ["StudyInstanceUID", *_REQUIRED, *_OPTIONAL])
    if not image.get("StudyInstanceUID"):
        raise CaseError("its images have no StudyInstanceUID, so a report cannot be filed with them")
    date, time = f"{result.created:%Y%m%d}", f"{result.created:%H%M%S}"
    report = dataset(**dict.fromkeys(_REQUIRED))
    report.update(image)
    report.update(
        dataset(
            SpecificCharacterSet=UTF_8,
            SOPClassUID=ComprehensiveSRStorage,
            SOPInstanceUID=result.uid,
            InstanceNumber=1,
            InstanceCreationDate=date,
            InstanceCreationTime=time,
            ContentDate=date,
            ContentTime=time,
            Modality="SR",
            SeriesInstanceUID=derived_uid(result.uid),
            SeriesNumber=9001,
            SeriesDescription="radharm features, research use only",
            Manufacturer="radharm",
            SoftwareVersions=__version__,
            ReferencedPerformedProcedureStepSequence=[],
            PerformedProcedureCodeSequence=[],
            CompletionFlag="COMPLETE",
            VerificationFlag="UNVERIFIED",
            PreliminaryFlag="PRELIMINARY",
        )
    )
    for keyword, references in (
        ("PertinentOtherEvidenceSequence", _evidence(result.files)),
        ("PredecessorDocumentsSequence", _predecessors(result, image.StudyInstanceUID)),
    ):
        items = _by_study(references)
        if items:
            setattr(report, keyword, items)
    return report
