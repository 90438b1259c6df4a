"""How soon a node flags a changed scanner, and how often an unchanged one: `node_changes [RUNS]`.

A pool of small scans is simulated and extracted once, and each run draws from it with replacement. Bodies
and lesions vary in size independently. The noise follows the body as it does from 24 to 40 cm of water at a
fixed exposure, and varies by another 8% between patients.
"""

import sys
import tempfile
from dataclasses import replace
from datetime import date, timedelta
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from pydicom import Dataset, dcmread

from benchmarks.support import print_table
from radharm import Roi, Scan
from radharm.recipe.noise import NoiseColumns
from radharm.simulation import SCANNERS, dicom
from radharm.simulation.anatomy import Lesion, tissue
from radharm_daemon.launch import launch
from radharm_daemon.monitor.overview import status
from radharm_daemon.monitor.shifts import Readings, starts_of_changes
from radharm_plugins.extractors.native import Native
from tests.correctors.dose_pairs import DISC
from tests.correctors.kernel_pairs import read_scan
from tests.node.stow import WRITABLE, client_of, stow
from tests.node.support import write_config
from tests.support import data_folder

USUAL = replace(SCANNERS[1], noise_hu_at_100_mas=16)
CHANGED = {
    "Half the dose": replace(USUAL, exposure_mas=50),
    "Smoother, a quarter less noise": replace(USUAL, blur_pixels=0.6, noise_hu_at_100_mas=12),
    "Smoother, the same noise": replace(USUAL, blur_pixels=0.6),
}
POOL, CHANGED_POOL = 300, 60
EXTRACTOR = Native()


def measured(scan: Scan, roi: Roi) -> dict[str, object]:
    noise = NoiseColumns(scan)
    sizes = {"roi_voxels": roi.voxel_count, "acq_pixel_spacing_mm": scan.grid.spacing[1]}
    return {**sizes, **noise.at(roi), **noise.body_at(roi), **EXTRACTOR.extract(scan, roi)}


def simulated(scanner, rng: np.random.Generator) -> dict[str, object]:
    size = rng.uniform(-1, 1)
    side = 2 * round(52 + 13 * size)
    shape = (6, side, side)
    lesion = Lesion((np.array(shape) - 1) / 2, np.array([2.4, *[rng.uniform(5, 14)] * 2]))
    noise = scanner.noise_hu_at_100_mas * np.exp(0.76 * size + rng.normal(0, 0.08))
    voxels = replace(scanner, noise_hu_at_100_mas=noise).image(
        tissue(shape, lesion, rng.integers(2), rng), rng
    )
    return measured(Scan.from_array(voxels, (2.5, 0.8, 0.8), "CT"), Roi.from_mask("GTV", lesion.mask(shape)))


def readings_of(rows: list[dict[str, object]]) -> Readings:
    table = pd.DataFrame(rows)
    return Readings.of(table, list(table.filter(like="original_")))


