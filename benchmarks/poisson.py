"""How true `poisson`'s simulated exposures are, and what calibrating on them achieves.

Noise law: simulated patients scanned at 460 mAs are taken down to the exposure paper's levels. The SD of all
their noise (the scan less the noiseless one, inside the lesion) is compared with the 1/sqrt(exposure) law.
The scanner's simulation shares no code with the augmenter.

Phantom-free calibration: `exposure` is fitted on 12 simulated patients at 300 to 460 mAs and their simulated
lower exposures. It then corrects 8 other patients, each scanned by the simulated scanner at 50 to 300 mAs.
CS and ES are the exposure paper's scores; ES 2 means that the spread across exposures is halved.

Real scans (with RADHARM_DATA): the noise that is measured in single slices, beside an estimate that cancels
anatomy instead, the difference of slices two apart; and the SD that the law predicts from 460 mAs for
the exposure paper's phantom, calibrated on three of five sessions, against that measured in the other two.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import ndimage

import radharm
from benchmarks.support import data_folder, print_table
from radharm.data.columns import feature_columns
from radharm.data.scan import Roi, Scan
from radharm.io.cases import index, open_case
from radharm.plugin.fitting.agreement import correctability, evaluation
from radharm.simulation import SCANNERS, Patient, Scanner
from radharm.toolkit import measure_noise
from radharm_plugins.augmenters.phantom import calibrate
from radharm_plugins.augmenters.poisson import Poisson

LEVELS = (30, 50, 100, 150, 200, 300, 400, 460)
CONFIG = Path(__file__).parent.parent / "configs" / "phantom-free.yaml"


def write_phantom(scanner: Scanner, path: Path) -> Path:
    """The table of a simulated phantom with three uniform inserts."""
    rng, rows = np.random.default_rng(0), []
    for mas in LEVELS:
        for density in (-100, 0, 200):
            voxels = replace(scanner, exposure_mas=mas).image(np.full((4, 32, 32), density), rng)
            rows.append((scanner.kernel, mas, f"{density} HU", voxels.var()))
    names = ["acq_kernel", "acq_exposure_mas", "roi_name", "original_firstorder_Variance"]
    radharm.write_table(pd.DataFrame(rows, columns=names), path)
    return path


def law_errors(scanner: Scanner, patients: int = 8, **options: object) -> np.ndarray:
    """At each level, the simulated noise's SD over the law's, less one."""
    poisson, scanner = Poisson(exposures=LEVELS, **options), replace(scanner, exposure_mas=LEVELS[-1])
    acquisition = {"acq_kernel": scanner.kernel, "acq_exposure_mas": scanner.exposure_mas}
    variances = []
    for patient in (Patient(number, shape=(12, 96, 96), protocol=scanner) for number in range(patients)):
        scan, roi = (
            Scan.from_array(patient.voxels(), patient.grid.spacing),
            Roi.from_mask("GTV", patient.mask()),
        )
        clean = replace(patient, protocol=replace(scanner, noise_hu_at_100_mas=0)).voxels()[roi.box]
        variants = poisson.augment(scan, roi, acquisition)
        variances.append([(variant.scan.read(roi.box) - clean)[roi.mask].var() for variant in variants])
    return (
        np.sqrt(np.mean(variances, axis=0)) / [replace(scanner, exposure_mas=m).noise_hu for m in LEVELS] - 1
    )


def phantom_free(scanner: Scanner, folder: Path, noise: str = "textured", patients: int = 8) -> np.ndarray:
    """The median ES over patients, for each feature with CS > 2."""
    for number in range(12):
        protocol = replace(scanner, exposure_mas=(300, 380, 460)[number % 3])
        Patient(number, protocol=protocol).write(folder / "cohort" / str(number))
    for number in range(100, 100 + patients):
        for mas in (50, 75, 100, 150, 200, 300):
            Patient(number, protocol=replace(scanner, exposure_mas=mas)).write(
                folder / "rescans" / f"{number}-{mas}"
            )
    config = radharm.load_config(CONFIG).to_data()
    config["augmenters"][0]["noise"] = noise
    model = radharm.fit(radharm.extract(folder / "cohort", config, jobs=1), config)
    raw = radharm.extract(folder / "rescans", jobs=1)
    features = feature_columns(raw.columns, exclude=["*_shape_*"])
    before, after = raw[features].to_numpy(), model.apply(raw)[features].to_numpy()
    assert np.isfinite(after).all()
    subjects, exposures = raw["patient_id"].to_numpy(), raw["acq_exposure_mas"].to_numpy()
    correctable = correctability(before, subjects, exposures, 200) > 2
    return np.median(evaluation(before, after, subjects), axis=0)[correctable]


def real_noise(folder: Path) -> tuple[float, float]:
    """The SD measured in the middle slices of a scan's first ROI, and that of their differences."""
    options = radharm.load_config()
    case = open_case(index([folder], None, options).cases[0], None)
    middle = (case.rois[0].box[0].start + case.rois[0].box[0].stop) // 2
    voxels = case.scan.read((slice(middle - 4, middle + 4), slice(None), slice(None))).astype(float)
    measured = measure_noise(case.scan, range(middle - 4, middle + 4)).hu
    smooth = ndimage.uniform_filter(np.nan_to_num(voxels, nan=-1000), (1, 5, 5))
    tissue = (np.abs(smooth[2:]) < 200) & (np.abs(smooth[:-2]) < 200)
    change = ndimage.uniform_filter(np.abs(smooth[2:] - smooth[:-2]), (1, 7, 7))
    alike = tissue & (change < np.median(change[tissue]))
    return measured, 1.4826 * np.nanmedian(np.abs(voxels[2:] - voxels[:-2])[alike]) / np.sqrt(2)


