"""Match reconstruction kernels in the image, with one filter for each batch."""

import logging
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from radharm import BatchImageCorrector, CaseError, InputError, Rows, Scan, Scans
from radharm.toolkit import ReferenceOption, TransferCurve, find_modality, listed
from radharm_plugins.image_correctors.kernel_match.edge_fit import fit_edges
from radharm_plugins.image_correctors.kernel_match.filtering import apply_transfer, wave_gain
from radharm_plugins.image_correctors.kernel_match.pair_fit import PairFit, fit_pair
from radharm_plugins.image_correctors.kernel_match.resolution import edge_resolution, gaussian_transfer
from radharm_plugins.image_correctors.kernel_match.spectra import (
    BatchSpectra,
    Spectrum,
    curve_between,
    is_thicker,
    smoothest,
    spread_members,
)
from radharm_plugins.image_correctors.kernel_match.transfer import Transfer, mean_transfer
from radharm_plugins.image_correctors.pairs import MOST_PAIRS, learned_from, of_one_patient, same_acquisition
from radharm_plugins.image_correctors.values import Storage

log = logging.getLogger(__name__)

_PET = "PT"
#: A batch with no more than this share of the scans is the default reference only if it has to be.
_RARE_SHARE = 0.1
_RARE_REFERENCE = (
    "kernel_match blurs all scans to the rare %r, which cannot be sharpened to %r. `radharm plan` proposes a "
    "config that leaves such scans out instead."
)
_AXIAL_REACH_MM = 1.6
_PET_AXIAL_REACH_MM = 12.0
#: A batch is refused if sharpening cannot make this share of the reference's fine detail.
_MOST_MISSING_DETAIL = 1 / 3
_LARGEST_GAIN = 20.0
_RESOLUTION_TOLERANCE = 1.05
#: The amplitudes in HU at which the report shows a filter that adapts to edges.
_SHOWN_AMPLITUDES_HU = (10, 300)
_MAY_BE_THICKNESS = (
    "radharm 0.2.0 learned this filter with no pair, perhaps from slice thickness alone; fit it again"
)


