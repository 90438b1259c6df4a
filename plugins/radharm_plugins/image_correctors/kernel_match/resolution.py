"""Measure a PET scan's resolution at its edges, and blur it to a coarser one."""

import numpy as np
import scipy

from radharm import Scan
from radharm_plugins.image_correctors.kernel_match.transfer import Curve, Transfer
from radharm_plugins.image_correctors.values import read_slices

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))

_SLICE_RADIUS = 40
_FINDING_SIGMA_MM = 4.0
_MOST_EDGES = 4000
_LEAST_EDGES = 30
_STEP_MM = 0.5
_OFFSETS_MM = np.arange(-20, 20.1, _STEP_MM)


def gaussian_transfer(fwhm_mm: float) -> Transfer:
    """A Gaussian filter in three dimensions."""
    sigma = fwhm_mm / FWHM_PER_SIGMA
    frequencies = np.linspace(0, 1 / sigma, 400)
    curve = Curve(frequencies, np.exp(-2 * (np.pi * sigma * frequencies) ** 2))
    return Transfer(curve, curve, max(4 * sigma, 12.0))


def edge_resolution(scan: Scan) -> float | None:
    """The FWHM in mm of the mean gradient across the scan's steps, or None if it has no clear step."""
    middle = (scan.grid.shape[0] - 1) // 2
    voxels = np.nan_to_num(read_slices(scan, middle, min(middle, _SLICE_RADIUS)))
    spacing = np.array(scan.grid.spacing)
    smooth = scipy.ndimage.gaussian_filter(voxels, _FINDING_SIGMA_MM / spacing, mode="nearest")
    gradient = np.stack(
        [scipy.ndimage.correlate1d(smooth, [-1, 0, 1], axis, mode="nearest") for axis in range(3)]
    )
    gradient /= spacing[:, None, None, None]
    strength = np.linalg.norm(gradient, axis=0)
    # The outline of the body or phantom sets the scale, which a few hot spots must not.
    body = smooth > smooth.mean()
    if not body.any():
        return None
    points = np.argwhere(strength > 0.5 * np.quantile(strength[body], 0.9))
    points = points[:: len(points) // _MOST_EDGES + 1]
    z, y, x = points.T
    directions = gradient[:, z, y, x] / strength[z, y, x] / spacing[:, None]

    def profiles(image: np.ndarray, centres: np.ndarray, order: int) -> np.ndarray:
        places = points.T[..., None] + directions[..., None] * (centres[:, None] + _OFFSETS_MM)
        return scipy.ndimage.map_coordinates(image, places, order=order, mode="nearest")

    # Each profile is centred in the smoothed image, where noise cannot sharpen the mean.
    rises = np.maximum(np.gradient(profiles(smooth, np.zeros(len(points)), 1), axis=1), 0)
    rises = np.maximum(rises - rises.max(axis=1, keepdims=True) / 2, 1e-30)
    centres = rises @ _OFFSETS_MM / rises.sum(axis=1)
    steps = profiles(voxels, centres, 3)
    heights = steps[:, -15:].mean(axis=1) - steps[:, :15].mean(axis=1)
    # A small hot spot is no step: behind it the values fall again.
    is_step = (heights > 0.5 * np.ptp(steps, axis=1)) & (np.abs(centres) < _FINDING_SIGMA_MM)
    if np.count_nonzero(is_step) < _LEAST_EDGES:
        return None
    slope = np.gradient((steps[is_step] / heights[is_step, None]).mean(axis=0))
    fine_offsets = np.linspace(_OFFSETS_MM[0], _OFFSETS_MM[-1], 4001)
    above_half = fine_offsets[np.interp(fine_offsets, _OFFSETS_MM, slope) > slope.max() / 2]
    return float(np.ptp(above_half))
