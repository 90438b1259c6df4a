"""Simulated cohorts that mix kernels, slice thickness, pixel size, dose, modalities and ROI names."""

import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy
from pydicom.uid import MRImageStorage

from radharm.data.scan import Grid
from radharm.simulation import dicom
from radharm.simulation.anatomy import Lesion, tissue
from radharm.simulation.pet import PET_SCANNERS, PetScan
from radharm.simulation.scanner import Scanner
from radharm.simulation.study import Patient

LENGTH_MM, WIDTH_MM = 30, 72
FINEST = (LENGTH_MM, 96, 96)
#: The SD of each kernel's blur, in mm.
KERNELS = {"B08": 1.3, "B20": 0.75, "B30": 0.62, "B40": 0.5, "B50": 0.42, "B70": 0.35}
TUMOUR_NAMES = ("GTV", "GTV-1", "gtv1", "GTVp", "GTV_primary", "Tumor", "tumour", "Lesion")
OTHER_NAMES = ("GTVn", "GTV-2", "PTV", "Lung_L", "Spinal Cord", "GTV+5mm")


@dataclass(frozen=True)
class Subject(Patient):
    """A patient whose tissue is the same at any protocol. The tumour is the first of `names`."""

    kernel: str = "B30"
    thickness_mm: float = 3
    columns: int = 80
    exposure_mas: float = 200
    names: tuple[str, ...] = ("GTV",)
    model: str = "Simulated"

    def __post_init__(self):
        object.__setattr__(self, "shape", (round(LENGTH_MM / self.thickness_mm), self.columns, self.columns))

    @property
    def grid(self):
        pixel_mm = round(WIDTH_MM / self.columns, 4)
        spacing = (self.thickness_mm, pixel_mm, pixel_mm)
        return Grid(self.shape, spacing)

    @property
    def scanner(self):
        blur_mm = KERNELS[self.kernel]
        noise_hu = 30 * (KERNELS["B30"] / blur_mm) ** 1.5 / self.thickness_mm**0.5
        return Scanner(
            self.model, self.kernel, round(self.exposure_mas), blur_mm / self.grid.spacing[1], noise_hu
        )

    def series(self):
        return replace(super().series(), study_key=f"{self.number} {self.seed}", series_key=repr(self))

    def body(self):
        return self._sampled(_finest_body(Subject(self.number, self.seed)))

    def voxels(self):
        # All reconstructions of a patient share the noise of one acquisition.
        noise = self._sampled(self._rng(2, self.repeat).standard_normal(FINEST))
        return self.scanner.image(self.body(), SimpleNamespace(standard_normal=lambda _: noise / noise.std()))

    def _sampled(self, fine):
        """The finest voxels through a Gaussian slice profile, without the detail that the pixels lack."""
        offsets = np.arange(LENGTH_MM) + 0.5 - (np.arange(self.shape[0])[:, None] + 0.5) * self.thickness_mm
        weights = np.exp(-np.log(16) * (offsets / self.thickness_mm) ** 2)
        slices = np.tensordot(weights / weights.sum(axis=1, keepdims=True), fine, 1)
        waves = scipy.fft.dctn(slices, axes=(1, 2), norm="forward")
        return scipy.fft.idctn(waves, s=self.shape[1:], axes=(1, 2), norm="forward")

    def datasets(self):
        *images, structures = super().datasets()
        return [*images, named(structures, self.names)]

    def write_mr(self, folder, description="t2_tse", mask=True):
        """An MR in the CT's study, with its own gain and bias."""
        rng = self._rng(3, len(description))
        bias = np.exp(rng.normal(0, 0.2) * np.linspace(-1, 1, self.columns))
        signal = (
            np.interp(self.body(), [-1000, -90, 45, 145], [0, 300, 200, 500]) * bias * rng.uniform(0.5, 2)
        )
        voxels = np.abs(signal + rng.normal(0, 5, self.shape)).round() - 1024
        series = replace(self.series(), series_key=description)
        images = dicom.ct_images(series, voxels)
        for image in images:
            image.SOPClassUID = image.file_meta.MediaStorageSOPClassUID = MRImageStorage
            image.Modality, image.SeriesDescription, image.RescaleIntercept = "MR", description, 0
            del image.RescaleType
        files = [*images]
        if mask:
            files.append(named(dicom.structure_set(series, images, self.lesion().outlines()), self.names[:1]))
        for number, dataset in enumerate(files):
            dataset.FrameOfReferenceUID = self.series().uid("MR frame")
            for item in dataset.get("ReferencedFrameOfReferenceSequence", []):
                item.FrameOfReferenceUID = dataset.FrameOfReferenceUID
            for item in dataset.get("StructureSetROISequence", []):
                item.ReferencedFrameOfReferenceUID = dataset.FrameOfReferenceUID
            Path(folder).mkdir(parents=True, exist_ok=True)
            dataset.save_as(Path(folder, f"{description}-{number}.dcm"), enforce_file_format=True)


@lru_cache(maxsize=20)
def _finest_body(subject):
    return tissue(FINEST, Lesion.draw(FINEST, subject._rng(0)), subject.grade, subject._rng(1))


def named(structures, names):
    """Name the ROI, and add one for each further name. Those lie in the muscle, and are far smaller."""
    structures.StructureSetROISequence[0].ROIName = names[0]
    for number, name in enumerate(names[1:], start=2):
        roi, contours = map(
            copy.deepcopy, (structures.StructureSetROISequence[0], structures.ROIContourSequence[0])
        )
        roi.ROINumber, roi.ROIName, contours.ReferencedROINumber = number, name, number
        for contour in contours.ContourSequence:
            points = np.reshape(contour.ContourData, (-1, 3)) * [0.3, 0.3, 1] + [3, 25, 0]
            contour.ContourData = dicom.decimals(points)
        structures.StructureSetROISequence.append(roi)
        structures.ROIContourSequence.append(contours)
    return structures


def write_cohort(folder, seed, size=20):
    """Write a cohort of two to four sites, each with its protocol, and up to two odd patients."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    sites = [
        {
            "kernel": pick(list(KERNELS)[1:]),
            "thickness_mm": pick([1, 1.5, 2, 3]),
            "columns": pick([72, 80, 96]),
            "exposure_mas": pick([60, 120, 240]),
        }
        for _ in range(rng.integers(2, 5))
    ]
    odd = [pick([{"kernel": "B08"}, {"thickness_mm": 5}, {"kernel": "B70"}]) for _ in range(rng.integers(3))]
    others = pick(["", "", "PT", "MR"])
    subjects = []
    for number in range(size):
        site = int(rng.integers(len(sites)))
        protocol = sites[site] | (odd[number] if number < len(odd) else {})
        protocol["exposure_mas"] *= rng.uniform(0.8, 1.25)
        names = (pick(TUMOUR_NAMES), *map(str, rng.permutation(OTHER_NAMES)[: rng.integers(3)]))
        subject = Subject(number, seed, names=names, model=f"Site {site}", **protocol)
        subject.write(Path(folder, subject.patient_id))
        if others == "PT" and rng.random() < 0.8:
            PetScan(subject, PET_SCANNERS[site % 2]).write(Path(folder, subject.patient_id), mask=False)
        if others == "MR" and number < 3:
            subject.write_mr(Path(folder, subject.patient_id))
        subjects.append(subject)
    return subjects
