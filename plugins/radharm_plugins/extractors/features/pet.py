"""SUVpeak, metabolic volume and total lesion glycolysis, on the scan's own voxels."""

import itertools
import math

import numpy as np

from radharm import Roi, Scan

# The radius of a sphere of 1 ml.
_PEAK_RADIUS_MM = (3 * 1000 / (4 * math.pi)) ** (1 / 3)


def pet_features(scan: Scan, roi: Roi, wanted: tuple[str, ...]) -> dict[str, float]:
    """Compute the wanted features of an ROI in an image of SUV, by column name."""
    volume_ml = roi.voxel_count * math.prod(scan.grid.spacing) / 1000
    features = {
        "MetabolicVolume": volume_ml,
        "TotalLesionGlycolysis": volume_ml * float(scan.read(roi.box)[roi.mask].mean(dtype=float)),
    }
    if "SUVpeak" in wanted:
        features["SUVpeak"] = _peak(scan, roi)
    return {f"original_pet_{name}": features[name] for name in wanted}


def _peak(scan: Scan, roi: Roi) -> float:
    """IBSI's global intensity peak: the highest mean in a sphere of 1 ml around a voxel of the ROI.

    The sphere may reach beyond the ROI. What lies beyond the image, or is padding, is left out of its mean.
    """
    spacing = np.array(scan.grid.spacing)
    reach = (_PEAK_RADIUS_MM / spacing).astype(int)
    values = _surroundings(scan, roi, reach)
    measured = np.isfinite(values)
    values[~measured] = 0
    total, count = np.zeros(roi.mask.shape), np.zeros(roi.mask.shape)
    for corner in itertools.product(*(range(2 * steps + 1) for steps in reach)):
        if math.hypot(*((corner - reach) * spacing)) <= _PEAK_RADIUS_MM:
            window = tuple(map(slice, corner, np.add(corner, roi.mask.shape)))
            total += values[window]
            count += measured[window]
    return float(np.max(total[roi.mask] / count[roi.mask]))


def _surroundings(scan: Scan, roi: Roi, reach: np.ndarray) -> np.ndarray:
    """Read the ROI's box with a margin of `reach` voxels, which is NaN beyond the image and in padding."""
    start = np.array([part.start for part in roi.box]) - reach
    stop = np.array([part.stop for part in roi.box]) + reach
    first, last = np.maximum(start, 0), np.minimum(stop, scan.grid.shape)
    z, y, x = map(slice, first, last)
    values = scan.read((z, y, x)).astype(float)
    values[scan.padding((z, y, x), values)] = np.nan
    return np.pad(values, np.column_stack([first - start, stop - last]), constant_values=np.nan)
