"""Noticing a bin width that is too wide for an image, which makes every texture 0 or 1."""

import math

import numpy as np

from radharm import CaseError, Roi, Scan
from radharm_plugins.extractors.images.intensities import normalised
from radharm_plugins.extractors.parameters import Parameters

_SUV_BINS = 4
# Only CT has values down here, in air and lung.
_AIR_HU = -500


def check_binning(scan: Scan, roi: Roi, parameters: Parameters, guessed: bool) -> list[str]:
    """A note if the bin width leaves the ROI no texture.

    Args:
        scan: The image.
        roi: The region in it.
        parameters: The extraction's parameters.
        guessed: Whether they are CT's only because neither the modality nor any parameters were given.

    Returns:
        The note, or none.

    Raises:
        CaseError: The bin width was guessed, and nothing shows that the image is a CT.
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
    like_suv = guessed and -1 < low < width / 2 and bins <= _SUV_BINS
    narrow = high - low < width or like_suv
    if bins > 1 and not (narrow and np.any(values % 1)):
        return []
    levels = "one grey level" if bins == 1 else f"only {bins} grey levels"
    finding = f"the ROI's values from {low:.3g} to {high:.3g} give {levels} at a bin width of {width:g}"
    if guessed and not np.any(scan.read() < _AIR_HU):
        raise CaseError(
            f"{finding}, which is the default for CT, and the image's modality is not known. Set `modality` "
            "to CT or MR in the config or manifest, or give `params` with a binWidth or binCount that suits "
            "the image"
        )
    return [f"{finding}, so its textures say little"]
