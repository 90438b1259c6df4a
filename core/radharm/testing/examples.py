"""Small simulated data, for the contract checks, for tests and for the examples in `help()`."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from radharm.data.scan import Acquisition, Roi, Scan
from radharm.io.dicom.parameters.acquisition import geometry_columns
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.output import Result
from radharm.simulation import Patient, write_study

# Each feature of the example table, with its typical size.
_FEATURE_SCALES = {
    "original_firstorder_Mean": 60,
    "original_firstorder_Energy": 1e8,
    "original_firstorder_Skewness": 0.3,
    "original_glcm_Contrast": 4,
    "original_glcm_JointEnergy": 0.02,
    "original_glrlm_RunEntropy": 5,
    "original_glszm_ZoneVariance": 1e4,
    "original_ngtdm_Coarseness": 1e-3,
}
_SKEWNESS = list(_FEATURE_SCALES).index("original_firstorder_Skewness")
_EXPOSURES = (50, 100, 200, 400)
# How strongly the kernel, the noise, the age and the grade affect the logarithm of a feature.
_EFFECT_SIZES = np.array([[0.8], [0.4], [0.3], [0.3]])
_TINY_SHAPE = (6, 24, 24)


@dataclass(frozen=True)
class Example:
    """A scan in memory with one ROI, to check an extractor or an image augmenter on.

    Args:
        voxels: The scan's values, in slice, row, column order.
        spacing: The voxel's size in mm, in the same order.
        modality: The DICOM modality, such as `CT`.
        roi: The region to measure.
        acquisition: The scan's `acq_*` values.

    Example:
        >>> import numpy as np
        >>> from radharm import Roi
        >>> from radharm.testing import Example
        >>> voxels = np.arange(64.0).reshape(4, 4, 4)
        >>> Example(voxels, (3, 1, 1), "MR", Roi.from_mask("lesion", voxels > 40), {}).scan.modality
        'MR'
    """

    voxels: np.ndarray
    spacing: tuple[float, float, float]
    modality: str
    roi: Roi
    acquisition: Acquisition

    @property
    def scan(self) -> Scan:
        """The voxels as a `Scan`."""
        return Scan.from_array(self.voxels, self.spacing, self.modality)


def another_scan(example: Example) -> Example:
    """An example with other voxels, on the same grid and with the same ROI."""
    return replace(example, voxels=example.voxels[::-1, ::-1] + 9)


def example_scan(number: int = 0) -> Example:
    """Simulate a patient's CT of 12 x 64 x 64 voxels, in memory.

    Args:
        number: Which patient. Even numbers have the kernel SOFT, and odd ones SHARP.

    Returns:
        The `scan`, with its `roi` and its `acquisition` values.

    Example:
        >>> from radharm.testing import example_scan
        >>> example = example_scan()
        >>> example.scan.grid.shape, example.roi.name, example.acquisition["acq_kernel"]
        ((12, 64, 64), 'GTV', 'SOFT')
    """
    patient = Patient(number)
    acquisition: Acquisition = {
        "acq_kernel": patient.scanner.kernel,
        "acq_exposure_mas": patient.scanner.exposure_mas,
    }
    roi = Roi.from_mask("GTV", patient.mask())
    return Example(patient.voxels().astype(float), patient.grid.spacing, "CT", roi, acquisition)


def example_scans(patients: int = 2) -> Scans:
    """Simulate CT scans in memory that were each reconstructed twice, to fit an image corrector on.

    Args:
        patients: How many patients.

    Returns:
        Two scans of each patient on one grid, with the `acq_kernel` SOFT and SHARP, and the ROI `GTV`.

    Example:
        >>> from radharm.testing import example_scans
        >>> example_scans(patients=1).rows.labels("acq_kernel").tolist()
        ['SOFT', 'SHARP']
    """
    from scipy.ndimage import gaussian_filter

    scans, rois, rows = [], [], []
    for number in range(patients):
        example = example_scan(2 * number + 1)
        soft = gaussian_filter(example.voxels, (0, 1, 1), mode="nearest")
        for kernel, voxels in (("SOFT", soft), ("SHARP", example.voxels)):
            scans.append(replace(example, voxels=voxels).scan)
            rois.append([example.roi])
            rows.append(
                {
                    "patient_id": f"SIM-{number + 1:03}",
                    **example.acquisition,
                    **geometry_columns(example.scan.grid, example.spacing[0]),
                    "acq_kernel": kernel,
                }
            )
    return Scans.from_scans(scans, rows, rois)


def example_dicom(folder: str | PathLike[str], patients: int = 2) -> Path:
    """Write tiny simulated CT scans as DICOM files, each with a structure set that outlines the ROI `GTV`.

    Args:
        folder: Where to write. Each patient gets a subfolder: SIM-001, SIM-002 and so on.
        patients: How many. They alternate between the kernels SOFT and SHARP.

    Returns:
        The folder.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> radharm.inspect(example_dicom("scans"))["patient_id"].tolist()
        ['SIM-001', 'SIM-002']
    """
    write_study(Path(folder), patients, shape=_TINY_SHAPE)
    return Path(folder)


def example_table(patients: int = 20, seed: int = 0) -> pd.DataFrame:
    """Simulate eight features of patients who were each scanned at four exposures.

    Args:
        patients: How many patients.
        seed: Another seed gives other patients and other effects.

    Returns:
        Four rows for each patient. Beside the features, the columns are `patient_id`, `roi_name`,
        `acq_kernel` (SOFT or SHARP), `acq_exposure_mas`, `age` and `grade`. The last four affect them.

    Example:
        >>> from radharm.testing import example_table
        >>> example_table().shape
        (80, 14)
    """
    rng = np.random.default_rng(seed)
    feature_count = len(_FEATURE_SCALES)
    patient = np.arange(patients).repeat(len(_EXPOSURES))
    exposure = np.tile(_EXPOSURES, patients)
    age = rng.integers(40, 80, patients)[patient]
    is_sharp = patient % 2
    grade = patient // 2 % 2

    causes = np.column_stack([is_sharp, 10 / np.sqrt(exposure), age / 100, grade])
    logs = causes @ (rng.uniform(0.2, 1, (len(_EFFECT_SIZES), feature_count)) * _EFFECT_SIZES)
    between_patients = rng.normal(0, 0.15, (patients, feature_count))[patient]
    logs += between_patients + rng.normal(0, 0.03, logs.shape)
    # Skewness is centred on zero, so that one feature has both signs.
    logs[:, _SKEWNESS] -= logs[:, _SKEWNESS].mean()
    values = np.exp(logs)
    values[:, _SKEWNESS] -= 1

    columns = {
        "patient_id": [f"SIM-{number + 1:03d}" for number in patient],
        "roi_name": "GTV",
        "acq_kernel": np.where(is_sharp, "SHARP", "SOFT"),
        "acq_exposure_mas": exposure.astype(float),
        "age": age,
        "grade": grade,
    }
    for position, (name, scale) in enumerate(_FEATURE_SCALES.items()):
        columns[name] = values[:, position] * scale
    return pd.DataFrame(columns)


def example_result(folder: str | PathLike[str]) -> Result:
    """Simulate what a node hands to an output, for one case with one ROI on a route without a model.

    Args:
        folder: Where to write the case's DICOM files.

    Returns:
        The result. Its features are those of `example_table()`, and were not measured on the files.

    Example:
        >>> from radharm.testing import example_result
        >>> result = example_result("case")
        >>> result.route, result.table["roi_name"].tolist(), len(result.features)
        ('ct', ['GTV'], 8)
    """
    patient = Patient(shape=_TINY_SHAPE)
    files = patient.write(Path(folder))
    image, *_, structure_set = patient.datasets()
    identity = {
        "patient_id": patient.patient_id,
        "study_uid": str(image.StudyInstanceUID),
        "series_uid": str(image.SeriesInstanceUID),
        "modality": "CT",
        "roi_name": "GTV",
        "roi_source": str(structure_set.SOPInstanceUID),
        "acq_kernel": patient.scanner.kernel,
        "acq_exposure_mas": float(patient.scanner.exposure_mas),
        "status": "ok",
    }
    features = list(_FEATURE_SCALES)
    raw = pd.concat([pd.DataFrame([identity]), example_table().loc[[0], features]], axis=1)
    created = datetime(2024, 1, 1, 12, tzinfo=UTC)
    return Result("2.25.1", created, "ct", raw, raw.copy(), features, files)
