"""How soon a node flags a changed scanner, and how often an unchanged one: `node_changes [RUNS]`.

A pool of small scans is simulated and extracted once, and each run draws from it with replacement. Bodies
and lesions vary in size independently. The noise follows the body as it does from 24 to 40 cm of water at a
fixed exposure, and varies by another 8% between patients.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.support import print_table
from radharm import Roi, Scan
from radharm.recipe.noise import NoiseColumns
from radharm.simulation import SCANNERS
from radharm.simulation.anatomy import Lesion, tissue
from radharm_daemon.monitor.shifts import Readings, starts_of_changes, what_changed
from radharm_plugins.extractors.native import Native
from tests.correctors.dose_pairs import DISC
from tests.correctors.kernel_pairs import read_scan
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


def real_pairs() -> None:
    """Each slice stands for a scan, with a disc in soft tissue as its ROI. The doses get other discs."""
    rng, lines = np.random.default_rng(0), []
    for folder in sorted((data_folder() / "dose_pairs").iterdir()):
        rows = []
        for path in [*sorted(folder.glob("full/*.dcm")), *sorted(folder.glob("quarter/*.dcm"))]:
            scan = read_scan(path)
            corner = rng.choice(np.argwhere(scan.read()[:, 14:-110, 14:-15] > -200))
            rows.append(measured(scan, Roi.from_mask("disc", DISC, tuple(corner.tolist()))))
        scans = readings_of(rows)
        found = [f"from {start + 1}: {what_changed(scans, start)}" for start in starts_of_changes(scans)]
        lines.append((folder.name, len(list(folder.glob("full/*.dcm"))), "; ".join(found) or "nothing"))
    print_table(("Pairs", "Slices at full dose", "Flagged"), lines)


if __name__ == "__main__":
    real_pairs()
    simulation(int(sys.argv[1]) if len(sys.argv) > 1 else 100, seed=0)
