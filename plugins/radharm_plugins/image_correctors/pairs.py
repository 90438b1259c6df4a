"""Tell whether two scans are reconstructions of one acquisition."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import scipy

from radharm import Scan, Scans
from radharm.toolkit import same_grid
from radharm_plugins.image_correctors.values import (
    body_mask,
    in_hounsfield_units,
    read_slices,
    spread_evenly,
    with_air,
)

#: More pairs than this add time and no accuracy.
MOST_PAIRS = 6

_SLICES = 3
_TILE_PIXELS = 16
_LEAST_CORRELATION = 0.6
_LARGEST_SHIFT_PIXELS = 0.2
_TISSUE_HU = -500.0
_CONTRAST_HU = 20.0
_LARGEST_CHANGED_SHARE = 0.005


def learned_from(pairs: int) -> str:
    """Such as "learned from 2 pairs"."""
    return "learned from 1 pair" if pairs == 1 else f"learned from {pairs} pairs"


def of_one_patient(scans: Scans, first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, int]]:
    """Give the positions of each two scans of one patient, one from each of two masks over the scans."""
    patients, partners = scans.patients, defaultdict(list)
    for index in np.flatnonzero(second):
        partners[patients[index]].append(int(index))
    for index in np.flatnonzero(first):
        for partner in partners[patients[index]]:
            yield int(index), partner


def same_acquisition(first: Scan, second: Scan) -> bool:
    """Whether two scans have one grid and the same noise, with no motion or contrast agent between them."""
    if not same_grid(first.grid, second.grid):
        return False
    compared = False
    for index in spread_evenly(first.grid.shape[0], _SLICES):
        planes = with_air(np.concatenate([read_slices(scan, index) for scan in (first, second)]))
        body = body_mask(first, planes[0]) | body_mask(second, planes[1])
        if np.count_nonzero(body) < _TILE_PIXELS**2:
            continue
        pixel_mm = np.array(first.grid.spacing[1:])
        # Kernels differ little in detail of a few millimetres, so that is what is compared.
        is_ct = in_hounsfield_units(first, planes)
        sigma = np.maximum(1 / pixel_mm, 0.8 if is_ct else 1.6)
        fine = scipy.ndimage.gaussian_filter(planes, (0, *sigma))
        coarse = scipy.ndimage.gaussian_filter(planes, (0, *(3 * sigma)))
        if is_ct:
            # Lungs are left out, since clipping brightens them in a noisy reconstruction.
            tissue, tolerance = coarse.max(axis=0) > _TISSUE_HU, _CONTRAST_HU
        else:
            tissue, tolerance = body, 0.1 * np.abs(coarse[0][body]).mean()
        if not _share_detail(fine - coarse, body) or _shifted(fine, body):
            return False
        if _enhanced(coarse, tissue, tolerance, sigma):
            return False
        compared = True
    return compared


def _share_detail(detail: np.ndarray, body: np.ndarray) -> bool:
    """Whether the detail correlates nearly everywhere. In uniform tissue it is the noise."""
    first, second = detail
    products = np.stack([first * second, first**2, second**2])
    both, first_power, second_power = scipy.ndimage.uniform_filter(products, (1, _TILE_PIXELS, _TILE_PIXELS))
    textured = body & (np.minimum(first_power, second_power) > 1e-9 * first_power.max())
    if not textured.any():
        return False
    correlation = both[textured] / np.sqrt(first_power[textured] * second_power[textured])
    return bool(np.quantile(correlation, 0.1) > _LEAST_CORRELATION)


def _shifted(planes: np.ndarray, body: np.ndarray) -> bool:
    """Whether the difference follows the gradient, as after a shift. A symmetric filter's does not."""
    gradients = np.column_stack([gradient[body] for gradient in np.gradient(planes.mean(axis=0))])
    shift = np.linalg.lstsq(gradients, (planes[0] - planes[1])[body], rcond=None)[0]
    return bool(np.hypot(*shift) > _LARGEST_SHIFT_PIXELS)


def _enhanced(planes: np.ndarray, tissue: np.ndarray, tolerance: float, sigma: np.ndarray) -> bool:
    """Whether regions differ in brightness by more than the blur of nearby edges explains."""
    size = np.ceil(12 * sigma).astype(int)
    mean = planes.mean(axis=0)
    nearby_range = scipy.ndimage.maximum_filter(mean, size) - scipy.ndimage.minimum_filter(mean, size)
    changed = np.abs(planes[0] - planes[1]) > tolerance + 0.15 * nearby_range
    return bool(changed[tissue].sum() > _LARGEST_CHANGED_SHARE * tissue.sum())
