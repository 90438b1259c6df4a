"""Intensity transforms that need statistics of the whole scan. Those are computed once for all its ROIs."""

import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from radharm import CaseError, Scan
from radharm.toolkit import Box
from radharm_plugins.extractors.images.views import once_per_scan

_SLAB_VOXELS = 2**18

# `top` is the largest absolute value in the scan. Each curve is scaled so that it maps `top` to itself.
CURVES: dict[str, Callable[[np.ndarray, np.float64], np.ndarray]] = {
    "Square": lambda x, top: np.square(x * (1 / np.sqrt(top))),
    "SquareRoot": lambda x, top: np.sign(x) * np.sqrt(np.abs(x) * top),
    "Logarithm": lambda x, top: np.sign(x) * np.log(np.abs(x) + 1) * (top / np.log(top + 1)),
    "Exponential": lambda x, top: np.exp(x * (np.log(top) / top)),
}


def _slabs(scan: Scan) -> Iterator[np.ndarray]:
    """Read the whole scan, a few slices at a time."""
    slices, rows, columns = scan.grid.shape
    thickness = max(1, _SLAB_VOXELS // (rows * columns))
    for start in range(0, slices, thickness):
        yield scan.read((slice(start, start + thickness), slice(None), slice(None)))


@once_per_scan
def largest_magnitude(scan: Scan) -> np.float64:
    """Return the largest absolute value in the scan."""
    top = np.abs(np.array([(slab.min(), slab.max()) for slab in _slabs(scan)], dtype=float)).max()
    if not 0 < top < math.inf:
        reason = "all are 0" if top == 0 else "some are NaN or infinite"
        raise CaseError(f"this image type is scaled by the largest of all voxels, and {reason}")
    return top


def _mean_and_deviation(scan: Scan) -> tuple[float, float]:
    """Return the mean and the sample standard deviation of all the scan's voxels."""
    sums, sums_of_squares = [], []
    for slab in _slabs(scan):
        values = slab.astype(float).ravel()
        sums.append(values.sum())
        sums_of_squares.append(np.square(values, out=values).sum())
    if not np.isfinite(sums_of_squares).all():
        raise CaseError("the image cannot be normalised: some of its voxels are NaN or infinite")
    count = math.prod(scan.grid.shape)
    total, total_of_squares = math.fsum(sums), math.fsum(sums_of_squares)
    squared_deviations = total_of_squares - total * total / count
    if squared_deviations <= 1e-14 * total_of_squares:
        raise CaseError("the image cannot be normalised: all its voxels have one value")
    return total / count, math.sqrt(squared_deviations / (count - 1))


@once_per_scan
def normalised(scan: Scan, scale: float, limit: float | None) -> Scan:
    """Convert the scan to z-scores over all its voxels, clip them at `limit` and multiply them by `scale`.

    The result holds only a weak reference to `scan`, so the caller must keep `scan` while reading it.
    """
    mean, deviation = _mean_and_deviation(scan)
    original = weakref.proxy(scan)

    def source(box: Box) -> np.ndarray:
        scores = np.subtract(original.source(box), mean, dtype=float)
        scores *= 1 / deviation
        if limit:
            scores.clip(-limit, limit, out=scores)
        scores *= scale
        return scores

    return replace(scan, source=source)
