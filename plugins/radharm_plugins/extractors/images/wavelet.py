"""The stationary wavelet transform, computed only for a box within the scan.

As in pyradiomics, an axis of odd size is extended by repeating its first plane, and the scan is treated as
periodic. Each level applies the same undilated filters to the previous level's approximation.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pywt

from radharm import Scan
from radharm.toolkit import Box
from radharm_plugins.extractors.images import axes, views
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


def wavelet_images(scan: Scan, box: Box, settings: Settings) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each band's name, such as `wavelet-HLL`, and its values in `box`."""
    wavelet = pywt.Wavelet(settings.wavelet)
    filtered_axes = [2, 1, 0]
    if settings.force2D:
        filtered_axes.remove(settings.force2Ddimension)
    periods = [size + size % 2 for size in scan.grid.shape]

    # Work backwards from the box. needed[n][axis] are the positions that must be known after n levels.
    needed = [[np.arange(part.start, part.stop) for part in box]]
    for _ in range(settings.start_level + settings.level):
        inputs = list(needed[0])
        for axis in filtered_axes:
            _, voxels = _taps(inputs[axis], wavelet.dec_len, periods[axis])
            inputs[axis] = np.unique(voxels)
        needed.insert(0, inputs)

    approximation = _read_positions(scan, needed[0])
    filters = _filters(wavelet, approximation.dtype)
    for level, (before, after) in enumerate(pairwise(needed), 1 - settings.start_level):
        # The levels that `start_level` skips only pass their approximation on.
        used_filters = filters if level > 0 else {"L": filters["L"]}
        passes = []
        for axis in filtered_axes:
            entries, voxels = _taps(after[axis], wavelet.dec_len, periods[axis])
            weights = {letter: values[entries] for letter, values in used_filters.items()}
            passes.append((axis, before[axis].searchsorted(voxels), weights))
        inner = _locate_box(box, after)
        prefix = "wavelet" if level == 1 else f"wavelet{level}"
        for letters, band in _bands(approximation, passes):
            if "H" in letters:
                yield f"{prefix}-{letters}", band[inner]
            else:
                approximation = band
    yield f"{prefix}-{'L' * len(filtered_axes)}", approximation


def _locate_box(box: Box, positions: list[np.ndarray]) -> Box:
    """Find `box` in an array that holds only these positions of the scan along each axis."""
    parts = []
    for part, held in zip(box, positions, strict=True):
        start = int(held.searchsorted(part.start))
        parts.append(slice(start, start + part.stop - part.start))
    return views.triple(parts)


def _read_positions(scan: Scan, positions: list[np.ndarray]) -> np.ndarray:
    """Read the voxels at these positions along each axis, as floats. Positions wrap around the scan."""
    indices = [wanted % size for wanted, size in zip(positions, scan.grid.shape, strict=True)]
    voxels = scan.read(views.triple(slice(int(index.min()), int(index.max()) + 1) for index in indices))
    for axis, index in enumerate(indices):
        if (np.diff(index) != 1).any():
            voxels = voxels.take(index - index.min(), axis)
    # Use the memory order that the first pass, along x, needs.
    dtype = np.float32 if voxels.dtype == np.float32 else float
    return voxels.swapaxes(1, 2).astype(dtype, order="C").swapaxes(1, 2)


def _bands(
    data: np.ndarray, passes: list[tuple[int, np.ndarray, dict[str, np.ndarray]]], letters: str = ""
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a band for each choice of one filter in each pass. Going depth first saves memory."""
    if not passes:
        yield letters, data
        return
    (axis, taps, filters), *later = passes
    if axis != 2:
        data = np.ascontiguousarray(data)
    for letter, weights in filters.items():
        yield from _bands(axes.weighted_sums(data, axis, taps, weights), later, letters + letter)
