"""Match the level of CT noise in the image, whether dose, patient size or reconstruction changed it."""

import logging
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import CaseError, ImageCorrector, InputError, Rows, Scan, Scans
from radharm.toolkit import Acquisition, Box, Matched, blurred_quantiles, flat_patches, measure_noise
from radharm_plugins.ct_noise.changes import drawn_noise, less_noise
from radharm_plugins.ct_noise.patches import Patches
from radharm_plugins.ct_noise.spectra import local_spectra, surroundings
from radharm_plugins.image_correctors.values import (
    Storage,
    Window,
    common_storage,
    spread_evenly,
    storage_of,
    window_of,
)

log = logging.getLogger(__name__)

#: The learned level leaves the fit's noisiest scan at most this many times as noisy, unless it is an outlier.
_USUAL_QUIETING = 2.5
#: A level that the noisiest scans raise by over this factor gets a warning.
_COSTLY_RISE = 1.35
#: An outlier cannot reach the median, and has over this many times the noise of the ninth decile.
_OUTLYING = 2.0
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
#: A correlation has levelled off once it falls by less than this share of its steepest fall.
_LEVELLED_OFF = 0.25
_MOST_ANATOMY = 1 / 3
#: Anatomy may pass for noise that has this share of its power in the lowest frequencies.
_COARSE_SHARE = 0.25
#: A change is tried on about this many patches.
_SURE_PATCHES = 120
#: A scan is refused if its noise would stay this many times above the level.
_FURTHEST_MISS = 1.3
#: A window must hold fat and muscle, which lie within this many HU of water, with so many SDs of noise.
_SOFT_TISSUE_HU, _ROOM_SDS = 100, 3
_NOT_MEASURED = (
    "its noise cannot be measured: it is no CT in HU, is clipped to a narrow window, "
    "or has too little flat soft tissue"
)

#: Gives what to add to some rows and columns of a slice.
Change = Callable[[Scan, int, slice, slice], np.ndarray]


class NoiseMatch(ImageCorrector):
    """Brings the noise of each CT scan to one level. It needs no batch, phantom or exposure.

    The noise is measured in the scan itself, by place and direction, and is scaled by one factor for the
    whole scan. A quieter scan gets more noise of its own texture, seeded by its content. A noisier one is
    quieted where nothing stands out from the noise. A scan is refused if it has over 2.8 times the level, as
    at an eighth of the dose, or too little flat soft tissue, or if a window cuts off that tissue's noise. Put
    this step after other image correctors.

    Args:
        noise: The level, as the SD in HU that `acq_noise_hu` states. By default, the lowest decile of the
            fit's scans, or else the lowest level that all but outliers can safely reach.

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

    state_version = 3
    noise_: float = field(init=False)
    #: False in a model of state version 1, whose level and values count faint anatomy as noise.
    minds_anatomy_: bool = field(init=False)
    #: True in a model of state version 2, which quiets a scan with few flat patches until it reads the level.
    doubts_few_patches_: bool = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"minds_anatomy_": False, **state, "doubts_few_patches_": version == 2}

    def learn(self, scans: Scans) -> None:
        self.minds_anatomy_, self.doubts_few_patches_ = True, False
        if self.noise is not None:
            self.noise_ = self.noise
            return
        levels = [noise.hu for one in scans if (noise := measure_noise(one.scan, _sample(one.scan)))]
        if not levels:
            raise InputError(f"noise_match has no scan to learn its level from. For each, {_NOT_MEASURED}.")
        # Quieting keeps more faint texture than adding noise does, so the level is low.
        low = blurred_quantiles(np.array(levels), 0.1 if len(levels) >= _FEWEST_FOR_DECILES else 0.4)
        limit = max(MOST_QUIETING * np.median(levels), _OUTLYING * np.quantile(levels, 0.9, method="lower"))
        noisiest = max(level for level in levels if level <= limit)
        # Rounded, the level does not state the noisiest scan's own.
        self.noise_ = max(float(low), float(f"{noisiest / _USUAL_QUIETING:.2g}"))
        if self.noise_ > _COSTLY_RISE * low:
            message = (
                "noise_match takes a level of %.3g HU, so that a scan with %.0f HU can reach it. "
                "`noise: %.2g` would keep more texture, and refuse %d of %d scans."
            )
            refused = sum(level > MOST_QUIETING * low for level in levels)
            log.warning(message, self.noise_, noisiest, low, refused, len(levels))

    def correct(self, scan: Scan, row: Rows) -> Matched:
        sample = _Sample.of(scan)
        noise = measure_noise(sample.scan, range(len(sample.voxels)))
        if noise is None:
            raise CaseError(_NOT_MEASURED)
        if not self.minds_anatomy_:
            whole = _with_anatomy(sample)
            if whole.mean() > (_FURTHEST_MISS * noise.hu) ** 2:
                row.mark(np.array([0]), "this noise_match model counts anatomy as noise: fit it again")
            noise = replace(noise, hu=float(np.sqrt(whole.mean())), spectrum=whole)
        factor = self.noise_ / noise.hu
        if abs(factor - 1) <= _TOLERANCE:
            return Matched(scan, acquisition={"acq_noise_factor": 1.0})
        if noise.anatomy > _MOST_ANATOMY:
            raise CaseError("its noise cannot be told from its anatomy: it is too smooth or too small")
        if factor < 1 / MOST_QUIETING:
            raise CaseError(
                f"its noise is over {MOST_QUIETING:.2g} times the level of {self.noise_:.3g} HU, "
                "too much to remove"
            )
        window = window_of(sample.voxels)
        _require_room(window, max(noise.hu, self.noise_))
        storage = common_storage([storage_of(plane[::3, ::3]) for plane in sample.voxels])

        def changed(scan: Scan, ratio: float, across: list[float]) -> Scan:
            change: Change = partial(less_noise, usual=noise.spectrum, ratio=ratio)
            if ratio > 1:
                change = partial(
                    _more_noise, usual=noise.spectrum, ratio=ratio, seed=sample.seed(), across=across
                )
            read = partial(_read_changed, window.as_padding(scan), len(noise.spectrum), change, storage)
            return window.clipped(replace(scan, source=read))

        ratio = factor**2
        is_doubted = self.doubts_few_patches_ and noise.patches < _SURE_PATCHES
        if is_doubted or (self.minds_anatomy_ and _is_coarse(noise.spectrum, ratio)):
            ratio = _tried_ratio(sample.scan, noise.patches, ratio, partial(changed, across=[1.0]))
        correlations = _slice_correlations(scan, sample, self.minds_anatomy_) if ratio > 1 else [1.0]
        result = changed(scan, ratio, _weights_across_slices(correlations))
        return Matched(result, acquisition={"acq_noise_factor": round(factor, 3)})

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


def _with_anatomy(sample: _Sample) -> np.ndarray:
    """The noise's spectrum as state version 1 measured it."""
    power = [flat_patches(plane, sample.scan.grid.spacing[1:]).power for plane in sample.voxels]
    return np.asarray(np.concatenate(power).mean(axis=0, dtype=float))


