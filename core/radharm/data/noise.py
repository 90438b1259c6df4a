"""The noise of a CT, measured in the image from the periodograms of small patches of flat soft tissue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from radharm.data.modality import CT, find_modality
from radharm.data.scan import Scan

_AIR_HU = -1000.0
_LOWEST_TISSUE_HU = -800.0
_SOFT_TISSUE_HU = (-200, 250)
_FURTHEST_CENTRE_HU = 500
_STORED_OFFSET_HU = 1024
_MOST_BONE_SHARE = 0.1
_LEAST_RANGE_HU = 20
_PATCH_MM = 11.0
_PATCH_PIXELS = (16, 48)
_MOST_FILLED_SHARE = 0.3
_FLATTEST_SHARE = 0.35
#: A patch with this many times the power of the quiet ones holds texture. Noise varies less in a slice.
_TEXTURE_FACTOR = 2.5
#: Where little is flat, the flattest share includes anatomy, with this many times their coarse power.
_ANATOMY_FACTOR = 3.0
_QUIET_SHARE = 0.2
_FEWEST_PATCHES = 5
_SLICES = 6
#: More patches of a slice would slow extraction down, and hardly change the level.
_ENOUGH_PATCHES = 200
#: A patch is left out if this share of it lies at the limits of a window, such as 0 to 80 HU.
_MOST_CLIPPED_SHARE = 0.02
#: The borders between coarse, middle and fine frequencies, in cycles along a patch's side.
_BANDS = (0, 1.5, 2.5, 3.5)
#: Noise falls from the coarse to the middle band by at most this power of its fall to the fine band.
_STEEPEST_NOISE = 0.6
#: A slice with fewer flat patches than this may have none that is clear of anatomy or a tumour.
FEW_PATCHES = 20


@dataclass(frozen=True, eq=False)
class FlatPatches:
    """The patches of a slice that hold noise and little else.

    Attributes:
        centres: The row and column of each, in pixels.
        power: Their periodograms in HU², laid out as by `numpy.fft.fft2`. The mean of one is its variance.
    """

    centres: np.ndarray
    power: np.ndarray


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise in a CT's flat soft tissue.

    Attributes:
        hu: Its standard deviation.
        frequency: The mean frequency of its radial power spectrum, in cycles/mm. Sharp kernels raise it.
        spectrum: The mean periodogram of the flat patches, as in `FlatPatches.power`, without their anatomy.
        anatomy: The share of those patches' power that was too coarse for noise.
        patches: How many patches it was measured in.
    """

    hu: float
    frequency: float
    spectrum: np.ndarray = field(repr=False)
    anatomy: float = 0.0
    patches: int = 0


def measure_noise(scan: Scan, slices: Iterable[int] | None = None, quick: bool = False) -> Noise | None:
    """Measure a CT's noise in the image.

    Args:
        scan: The scan, with its slices along the first axis, as image correctors and augmenters get it.
        slices: The positions of the slices to measure. By default, six that are spread over the scan.
        quick: Whether to use as few as a quarter of the patches of a slice that has plenty.

    Returns:
        The noise, or None if the scan is not in HU or has too little flat soft tissue.

    Example:
        >>> import numpy as np
        >>> from radharm import Scan
        >>> voxels = np.random.default_rng(0).normal(40, 12, (2, 128, 128))
        >>> round(measure_noise(Scan.from_array(voxels, modality="CT")).hu)
        12
    """
    if slices is None:
        slices = sorted({int((step + 0.5) * scan.grid.shape[0] / _SLICES) for step in range(_SLICES)})
    patches = [_slice_patches(scan, index, quick) for index in slices]
    return _pooled_noise(patches, scan.grid.spacing[1:])


def _slice_patches(scan: Scan, index: int, quick: bool) -> FlatPatches:
    """The flat patches of one of a scan's slices. One that is not in HU has none."""
    box, modality = np.s_[index : index + 1, :, :], find_modality(scan.modality)
    side = _patch_side(scan.grid.spacing[1:])
    if modality in (CT, None):
        voxels = scan.read(box)
        plane, padding = voxels[0].astype(np.float32), scan.padding(box, voxels)[0]
        plane[padding] = np.nan
        # Only air shows that an image of unknown modality is a CT.
        if (modality is CT or (plane < _LOWEST_TISSUE_HU).any()) and not is_rescaled(plane):
            plane[padding] = _AIR_HU
            found = _flattest(*_soft_tissue(plane, side, quick))
            if quick and len(found.power) < FEW_PATCHES:
                found = _flattest(*_soft_tissue(plane, side, quick=False))
            return found
    return _no_patches(side)