def simulation(runs: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    rows = [simulated(USUAL, rng) for _ in range(POOL)]
    rows += [simulated(scanner, rng) for scanner in CHANGED.values() for _ in range(CHANGED_POOL)]
    pool, lines = readings_of(rows), []
    for number, name in enumerate(CHANGED):
        for before in (12, 50):
            starts = []
            for _ in range(runs):
                later = POOL + number * CHANGED_POOL + rng.integers(CHANGED_POOL, size=10)
                scans = pool[np.concatenate([rng.integers(POOL, size=before), later])]
                starts += list(starts_of_changes(scans, before))[:1]
            lines.append(
                (name, before, f"{len(starts)} of {runs}", sum(abs(s - before) <= 1 for s in starts))
            )
    print_table(("Change", "Scans before", "Flagged within ten", "Dated within one scan"), lines)
    flagged = sum(any(starts_of_changes(pool[rng.integers(POOL, size=500)])) for _ in range(runs))
    print(f"Unchanged, 500 scans: flagged in {flagged} of {runs} runs")


def lung_slices() -> Readings:
    """The noise and the body's size in each slice of `lung1`, from the abdomen to the neck."""
    scan = read_scan(data_folder() / "lung1" / "image")
    noise, (depth, *plane) = NoiseColumns(scan), scan.grid.shape
    rois = [Roi.from_mask("disc", DISC, (index, plane[0] // 2, plane[1] // 2)) for index in range(depth)]
    return readings_of([{**noise.at(roi), **noise.body_at(roi)} for roi in rois])


def wider_spreads(runs: int, seed: int) -> None:
    """Watch the noise alone. A halved dose comes after 50 scans."""
    rng, slices, lines = np.random.default_rng(seed), lung_slices(), []

    def drawn(spread: np.ndarray) -> Readings:
        body = rng.uniform(240, 400, len(spread))
        return Readings.of(
            pd.DataFrame({"acq_body_diameter_mm": body, "acq_noise_hu": np.exp(0.0095 * body + spread)}), []
        )

    for name, draw in {
        "Normal, SD 25%": lambda count: drawn(rng.normal(0, 0.25, count)),
        "Student's t with 3 degrees of freedom, SD 17%": lambda count: drawn(0.1 * rng.standard_t(3, count)),
        "Slices of lung1": lambda count: slices[rng.integers(len(slices), size=count)],
    }.items():
        false_alarms, found = sum(any(starts_of_changes(draw(500))) for _ in range(runs)), 0
        for _ in range(runs):
            scans = draw(60)
            scans.noise[50:, 0] += np.log(2) / 2
            found += any(starts_of_changes(scans, 50))
        lines.append((name, f"{false_alarms} of {runs}", f"{found} of {runs}"))
    print_table(("Noise beyond the body's size", "Unchanged, 500 scans", "Half the dose, within ten"), lines)


def real_features(runs: int, seed: int) -> None:
    """Watch 93 features of real tumours, each cohort's patients in random orders."""
    rng = np.random.default_rng(seed)
    table = pd.read_csv(data_folder() / "tables" / "multi_site" / "lung_six_cohorts.csv.gz")
    features = rng.choice(table.filter(regex="_(firstorder|gl..?.?m)_").columns, 93, replace=False)
    table = table[["cohort", *features]].assign(roi_voxels=table["original_shape_Volume"])
    cohorts = [Readings.of(rows, features) for _, rows in table.groupby("cohort")]
    flagged = sum(
        any(starts_of_changes(one[rng.permutation(len(one))])) for one in islice(cycle(cohorts), runs)
    )
    print(f"Unchanged, six lung cohorts of 88 to 293 patients: flagged in {flagged} of {runs} runs")


def as_a_patient(path: Path, number: int, rng: np.random.Generator) -> list[Dataset]:
    """Make a slice the scan of a patient on day `number`, with a disc in soft tissue as its ROI."""
    image, scan, machine = dcmread(path), read_scan(path), path.parents[1].name
    series = dicom.Series(f"{machine}-{number}", scan.grid, USUAL, str(path), "")
    image.PatientID, image.StationName = series.patient_id, machine
    image.StudyDate = f"{date(2024, 1, 1) + timedelta(number):%Y%m%d}"
    image.StudyInstanceUID, image.SeriesInstanceUID = series.study_uid("study"), series.uid("series")
    image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = series.uid("image")
    centre = rng.choice(np.argwhere(scan.read()[0, 14:-110, 14:-15] > -200)) + 14
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    outline = centre + 13.5 * np.column_stack([np.sin(angles), np.cos(angles)])
    mask = dicom.structure_set(series, [image], {0: outline})
    mask.update({key: image[key].value for key in ("PatientName", "PatientBirthDate", "PatientSex")})
    return [image, mask]


def real_pairs(folder: Path) -> None:
    """Upload `dose_pairs` to a node, each series as a machine whose quarter doses follow its full ones."""
    rng, expected = np.random.default_rng(0), {}
    with (
        (folder / "log").open("w") as log,
        launch(write_config(folder, WRITABLE), log) as node,
        client_of(node.address.url, node.token) as client,
    ):
        for series in sorted((data_folder() / "dose_pairs").iterdir()):
            full, quarter = (sorted(series.glob(f"{dose}/*.dcm")) for dose in ("full", "quarter"))
            expected[series.name] = (len(full), date(2024, 1, 1) + timedelta(len(full)))
            for number, path in enumerate(full + quarter):
                stow(client, as_a_patient(path, number, rng)).raise_for_status()
        node.wait_until_idle()
        client.get("/")  # brings the flags up to date
        changes = status(node.config)["changes"]
    lines = []
    for name, (count, day) in expected.items():
        found = [f"{one['day']}: {one['what_changed']}" for one in changes if name in one["machine"]]
        lines.append((name, count, day, "; ".join(found) or "nothing"))
    print_table(("Pairs", "Slices at full dose", "First at a quarter", "Flagged"), lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        real_pairs(Path(scratch))
    for part in (simulation, wider_spreads, real_features):
        part(int(sys.argv[1]) if len(sys.argv) > 1 else 100, seed=0)
