"""Simulated patients. The same number and seed always give the same patient."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from radharm.data.scan import Grid
from radharm.simulation import dicom
from radharm.simulation.anatomy import Lesion, tissue
from radharm.simulation.scanner import SCANNERS, Scanner

_SHAPE = (12, 64, 64)
_SPACING = (2.5, 0.8, 0.8)
_OUTLINE, _TISSUE, _NOISE = range(3)


@dataclass(frozen=True)
class Patient:
    """One CT series with one ROI, `GTV`. Every four consecutive numbers hold both grades on both scanners.

    Another `protocol` or `repeat` scans the same tissue again, as a new series with new noise.
    """

    number: int = 0
    seed: int = 0
    shape: tuple[int, int, int] = _SHAPE
    protocol: Scanner | None = None
    repeat: int = 0

    @property
    def patient_id(self) -> str:
        return f"SIM-{self.number + 1:03d}"

    @property
    def scanner(self) -> Scanner:
        return self.protocol or SCANNERS[self.number % 2]

    @property
    def grade(self) -> int:
        """The lesion's grade, 0 or 1: the biology that harmonization should keep."""
        return self.number // 2 % 2

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, _SPACING)

    def voxels(self) -> np.ndarray:
        """The scan in HU."""
        body = tissue(self.shape, self.lesion(), self.grade, self._rng(_TISSUE))
        return self.scanner.image(body, self._rng(_NOISE, self.repeat, self.scanner.exposure_mas))

    def mask(self) -> np.ndarray:
        """The voxels inside the structure set's contours."""
        return self.lesion().mask(self.shape)

    def series(self) -> dicom.Series:
        """What the CT's instances share."""
        return dicom.Series(
            self.patient_id,
            self.grid,
            self.scanner,
            study_key=f"{self.number} {self.seed} {self.shape}",
            series_key=f"{self.scanner} {self.repeat}",
        )

    def datasets(self) -> list[Dataset]:
        """The CT images from foot to head, then the RTSTRUCT, ready to save or send."""
        series = self.series()
        images = dicom.ct_images(series, self.voxels())
        return [*images, dicom.structure_set(series, images, self.lesion().outlines())]

    def write(self, folder: Path | str) -> list[Path]:
        """Save the datasets in `folder` as ct-001.dcm and so on, and rtstruct.dcm."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        names = [*(f"ct-{index + 1:03d}.dcm" for index in range(self.shape[0])), "rtstruct.dcm"]
        paths = [Path(folder, name) for name in names]
        for dataset, path in zip(self.datasets(), paths, strict=True):
            dataset.save_as(path, enforce_file_format=True)
        return paths

    def lesion(self) -> Lesion:
        return Lesion.draw(self.shape, self._rng(_OUTLINE))

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number, *purpose])


def write_study(
    folder: Path | str, patients: int = 12, seed: int = 0, shape: tuple[int, int, int] = _SHAPE
) -> list[Patient]:
    """Write each patient's DICOM files in a subfolder named by its ID. `shape` is slices, rows, columns."""
    cohort = [Patient(number, seed, shape) for number in range(patients)]
    for patient in cohort:
        patient.write(Path(folder, patient.patient_id))
    return cohort