def _pooled_noise(slices: Sequence[FlatPatches], pixel_mm: Sequence[float]) -> Noise | None:
    """The noise in the flat patches of some slices, or None if they are too few."""
    count = sum(len(patches.power) for patches in slices)
    if count < _FEWEST_PATCHES:
        return None
    whole = _mean_spectrum([patches.power for patches in slices if len(patches.power)])
    spectrum = _without_anatomy(whole)
    cycles = np.fft.fftfreq(len(spectrum))
    radial = np.hypot(cycles[:, None] / pixel_mm[0], cycles / pixel_mm[1])
    held = (radial > 0) & (radial <= 0.5 / max(pixel_mm))
    # A ring has cells in proportion to its frequency, so this weighs each ring by its mean power.
    frequency = spectrum[held].sum() / (spectrum[held] / radial[held]).sum()
    anatomy = float(1 - spectrum.sum() / whole.sum())
    return Noise(float(np.sqrt(spectrum.mean())), float(frequency), spectrum, anatomy, count)


def _mean_spectrum(slices: list[np.ndarray]) -> np.ndarray:
    """The mean periodogram. A loud slice with few flat patches counts less, as those may hold a tumour."""
    counts = np.array([len(power) for power in slices])
    spectra = np.array([power.mean(axis=0, dtype=float) for power in slices])
    levels = spectra.mean(axis=(1, 2))
    quiet = np.quantile(np.repeat(levels, counts), _QUIET_SHARE)
    highest = levels[counts >= FEW_PATCHES].max(initial=quiet)
    return np.asarray(np.average(spectra, axis=0, weights=counts * np.minimum(highest / levels, 1) ** 3))


def _without_anatomy(spectrum: np.ndarray) -> np.ndarray:
    """Lower a spectrum's coarse power to the most that noise with its finer power could have."""
    bands = _bands(len(spectrum))
    coarse, middle, fine = (spectrum[band].mean() + 1e-12 for band in bands)
    most = middle * max(middle / fine, 1) ** _STEEPEST_NOISE
    return np.where(bands[0], spectrum * min(most / coarse, 1), spectrum)


@cache
def _bands(side: int) -> list[np.ndarray]:
    cycles = np.hypot(*np.ix_(*[np.fft.fftfreq(side, 1 / side)] * 2))
    return [(low < cycles) & (cycles < high) for low, high in pairwise(_BANDS)]


def flat_patches(plane: np.ndarray, pixel_mm: Sequence[float], side: int | None = None) -> FlatPatches:
    """Find the patches of a CT slice's soft tissue with the least anatomy, and take their periodograms.

    Args:
        plane: The slice in HU. Padding may be NaN, or any value below air's.
        pixel_mm: The distance between rows and between columns.
        side: The patches' side in pixels. By default about 11 mm, and at least 16 pixels.

    Returns:
        The patches, which lie under a sine window and may overlap by half. There may be none.

    Example:
        >>> import numpy as np
        >>> plane = np.random.default_rng(0).normal(40, 12, (128, 128))
        >>> flat_patches(plane, (0.7, 0.7)).power.shape[1:]
        (16, 16)
    """
    filled = np.where(np.isfinite(plane), plane, _AIR_HU).astype(np.float32)
    return _flattest(*_soft_tissue(filled, side or _patch_side(pixel_mm), quick=False))


def _flattest(corners: np.ndarray, patches: np.ndarray) -> FlatPatches:
    side, count = patches.shape[1], round(_FLATTEST_SHARE * len(patches))
    if not count:
        return _no_patches(side)
    window, waves = _window_and_waves(side)
    patches -= (np.einsum("pij,ij->p", patches, window) / window.sum())[:, None, None]
    patches *= window

    coarse = np.square(patches.reshape(len(patches), -1) @ waves).sum(axis=1)
    flattest = np.argsort(coarse, kind="stable")[:count]
    flattest = flattest[_near_the_lowest(coarse[flattest], _ANATOMY_FACTOR)]
    chosen = flattest[_near_the_lowest(np.square(patches[flattest]).sum(axis=(1, 2)), _TEXTURE_FACTOR)]
    return FlatPatches(corners[chosen] + (side - 1) / 2, np.abs(np.fft.fft2(patches[chosen])) ** 2)


