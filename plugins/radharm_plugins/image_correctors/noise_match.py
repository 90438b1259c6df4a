"""Match the level of CT noise in the image, whether dose, patient size or reconstruction changed it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from radharm import CaseError, ImageCorrector, InputError, Rows, Scan, Scans
from radharm.toolkit import Acquisition, Box, Matched, blurred_quantiles, flat_patches, measure_noise
from radharm_plugins.ct_noise.changes import drawn_noise, less_noise
from radharm_plugins.ct_noise.patches import Patches
from radharm_plugins.ct_noise.spectra import local_spectra, surroundings
from radharm_plugins.image_correctors.values import (
    Storage,
    common_storage,
    spread_evenly,
    storage_of,
)

#: The learned level leaves the fit's noisiest scan at most this many times as noisy, if the median allows.
_USUAL_QUIETING = 2.5
#: Among fewer scans, a low decile would be the quietest one's level, which smooth noise may not reach.
_FEWEST_FOR_DECILES = 10
#: Levels that differ by less than this share are the same.
_TOLERANCE = 0.02
#: The noise's SD is lowered by at most this factor, which is an eighth of the dose.
MOST_QUIETING = 8**0.5
_SLICES = 6
_SLAB = 16
_LEAST_CORRELATION = 0.1
_FURTHEST_SLICE = 8
_FEWEST_PATCHES = 4
_NOT_MEASURED = "its noise cannot be measured: it is no CT in HU, or has too little flat soft tissue"

#: Gives what to add to some rows and columns of a slice.
Change = Callable[[Scan, int, slice, slice], np.ndarray]


class NoiseMatch(ImageCorrector):
    """Brings the noise of each CT scan to one level. It needs no batch, phantom or exposure.

    The noise is measured in the scan itself, by place and direction, and is scaled by one factor for the
    whole scan. A quieter scan gets more noise of its own texture, seeded by its content. A noisier one is
    quieted where nothing stands out from the noise. A scan is refused if it has over 2.8 times the level, as
    at an eighth of the dose, or too little flat soft tissue. Put this step after other image correctors.

    Args:
        noise: The level, as the SD in HU that `acq_noise_hu` states. By default, the lowest decile of the
            fit's scans that the noisiest can safely reach, and at most their median.

    Attributes:
        noise_: The level in HU.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm_plugins.image_correctors.noise_match import NoiseMatch
        >>> voxels = np.random.default_rng(0).normal(40, 24, (2, 128, 128))
        >>> scan = radharm.Scan.from_array(voxels, modality="CT")
        >>> step = NoiseMatch(noise=14).fit(radharm.Scans.from_scans([scan]))
        >>> round(step.transform(scan).scan.read().std())
        14
    """

    name = "noise_match"
    methods_summary = (
        "The noise power spectrum of each scan is measured by place, in patches of flat tissue. To reach one "
        "level, noise with that spectrum is added, or the patches' Fourier coefficients are shrunk where "
        "they do not stand out from it."
    )

    noise: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    noise_: float = field(init=False)

    def learn(self, scans: Scans) -> None:
        if self.noise is not None:
            self.noise_ = self.noise
            return
        levels = [noise.hu for one in scans if (noise := measure_noise(one.scan, _sample(one.scan)))]
        if not levels:
            raise InputError(f"noise_match has no scan to learn its level from. For each, {_NOT_MEASURED}.")
        # Quieting keeps more faint texture than adding noise does, so the level is low.
        lowest = 1 if len(levels) >= _FEWEST_FOR_DECILES else 4
        deciles = blurred_quantiles(np.array(levels), np.arange(lowest, 6) / 10)
        self.noise_ = float(min(deciles[_USUAL_QUIETING * deciles >= max(levels)], default=deciles[-1]))

    def correct(self, scan: Scan, row: Rows) -> Matched:
        sample = _Sample.of(scan)
        noise = measure_noise(sample.scan, range(len(sample.voxels)))
        if noise is None:
            raise CaseError(_NOT_MEASURED)
        factor = self.noise_ / noise.hu
        if abs(factor - 1) <= _TOLERANCE:
            return Matched(scan, acquisition={"acq_noise_factor": 1.0})
        if factor < 1 / MOST_QUIETING:
            raise CaseError(
                f"its noise is over {MOST_QUIETING:.2g} times the level of {self.noise_:.3g} HU, "
                "too much to remove"
            )
        change: Change
        if factor < 1:
            change = partial(less_noise, usual=noise.spectrum, ratio=factor**2)
        else:
            across = _weights_across_slices(_slice_correlations(scan, sample))
            change = partial(
                _more_noise, usual=noise.spectrum, ratio=factor**2, seed=sample.seed(), across=across
            )
        storage = common_storage([storage_of(plane[::3, ::3]) for plane in sample.voxels])
        changed = replace(scan, source=partial(_read_changed, scan, len(noise.spectrum), change, storage))
        return Matched(changed, acquisition={"acq_noise_factor": round(factor, 3)})

    def changed_acquisition(self, row: Rows) -> Acquisition:
        return {"acq_noise_hu": self.noise_}

    def findings(self) -> list[str]:
        origin = "" if self.noise else ", learned from the fit's scans"
        return [f"brings the noise to {self.noise_:.3g} HU{origin}"]


def _sample(scan: Scan) -> list[int]:
    return spread_evenly(scan.grid.shape[0], _SLICES)


@dataclass(frozen=True, eq=False)
class _Sample:
    """The slices that stand for a scan, read once. Padding is NaN."""

    indices: list[int]
    voxels: np.ndarray
    scan: Scan

    @classmethod
    def of(cls, scan: Scan) -> "_Sample":
        indices = _sample(scan)
        voxels = np.array([_plane(scan, index) for index in indices])
        return cls(indices, voxels, Scan.from_array(voxels, scan.grid.spacing, scan.modality))

    def seed(self) -> int:
        """A checksum of the content that is too coarse for the last bits of an earlier filter to change."""
        sums = np.nansum(self.voxels, axis=2, dtype=float)
        return zlib.crc32(np.floor(sums / 256 + 1 / 512).astype("<i8").tobytes())


def _plane(scan: Scan, index: int) -> np.ndarray:
    box = np.s_[index : index + 1, :, :]
    voxels = scan.read(box)
    return np.where(scan.padding(box, voxels), np.nan, voxels.astype(np.float32))[0]


def _read_changed(scan: Scan, side: int, change: Change, storage: Storage, box: Box) -> np.ndarray:
    """Read a box slab by slab, and round and clip it as the scan was."""
    slices, rows, columns = box
    result = np.empty([max(part.stop - part.start, 0) for part in box], np.float32)
    if not result.size:
        return result
    around = surroundings(Patches.covering(side, rows, columns).grown(1, 1, scan.grid.shape[1:]), scan)
    for start in range(slices.start, slices.stop, _SLAB):
        slab = slice(start, min(start + _SLAB, slices.stop))
        held = _in_memory(scan, (slab, *around.pixels()))
        for index in range(slab.start, slab.stop):
            part = (slice(index, index + 1), rows, columns)
            voxels = held.read(part)
            if index == slices.start and voxels.dtype == np.int16 and storage.whole_numbers:
                result = np.empty_like(result, np.int16)  # half the memory
            changed = voxels + change(held, index, rows, columns)
            if storage.whole_numbers:
                np.rint(changed, out=changed)
            if storage.floor is not None:
                np.maximum(changed, np.minimum(voxels, storage.floor), out=changed)
            if result.dtype == np.int16:
                np.clip(changed, -(2**15), 2**15 - 1, out=changed)
            result[index - slices.start] = np.where(held.padding(part, voxels), voxels, changed)[0]
    return result


def _in_memory(scan: Scan, box: Box) -> Scan:
    """A scan that can be read within a box only, which earlier steps thus compute once."""
    voxels = scan.read(box)
    padding = scan.padding(box, voxels)

    def cut(values: np.ndarray, inner: Box) -> np.ndarray:
        shifted = (
            slice(part.start - at.start, part.stop - at.start) for part, at in zip(inner, box, strict=True)
        )
        return np.asarray(values[tuple(shifted)])

    return replace(scan, source=partial(cut, voxels), padded=(scan.grid, partial(cut, padding)))


def _more_noise(
    scan: Scan,
    index: int,
    rows: slice,
    columns: slice,
    usual: np.ndarray,
    ratio: float,
    seed: int,
    across: list[float],
) -> np.ndarray:
    patches = Patches.covering(len(usual), rows, columns)
    power = (ratio - 1) * local_spectra(scan, index, patches, usual).noise_to_draw()
    draws = [((seed, index + offset), weight) for offset, weight in enumerate(across)]
    return patches.crop(drawn_noise(patches, scan.grid.shape[1:], power, draws), rows, columns)


def _weights_across_slices(correlations: list[float]) -> list[float]:
    """The filter that gives independent slices of noise these correlations."""
    reach = min(2 * (len(correlations) - 1), _FURTHEST_SLICE)
    spectrum = np.fft.hfft(correlations, 64)[:33]
    # What follows the spectrum's first zero is mostly the error of the correlations.
    spectrum = np.where(np.logical_and.accumulate(spectrum > 0), spectrum, 0)
    weights = np.fft.irfft(np.sqrt(spectrum))[np.arange(-reach, reach + 1)]
    return list(map(float, weights / np.linalg.norm(weights)))


def _slice_correlations(scan: Scan, sample: _Sample) -> list[float]:
    """How a slice's noise correlates with itself and the next ones', as in thin or overlapping slices."""
    count, correlations = scan.grid.shape[0], [1.0]
    for position in np.argsort(np.abs(np.array(sample.indices) - count / 2), kind="stable"):
        index, plane = sample.indices[position], sample.voxels[position]
        flat = flat_patches(plane, scan.grid.spacing[1:])
        if len(flat.centres) >= _FEWEST_PATCHES:
            break
    else:
        return correlations
    own = _fine_detail(plane, flat.centres, flat.power.shape[1])
    others = range(index + 1, count) if 2 * index < count - 1 else range(index - 1, -1, -1)
    for other in others[:_FURTHEST_SLICE]:
        products = own * _fine_detail(_plane(scan, other), flat.centres, flat.power.shape[1])
        correlation = float(np.median(np.nansum(products, axis=(1, 2))))
        correlations.append(correlation)
        if correlation < _LEAST_CORRELATION:
            break
    return correlations if max(correlations[1:], default=0) >= _LEAST_CORRELATION else [1.0]


def _fine_detail(plane: np.ndarray, centres: np.ndarray, side: int) -> np.ndarray:
    """Some patches' mixed second differences, in which anatomy is faint, each scaled to a length of one."""
    corners = np.rint(centres - (side - 1) / 2).astype(int)
    patches = np.lib.stride_tricks.sliding_window_view(plane, (side, side))[corners[:, 0], corners[:, 1]]
    detail = np.diff(np.diff(patches, axis=1), axis=2)
    return np.asarray(detail / (np.linalg.norm(detail, axis=(1, 2), keepdims=True) + 1e-9))
