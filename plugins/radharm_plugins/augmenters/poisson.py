"""Simulating a CT scan at a lower exposure (Zhovannik et al. 2019)."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from radharm import CaseError, ImageAugmenter, Roi, Scan, Variant
from radharm.toolkit import (
    EXPOSURE_PAPER,
    EXPOSURE_PER_REVOLUTION,
    Acquisition,
    Box,
    OneOrMore,
    checked_options,
    find_modality,
    flat_patches,
    is_rescaled,
)
from radharm_plugins.ct_noise.changes import drawn_noise
from radharm_plugins.ct_noise.patches import Patches
from radharm_plugins.ct_noise.spectra import half_spectrum, local_spectra, variances
from radharm_plugins.extractors.images.views import once_per_scan

_EXPOSURE = "acq_exposure_mas"
_PROPORTIONAL_TO_EXPOSURE = (_EXPOSURE, "acq_exposure_tag_mas", "acq_tube_current_ma", "acq_ctdivol_mgy")
_DEFAULT_FRACTIONS = (0.75, 0.5, 0.25)
_SMALL_PATCH = 8
_FEWEST_PATCHES = 4
_WHITE = np.ones((16, 16))


class Poisson(ImageAugmenter):
    """Simulates CT scans at lower exposures by adding photon noise.

    The variance of photon noise is proportional to 1/exposure, so a scan with noise of variance v becomes
    one at the fraction f of its exposure by adding noise of variance v (1/f - 1).

    Args:
        exposures: The exposures to simulate, in mAs.
        fractions: The exposures to simulate, as fractions of each scan's own. If none of the three options
            for exposures is set, these are 0.75, 0.5 and 0.25.
        reductions: The exposures to simulate, as mAs below each scan's own.
        noise: `textured` noise has the spectrum of the slice's own, by place and direction. `white` noise has
            only its variance.
        phantom: A phantom's feature table at several exposures, which gives v. By default v is measured
            in each slice, by place.
        phantom_exposure: The column of that table with the exposure.
        phantom_roi: The column of that table that names the insert.

    Example:
        >>> from radharm.testing import example_scan
        >>> from radharm_plugins.augmenters.poisson import Poisson
        >>> example = example_scan()
        >>> (variant,) = Poisson(exposures=50).augment(example.scan, example.roi, example.acquisition)
        >>> variant.label, variant.acquisition["acq_exposure_mas"]
        ('poisson 50 mAs', 50.0)
    """

    name = "poisson"
    citations = EXPOSURE_PAPER

    exposures: Annotated[Sequence[PositiveFloat], OneOrMore] = ()
    fractions: Annotated[Sequence[Annotated[float, Field(gt=0, le=1)]], OneOrMore] = ()
    reductions: Annotated[Sequence[PositiveFloat], OneOrMore] = ()
    noise: Literal["textured", "white"] = "textured"
    phantom: Path | None = None
    phantom_exposure: str = _EXPOSURE
    phantom_roi: str = "roi_name"

    def __post_init__(self) -> None:
        vars(self).update(checked_options(self))
        if self.phantom:
            from radharm_plugins.augmenters.phantom import calibrate

            self._laws = calibrate(self.phantom, self.phantom_exposure, self.phantom_roi)

    def augment(self, scan: Scan, roi: Roi, acquisition: Acquisition) -> Iterator[Variant]:
        modality = find_modality(scan.modality)
        # An image file may not state its modality.
        if scan.modality and not (modality and modality.in_hounsfield_units):
            raise CaseError(f"poisson simulates CT, and this is {scan.modality}")
        scan_mas = _number(acquisition, _EXPOSURE) or np.nan
        if not scan_mas > 0 and (self.exposures or self.reductions or self.phantom):
            raise CaseError("poisson needs the scan's exposure, which is missing; `fractions` alone does not")
        refusals = []
        for level, fraction in self._levels(scan_mas).items():
            try:
                yield self._variant(scan, roi, acquisition, f"poisson {level}", fraction, scan_mas)
            except CaseError as error:
                refusals.append(f"poisson {level}: {error}")
        if refusals:
            raise CaseError("; ".join(refusals))

    def _levels(self, scan_mas: float) -> dict[str, float]:
        """Each level's name, and its fraction of the scan's exposure."""
        fractions = self.fractions
        if not (self.exposures or self.fractions or self.reductions):
            fractions = _DEFAULT_FRACTIONS
        levels = {}
        for mas in self.exposures:
            levels[f"{mas:g} mAs"] = mas / scan_mas
        for fraction in fractions:
            levels[f"{100 * fraction:g}%"] = fraction
        for mas in self.reductions:
            levels[f"minus {mas:g} mAs"] = 1 - mas / scan_mas
        return levels

    def _variant(
        self, scan: Scan, roi: Roi, acquisition: Acquisition, label: str, fraction: float, scan_mas: float
    ) -> Variant:
        if fraction > 1 + 1e-9:
            raise CaseError(f"the scan has {scan_mas:g} mAs, and adding noise cannot raise its exposure")
        if fraction <= 0:
            raise CaseError(f"the scan has only {scan_mas:g} mAs")
        fraction, phantom_sd = min(fraction, 1), None
        if self.phantom:
            from radharm_plugins.augmenters.phantom import law_for

            law = law_for(self._laws, acquisition, fraction * scan_mas)
            phantom_sd = np.sqrt(law.variance(fraction * scan_mas) - law.variance(scan_mas))
        source = partial(self._read_with_noise, scan, roi, zlib.crc32(label.encode()), fraction, phantom_sd)
        return Variant(label, replace(scan, source=source), _at_lower_exposure(acquisition, fraction))

    def _read_with_noise(
        self, scan: Scan, roi: Roi, level_seed: int, fraction: float, phantom_sd: float | None, box: Box
    ) -> np.ndarray:
        """Read a box of the simulated scan. `phantom_sd` is the SD to add, if a phantom gave it."""
        _, rows, columns = box
        voxels = np.array(scan.read(box), dtype=float)
        if not voxels.size:
            return voxels
        padding = scan.padding(box, voxels)
        for pixels, unmeasured, index in zip(voxels, padding, range(box[0].start, box[0].stop), strict=True):
            checksum, usual = _slice_noise(scan, index)
            if phantom_sd is not None and self.noise == "white":
                usual = _WHITE
            if usual is None and roi.box[0].start <= index < roi.box[0].stop:
                raise CaseError(f"poisson finds no noisy soft tissue to measure in slice {index + 1}")
            if usual is None:
                continue
            patches = Patches.covering(len(usual), rows, columns)
            if phantom_sd is None:
                power = (1 / fraction - 1) * local_spectra(scan, index, patches, usual).noise_to_draw()
                if self.noise == "white":
                    power = variances(power)[..., None, None]
            else:
                power = phantom_sd**2 * half_spectrum(usual / usual.mean())
            draws = [((self.seed % 2**32, level_seed, checksum), 1.0)]
            noise = patches.crop(drawn_noise(patches, scan.grid.shape[1:], power, draws), rows, columns)
            # Round to whole numbers as a scanner does, because histogram features depend on the ties.
            pixels += np.where(unmeasured, 0, np.rint(noise))
        return voxels


def _number(acquisition: Acquisition, name: str) -> float | None:
    """Read an `acq_*` value, which a manifest gives as text if it is written like `200.50`."""
    value = acquisition.get(name)
    try:
        return None if value is None else float(value)
    except ValueError:
        raise CaseError(f"poisson cannot lower {name}, since {value!r:.40} is not a number") from None


def _at_lower_exposure(acquisition: Acquisition, fraction: float) -> Acquisition:
    """The `acq_*` values that change when the exposure falls to this fraction."""
    changed: dict[str, float | str] = {}
    for name in _PROPORTIONAL_TO_EXPOSURE:
        value = _number(acquisition, name)
        if value is not None:
            changed[name] = float(f"{fraction * value:.12g}")
    changed["acq_exposure_source"] = "simulated"
    # A model checks whether exposures were counted per revolution, so a simulated scan must still say so.
    if acquisition.get("acq_exposure_source") == EXPOSURE_PER_REVOLUTION:
        changed["acq_exposure_source"] = f"{EXPOSURE_PER_REVOLUTION}, simulated"
    return changed


@once_per_scan
def _slice_noise(scan: Scan, index: int) -> tuple[int, np.ndarray | None]:
    """A checksum of a slice's pixels, to seed its noise with, and its noise's usual spectrum."""
    box = np.s_[index : index + 1, :, :]
    voxels = scan.read(box)
    # Adding zero turns -0.0 into 0.0.
    pixels = np.ascontiguousarray(voxels[0], np.float32) + 0.0
    if is_rescaled(pixels):
        raise CaseError("poisson needs Hounsfield units, and this scan looks shifted or rescaled")
    measured = np.where(scan.padding(box, voxels)[0], np.nan, pixels)
    return zlib.crc32(pixels.data), _usual_spectrum(measured, scan.grid.spacing[1:])


def _usual_spectrum(pixels: np.ndarray, pixel_mm: Sequence[float]) -> np.ndarray | None:
    """The mean periodogram of a slice's flat patches, which are small ones if it has little flat tissue."""
    power = flat_patches(pixels, pixel_mm).power
    if len(power) < _FEWEST_PATCHES:
        power = flat_patches(pixels, pixel_mm, _SMALL_PATCH).power
    return np.asarray(power.mean(axis=0)) if len(power) else None
