"""Simulated cylinder phantoms, computed at any pose so that the inserts' true places are known."""

import numpy as np
from scipy.spatial.transform import Rotation

from radharm import Roi, Scan
from radharm.simulation.dicom import Series, ct_images
from radharm.simulation.scanner import Scanner
from radharm.toolkit import Grid, write_image

MATERIALS = (-90, -40, 30, 120, 350, 900)
FAINT = (40, 40, 40, 40, 40, 65)
ALIKE = (120,) * 6


def centred_grid(slices=16, thickness=2.5, pixels=64):
    spacing = np.array([thickness, 128 / pixels, 128 / pixels])
    origin = -(np.array([slices, pixels, pixels]) - 1) / 2 * spacing
    return Grid((slices, pixels, pixels), tuple(spacing.tolist()), tuple(origin[::-1].tolist()))


GRID = centred_grid()


def points_of(grid):
    return grid.to_patient(np.indices(grid.shape).reshape(3, -1).T)


def pose(degrees=(0, 0, 0), shift=(0, 0, 0)):
    return Rotation.from_euler("xyz", degrees, degrees=True), np.array(shift, dtype=float)


STILL = pose()


def insert_centres(at=STILL):
    angles = np.radians(np.arange(6) * 60)
    return at[0].apply(np.column_stack([28 * np.cos(angles), 28 * np.sin(angles), np.zeros(6)])) + at[1]


def cylinder(inserts=MATERIALS, at=STILL, grid=GRID, noise=8, seed=0, insert_length=20):
    """A long water cylinder with six inserts, above a couch that does not move with it."""
    voxels = np.zeros(np.prod(grid.shape))
    for depth in np.array([-1, 0, 1]) * grid.spacing[0] / 3:
        points = points_of(grid) + np.array([0, 0, depth])
        x, y, z = at[0].inv().apply(points - at[1]).T

        def inside(distance):
            return np.clip(0.5 - distance / grid.spacing[1], 0, 1)

        values = -1000 + 1000 * inside(np.hypot(x, y) - 45)
        for value, centre in zip(inserts, insert_centres(), strict=True):
            across = np.hypot(x - centre[0], y - centre[1]) - 8
            values += value * inside(np.maximum(across, np.abs(z) - insert_length / 2))
        values[(np.abs(points[:, 1] - 59) < 2) & (np.abs(points[:, 0]) < 50)] = 200
        voxels += values / 3
    voxels += np.random.default_rng(seed).normal(0, noise, len(voxels))
    return Scan(grid, np.rint(voxels).clip(-1024).astype(np.int16).reshape(grid.shape).__getitem__, "CT")


def drawing(grid=GRID):
    """A label map with a ball in each insert."""
    labels = np.zeros(np.prod(grid.shape), dtype=np.uint8)
    for label, centre in enumerate(insert_centres(), start=1):
        labels[np.linalg.norm(points_of(grid) - centre, axis=1) < 5.5] = label
    return labels.reshape(grid.shape)


def rois_of(labels):
    return [Roi.from_mask(f"label_{label}", labels == label) for label in range(1, labels.max() + 1)]


def centre_of(roi, grid):
    return grid.to_patient(np.argwhere(roi.mask).mean(axis=0) + [part.start for part in roi.box])


def phantom_series(number, exposure=200, inserts=MATERIALS, noise_at_100_mas=15):
    """One scan of the cylinder as DICOM, set up a little differently each time."""
    generator = np.random.default_rng(number)
    at = pose((0, 0, generator.uniform(-8, 8)), generator.uniform(-4, 4, 3))
    scanner = Scanner("Simulated", "SOFT", exposure, 0, noise_at_100_mas)
    scan = cylinder(inserts, at, noise=scanner.noise_hu, seed=number)
    return ct_images(Series("PHANTOM", GRID, scanner, f"week {number}", "CT"), scan.read())


def save(datasets, folder):
    folder.mkdir(parents=True)
    for number, dataset in enumerate(datasets):
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)


def template_step(folder, inserts=MATERIALS):
    """Write a template with its drawing, and give the config step that uses it."""
    write_image(cylinder(inserts).read(), GRID, folder / "template.nii.gz")
    write_image(drawing(), GRID, folder / "inserts.nrrd")
    return {"use": "template", "image": str(folder / "template.nii.gz"), "mask": str(folder / "inserts.nrrd")}
