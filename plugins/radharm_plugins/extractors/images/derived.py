"""pyradiomics' image types."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from radharm import Roi, Scan
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.images.intensities import CURVES, largest_magnitude
from radharm_plugins.extractors.settings import Settings

logger = logging.getLogger(__name__)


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