def is_rescaled(plane: np.ndarray) -> bool:
    """Whether a slice is normalised or in HU + 1024, so that its air would pass for soft tissue."""
    if (plane <= -_LEAST_RANGE_HU).any():
        return False
    values = plane[np.isfinite(plane)]
    if not values.size:
        return False
    if 0 < np.ptp(values) < _LEAST_RANGE_HU and np.abs(values).max() < _LEAST_RANGE_HU:
        return bool((values != np.rint(values)).any())
    low, high = np.add(_SOFT_TISSUE_HU, _STORED_OFFSET_HU)
    return bool(values.min() >= 0 and np.mean((low < values) & (values < high)) > _MOST_BONE_SHARE)


def _near_the_lowest(powers: np.ndarray, factor: float) -> np.ndarray:
    return powers <= factor * np.sort(powers)[int(_QUIET_SHARE * len(powers))]


def _patch_side(pixel_mm: Sequence[float]) -> int:
    return int(np.clip(4 * round(_PATCH_MM / max(pixel_mm) / 4), *_PATCH_PIXELS))


def _no_patches(side: int) -> FlatPatches:
    return FlatPatches(np.empty((0, 2)), np.empty((0, side, side), np.float32))


def _soft_tissue(plane: np.ndarray, side: int, quick: bool) -> tuple[np.ndarray, np.ndarray]:
    """The first pixels and the values of the patches of soft tissue that are not clipped or filled in."""
    step, (low, high) = side // 2, _SOFT_TISSUE_HU
    # The patches are aligned to the brightest pixel, so that padding does not move them.
    row, column = divmod(int(plane.argmax()), plane.shape[1])
    top, left = row % step, column % step
    if min(plane[top:, left:].shape) < side:
        return np.empty((0, 2)), np.empty((0, side, side))
    windows = sliding_window_view(plane[top:, left:], (side, side))[::step, ::step]
    centres = windows[:, :, step, step]
    is_filled = (centres == windows[:, :, step, step - 1]) & (centres == windows[:, :, step - 1, step])
    places = np.argwhere((np.abs(centres) < _FURTHEST_CENTRE_HU) & ~is_filled)
    # With patches to spare, take a checkerboard of them, and then those that do not overlap.
    for weights in ((1, 1), (1, 0)):
        if quick and len(places) > _ENOUGH_PATCHES:
            places = places[(places - (row // step, column // step)) @ weights % 2 == 0]
    patches = windows[places[:, 0], places[:, 1]]
    pixels = patches.reshape(len(patches), side * side)
    means, inner = pixels.mean(axis=1), pixels[:, :-side]
    filled = (inner == pixels[:, 1 : 1 - side]) & (inner == pixels[:, side:])
    usable = (low < means) & (means < high) & (pixels.min(axis=1) > _LOWEST_TISSUE_HU)
    usable &= np.count_nonzero(filled, axis=1) < _MOST_FILLED_SHARE * inner.shape[1]
    lowest, highest = plane.min(), plane[row, column]
    if lowest > _LOWEST_TISSUE_HU or highest < _FURTHEST_CENTRE_HU:
        usable &= ((pixels == lowest) | (pixels == highest)).mean(axis=1) < _MOST_CLIPPED_SHARE
    return places[usable] * step + (top, left), patches[usable]


@cache
def _window_and_waves(side: int) -> tuple[np.ndarray, np.ndarray]:
    """A patch's window, and the waves of up to one cycle along each side, in which anatomy shows most."""
    sine, angles = np.sin(np.pi * (np.arange(side) + 0.5) / side), 2 * np.pi * np.arange(side) / side
    waves = np.column_stack([np.full(side, np.sqrt(0.5)), np.cos(angles), np.sin(angles)])
    return (np.outer(sine, sine) / (sine @ sine)).astype(np.float32), np.kron(waves, waves).astype(np.float32)
