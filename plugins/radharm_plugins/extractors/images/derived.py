"""pyradiomics' image types."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from radharm import Roi, Scan
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.images.intensities import CURVES, largest_magnitude
from radharm_plugins.extractors.parameters import Settings

logger = logging.getLogger(__name__)


def derived_values(
    image_type: str, scan: Scan, roi: Roi, settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    """Each image of a type: the prefix of its features' names, and its values in the ROI.

    Filters are imported when used, since loading their kernels takes time.
    """
    if image_type == "Original":
        yield "original", scan.read(roi.box)[roi.mask]
    elif image_type == "Wavelet":
        from radharm_plugins.extractors.images.wavelet import wavelet_images

        for name, band in wavelet_images(scan, roi.box, settings):
            yield name, band[roi.mask]
    elif image_type == "LoG":
        from radharm_plugins.extractors.images.laplacian import laplacian

        for sigma in settings.sigma:
            sizes = zip(scan.grid.shape, scan.grid.spacing, strict=True)
            if any(size < max(4, math.ceil(sigma / spacing) + 1) for size, spacing in sizes):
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


def _gradient(scan: Scan, roi: Roi, use_spacing: bool) -> np.ndarray:
    """The magnitude of central differences, with the scan's outer voxels repeated."""
    outer = views.grown(roi.box, (1, 1, 1), scan.grid.shape)
    missing = [(1 - a.start + b.start, 1 - b.stop + a.stop) for a, b in zip(roi.box, outer, strict=True)]
    voxels = np.pad(scan.read(outer), missing, mode="edge")
    squares = np.zeros(roi.voxel_count)
    for axis in (2, 1, 0):
        behind, ahead = (
            voxels[tuple(side if other == axis else slice(1, -1) for other in range(3))][roi.mask].astype(
                float
            )
            for side in (slice(None, -2), slice(2, None))
        )
        weight = 0.5 / scan.grid.spacing[axis] if use_spacing else 0.5
        squares += np.square(weight * ahead - weight * behind)
    return np.sqrt(squares).astype(np.float32)
