"""Detect a bin width that is too wide for an image, which makes every texture feature 0 or 1."""

import math

import numpy as np

from radharm import CaseError, Roi, Scan
from radharm_plugins.extractors.images.derived import normalised
from radharm_plugins.extractors.parameters import Parameters

# An image of standardized uptake values (SUV) starts near 0 and fills at most this many of CT's bins.
_MAX_SUV_BINS = 4
# Only CT has values below this, in air and lung.
_AIR_HU = -500


def check_binning(scan: Scan, roi: Roi, parameters: Parameters, assumed_ct: bool) -> list[str]:
    """Give a note if the bin width leaves the ROI too few grey levels for texture features.

    It is a CaseError instead if CT's defaults were only assumed, and the image does not look like a CT.
    """
    settings = parameters.image_types.get("Original")
    if settings is None or settings.binCount or parameters.features.keys() <= {"shape", "shape2D"}:
        return []
    if settings.normalize:
        scan = normalised(scan, settings.normalizeScale, settings.removeOutliers)
    values, width = scan.read(roi.box)[roi.mask], settings.binWidth
    low, high = float(values.min()), float(values.max())
    if not (math.isfinite(high - low) and low < high):
        return []
    bins = math.floor(high / width) - math.floor(low / width) + 1
    like_suv = assumed_ct and -1 < low < width / 2 and bins <= _MAX_SUV_BINS
    narrow = high - low < width or like_suv
    # A narrow range of fractional values suggests units, such as ADC or SUV, that need finer bins.
    too_few_levels = bins <= 1 or (narrow and np.any(values % 1))
    if not too_few_levels:
        return []
    levels = "one grey level" if bins == 1 else f"only {bins} grey levels"
    finding = f"the ROI's values from {low:.3g} to {high:.3g} give {levels} at a bin width of {width:g}"
    if assumed_ct and not np.any(scan.read() < _AIR_HU):
        raise CaseError(
            f"{finding}, which is the default for CT, and the image's modality is not known. Give `params` "
            "with a binWidth or binCount that suits the image. If it is an ordinary CT or MR image, or PET "
            "in SUV, you can instead set `modality` in the config or manifest"
        )
    return [f"{finding}, so its textures say little"]