class KernelMatch(BatchImageCorrector):
    """Filters each scan so that it looks as if it had been reconstructed with the reference's kernel.

    Each batch gets one filter, in cycles/mm and with unit gain at zero frequency. It is learned from
    acquisitions that were reconstructed in both that batch and the reference, and without such a pair from
    the batches' noise spectra. PET is filtered in three dimensions, and without a pair by a Gaussian.

    For CT, a second filter follows if it does better on held-out slices of the pairs. It adapts to edges, as
    iterative and learned reconstructions do, and may shift a tissue's HU as the pairs show.

    A filter is never fitted to the scan that it corrects, which would erase that scan's texture. Up to six
    pairs are used for each batch. They also show whether the reference is smoother across slices, and how far
    below -1024 HU clipped voxels lie. Without a pair, up to 60 scans are pooled, and a difference that is no
    larger than between patients gives no filter. Thin slices are first made as thick as the other batch's.

    The result is clipped if the reference's scans are, and rounded if both they and the scan are. Padding
    stays as it is. A PET batch that is more than 5% coarser than the target is refused.

    Args:
        reference: The batch that the others are matched to. By default, the smoothest of those with over
            a tenth of the scans, unless a rarer one cannot be sharpened to it.
        resolution: For PET, in place of `reference`: the FWHM in mm that every batch is blurred to.
        batch_resolutions: For PET, each batch's own FWHM in mm. By default it is measured at
            the edges in the batch's scans, which should be of a phantom.

    Attributes:
        reference_: The label of the reference batch, or None with `resolution`.
        pair_counts_: How many pairs each batch's filter was learned from.
        resolutions_: For PET, each batch's own FWHM in mm.

    Example:
        >>> from radharm.testing import example_scan, example_scans
        >>> from radharm_plugins.image_correctors.kernel_match import KernelMatch
        >>> step = KernelMatch(batch="acq_kernel").fit(example_scans(patients=1))
        >>> step.reference_, step.pair_counts_["SHARP"]
        ('SOFT', 1)
        >>> step.transform(example_scan().scan, {"acq_kernel": "SHARP"}).status
        'ok'
    """

    name = "kernel_match"
    methods_summary = (
        "Each batch's images are convolved with one linear filter that keeps the mean intensity. The filter "
        "is fitted to acquisitions that were reconstructed in both that batch and the reference. Without "
        "such a pair, it is derived from the batches' noise spectra, or for PET from their resolutions. "
        "Where held-out slices of a CT pair favour it, a filter that adapts to edges is added."
    )

    needs_acquired_plane = True

    reference: ReferenceOption = None
    resolution: PositiveFloat | None = None
    batch_resolutions: Mapping[str, PositiveFloat] | None = None

    state_version = 2
    modality_: str = field(init=False)
    reference_: str | None = field(init=False)
    reference_spectrum_: Spectrum = field(init=False)
    storage_: Storage = field(init=False)
    transfers_: list[Transfer] = field(init=False)
    pair_counts_: dict[str, int] = field(init=False)
    resolutions_: dict[str, float] = field(init=False)
    #: The slice thickness that `reference_spectrum_` was measured at, or None if that is not known.
    spectrum_thickness_mm_: float | None = field(init=False)
    #: The batches whose spectra were compared with no regard to slice thickness.
    doubtful_batches_: list[str] = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        from_spectra = [
            label
            for label, pairs in state["pair_counts_"].items()
            if not pairs and label not in state["resolutions_"]
        ]
        return {**state, "spectrum_thickness_mm_": None, "doubtful_batches_": from_spectra}

    def learn(self, scans: Scans) -> None:
        if self.resolution is not None and self.reference is not None:
            raise InputError("kernel_match takes `reference` or `resolution`, not both.")
        self.modality_, self.reference_ = "", None
        self.reference_spectrum_, self.storage_ = Spectrum(), Storage()
        self.transfers_, self.pair_counts_, self.resolutions_ = [], {}, {}
        self.spectrum_thickness_mm_, self.doubtful_batches_ = None, []
        self.modality_ = self._one_modality(scans)
        if (self.resolution or self.batch_resolutions) and self.modality_ not in ("", _PET):
            raise InputError(f"kernel_match: a resolution is for PET. For {self.modality_}, use `reference`.")
        batches = list(range(len(self.batches_)))
        if self.resolution is not None:
            self.learn_new_batches(scans, batches)
            return
        if self.modality_ == _PET:
            for batch in batches:
                self._find_resolution(scans, batch)
        spectra = BatchSpectra(scans)
        if self.reference is not None:
            self._match_to(self.batch_position(self.reference), scans, spectra)
            return
        enough = min(_RARE_SHARE * sum(self.batch_sizes_), max(self.batch_sizes_) - 1)
        common = self._smoothest([batch for batch in batches if self.batch_sizes_[batch] > enough], spectra)
        try:
            self._match_to(common, scans, spectra)
        except InputError:
            if (rare := self._smoothest(batches, spectra)) == common:
                raise
            self._match_to(rare, scans, spectra)
            log.warning(_RARE_REFERENCE, self.reference_, self.batches_[common])

    def _smoothest(self, batches: list[int], spectra: BatchSpectra) -> int:
        if len(self.resolutions_) == len(self.batches_):
            return max(batches, key=lambda batch: self.resolutions_[self.batches_[batch]])
        thickest_mm = max(map(spectra.thickness_mm, batches))
        return batches[smoothest([spectra.pooled(batch, thickest_mm)[0] for batch in batches])]

    def _match_to(self, reference: int, scans: Scans, spectra: BatchSpectra) -> None:
        self.reference_, self.transfers_, self.pair_counts_ = self.batches_[reference], [], {}
        self.spectrum_thickness_mm_ = spectra.thickness_mm(reference)
        self.reference_spectrum_, self.storage_ = spectra.pooled(reference, self.spectrum_thickness_mm_)
        for batch in range(len(self.batches_)):
            if batch == reference:
                self.transfers_.append(Transfer())
                self.pair_counts_[self.reference_] = 0
            else:
                self.transfers_.append(self._to_reference(scans, batch, spectra))

    def learn_new_batches(self, scans: Scans, new: list[int]) -> None:
        self._one_modality(scans)
        for batch in new:
            if self.resolution is None:
                self.transfers_.append(self._to_reference(scans, batch, BatchSpectra(scans)))
            else:
                self.transfers_.append(self._to_resolution(scans, batch, self.resolution))

    def correct(self, scan: Scan, row: Rows) -> Scan:
        modality = _modality_name(scan.modality)
        if modality and self.modality_ and modality != self.modality_:
            raise CaseError(f"kernel_match was fitted on {self.modality_}, and this scan is {modality}")
        transfer = self.transfers_[row.batch[0]]
        if transfer.is_identity:
            return scan
        if self.batches_[row.batch[0]] in self.doubtful_batches_:
            row.mark(np.array([0]), _MAY_BE_THICKNESS)
        return apply_transfer(scan, transfer, self.storage_)

    def slice_reach_mm(self) -> float:
        return max(transfer.slice_reach_mm for transfer in self.transfers_)

    def curves(self) -> list[TransferCurve]:
        ends = [transfer.in_plane.frequencies[-1] for transfer in self.transfers_]
        highest = 0.25 if self.modality_ == _PET or self.resolution else 1.0
        frequencies = np.linspace(0, min(max(ends) or highest, highest), 101)
        curves = []
        for label, transfer in zip(self.batches_, self.transfers_, strict=True):
            if transfer.edges is not None:
                pixel_mm = transfer.edges.scale.pixel_mm
                shown = np.linspace(0.02, 0.49, 25) / pixel_mm
                for amplitude in _SHOWN_AMPLITUDES_HU:
                    gains = np.array([wave_gain(transfer, each, amplitude, pixel_mm) for each in shown])
                    note = f"adapts to edges; detail of {amplitude} HU"
                    curves.append(TransferCurve(label, shown, gains, note=note))
            elif label != self.reference_:
                gains = transfer.in_plane.at(frequencies)
                curves.append(TransferCurve(label, frequencies, gains, note=self._origin(label, transfer)))
        return curves

    def findings(self) -> list[str]:
        lines = super().findings()
        for label, transfer in zip(self.batches_, self.transfers_, strict=True):
            lines.append(f"{label}: {self._origin(label, transfer)}")
        return lines

    def _origin(self, label: str, transfer: Transfer) -> str:
        """Say what a batch's filter was learned from."""
        if label == self.reference_:
            return "the reference"
        if self.pair_counts_[label]:
            adapts = "; adapts to edges, which did better on held-out slices" if transfer.edges else ""
            return learned_from(self.pair_counts_[label]) + adapts
        if label in self.resolutions_:
            target_mm = self.resolution or self.resolutions_[str(self.reference_)]
            return f"from {self.resolutions_[label]:.1f} mm to {target_mm:.1f} mm FWHM"
        if transfer.is_identity:
            return "no pair; unchanged, since its noise spectrum is like the reference's"
        return "no pair; learned from noise spectra"

    @property
    def _reference_batch(self) -> int:
        return self.batches_.index(str(self.reference_))

    def _one_modality(self, scans: Scans) -> str:
        names = list(scans.rows.labels("modality")) if "modality" in scans.rows else []
        found = sorted({self.modality_, *map(_modality_name, names)} - {""})
        if len(found) > 1:
            raise InputError(
                f"kernel_match cannot match {listed(found)} to each other. "
                f"Give it one modality, as in `only: {{modality: {found[0]}}}`."
            )
        return "".join(found)

    def _to_reference(self, scans: Scans, batch: int, spectra: BatchSpectra) -> Transfer:
        label, fits = self.batches_[batch], self._fit_pairs(scans, batch)
        self.pair_counts_[label] = len(fits)
        if fits:
            transfer = mean_transfer([fit.transfer for fit in fits.values()])
            missing = float(np.median([fit.missing_detail for fit in fits.values()]))
        elif self.modality_ == _PET:
            return self._to_resolution(scans, batch, self._own_resolution(scans, self._reference_batch))
        else:
            found = curve_between(*self._comparable_spectra(scans, batch, spectra))
            if found is None:
                raise InputError(
                    f"kernel_match cannot compare {label!r} with {self.reference_!r}: they have no pair, "
                    "and their scans have too little noise, voxel sizes that are too different, or too few "
                    "thin slices to make a thick one."
                )
            curve, missing = found
            transfer = Transfer(curve)
        largest_gain = transfer.in_plane.gains.max()
        if largest_gain > _LARGEST_GAIN or (largest_gain > 1.5 and missing > _MOST_MISSING_DETAIL):
            raise InputError(
                f"kernel_match cannot sharpen {label!r} to {self.reference_!r}: its scans do not hold that "
                f"much detail. Use a smoother `reference`, such as {label!r}."
            )
        pairs = ((scans.open(first).scan, scans.open(second).scan) for first, second in fits)
        return replace(transfer, edges=fit_edges(pairs, len(fits), transfer))

    def _comparable_spectra(
        self, scans: Scans, batch: int, spectra: BatchSpectra
    ) -> tuple[Spectrum, Spectrum]:
        """A batch's spectrum and the reference's, at the greater of their slice thicknesses."""
        label, own_mm, stored_mm = (
            self.batches_[batch],
            spectra.thickness_mm(batch),
            self.spectrum_thickness_mm_,
        )
        if stored_mm is not None and not is_thicker(own_mm, stored_mm):
            return spectra.pooled(batch, stored_mm)[0], self.reference_spectrum_
        if (scans.rows.batch == self._reference_batch).any():
            thickest_mm = max(own_mm, spectra.thickness_mm(self._reference_batch))
            return spectra.pooled(batch, thickest_mm)[0], spectra.pooled(self._reference_batch, thickest_mm)[
                0
            ]
        if stored_mm is not None:
            raise InputError(
                f"kernel_match cannot compare {label!r} with {self.reference_!r}, whose slices are thinner "
                f"({stored_mm:g} mm for {own_mm:g} mm). Give scans of {self.reference_!r} as well."
            )
        self.doubtful_batches_.append(label)
        return spectra.pooled(batch, own_mm)[0], self.reference_spectrum_

    def _fit_pairs(self, scans: Scans, batch: int) -> dict[tuple[int, int], PairFit]:
        reference = self._reference_batch
        reach_mm = _PET_AXIAL_REACH_MM if self.modality_ == _PET else _AXIAL_REACH_MM
        fits = {}
        for first, second in of_one_patient(scans, scans.rows.batch == batch, scans.rows.batch == reference):
            source, target = scans.open(first).scan, scans.open(second).scan
            if same_acquisition(source, target):
                fit = fit_pair(source, target, reach_mm)
                if fit is not None:
                    fits[first, second] = fit
            if len(fits) == MOST_PAIRS:
                break
        return fits

    def _to_resolution(self, scans: Scans, batch: int, target_mm: float) -> Transfer:
        label = self.batches_[batch]
        own_mm = self._own_resolution(scans, batch)
        if own_mm > _RESOLUTION_TOLERANCE * target_mm:
            raise InputError(
                f"kernel_match cannot sharpen {label!r} from {own_mm:.1f} mm to {target_mm:.1f} mm FWHM. "
                "Match to a coarser resolution, or give the batch's true FWHM in `batch_resolutions`."
            )
        self.pair_counts_[label] = 0
        if own_mm >= target_mm:
            return Transfer()
        return gaussian_transfer(float(np.sqrt(target_mm**2 - own_mm**2)))

    def _own_resolution(self, scans: Scans, batch: int) -> float:
        label = self.batches_[batch]
        self._find_resolution(scans, batch)
        if label not in self.resolutions_:
            raise InputError(
                f"kernel_match finds no clear edge in the scans of {label!r} to measure their resolution at. "
                "Add a phantom scan, or give the FWHM in `batch_resolutions`."
            )
        return self.resolutions_[label]

    def _find_resolution(self, scans: Scans, batch: int) -> None:
        """Put a batch's FWHM into `resolutions_`, if it is given or can be measured."""
        for label, fwhm_mm in (self.batch_resolutions or {}).items():
            self.resolutions_[self.batches_[self.batch_position(label)]] = fwhm_mm
        if self.batches_[batch] not in self.resolutions_:
            members = spread_members(scans, batch, MOST_PAIRS)
            measured = [edge_resolution(scans.open(index).scan) for index in members]
            widths = [width for width in measured if width is not None]
            if widths:
                self.resolutions_[self.batches_[batch]] = float(np.median(widths))


def _modality_name(name: str) -> str:
    modality = find_modality(name)
    return name.upper() if modality is None else modality.name
