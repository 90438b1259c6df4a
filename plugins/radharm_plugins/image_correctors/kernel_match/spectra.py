"""Learn a filter without a pair, from the noise in the flattest tissue of each batch.

The noise has passed through the kernel, and its spectrum depends little on the patient. Its level depends
on the dose and the patient's size, so only the slope of its logarithm is kept.

Thick slices have less noise beside their anatomy and rounding, which would pass for another kernel.
"""

from dataclasses import dataclass, field

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from radharm import Scan, Scans
from radharm_plugins.image_correctors.kernel_match.transfer import Curve, radial_frequencies
from radharm_plugins.image_correctors.slice_profiles import (
    default_profile,
    slice_sizes,
    thick_grid,
    thickened,
)
from radharm_plugins.image_correctors.values import (
    Storage,
    body_mask,
    common_storage,
    in_hounsfield_units,
    read_slices,
    spread_evenly,
    storage_of,
    unreliable,
    with_air,
)

#: The edges of the bands in which slopes are pooled, in cycles/mm. Model files depend on them.
_EDGES = np.geomspace(0.01, 10, 181)
_SLICES = 6
_PATCH_MM = 21.0
_PATCH_PIXELS = (16, 64)
_FLATTEST_SHARE = 0.1
_LEAST_PATCHES = 6
#: How much more coarse structure than the very flattest a patch may have, as a log of power.
_FLATNESS_RANGE = 1.2
_SOFT_TISSUE_HU = -300.0
#: Below this many cycles per patch, anatomy outweighs noise even in flat tissue.
_LOWEST_RING = 3
#: The largest RMS of the log gain that was seen between single patients on one kernel.
_PATIENT_SPREAD = 0.31
#: Kernels hardly differ below this many cycles/mm.
_FLAT_UP_TO = 0.07
_BEND_PENALTY = 3e-5
_ANATOMY_PENALTY = 2e-3
#: Where a frequency is this much weaker than in the reference, the scan no longer holds it.
_LOST = 10.0

#: The spectrum of a larger batch is pooled from this many scans, spread evenly over it.
_MOST_POOLED_SCANS = 60
_THICKNESS_TOLERANCE = 1.2


@dataclass(eq=False)
class Spectrum:
    """The pooled noise spectrum of some scans: by band, a weighted sum of changes in log amplitude."""

    changes: np.ndarray = field(default_factory=lambda: np.zeros(len(_EDGES) - 1))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(len(_EDGES) - 1))
    scans: int = 0

    def add(self, scan: Scan) -> Storage:
        """Pool a few slices of one more scan, and say how its values are stored."""
        planes = [read_slices(scan, index)[0] for index in spread_evenly(scan.grid.shape[0], _SLICES)]
        storage = storage_of(np.stack(planes))
        frequencies, power = _noise_power(scan, planes, storage)
        if len(frequencies) > 2:
            changes = np.diff(np.interp(_EDGES, frequencies, np.log(power) / 2, np.nan, np.nan))
            own = Spectrum(np.nan_to_num(changes), 1.0 * np.isfinite(changes))
            weight = 1 / (1 + (2 * own.anatomy) ** 2)
            self.changes += weight * own.changes
            self.weights += weight * own.weights
            self.scans += 1
        return storage

    @property
    def measured(self) -> np.ndarray:
        """The bands that at least half of the scans hold."""
        return (self.weights > 0) & (self.weights >= self.weights.max() / 2)

    @property
    def anatomy(self) -> float:
        """The power of the frequency by which the amplitude falls at first: 0 for noise, 1 for edges."""
        first = np.flatnonzero(self.measured)[:10]
        if not len(first):
            return 0.0
        change = np.mean(self.changes[first] / self.weights[first])
        return max(-float(change / np.log(_EDGES[1] / _EDGES[0])), 0)

    def log_amplitude(self, bands: np.ndarray) -> np.ndarray:
        """The log amplitude at the upper edges of some bands, less that at the start of the first."""
        return np.cumsum(self.changes[bands] / self.weights[bands])


def smoothest(spectra: list[Spectrum]) -> int:
    """The position of the spectrum that falls fastest."""
    excess = np.zeros(len(spectra))
    for position, spectrum in enumerate(spectra):
        if not spectrum.weights.any():
            excess[position] = np.inf
        for other in spectra:
            bands = spectrum.measured & other.measured
            if bands.any():
                difference = spectrum.log_amplitude(bands) - other.log_amplitude(bands)
                excess[position] = max(excess[position], np.average(difference, weights=_EDGES[1:][bands]))
    return int(np.argmin(excess))