def real_law_errors(table: pd.DataFrame, folder: Path, own_insert: bool) -> pd.DataFrame:
    """Inserts by exposures: the SD predicted from the highest exposure over the measured SD, less one."""
    table = table[["ROI_name", "Exposure", "original_firstorder_Variance"]]
    calibrating = table.groupby(["ROI_name", "Exposure"]).cumcount() % 2 == 0
    variances = table[~calibrating].pivot_table("original_firstorder_Variance", "ROI_name", "Exposure")
    errors, mas = {}, variances.columns.to_numpy(float)
    for insert, measured in variances.iterrows():
        chosen = calibrating & ((table["ROI_name"] == insert) == own_insert)
        radharm.write_table(table[chosen], folder / "inserts.csv")
        (law,) = calibrate(folder / "inserts.csv", "Exposure", "ROI_name")
        errors[insert] = (
            np.sqrt((measured.iloc[-1] + law.variance(mas) - law.variance(mas[-1])) / measured) - 1
        )
    return pd.DataFrame(errors).T


def _real_law_rows(folder: Path) -> Iterator[list[object]]:
    (table,) = (data_folder() / "tables/ct_exposure_phantom").glob("*.csv")
    for source, own_insert in (("the same insert", True), ("the other 16 inserts", False)):
        errors = real_law_errors(radharm.read_table(table), folder, own_insert)
        yield [source, f"{errors.median().abs().max():.1%}", f"{errors.abs().max(axis=None):.1%}"]


def _law_rows(folder: Path) -> Iterator[list[object]]:
    for scanner in SCANNERS:
        for source, phantom in (
            ("the scan", None),
            ("a phantom", write_phantom(scanner, folder / "phantom.csv")),
        ):
            for noise in ("textured", "white"):
                errors = law_errors(scanner, phantom=phantom, noise=noise)
                yield [scanner.kernel, source, noise, f"{errors[np.abs(errors).argmax()]:+.1%}"]


def _calibration_rows(folder: Path) -> Iterator[list[object]]:
    for scanner in SCANNERS:
        for noise in ("textured", "white"):
            scores = phantom_free(scanner, folder / scanner.kernel, noise)
            yield [
                scanner.kernel,
                noise,
                len(scores),
                float(np.median(scores)),
                (scores > 2).sum(),
                (scores < 1).sum(),
            ]


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        print_table(
            ["Kernel", "Calibrated from", "Noise", "Worst error of the SD, 30-460 mAs"], _law_rows(folder)
        )
        print()
        header = ["Kernel", "Noise", "Features with CS > 2", "Their median ES", "ES > 2", "ES < 1"]
        print_table(header, _calibration_rows(folder))
        if "RADHARM_DATA" in os.environ:
            data = data_folder()
            scans = [*sorted((data / "sarcoma/ct").iterdir()), data / "lung1", data / "ibsi/ct_phantom/dicom"]
            print()
            print_table(
                ["Real scan", "Measured SD (HU)", "From slice differences", "Ratio"],
                ([scan.relative_to(data), a, b, a / b] for scan in scans for a, b in [real_noise(scan)]),
            )
            print()
            header = ["Real phantom, calibrated on", "Worst error, median insert", "Worst error, any insert"]
            print_table(header, _real_law_rows(folder))


if __name__ == "__main__":
    main()
