"""The stationary wavelet transform, worked out for a box alone.

As in pyradiomics, the scan is made even in size by repeating its first plane, and is periodic. Each level
applies the same undilated filters to the last one's approximation.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pywt

from radharm import Scan
from radharm.toolkit import Box
from radharm_plugins.extractors.images import axes, views
from radharm_plugins.extractors.parameters import Settings


def _filters(wavelet: pywt.Wavelet, dtype: np.dtype) -> dict[str, np.ndarray]:
    """Read off an impulse, since PyWavelets' float32 filters are not its float64 ones rounded."""
    impulse = np.zeros(wavelet.dec_len, dtype)
    impulse[wavelet.dec_len // 2] = 1
    return dict(zip("LH", pywt.swt(impulse, wavelet, level=1)[0], strict=True))


def _taps(positions: np.ndarray, length: int, period: int) -> tuple[np.ndarray, np.ndarray]:
    """For each position: which filter entries meet which voxels, in the order that PyWavelets adds them.

    The order sets the last bit, and on flat ground that decides on which side of a bin edge 0 falls.
    """
    last = positions[:, None] + length // 2
    entries = np.arange(length)
    entries = np.where(entries <= last - period, last - period - entries, entries)
    return entries, (last - entries) % period


def wavelet_images(scan: Scan, box: Box, settings: Settings) -> Iterator[tuple[str, np.ndarray]]:
    wavelet = pywt.Wavelet(settings.wavelet)
    along = [axis for axis in (2, 1, 0) if not (settings.force2D and axis == settings.force2Ddimension)]
    periods = [size + size % 2 for size in scan.grid.shape]

    # needed[n][axis] are the positions at which the approximation must be known after n passes.
    wanted = [np.arange(part.start, part.stop) for part in box]
    needed = [wanted]
    for _ in range(settings.start_level + settings.level):
        needed.insert(0, list(needed[0]))
        for axis in along:
            needed[0][axis] = np.unique(_taps(needed[1][axis], wavelet.dec_len, periods[axis])[1])

    approximation = _gather(scan, [at % size for at, size in zip(needed[0], scan.grid.shape, strict=True)])
    filters = _filters(wavelet, approximation.dtype)
    for level, (before, after) in enumerate(pairwise(needed), 1 - settings.start_level):
        passes = []
        for axis in along:
            entries, voxels = _taps(after[axis], wavelet.dec_len, periods[axis])
            weights = {
                letter: values[entries] for letter, values in filters.items() if level > 0 or letter == "L"
            }
            passes.append((axis, before[axis].searchsorted(voxels), weights))
        starts = [int(at.searchsorted(part.start)) for at, part in zip(after, box, strict=True)]
        inner = tuple(slice(start, start + at.size) for start, at in zip(starts, wanted, strict=True))
        prefix = "wavelet" if level == 1 else f"wavelet{level}"
        for letters, band in _bands(approximation, passes):
            if "H" in letters:
                yield f"{prefix}-{letters}", band[inner]
            else:
                approximation = band
    yield f"{prefix}-{'L' * len(along)}", approximation


def _gather(scan: Scan, indices: list[np.ndarray]) -> np.ndarray:
    voxels = scan.read(views.triple(slice(int(at.min()), int(at.max()) + 1) for at in indices))
    for axis, at in enumerate(indices):
        if (np.diff(at) != 1).any():
            voxels = voxels.take(at - at.min(), axis)
    # Laid out for the first pass, along x.
    dtype = np.float32 if voxels.dtype == np.float32 else float
    return voxels.swapaxes(1, 2).astype(dtype, order="C").swapaxes(1, 2)


def _bands(
    data: np.ndarray, passes: list[tuple[int, np.ndarray, dict[str, np.ndarray]]], letters: str = ""
) -> Iterator[tuple[str, np.ndarray]]:
    """Every choice of one filter for each pass, depth first, so that few bands are held at a time."""
    if not passes:
        yield letters, data
        return
    (axis, taps, filters), *later = passes
    if axis != 2:
        data = np.ascontiguousarray(data)
    for letter, weights in filters.items():
        yield from _bands(axes.weighted_sums(data, axis, taps, weights), later, letters + letter)