def curve_between(source: Spectrum, target: Spectrum) -> tuple[Curve, float] | None:
    """Fit exp(a f² + b f⁴) to the ratio of two spectra, so that anatomy cannot shape the filter.

    Returns:
        The curve, and the share of the target's noise power at frequencies that the source has lost.
        None if the spectra have too little in common.
    """
    bands = source.measured & target.measured
    if np.count_nonzero(bands) < 5:
        return None
    measured = _EDGES[1:][bands]
    ratio = target.log_amplitude(bands) - source.log_amplitude(bands)
    # Bands widen with frequency. Those that the filter all but removes matter little.
    weights = measured * np.exp(-np.abs(ratio))
    weights /= weights.sum()
    highest = measured[-1]
    flat = min(_FLAT_UP_TO, 0.2 * highest)
    anatomy = max(source.anatomy, target.anatomy)
    # Beside the kernel's two terms, a constant takes up the dose, and a power law the anatomy.
    design = np.column_stack(
        [_kernel_terms(measured, highest, flat), np.ones(len(measured)), np.log(measured)]
    )
    penalties = np.diag([0, _BEND_PENALTY, 0, _ANATOMY_PENALTY / (anatomy**2 + 0.002)])
    fitted = np.linalg.solve(design.T @ (design * weights[:, None]) + penalties, design.T @ (weights * ratio))

    frequencies = np.linspace(0, 3 * highest, 300)
    log_gains = _kernel_terms(frequencies, highest, flat) @ fitted[:2]
    size = np.sqrt(np.mean(log_gains[frequencies <= highest] ** 2))
    chance = _PATIENT_SPREAD * (1 + anatomy) * np.sqrt((1 / source.scans + 1 / target.scans) / 2)
    if size <= chance:
        return Curve(), 0.0
    gains = np.exp(np.minimum(log_gains * (1 - (chance / size) ** 8), 20))

    target_frequencies = _EDGES[1:][target.measured]
    target_power = np.exp(2 * target.log_amplitude(target.measured)) * target_frequencies**2
    lost = np.interp(target_frequencies, frequencies, gains) > _LOST
    # Gains are limited softly, and what was not measured is not amplified.
    gains /= 1 + (np.maximum(gains - 1, 0) / (1.4 * _LOST)) ** 4
    gains = np.minimum(gains, 1 + (gains.max() - 1) * np.clip(4 - 3 * frequencies / highest, 0, 1))
    return Curve(frequencies, gains), float(target_power[lost].sum() / target_power.sum())


def _kernel_terms(frequencies: np.ndarray, highest: float, flat: float) -> np.ndarray:
    """Two columns like f² and f⁴, but flatter below `flat`. Beyond `highest` both grow as f²."""
    relative = frequencies / highest
    square = relative**4 / (relative**2 + (flat / highest) ** 2)
    return np.column_stack([square, square * np.minimum(relative, 1) ** 2])


