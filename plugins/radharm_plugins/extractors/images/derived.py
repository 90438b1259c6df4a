"""pyradiomics' image types and normalisation. Statistics of the whole scan are computed once for it."""

import logging
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from radharm import CaseError, Roi, Scan
from radharm.toolkit import Box
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.settings import Settings

logger = logging.getLogger(__name__)

_SLAB_VOXELS = 2**18

# `top` is the largest absolute value in the scan. Each curve is scaled so that it maps `top` to itself.
CURVES: dict[str, Callable[[np.ndarray, np.float64], np.ndarray]] = {
    "Square": lambda x, top: np.square(x * (1 / np.sqrt(top))),
    "SquareRoot": lambda x, top: np.sign(x) * np.sqrt(np.abs(x) * top),
    "Logarithm": lambda x, top: np.sign(x) * np.log(np.abs(x) + 1) * (top / np.log(top + 1)),
    "Exponential": lambda x, top: np.exp(x * (np.log(top) / top)),
}


def derived_values(
    image_type: str, scan: Scan, roi: Roi, settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    """Compute the images of one image type, such as the eight bands of `Wavelet`.

    Filters are imported only when they are used, because loading their kernels takes time.

    Yields:
        Each image's prefix for feature names, and its values in the ROI.
    """
    if image_type == "Original":
        yield "original", scan.read(roi.box)[roi.mask]
    elif image_type == "Wavelet":
        from radharm_plugins.extractors.images.wavelet import wavelet_images

        yield from wavelet_images(scan, roi, settings)
    elif image_type == "LoG":
        from radharm_plugins.extractors.images.laplacian import laplacian

        for sigma in settings.sigma:
            if _too_small_for_log(scan, sigma):
                logger.warning(
                    "No LoG features for sigma %s: an image is only %s voxels.", sigma, scan.grid.shape
                )
            else:
                yield f"log-sigma-{sigma}-mm-3D".replace(".", "-"), laplacian(scan, roi, sigma)
    elif image_type == "Gradient":
        yield "gradient", _gradient(scan, roi, settings.gradientUseSpacing)
    else:
        values = scan.read(roi.box)[roi.mask].astype(float)
        yield image_type.lower(), CURVES[image_type](values, largest_magnitude(scan))


def _too_small_for_log(scan: Scan, sigma: float) -> bool:
    """Tell whether pyradiomics would skip this sigma, because the scan has too few voxels along an axis."""
    for size, spacing in zip(scan.grid.shape, scan.grid.spacing, strict=True):
        if size < max(4, math.ceil(sigma / spacing) + 1):
            return True
    return False


def _gradient(scan: Scan, roi: Roi, use_spacing: bool) -> np.ndarray:
    """Compute the gradient magnitude in the ROI by central differences, repeating the scan's border."""
    outer = views.grown(roi.box, (1, 1, 1), scan.grid.shape)
    # Pad only the sides on which the ROI touches the scan's border.
    padding = []
    for inner, grown in zip(roi.box, outer, strict=True):
        padding.append((1 - (inner.start - grown.start), 1 - (grown.stop - inner.stop)))
    voxels = np.pad(scan.read(outer), padding, mode="edge")

    def shifted_values(axis: int, shift: slice) -> np.ndarray:
        box = [slice(1, -1)] * 3
        box[axis] = shift
        return voxels[tuple(box)][roi.mask].astype(float)

    sum_of_squares = np.zeros(roi.voxel_count)
    for axis in (2, 1, 0):
        behind = shifted_values(axis, slice(None, -2))
        ahead = shifted_values(axis, slice(2, None))
        weight = 0.5 / scan.grid.spacing[axis] if use_spacing else 0.5
        sum_of_squares += np.square(weight * ahead - weight * behind)
    return np.sqrt(sum_of_squares).astype(np.float32)


def _slabs(scan: Scan) -> Iterator[np.ndarray]:
    """Read the whole scan, a few slices at a time."""
    slices, rows, columns = scan.grid.shape
    thickness = max(1, _SLAB_VOXELS // (rows * columns))
    for start in range(0, slices, thickness):
        yield scan.read((slice(start, start + thickness), slice(None), slice(None)))


@views.once_per_scan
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


@views.once_per_scan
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
