"""The PET of a simulated patient's PET/CT, stored in Bq/ml as a scanner does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import PositronEmissionTomographyImageStorage

from radharm.data.scan import Grid
from radharm.simulation import dicom
from radharm.simulation.anatomy import Lesion, tissue
from radharm.simulation.study import Patient

_VOXEL_MM = 2.5
_MARGIN_VOXELS = 3
_FWHM_PER_SD = 2.3548
_WEIGHT_KG, _DOSE_BQ, _HALF_LIFE_S, _UPTAKE_S = 70, 250e6, 6586.2, 3600
_LARGEST_STORED = 32767
_TISSUE, _NOISE = 10, 11


@dataclass(frozen=True)
class PetScanner:
    """A PET scanner with its reconstruction. `noise_suv` is the SD of the noise at an SUV of 1."""

    model: str
    reconstruction: str
    fwhm_mm: float
    noise_suv: float


PET_SCANNERS = (
    PetScanner("Simulated PET A", "OSEM3D 2i8s", fwhm_mm=8, noise_suv=0.08),
    PetScanner("Simulated PET B", "PSF+TOF 4i5s", fwhm_mm=4.5, noise_suv=0.2),
)


@dataclass(frozen=True)
class PetScan:
    """A PET series in the study and frame of reference of a patient's CT, on a coarser grid.

    Without a `protocol`, the scanner alternates with the patient's number, as the CT scanner does.
    """

    patient: Patient
    protocol: PetScanner | None = None

    @property
    def scanner(self) -> PetScanner:
        return self.protocol or PET_SCANNERS[self.patient.number % 2]

    @property
    def grid(self) -> Grid:
        extent = np.array(self.patient.shape) * self.patient.grid.spacing
        slices, rows, columns = (np.ceil(extent / _VOXEL_MM).astype(int) + 2 * _MARGIN_VOXELS).tolist()
        corner = -_MARGIN_VOXELS * _VOXEL_MM
        return Grid((slices, rows, columns), (_VOXEL_MM,) * 3, (corner,) * 3)

    def voxels(self) -> np.ndarray:
        """The scan in SUV, before it is rounded for storage. The lesion's SUV follows its density in CT."""
        from scipy.ndimage import gaussian_filter

        patient, shape = self.patient, self.grid.shape
        density = tissue(shape, self._lesion(), patient.grade, self._rng(_TISSUE))
        uptake = np.interp(density, [-1000, -90, 45, 145], [0, 0.4, 1, 15])
        blur = self.scanner.fwhm_mm / _FWHM_PER_SD / _VOXEL_MM
        noise = gaussian_filter(self._rng(_NOISE, patient.repeat).standard_normal(shape), blur)
        suv = gaussian_filter(uptake, blur)
        return (suv + self.scanner.noise_suv * np.sqrt(suv) * noise / noise.std()).clip(0)

    def mask(self) -> np.ndarray:
        """The voxels inside the contours of the PET's own structure set."""
        return self._lesion().mask(self.grid.shape)

    def datasets(self) -> list[Dataset]:
        """The PET images from foot to head, then an RTSTRUCT that is drawn on them."""
        ct = self.patient.series()
        series = dicom.Series(
            ct.patient_id, self.grid, ct.scanner, ct.study_key, f"{ct.series_key} {self.scanner}"
        )
        images = pet_images(series, self.voxels(), self.scanner)
        for image in images:
            image.FrameOfReferenceUID = ct.uid("frame")
        structure_set = dicom.structure_set(series, images, self._lesion().outlines())
        structure_set.FrameOfReferenceUID = ct.uid("frame")
        return [*images, structure_set]

    def write(self, folder: Path | str, mask: bool = True) -> list[Path]:
        """Save pet-001.dcm and so on in `folder`, and with `mask` also pet-rtstruct.dcm."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        *images, structure_set = self.datasets()
        files = {Path(folder, f"pet-{image.InstanceNumber:03d}.dcm"): image for image in images}
        if mask:
            files[Path(folder, "pet-rtstruct.dcm")] = structure_set
        for path, dataset in files.items():
            dataset.save_as(path, enforce_file_format=True)
        return list(files)

    def _lesion(self) -> Lesion:
        in_ct, ct_grid = self.patient.lesion(), self.patient.grid
        centre = self.grid.to_index(ct_grid.to_patient(in_ct.centre))
        return Lesion(centre, in_ct.radii * ct_grid.spacing / _VOXEL_MM)

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.patient.seed, self.patient.number, *purpose])


def pet_images(series: dicom.Series, suv: np.ndarray, scanner: PetScanner) -> list[Dataset]:
    """One instance for each slice, each with a slope of its own, an hour after an injection of FDG."""
    bq_ml = suv * _DOSE_BQ * 0.5 ** (_UPTAKE_S / _HALF_LIFE_S) / (1000 * _WEIGHT_KG)
    grid, images = series.grid, []
    for index, plane in enumerate(bq_ml):
        slope = float(f"{max(plane.max(), 1) / (_LARGEST_STORED - 1):.6g}")
        injection = dicom.item(
            Radiopharmaceutical="Fluorodeoxyglucose",
            RadiopharmaceuticalStartTime="110000",
            RadionuclideTotalDose=_DOSE_BQ,
            RadionuclideHalfLife=_HALF_LIFE_S,
        )
        image = dicom.instance(
            series,
            PositronEmissionTomographyImageStorage,
            "PT",
            index + 1,
            SeriesNumber=3,
            ImageType=["DERIVED", "PRIMARY"],
            SeriesType=["STATIC", "IMAGE"],
            PatientWeight=_WEIGHT_KG,
            RadiopharmaceuticalInformationSequence=[injection],
            Units="BQML",
            CorrectedImage=["NORM", "DTIM", "ATTN", "SCAT", "DECY", "RAN"],
            DecayCorrection="START",
            FrameReferenceTime=60_000,
            ActualFrameDuration=120_000,
            ReconstructionMethod=scanner.reconstruction,
            ConvolutionKernel=f"Gauss{scanner.fwhm_mm:.2f}",
            **dicom.slice_geometry(grid, index),
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=1,
            RescaleIntercept=0,
            RescaleSlope=slope,
            PixelData=(plane / slope).round().astype("<i2").tobytes(),
        )
        image.ManufacturerModelName = scanner.model
        image.SeriesDate = image.AcquisitionDate = image.StudyDate
        image.SeriesTime = image.AcquisitionTime = image.StudyTime
        images.append(image)
    return images