def _noise_power(scan: Scan, planes: list[np.ndarray], storage: Storage) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and the power of the flattest patches at each, as far as it stands above rounding."""
    pixel_mm = scan.grid.spacing[1:]
    sides = np.clip(np.rint(_PATCH_MM / np.array(pixel_mm)), *_PATCH_PIXELS)
    rows, columns = np.minimum(sides, scan.grid.shape[1:]).astype(int)
    radial = radial_frequencies((rows, columns), pixel_mm)[:, : columns // 2 + 1].ravel()
    ring = np.rint(radial * min(rows * pixel_mm[0], columns * pixel_mm[1])).astype(int)
    members = (ring[:, None] == np.arange(ring.max() + 1)).astype(float)
    members /= np.maximum(members.sum(axis=0), 1)
    frequencies = radial @ members

    window = np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1])
    powers, dense = [], []
    for plane in planes:
        patches = _body_patches(scan, plane, (rows, columns))
        means = np.tensordot(patches, window, 2) / window.sum()
        transformed = scipy.fft.rfft2((patches - means[:, None, None]) * window).reshape(-1, len(radial))
        powers.append(np.abs(transformed) ** 2 @ members / np.sum(window**2))
        dense.append(means > _SOFT_TISSUE_HU if in_hounsfield_units(scan, plane) else means > plane.mean())
    power, is_dense = np.concatenate(powers), np.concatenate(dense)
    if np.count_nonzero(is_dense) >= _LEAST_PATCHES:
        power = power[is_dense]
    power = power[(power > 0).all(axis=1)]
    if not len(power) or power.shape[1] <= _LOWEST_RING + 2:
        return np.zeros(0), np.zeros(0)
    # Choosing by the rings that are measured would lower them. Fine noise counts in a patch's favour, since
    # anatomy shows most where there is least of it.
    structure = np.log(power[:, 1:_LOWEST_RING]).mean(axis=1) - 0.5 * np.log(power[:, 5:10]).mean(axis=1)
    flattest = np.argsort(structure)[: max(int(_FLATTEST_SHARE * len(power)), _LEAST_PATCHES)]
    # Where little is flat, as in a phantom, even those include edges.
    nearly_flattest = structure[flattest[:_LEAST_PATCHES]].max() + _FLATNESS_RANGE
    flattest = flattest[structure[flattest] <= nearly_flattest]
    noise = np.exp(np.log(power[flattest]).mean(axis=0))[_LOWEST_RING:]
    frequencies = frequencies[_LOWEST_RING:]

    rounding = 1 / 12 if storage.whole_numbers else 0.0
    held = (noise > 3 * rounding) & (noise > 1e-5 * noise[0]) & (frequencies <= 0.5 / max(pixel_mm))
    held = np.logical_and.accumulate(held)
    return frequencies[held], noise[held] - rounding


def _body_patches(scan: Scan, plane: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Overlapping patches of a slice that lie in the body, and have hardly any clipped pixels."""
    steps = np.s_[:: max(shape[0] // 4, 1), :: max(shape[1] // 4, 1)]
    usable = body_mask(scan, plane) & ~unreliable(plane)
    inside = sliding_window_view(usable, shape)[steps].mean(axis=(2, 3))
    return sliding_window_view(with_air(plane), shape)[steps][inside >= max(0.98 * inside.max(), 0.5)]


class BatchSpectra:
    """The spectra of some scans' batches. Each is measured once, when it is first asked for."""

    def __init__(self, scans: Scans) -> None:
        self._scans = scans
        self._pooled: dict[tuple[int, float], tuple[Spectrum, Storage]] = {}
        self._members: dict[int, dict[int, float]] = {}

    def thickness_mm(self, batch: int) -> float:
        """A batch's median slice thickness."""
        return float(np.median(list(self._thicknesses(batch).values())))

    def pooled(self, batch: int, thick_mm: float) -> tuple[Spectrum, Storage]:
        """A batch's spectrum with its thinner slices made this thick, and how its values are stored."""
        thicknesses = self._thicknesses(batch)
        key = (batch, thick_mm if is_thicker(thick_mm, min(thicknesses.values())) else 0.0)
        if key not in self._pooled:
            spectrum, storages = Spectrum(), []
            for index, thin_mm in thicknesses.items():
                scan = self._scans.open(index).scan
                if is_thicker(thick_mm, thin_mm):
                    profile = default_profile(thin_mm, scan.grid.spacing[0], thick_mm)
                    scan = thickened(scan, thick_grid(scan.grid, thick_mm), profile)
                if scan.grid.shape[0]:
                    storages.append(spectrum.add(scan))
            self._pooled[key] = spectrum, common_storage(storages)
        return self._pooled[key]

    def _thicknesses(self, batch: int) -> dict[int, float]:
        if batch not in self._members:
            members = spread_members(self._scans, batch, _MOST_POOLED_SCANS)
            self._members[batch] = {index: slice_sizes(self._scans, index)[0] for index in members}
        return self._members[batch]


def is_thicker(first_mm: float, second_mm: float) -> bool:
    """Whether slices are so much thicker than others that their spectra cannot be compared."""
    return first_mm > _THICKNESS_TOLERANCE * second_mm


def spread_members(scans: Scans, batch: int, most: int) -> list[int]:
    """The positions of up to `most` of a batch's scans, spread evenly over it."""
    members = np.flatnonzero(scans.rows.batch == batch)
    return members[spread_evenly(len(members), most)].tolist()
