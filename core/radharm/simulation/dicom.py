"""Simulated voxels and outlines as CT Image and RT Structure Set instances."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage

from radharm.data.scan import Grid
from radharm.simulation.scanner import Scanner

_DATE, _TIME = "20000101", "120000"
_ROTATION_MS = 1000
_INTERCEPT = -1024
_STUDY_REFERENCE_CLASS = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True)
class Series:
    """What a series' instances share. UIDs derive from the keys, so simulating again gives the same files."""

    patient_id: str
    grid: Grid
    scanner: Scanner
    study_key: str
    series_key: str

    def study_uid(self, name: str) -> UID:
        return UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'radharm {self.study_key} {name}').int}")

    def uid(self, name: str) -> UID:
        return self.study_uid(f"{self.series_key} {name}")


def ct_images(series: Series, voxels: np.ndarray) -> list[Dataset]:
    """One instance for each slice."""
    grid, scanner = series.grid, series.scanner
    return [
        instance(
            series,
            CTImageStorage,
            "CT",
            index + 1,
            SeriesNumber=1,
            ImageType=["DERIVED", "PRIMARY", "AXIAL"],
            PatientPosition="HFS",
            BodyPartExamined="ABDOMEN",
            AcquisitionNumber=1,
            KVP=120,
            ConvolutionKernel=scanner.kernel,
            Exposure=scanner.exposure_mas,
            XRayTubeCurrent=scanner.exposure_mas * 1000 // _ROTATION_MS,
            ExposureTime=_ROTATION_MS,
            **slice_geometry(grid, index),
            BitsStored=12,
            HighBit=11,
            PixelRepresentation=0,
            RescaleIntercept=_INTERCEPT,
            RescaleSlope=1,
            RescaleType="HU",
            WindowCenter=50,
            WindowWidth=400,
            PixelData=(pixels - _INTERCEPT).astype("<u2").tobytes(),
        )
        for index, pixels in enumerate(voxels)
    ]


def structure_set(series: Series, images: Sequence[Dataset], outlines: Mapping[int, np.ndarray]) -> Dataset:
    """One ROI, from a polygon of (row, column) points for each slice index."""
    first = images[0]
    contours = [
        item(
            ContourImageSequence=[_reference(images[index])],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
            ContourData=decimals(series.grid.to_patient(np.insert(points, 0, index, axis=1))),
        )
        for index, points in outlines.items()
    ]
    referenced_series = item(
        SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=[*map(_reference, images)]
    )
    referenced_study = item(
        ReferencedSOPClassUID=_STUDY_REFERENCE_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[referenced_series],
    )
    frame = first.FrameOfReferenceUID
    return instance(
        series,
        RTStructureSetStorage,
        "RTSTRUCT",
        1,
        SeriesNumber=2,
        OperatorsName="",
        StructureSetLabel="Simulated",
        StructureSetDate=_DATE,
        StructureSetTime=_TIME,
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[referenced_study])
        ],
        StructureSetROISequence=[
            item(
                ROINumber=1,
                ROIName="GTV",
                ReferencedFrameOfReferenceUID=frame,
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=1, ROIDisplayColor=[255, 0, 0], ContourSequence=contours)
        ],
        RTROIObservationsSequence=[
            item(ObservationNumber=1, ReferencedROINumber=1, RTROIInterpretedType="GTV", ROIInterpreter="")
        ],
    )


def instance(series: Series, sop_class: UID, modality: str, number: int, **attributes: Any) -> Dataset:
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=series.uid(f"{modality} {number}"),
        InstanceNumber=number,
        SyntheticData="YES",
        PatientName=series.patient_id,
        PatientID=series.patient_id,
        PatientBirthDate="",
        PatientSex="",
        StudyInstanceUID=series.study_uid("study"),
        StudyDate=_DATE,
        StudyTime=_TIME,
        StudyID="1",
        StudyDescription="Simulated by radharm, not a patient",
        AccessionNumber="",
        ReferringPhysicianName="",
        Modality=modality,
        SeriesInstanceUID=series.uid(modality),
        SeriesDescription=f"Simulated {modality}",
        FrameOfReferenceUID=series.uid("frame"),
        PositionReferenceIndicator="",
        Manufacturer="radharm",
        ManufacturerModelName=series.scanner.model,
        **attributes,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.MediaStorageSOPClassUID = sop_class
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def _reference(image: Dataset) -> Dataset:
    return item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def slice_geometry(grid: Grid, index: int) -> dict[str, Any]:
    """The attributes that place a slice of a grid, and lay out its 16-bit pixels."""
    return {
        "SliceThickness": grid.spacing[0],
        "PixelSpacing": list(grid.spacing[1:]),
        "ImageOrientationPatient": decimals(grid.axes[[2, 1]]),
        "ImagePositionPatient": decimals(grid.to_patient(np.array([index, 0, 0]))),
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
    }


def decimals(values: np.ndarray) -> list[float]:
    """Round values, because a DICOM decimal string holds at most 16 characters."""
    return values.round(6).ravel().tolist()
