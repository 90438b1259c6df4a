"""The noise of a CT slice: measuring it, and drawing more of the same kind."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

_SOFT_TISSUE_HU = (-200, 300)
_AIR_HU = -900
_STORED_OFFSET_HU = 1024
_MOST_BONE_SHARE = 0.1
_LEAST_RANGE_HU = 20
_PATCH_MM = 6.5
_PATCH_PIXELS = (8, 20)
_MEAN_SHIFT_BANDWIDTH = 0.2
_MEAN_SHIFT_STEPS = 20
_FEWEST_PATCHES = 4
_TILE = 64


@dataclass(frozen=True, eq=False)
class Noise:
    """The measured noise of a slice.

    Attributes:
        sd: Its standard deviation, in HU.
        texture: The filter that gives white noise the same correlation between pixels.
    """

    sd: float
    texture: np.ndarray


def measure_noise(pixels: np.ndarray, pixel_mm: float) -> Noise | None:
    """The noise in a slice's uniform soft tissue, or None where it has too little.

    Anatomy can only add variance, and adds a different amount to each patch. The patches that hold noise
    alone therefore form the lowest peak among all patches' variances. Their autocovariance is the noise's.
    """
    size = int(np.clip(round(_PATCH_MM / pixel_mm), *_PATCH_PIXELS))
    patches = _tissue_patches(np.asarray(pixels, np.float32), size)
    if len(patches) < _FEWEST_PATCHES:
        return None
    patches = _without_structure(patches)
    weights = _lowest_peak(np.log(np.mean(patches**2, axis=(1, 2))))
    chosen = weights > 0.1 * weights.max()
    covariance = _autocovariance(patches[chosen], weights[chosen])
    variance = covariance[size // 2, size // 2]
    spectrum = scipy.fft.fft2(scipy.fft.ifftshift(covariance)).real
    texture = scipy.fft.fftshift(scipy.fft.ifft2(np.sqrt(spectrum.clip(0))).real)
    return Noise(float(np.sqrt(variance)), texture / np.linalg.norm(texture))


def is_rescaled(pixels: np.ndarray) -> bool:
    """Whether a slice is normalised or in HU + 1024, so that its air would pass for soft tissue."""
    values = pixels[np.isfinite(pixels)]
    if not values.size:
        return False
    if 0 < np.ptp(values) < _LEAST_RANGE_HU and np.abs(values).max() < _LEAST_RANGE_HU:
        return bool((values != np.rint(values)).any())
    low, high = np.add(_SOFT_TISSUE_HU, _STORED_OFFSET_HU)
    return bool(values.min() >= 0 and np.mean((low < values) & (values < high)) > _MOST_BONE_SHARE)


def draw_noise(seeds: list[int], rows: slice, columns: slice, texture: np.ndarray) -> np.ndarray:
    """Draw noise of unit variance for a rectangle of a slice.

    The noise is drawn in fixed tiles, each with its own seed, so a pixel has one value in every rectangle.
    """
    margin = len(texture) // 2
    tiles = []
    for tile_row in _tiles_covering(rows, margin):
        tiles.append([_white_tile([*seeds, tile_row, column]) for column in _tiles_covering(columns, margin)])
    white = np.block(tiles)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    white = white[rows.start % _TILE :, columns.start % _TILE :][: height + 2 * margin, : width + 2 * margin]
    return scipy.ndimage.correlate(white, texture)[margin : margin + height, margin : margin + width]


def _tiles_covering(pixels: slice, margin: int) -> range:
    return range(pixels.start // _TILE, (pixels.stop + 2 * margin - 1) // _TILE + 1)


def _white_tile(seeds: list[int]) -> np.ndarray:
    return np.random.default_rng(seeds).standard_normal((_TILE, _TILE))


def _tissue_patches(pixels: np.ndarray, size: int) -> np.ndarray:
    """Overlapping square patches of soft tissue that are not constant, each with its mean subtracted."""
    if min(pixels.shape) < size:
        return np.empty((0, size, size))
    step = round(size / 3)
    windows = sliding_window_view(pixels, (size, size))[::step, ::step]
    patches = windows[windows[:, :, size // 2, size // 2] > _AIR_HU]
    flat = patches.reshape(len(patches), size * size)
    means, minima = flat.mean(axis=1), flat.min(axis=1)
    low, high = _SOFT_TISSUE_HU
    usable = (low < means) & (means < high) & (minima > _AIR_HU) & (minima < flat.max(axis=1))
    return patches[usable] - means[usable, None, None]


def _without_structure(patches: np.ndarray) -> np.ndarray:
    """Drop the patches with far more low-frequency energy than the quietest ones.

    Such patches show anatomy. Of patches that hold only noise, about one in ten is dropped too.
    """
    energy = np.sum(scipy.fft.dctn(patches, axes=(1, 2), norm="ortho")[:, :3, :3] ** 2, axis=(1, 2))
    return patches[energy <= 5 * np.quantile(energy, 0.05)]


def _lowest_peak(values: np.ndarray) -> np.ndarray:
    """Weights around the first peak of the values' density, by mean shift from the low end."""
    centre = np.quantile(values, 0.05, method="nearest")
    for _ in range(_MEAN_SHIFT_STEPS):
        weights = np.exp(-0.5 * ((values - centre) / _MEAN_SHIFT_BANDWIDTH) ** 2)
        centre = np.average(values, weights=weights)
    return weights


def _autocovariance(patches: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The covariance at lags up to half a patch, with lag 0 in the middle."""
    size = patches.shape[1]
    reach = size // 2
    padded = (scipy.fft.next_fast_len(size + reach, real=True),) * 2
    power = np.average(np.abs(scipy.fft.rfft2(patches, padded)) ** 2, axis=0, weights=weights)
    lags = np.arange(-reach, reach + 1)
    pairs = size - np.abs(lags)
    covariance = scipy.fft.irfft2(power, padded)[np.ix_(lags, lags)] / np.outer(pairs, pairs)
    # Subtracting the means lowered the covariance equally at every lag.
    # At the longest lags it should be near zero, so they show by how much.
    return covariance - covariance[np.hypot(*np.ix_(lags, lags)) >= reach].mean()
