"""What the image correctors for MR share, and how they tell the body from the air."""

from dataclasses import field
from typing import Any

import numpy as np
import scipy

from radharm import CaseError, ImageCorrector, Rows, Scan
from radharm.toolkit import find_modality

#: Tissue has at least this share of the body's bright level. Otsu's threshold or the mean would lie
#: between muscle and fat in a scan with little air.
_DARKEST_TISSUE = 0.1
_BRIGHT_PERCENTILE = 95
#: Noise in a magnitude image has an SD of about half its mean, and tissue has far less.
_LEAST_NOISE_VARIATION = 1 / 3
_BRIGHTEST_NOISE = 0.25
_LEAST_AIR_SHARE = 0.05
_LEAST_SHIFT = 0.005
#: In a scanner's own intensities, some voxel is darker than this share of the bright ones.
_SURE_SHIFT = 1 / 3
_VOXEL_OVER_NOISE, _SURROUNDINGS_OVER_NOISE = 2.2, 1.6

_OUTDATED = "this {} model does not tell the body from the background, so values can be wrong: fit it again"


class MrCorrector(ImageCorrector):
    """An image corrector that rescales intensities, and so refuses modalities whose values have a unit."""

    learns_from_unmasked_scans = False

    state_version = 2
    #: False in a model of state version 1. It keeps its own foreground, on which its later steps were fitted.
    finds_body_: bool = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {**state, "finds_body_": False}

    def prepare_fit(self, rows: Rows) -> None:
        self.finds_body_ = True

    def findings(self) -> list[str]:
        return [] if self.finds_body_ else [_OUTDATED.format(self.name)]

    def check_rows(self, rows: Rows) -> None:
        if not self.finds_body_:
            rows.mark(np.arange(len(rows)), _OUTDATED.format(self.name))
        if "modality" not in rows:
            return
        for position, name in enumerate(rows.labels("modality")):
            modality = find_modality(name)
            if modality and modality.name != "MR":
                rows.refuse(np.array([position]), f"{self.name} is for MR, and this is {modality.name}")


def finite_voxels(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Read the whole scan, with 0 for padding, and the padding's mask. Raises CaseError for a NaN."""
    voxels = scan.read()
    if not np.isfinite(voxels).all():
        raise CaseError("the scan has voxels that are not finite numbers")
    padding = scan.padding(voxels=voxels)
    return np.where(padding, 0, voxels), padding


def body_mask(voxels: np.ndarray, padding: np.ndarray | None = None) -> np.ndarray:
    """Find the voxels that, like their surroundings, are brighter than air. Those up to zero never count."""
    body, noise = _body_and_noise(voxels)
    # The zeros that stand for padding would hide a shift.
    measured = voxels if padding is None or padding.all() else voxels[~padding]
    lowest = measured.min()
    if not noise and lowest > _LEAST_SHIFT * voxels.max() > 0:
        # A shifted scan's air shows once its lowest value is zero again.
        shifted, noise = _body_and_noise(voxels - lowest)
        has_air = noise or np.mean(measured == lowest) > _LEAST_AIR_SHARE
        if shifted.any() and (has_air or lowest > _SURE_SHIFT * np.percentile(measured, _BRIGHT_PERCENTILE)):
            return shifted
    return body


def _body_and_noise(voxels: np.ndarray) -> tuple[np.ndarray, float]:
    """The body, and the level of the air's noise or 0."""
    positive = voxels > 0
    if not positive.any():
        return positive, 0.0
    values = np.where(positive, voxels, 0).astype(np.float32)
    neighbours = _local_sum(positive.astype(np.uint8)).clip(1)
    local_mean = _local_sum(values) / neighbours
    bright = _bright_level(values[positive])

    local_variance = _local_sum(values**2) / neighbours - local_mean**2
    noisy = positive & (local_variance > (_LEAST_NOISE_VARIATION * local_mean) ** 2)
    noisy &= local_mean < _BRIGHTEST_NOISE * bright
    # An edge varies as much as noise does, but it is thin.
    air = noisy & (_local_sum(noisy.astype(np.uint8)) == neighbours)
    noise = _noise_level(local_mean[air], local_mean[positive])

    darkest = _DARKEST_TISSUE * bright
    is_bright = values > max(darkest, _VOXEL_OVER_NOISE * noise)
    return is_bright & (local_mean > max(darkest, _SURROUNDINGS_OVER_NOISE * noise)), noise


def is_centred(voxels: np.ndarray) -> bool:
    """Tell whether many different negative values reach as far from zero as tissue does. Padding has one."""
    negative = voxels[voxels < 0]
    return bool(negative.size and np.ptp(negative) > 0 and -negative.sum() > voxels[voxels > 0].sum() / 2)


def _noise_level(in_air: np.ndarray, everywhere: np.ndarray) -> float:
    """Find the air's level from local means. It is 0 if they form no peak, as in mottled tissue."""
    if in_air.size < _LEAST_AIR_SHARE * everywhere.size:
        return 0.0
    level = float(np.median(in_air))
    peak, _, beyond = np.histogram(everywhere, level * np.array([0.8, 1.2, 1.6, 2.0]))[0]
    return level if beyond < peak / 4 else 0.0


def _bright_level(values: np.ndarray) -> float:
    """Find the tissue's bright percentile. It decides what is tissue, so repeat until the two agree."""
    values = np.sort(values)
    root_mean_square = np.sqrt(np.mean(np.square(values, dtype=np.float64)))
    first, tried = min(int(np.searchsorted(values, root_mean_square)), len(values) - 1), set()
    while first not in tried:
        tried.add(first)
        bright = values[first + (len(values) - first) * _BRIGHT_PERCENTILE // 100]
        first = int(np.searchsorted(values, _DARKEST_TISSUE * bright))
    return float(bright)


def _local_sum(values: np.ndarray) -> np.ndarray:
    """Sum each voxel and its 26 neighbours."""
    for axis in range(3):
        values = scipy.ndimage.correlate1d(values, np.ones(3), axis, mode="constant")
    return values
