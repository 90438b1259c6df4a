"""Simulating a CT scan at a lower exposure (Zhovannik et al. 2019)."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field, PositiveFloat

from radharm.columns import EXPOSURE_PER_REVOLUTION
from radharm.errors import CaseError
from radharm.options.section import OneOrMore
from radharm.plugin.augmenter import ImageAugmenter, Variant
from radharm.plugin.step import options_schema
from radharm.scan import Acquisition, Box, Roi, Scan
from radharm_plugins.augmenters.noise import Noise, draw_noise, measure_noise

_EXPOSURE = "acq_exposure_mas"
_PROPORTIONAL_TO_EXPOSURE = (_EXPOSURE, "acq_exposure_tag_mas", "acq_tube_current_ma", "acq_ctdivol_mgy")
_DEFAULT_FRACTIONS = (0.75, 0.5, 0.25)
_WHITE = np.ones((1, 1))


class Poisson(ImageAugmenter):
    """Simulates CT scans at lower exposures by adding photon noise.

    The variance of photon noise is proportional to 1/exposure, so a scan with noise of variance v becomes
    one at the fraction f of its exposure by adding noise of variance v (1/f - 1).

    Options:
        exposures: The exposures to simulate, in mAs.
        fractions: The same, as fractions of each scan's own. Without any level: 0.75, 0.5 and 0.25.
        reductions: The same, as mAs below each scan's own.
        noise: `textured` has the correlation between pixels that each slice's own noise has.
        phantom: A phantom's feature table at several exposures, for v. By default each slice gives v.
        phantom_exposure, phantom_roi: That table's columns for the exposure and the insert.
    """

    name = "poisson"

    exposures: Annotated[Sequence[PositiveFloat], OneOrMore] = ()
    fractions: Annotated[Sequence[Annotated[float, Field(gt=0, le=1)]], OneOrMore] = ()
    reductions: Annotated[Sequence[PositiveFloat], OneOrMore] = ()
    noise: Literal["textured", "white"] = "textured"
    phantom: Path | None = None
    phantom_exposure: str = _EXPOSURE
    phantom_roi: str = "roi_name"

    def __post_init__(self) -> None:
        vars(self).update(options_schema(type(self)).model_validate(self.options()))
        if self.phantom:
            from radharm_plugins.augmenters.phantom import calibrate

            self._laws = calibrate(self.phantom, self.phantom_exposure, self.phantom_roi)

    def augment(self, scan: Scan, roi: Roi, acquisition: Acquisition) -> Iterator[Variant]:
        if scan.modality not in ("CT", ""):
            raise CaseError(f"poisson simulates CT, and this is {scan.modality}")
        own = float(acquisition.get(_EXPOSURE) or np.nan)
        if not own > 0 and (self.exposures or self.reductions or self.phantom):
            raise CaseError("poisson needs the scan's exposure, which is missing; `fractions` alone does not")
        slices = _Slices(scan, roi)
        refusals = []
        for level, fraction in self._levels(own).items():
            try:
                yield self._variant(slices, acquisition, f"poisson {level}", fraction, own)
            except CaseError as error:
                refusals.append(f"poisson {level}: {error}")
        if refusals:
            raise CaseError("; ".join(refusals))

    def _levels(self, own: float) -> dict[str, float]:
        """Each level's name, and its fraction of the scan's exposure."""
        fractions = self.fractions or (() if self.exposures or self.reductions else _DEFAULT_FRACTIONS)
        return {
            **{f"{mas:g} mAs": mas / own for mas in self.exposures},
            **{f"{100 * fraction:g}%": fraction for fraction in fractions},
            **{f"minus {mas:g} mAs": 1 - mas / own for mas in self.reductions},
        }

    def _variant(
        self, slices: "_Slices", acquisition: Acquisition, label: str, fraction: float, own: float
    ) -> Variant:
        if fraction > 1 + 1e-9:
            raise CaseError(f"the scan has {own:g} mAs, and adding noise cannot raise its exposure")
        if fraction <= 0:
            raise CaseError(f"the scan has only {own:g} mAs")
        fraction, added_sd = min(fraction, 1), None
        if self.phantom:
            from radharm_plugins.augmenters.phantom import law_for

            law = law_for(self._laws, acquisition, fraction * own)
            added_sd = np.sqrt(law.variance(fraction * own) - law.variance(own))
        source = partial(self._read, slices, zlib.crc32(label.encode()), fraction, added_sd)
        changed: dict[str, float | str] = {
            name: float(f"{fraction * value:.12g}")
            for name in _PROPORTIONAL_TO_EXPOSURE
            if isinstance(value := acquisition.get(name), int | float)
        }
        # A model must be able to tell this rule from the one that it may have been fitted on.
        per_revolution = acquisition.get("acq_exposure_source") == EXPOSURE_PER_REVOLUTION
        changed["acq_exposure_source"] = (
            f"{EXPOSURE_PER_REVOLUTION}, simulated" if per_revolution else "simulated"
        )
        return Variant(label, replace(slices.scan, source=source), changed)

    def _read(
        self, slices: "_Slices", level: int, fraction: float, added_sd: float | None, box: Box
    ) -> np.ndarray:
        voxels = np.array(slices.scan.read(box), dtype=float)
        textured = self.noise == "textured"
        for pixels, index in zip(voxels, range(box[0].start, box[0].stop), strict=True):
            fingerprint, noise = slices[index]
            if noise is None and (textured or added_sd is None):
                if index in slices.outlined:
                    raise CaseError(f"poisson finds no noisy soft tissue to measure in slice {index + 1}")
                continue
            sd = noise.sd * np.sqrt(1 / fraction - 1) if noise and added_sd is None else added_sd
            key = [self.seed % 2**32, level, fingerprint]
            field = draw_noise(key, *box[1:], noise.texture if noise and textured else _WHITE)
            # Whole numbers, as a scanner's are: histogram features depend on the ties.
            pixels += np.rint(sd * field)
        return voxels


class _Slices:
    """What is known about each slice of a scan. It all comes from that slice's pixels alone."""

    _by_scan: ClassVar[WeakKeyDictionary[Scan, dict[int, tuple[int, Noise | None]]]] = WeakKeyDictionary()

    def __init__(self, scan: Scan, roi: Roi) -> None:
        self.scan = scan
        self.outlined = range(roi.box[0].start, roi.box[0].stop)
        self._known = self._by_scan.setdefault(scan, {})

    def __getitem__(self, index: int) -> tuple[int, Noise | None]:
        """The slice's fingerprint and its noise."""
        if index not in self._known:
            (pixels,) = self.scan.read((slice(index, index + 1), slice(None), slice(None)))
            # Adding zero turns -0.0 into 0.0.
            pixels = np.ascontiguousarray(pixels, np.float32) + 0.0
            self._known[index] = (
                zlib.crc32(pixels.data),
                measure_noise(pixels, min(self.scan.grid.spacing[1:])),
            )
        return self._known[index]
