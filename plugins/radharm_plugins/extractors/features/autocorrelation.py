"""Moran's I and Geary's C, exactly. Their sums over all pairs of voxels are convolutions."""

import numpy as np
from scipy import fft

from radharm import Roi


def moran_and_geary(voxels: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...]) -> tuple[float, float]:
    """Compute both measures with IBSI's weights, the inverse distances. A uniform ROI gives 1, as in MIRP."""
    roi = Roi.from_mask("", mask)
    values = voxels[roi.box][roi.mask].astype(float)
    if values.min() == values.max():
        return 1.0, 1.0
    deviations = values - values.mean()
    # At twice the ROI's size, a circular convolution does not wrap around.
    shape = [fft.next_fast_len(2 * size - 1, real=True) for size in roi.mask.shape]
    z, y, x = np.ix_(*(fft.fftfreq(size) * size * step for size, step in zip(shape, spacing, strict=True)))
    distances = np.sqrt(z**2 + y**2 + x**2)
    distances[0, 0, 0] = np.inf
    spectrum = fft.rfftn(1 / distances)

    def weighted_sums(of_voxels: np.ndarray | float) -> np.ndarray:
        box = np.zeros(roi.mask.shape)
        box[roi.mask] = of_voxels
        return fft.irfftn(fft.rfftn(box, shape) * spectrum, shape)[tuple(map(slice, box.shape))][roi.mask]

    weights = weighted_sums(1.0)
    products = deviations @ weighted_sums(deviations)
    scale = weights.sum() * (deviations @ deviations)
    moran = values.size * products / scale
    geary = (values.size - 1) * (deviations**2 @ weights - products) / scale
    return float(moran), float(geary)
