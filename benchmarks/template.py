"""How closely `template` carries ROIs: on the real head phantom, and on simulated cylinders.

The head's ROIs are drawn on UB 1 mm, and carried to YA 1 mm and UB 5 mm. The cylinders have 2.5 or 5 mm
slices or less coverage. Seed 1 was used in the method's design, and seed 2 was not.

Run it as `python -m benchmarks.template [head|cylinders] [SEED]`.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from radharm import CaseError, Roi, Scan
from radharm.toolkit import open_image
from radharm_plugins.segmenters.registration import Reference, register
from tests.segmenters import phantoms


def moved_copy(scan, at):
    """The scan after a turn about its centre and a shift, on its own grid; and that motion."""
    grid = scan.grid
    centre = grid.to_patient((np.array(grid.shape) - 1) / 2)
    probes = grid.to_patient(np.vstack([np.zeros(3), np.eye(3)]))
    mapped = grid.to_index(at[0].inv().apply(probes - centre - at[1]) + centre)
    voxels = ndimage.affine_transform(scan.read(), (mapped[1:] - mapped[0]).T, mapped[0], order=1, cval=-1024)
    return Scan(grid, voxels.__getitem__, "CT"), lambda points: at[0].apply(points - centre) + centre + at[1]


def report(label, reference, scan, truth):
    """Print the largest error at any point of the ROIs, or why the scan was refused."""
    start = time.process_time()
    try:
        fit = register(reference, scan).fit
        error = np.linalg.norm(fit.motion(reference.roi_points) - truth(reference.roi_points), axis=1).max()
        outcome = f"{error:.2f} mm, correlation {fit.correlation:.3f}"
    except CaseError as refusal:
        outcome = f"refused: {refusal}"
    print(f"{label:34} {time.process_time() - start:4.1f} CPU s  {outcome}", flush=True)


def head(generator):
    data = Path(os.environ["RADHARM_DATA"])
    scans = {
        name: open_image(data / "kernel_pairs/phantom" / name)[0] for name in ("ub_1mm", "ya_1mm", "ub_5mm")
    }
    corners = [(30, 280, 240), (55, 185, 290), (55, 305, 285)]
    rois = [Roi.from_mask(str(corner), np.ones((10, 20, 20)), corner) for corner in corners]
    reference = Reference(scans["ub_1mm"], rois)
    for name in ("ya_1mm", "ub_5mm"):
        report(name, reference, scans[name], lambda points: points)
    for name in ("ub_1mm", "ya_1mm", "ub_5mm", "ub_5mm"):
        turn, shift = generator.normal(size=(2, 3))
        at = phantoms.pose(10 * turn / np.linalg.norm(turn), 20 * shift / np.linalg.norm(shift))
        report(f"{name}, 20 mm and 10 degrees", reference, *moved_copy(scans[name], at))
    report("a patient", reference, open_image(data / "lung1/image")[0], lambda points: points)


def cylinders(generator):
    grids = {"2.5 mm": phantoms.GRID, "5 mm": phantoms.centred_grid(8, 5), "short": phantoms.centred_grid(10)}
    for name in ("MATERIALS", "FAINT", "ALIKE"):
        inserts = getattr(phantoms, name)
        reference = Reference(phantoms.cylinder(inserts), phantoms.rois_of(phantoms.drawing()))
        for label, grid in [*grids.items()] * 2:
            degrees = generator.uniform(-1, 1, 3) * [4, 4, 180]
            at = phantoms.pose(degrees, generator.uniform(-8, 8, 3))
            scan = phantoms.cylinder(inserts, at, grid, noise=15, seed=generator.integers(1000))
            label = f"{name.lower()}, {label}, {degrees[2]:.0f} degrees"
            report(label, reference, scan, lambda points, at=at: at[0].apply(points) + at[1])


if __name__ == "__main__":
    for part in (head, cylinders):
        if sys.argv[1:2] in ([], [part.__name__]):
            part(np.random.default_rng(int(sys.argv[2]) if sys.argv[2:] else 1))
