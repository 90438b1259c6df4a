"""Putting a whole scan and its ROIs on a grid of cubic voxels."""

from dataclasses import replace

import numpy as np
import scipy

from radharm.data.scan import Grid, Roi, Scan
from radharm.errors import CaseError

_MOST_VOXELS = 2**30


def cubic_grid(grid: Grid, spacing: float) -> Grid:
    """Give the grid of cubic voxels that has the same centre, extent and axes."""
    extent = np.multiply(grid.shape, grid.spacing)
    shape = np.maximum(np.rint(extent / spacing), 1)
    if shape.prod() > _MOST_VOXELS:
        raise CaseError(
            f"at {spacing:g} mm the image would have {shape.prod():.2g} voxels, which is too many"
        )
    origin = grid.to_patient((np.array(grid.shape) - 1) / 2) - (shape - 1) / 2 * spacing @ grid.axes
    slices, rows, columns = map(int, shape)
    return replace(grid, shape=(slices, rows, columns), spacing=(spacing,) * 3, origin=tuple(origin))


def resampled_voxels(scan: Scan, grid: Grid) -> np.ndarray:
    """Interpolate by cubic splines. Padding keeps its value, and does not spread into the image."""
    voxels = scan.read()
    padding = scan.padding(voxels=voxels)
    positions = _positions(scan.grid, grid)
    values = np.where(padding, 0 if padding.all() else voxels[~padding].min(), voxels).astype(np.float32)
    for axis, along in enumerate(positions):
        values = _along(values, _weights(scan.grid.shape[axis], along, degree=3), axis)
    if padding.any():
        nearest = np.ix_(*(np.rint(along).astype(int) for along in positions))
        np.copyto(values, voxels[nearest], where=padding[nearest])
    return values


def resampled_roi(roi: Roi, before: Grid, grid: Grid) -> Roi:
    """Interpolate a mask linearly, and keep the voxels that it fills at least half."""
    share, corner = roi.mask.astype(np.float32), []
    for axis, along in enumerate(_positions(before, grid)):
        weights = _weights(before.shape[axis], along, degree=1)[:, roi.box[axis]]
        reached = np.flatnonzero(weights.any(axis=1))
        corner.append(int(reached[0]) if len(reached) else 0)
        share = _along(share, weights[reached], axis)
    return Roi.from_mask(roi.name, share >= 0.5, (corner[0], corner[1], corner[2]))


def _positions(before: Grid, grid: Grid) -> list[np.ndarray]:
    """For each axis, the index in `before` of each voxel of `grid`."""
    first, steps = before.to_index(np.array(grid.origin)), np.divide(grid.spacing, before.spacing)
    return [
        (first[axis] + steps[axis] * np.arange(grid.shape[axis])).clip(0, before.shape[axis] - 1)
        for axis in range(3)
    ]


def _weights(count: int, positions: np.ndarray, degree: int) -> np.ndarray:
    """The matrix that takes `count` samples to their spline's values at `positions`."""
    if count == 1:
        return np.ones((len(positions), 1), dtype=np.float32)
    spline = scipy.interpolate.make_interp_spline(np.arange(count), np.eye(count), k=min(degree, count - 1))
    weights = spline(positions)
    # Far weights would be subnormal numbers, which are slow to multiply.
    return np.where(np.abs(weights) < 1e-9, 0, weights).astype(np.float32)


def _along(values: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(np.tensordot(weights, values, axes=(1, axis)), 0, axis)
