"""Small simulated studies, and the changes that a hospital makes to them."""

import copy

import numpy as np
from pydicom.uid import MRImageStorage

import radharm
from radharm.simulation import Patient
from tests.node.bench import encoded
from tests.node.support import SMALL

MEAN = "original_firstorder_Mean"
NORTH = {"IssuerOfPatientID": "NORTH", "PatientSex": "M", "PatientBirthDate": "19500317"}
SOUTH = {"IssuerOfPatientID": "SOUTH", "PatientSex": "F", "PatientBirthDate": "19800505"}


def study(number=0, **options):
    *images, mask = Patient(number, shape=SMALL, **options).datasets()
    return images, mask


def extracted(folder, datasets, config=None):
    (folder / "files").mkdir(exist_ok=True)
    for number, dataset in enumerate(datasets):
        (folder / "files" / f"{number}.dcm").write_bytes(encoded(dataset))
    return radharm.extract(folder / "files", config, jobs=1)


def listed_series(mask):
    return (
        mask.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    )


def with_stale_references(mask):
    contours = mask.ROIContourSequence[0].ContourSequence
    for owner in (listed_series(mask), *contours):
        for reference in owner.ContourImageSequence:
            reference.ReferencedSOPInstanceUID += ".9"
    return mask


def as_mr(images):
    for image in images:
        image.Modality, image.SOPClassUID = "MR", MRImageStorage
        image.file_meta.MediaStorageSOPClassUID = MRImageStorage
    return images


def brighter(image, by=50):
    image = copy.deepcopy(image)
    image.PixelData = (np.frombuffer(image.PixelData, "<u2") + by).tobytes()
    return image


def blank(image):
    image = copy.deepcopy(image)
    image.PixelData = bytes(len(image.PixelData))
    return image


def sibling_of(images):
    """Another reconstruction in the same study and frame of reference."""
    sibling = [brighter(image, 300) for image in images]
    for image in sibling:
        image.SeriesInstanceUID += ".2"
        image.SOPInstanceUID += ".2"
    return sibling


def renamed(mask, name):
    mask = copy.deepcopy(mask)
    mask.StructureSetROISequence[0].ROIName = name
    return mask


def under_a_new_uid(mask):
    mask = copy.deepcopy(mask)
    mask.SOPInstanceUID += ".3"
    return mask


def of_patient(datasets, patient_id):
    datasets = copy.deepcopy(datasets)
    for dataset in datasets:
        dataset.PatientID = dataset.PatientName = patient_id
    return datasets


def of_person(datasets, traits):
    datasets = copy.deepcopy(datasets)
    for dataset in datasets:
        dataset.update({"PatientID": "SIM-001", **traits})
    return datasets


def current_reports(reports):
    """Those that no other names as its predecessor. A report that came twice counts once."""
    replaced = {
        instance.ReferencedSOPInstanceUID
        for report in reports
        for study in report.get("PredecessorDocumentsSequence", ())
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }
    distinct = {report.SOPInstanceUID: report for report in reports}
    return [report for uid, report in distinct.items() if uid not in replaced]
