"""The stationary wavelet transform, computed only for a box within the scan.

As in pyradiomics, an axis of odd size is extended by repeating its first plane, and the scan is treated as
periodic. Each level applies the same undilated filters to the previous level's approximation.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pywt

from radharm import Roi, Scan
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.kernels.bands import separable_bands
from radharm_plugins.extractors.settings import Settings


def _filters(wavelet: pywt.Wavelet, dtype: np.dtype) -> dict[str, np.ndarray]:
    """Return the low-pass (L) and high-pass (H) filter, measured as PyWavelets' impulse response.

    They cannot be read from `wavelet`: PyWavelets' float32 filters differ from its rounded float64 ones.
    """
    impulse = np.zeros(wavelet.dec_len, dtype)
    impulse[wavelet.dec_len // 2] = 1
    return dict(zip("LH", pywt.swt(impulse, wavelet, level=1)[0], strict=True))


def _taps(positions: np.ndarray, length: int, period: int) -> tuple[np.ndarray, np.ndarray]:
    """For each position, list the filter entries and the voxels that they multiply.

    They are listed in the order in which PyWavelets adds them. The order affects the last bit, and in a
    constant region that bit decides on which side of the bin edge at 0 a value falls.
    """
    last = positions[:, None] + length // 2
    entries = np.arange(length)
    entries = np.where(entries <= last - period, last - period - entries, entries)
    return entries, (last - entries) % period


def wavelet_images(scan: Scan, roi: Roi, settings: Settings) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each band's name, such as `wavelet-HLL`, and its values in the ROI. Use them before the next."""
    wavelet = pywt.Wavelet(settings.wavelet)
    filtered_axes = [2, 1, 0]
    if settings.force2D:
        filtered_axes.remove(settings.force2Ddimension)
    periods = [size + size % 2 for size in scan.grid.shape]

    # Work backwards from the box. needed[n][axis] are the positions that must be known after n levels.
    needed = [[np.arange(part.start, part.stop) for part in roi.box]]
    for _ in range(settings.start_level + settings.level):
        inputs = list(needed[0])
        for axis in filtered_axes:
            _, voxels = _taps(inputs[axis], wavelet.dec_len, periods[axis])
            inputs[axis] = np.unique(voxels)
        needed.insert(0, inputs)

    approximation = _read_positions(scan, needed[0])
    filters = _filters(wavelet, approximation.dtype)
    mask = np.require(roi.mask, bool, ["C", "W"])

    for level, (before, after) in enumerate(pairwise(needed), 1 - settings.start_level):
        prefix = "wavelet" if level == 1 else f"wavelet{level}"
        # The levels that `start_level` skips only pass their approximation on.
        if level > 0:
            passes = _passes(before, needed[-1], filters, filtered_axes, periods)
            for letters, values in _bands(approximation, passes, mask):
                if "H" in letters:
                    yield f"{prefix}-{letters}", values
                else:
                    smoothest = values.copy()
        if level < settings.level:
            passes = _passes(before, after, {"L": filters["L"]}, filtered_axes, periods)
            everywhere = np.ones([len(positions) for positions in after], bool)
            ((_, values),) = _bands(approximation, passes, everywhere)
            approximation = values.reshape(everywhere.shape)
    yield f"{prefix}-{'L' * len(filtered_axes)}", smoothest


class _Pass(NamedTuple):
    """The filters along one axis, as `separable_bands` takes them, and each filter's letter."""

    letters: list[str]
    taps: np.ndarray
    weights: np.ndarray


def _passes(
    held: list[np.ndarray],
    wanted: list[np.ndarray],
    filters: dict[str, np.ndarray],
    filtered_axes: list[int],
    periods: list[int],
) -> list[_Pass]:
    """Plan how to get the `wanted` positions along each axis from an array that has the positions `held`."""
    passes = []
    for axis in range(3):
        if axis in filtered_axes:
            entries, voxels = _taps(wanted[axis], filters["L"].size, periods[axis])
            letters, weights = list(filters), np.array([values[entries] for values in filters.values()])
        else:
            voxels = wanted[axis][:, None]
            letters, weights = [""], np.ones((1, *voxels.shape), filters["L"].dtype)
        passes.append(_Pass(letters, held[axis].searchsorted(voxels), weights))
    return passes


def _bands(data: np.ndarray, passes: list[_Pass], mask: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the values in `mask` for each choice of one filter in each pass. Later bands overwrite them."""
    z, y, x = passes
    later_letters = [y_letter + z_letter for y_letter, z_letter in product(y.letters, z.letters)]
    bands = np.empty((len(later_letters), np.count_nonzero(mask)), data.dtype)
    for index, letter in enumerate(x.letters):
        weights = (z.weights, y.weights, x.weights[index : index + 1])
        separable_bands(data, (z.taps, y.taps, x.taps), weights, mask, bands)
        for later, values in zip(later_letters, bands, strict=True):
            yield letter + later, values


def _read_positions(scan: Scan, positions: list[np.ndarray]) -> np.ndarray:
    """Read the voxels at these positions along each axis, as floats. Positions wrap around the scan."""
    indices = [wanted % size for wanted, size in zip(positions, scan.grid.shape, strict=True)]
    voxels = scan.read(views.triple(slice(int(index.min()), int(index.max()) + 1) for index in indices))
    for axis, index in enumerate(indices):
        if (np.diff(index) != 1).any():
            voxels = voxels.take(index - index.min(), axis)
    return voxels.astype(np.float32 if voxels.dtype == np.float32 else float, order="C")