def _require_room(window: Window, noise_hu: float) -> None:
    room = _SOFT_TISSUE_HU + _ROOM_SDS * noise_hu
    if window.low > -room or window.high < room:
        limits = [f"{limit:g} HU" for limit in (window.low, window.high) if math.isfinite(limit)]
        raise CaseError(
            f"it is clipped at {' and '.join(limits)}, which cuts off noise: give the scan without a window"
        )


def _is_coarse(spectrum: np.ndarray, ratio: float) -> bool:
    """Whether so much may be anatomy that the noise will not change by this ratio. Coarse power stays."""
    coarse = spectrum[np.ix_([-1, 0, 1], [-1, 0, 1])].sum() / spectrum.sum()
    return bool(coarse > min(_COARSE_SHARE, 0.75 * ratio))


def _tried_ratio(sample: Scan, patches: int, ratio: float, changed: Callable[[Scan, float], Scan]) -> float:
    """Try a ratio of the noise's power on some slices, and correct it by how far they miss."""
    count = sample.grid.shape[0]
    slices = spread_evenly(count, math.ceil(count * _SURE_PATCHES / patches))
    before = measure_noise(sample, slices)

    def reached(tried: float) -> float:
        after = measure_noise(changed(sample, tried), slices)
        return (after.hu / before.hu) ** 2 if before and after else tried

    first = reached(ratio)
    if abs(math.sqrt(first / ratio) - 1) <= _TOLERANCE:
        return ratio
    effect = float(np.clip((first - 1) / (ratio - 1), 0.5, 2))
    corrected = max(1 + (ratio - 1) / effect, ratio / 2)
    if ratio > 1:
        return corrected
    outcomes = {ratio: first / ratio, corrected: reached(corrected) / ratio}
    if min(outcomes.values()) > _FURTHEST_MISS**2:
        raise CaseError("its noise is too like its anatomy to be lowered to the level")
    return min(outcomes, key=lambda tried: abs(math.log(outcomes[tried])))


def _plane(scan: Scan, index: int, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
    box = (slice(index, index + 1), rows, columns)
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


def _slice_correlations(scan: Scan, sample: _Sample, minds_anatomy: bool) -> list[float]:
    """How a slice's noise correlates with itself and the next ones', as in thin or overlapping slices."""
    count, correlations = scan.grid.shape[0], [1.0]
    for position in np.argsort(np.abs(np.array(sample.indices) - count / 2), kind="stable"):
        index, plane = sample.indices[position], sample.voxels[position]
        flat = flat_patches(plane, scan.grid.spacing[1:])
        if len(flat.centres) >= _FEWEST_PATCHES:
            break
    else:
        return correlations
    side = flat.power.shape[1]
    corners = np.rint(flat.centres - (side - 1) / 2).astype(int)
    own = _fine_detail(plane, corners, side)
    # Of the other slices, only the part with the patches is read, since earlier steps may have to compute it.
    first_corner = corners.min(axis=0)
    rows, columns = map(slice, first_corner.tolist(), (corners.max(axis=0) + side).tolist())
    others = range(index + 1, count) if 2 * index < count - 1 else range(index - 1, -1, -1)
    for other in others[:_FURTHEST_SLICE]:
        products = own * _fine_detail(_plane(scan, other, rows, columns), corners - first_corner, side)
        correlation = float(np.median(np.nansum(products, axis=(1, 2))))
        correlations.append(correlation)
        falls = -np.diff(correlations)
        if minds_anatomy and correlation >= _LEAST_CORRELATION and falls[-1] < _LEVELLED_OFF * falls.max():
            # What all slices share is anatomy or an artefact.
            correlations = [(each - correlation) / (1 - correlation) for each in correlations]
            break
        if correlation < _LEAST_CORRELATION:
            break
    return correlations if max(correlations[1:], default=0) >= _LEAST_CORRELATION else [1.0]


def _fine_detail(plane: np.ndarray, corners: np.ndarray, side: int) -> np.ndarray:
    """Some patches' mixed second differences, in which anatomy is faint, each scaled to a length of one."""
    patches = np.lib.stride_tricks.sliding_window_view(plane, (side, side))[corners[:, 0], corners[:, 1]]
    detail = np.diff(np.diff(patches, axis=1), axis=2)
    return np.asarray(detail / (np.linalg.norm(detail, axis=(1, 2), keepdims=True) + 1e-9))
