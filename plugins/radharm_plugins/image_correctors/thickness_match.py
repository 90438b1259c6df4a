"""Match slice thickness in the image: thin slices become thick ones."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import CaseError, ImageCorrector, Roi, Rows, Scan, Scans
from radharm.toolkit import Acquisition, Grid, TransferCurve
from radharm_plugins.image_correctors.pairs import MOST_PAIRS, learned_from, of_one_patient, same_acquisition
from radharm_plugins.image_correctors.slice_profiles import (
    SPACING,
    THICKNESS,
    Profile,
    covered_part,
    default_profile,
    even_profile,
    fit_profile,
    mean_profile,
    slice_sizes,
    stated_length,
    thick_grid,
    thickened,
)

#: Thicknesses that differ by less than this share are the same.
_TOLERANCE = 0.02
#: Thin slices that are further apart than this many thicknesses have missed too much of the patient.
_WIDEST_SPACING = 1.5
#: A default profile leaves out tails below this share of its peak.
_TAIL = 0.01
_OTHER_GRID = "radharm 0.2.0 fitted this model, and put this scan's thick slices elsewhere; fit it again"


@dataclass(frozen=True, eq=False)
class ThinSlices:
    """One protocol of thin slices, with its profile."""

    thickness_mm: float
    spacing_mm: float
    profile: Profile

    @property
    def label(self) -> str:
        """Such as "1 mm", or "2 mm every 1 mm"."""
        if _same(self.thickness_mm, self.spacing_mm):
            return f"{self.thickness_mm:g} mm"
        return f"{self.thickness_mm:g} mm every {self.spacing_mm:g} mm"


class ThicknessMatch(ImageCorrector):
    """Turns thin slices into thick ones through a slice profile, and moves the ROIs with them.

    The profile is learned from acquisitions that were reconstructed both thin and at the reference
    thickness. Without such a pair it is a bell, which gives all thick slices about the same noise. A scan of
    the reference thickness is left as it is, and a thicker one is refused.

    The thick slices lie at fixed patient coordinates, so they do not move with the scan's ends. Thin slices
    may overlap, but must not be more than 1.5 thicknesses apart. An ROI gets a note if it reaches beyond the
    whole thick slices.

    Args:
        reference: The thickness to match, in mm.

    Attributes:
        pair_counts_: How many pairs each thin protocol's profile was learned from.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm_plugins.image_correctors.thickness_match import ThicknessMatch
        >>> thin = radharm.Scan.from_array(np.zeros((20, 8, 8)))
        >>> step = ThicknessMatch(reference=5).fit(radharm.Scans.from_scans([thin]))
        >>> step.transform(thin).scan.grid.shape
        (4, 8, 8)
    """

    name = "thickness_match"
    methods_summary = (
        "Each thick slice is a weighted mean of thin ones. The weights are fitted to acquisitions that were "
        "reconstructed at both thicknesses, and are bell-shaped without such a pair."
    )

    needs_acquired_plane = True

    reference: Annotated[float, Field(gt=0, allow_inf_nan=False)]

    state_version = 4
    protocols_: list[ThinSlices] = field(init=False)
    pair_counts_: dict[str, int] = field(init=False)
    fitted_from_first_slice_: bool = field(init=False)
    #: False in a model before state version 3, whose default profile is always a cos² bell.
    interpolates_: bool = field(init=False)
    #: 0 in a model before state version 4.
    tail_: float = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            del state["storage_"]
        return {"fitted_from_first_slice_": True, "interpolates_": False, **state, "tail_": 0.0}

    def learn(self, scans: Scans) -> None:
        sizes = np.array([slice_sizes(scans, index) for index in range(len(scans))])
        is_reference = np.array([_same(thickness, self.reference) for thickness in sizes[:, 0]])
        members = defaultdict(list)
        for index in np.flatnonzero(~is_reference & (sizes[:, 0] < self.reference)):
            thickness, spacing = np.round(sizes[index], 2).tolist()
            members[thickness, spacing].append(index)
        self.protocols_, self.pair_counts_, self.fitted_from_first_slice_ = [], {}, False
        self.interpolates_, self.tail_ = True, _TAIL
        for (thickness, spacing), indices in sorted(members.items()):
            protocol = ThinSlices(thickness, spacing, self._default_profile(thickness, spacing))
            fits = self._fit_pairs(scans, np.isin(np.arange(len(scans)), indices), is_reference, protocol)
            if fits:
                protocol = replace(protocol, profile=mean_profile(fits))
            self.protocols_.append(protocol)
            self.pair_counts_[protocol.label] = len(fits)

    def correct(self, scan: Scan, row: Rows) -> Scan:
        spacing = scan.grid.spacing[0]
        thickness = stated_length(row, THICKNESS) or spacing
        if _same(thickness, self.reference):
            return scan
        if thickness > self.reference:
            raise CaseError(f"its slices of {thickness:g} mm are thicker than {self.reference:g} mm")
        if spacing > _WIDEST_SPACING * thickness or spacing > (1 + _TOLERANCE) * self.reference:
            raise CaseError(f"its slices of {thickness:g} mm have gaps: they are {spacing:g} mm apart")
        grid = thick_grid(scan.grid, self.reference)
        if not grid.shape[0]:
            raise CaseError(f"it is too short for one slice of {self.reference:g} mm")
        if self.fitted_from_first_slice_ and abs(_start_mm(scan.grid, grid)) > 0.01 * spacing:
            row.mark(np.array([0]), _OTHER_GRID)
        return thickened(scan, grid, self._profile(thickness, spacing))

    def changed_acquisition(self, row: Rows) -> Acquisition:
        thickness = stated_length(row, THICKNESS)
        if _same(thickness, self.reference):
            return {}
        changed = {THICKNESS: self.reference, SPACING: self.reference, "acq_slice_gap_mm": 0.0}
        pixel_mm = stated_length(row, "acq_pixel_spacing_mm")
        if pixel_mm:
            changed["acq_voxel_volume_mm3"] = pixel_mm**2 * self.reference
            changed["acq_anisotropy"] = pixel_mm / self.reference
        return changed

    def move_roi(self, roi: Roi, before: Grid, after: Grid) -> Roi:
        moved = super().move_roi(roi, before, after)
        thin_mm = before.spacing[0]
        edges_mm = _start_mm(before, after) + after.spacing[0] * np.arange(after.shape[0] + 1)
        covered = edges_mm[(edges_mm > -0.51 * thin_mm) & (edges_mm < (before.shape[0] + 0.51) * thin_mm)]
        start_mm, stop_mm = roi.box[0].start * thin_mm, roi.box[0].stop * thin_mm
        left_over_mm = {
            "first": covered.min(initial=stop_mm) - start_mm,
            "last": stop_mm - covered.max(initial=start_mm),
        }
        notes = [
            f"the ROI's {end} {length:.3g} mm lie beyond the {end} whole thick slice"
            for end, length in left_over_mm.items()
            if length > thin_mm / 2
        ]
        return replace(moved, notes=(*moved.notes, *notes))

    def curves(self) -> list[TransferCurve]:
        curves = []
        for protocol in self.protocols_:
            offsets, weights = protocol.profile.offsets, protocol.profile.weights
            area = weights.sum() * (offsets[1] - offsets[0])
            curve = TransferCurve(
                protocol.label,
                offsets,
                weights * protocol.spacing_mm / area,
                x_label="Distance from the thick slice's centre (mm)",
                y_label="Weight of a thin slice",
                note=self._origin(protocol.label),
            )
            curves.append(curve)
        return curves

    def findings(self) -> list[str]:
        origins = [f"{label}: {self._origin(label)}" for label in self.pair_counts_]
        return [f"makes slices of {self.reference:g} mm", *origins]

    def _origin(self, label: str) -> str:
        pairs = self.pair_counts_[label]
        return learned_from(pairs) if pairs else "no pair; the default profile"

    def _profile(self, thickness: float, spacing: float) -> Profile:
        for protocol in self.protocols_:
            same_slices = _same(protocol.thickness_mm, thickness) and _same(protocol.spacing_mm, spacing)
            if same_slices and self.pair_counts_[protocol.label]:
                return protocol.profile
        return self._default_profile(thickness, spacing)

    def _default_profile(self, thickness: float, spacing: float) -> Profile:
        if self.interpolates_:
            return even_profile(thickness, spacing, self.reference, self.tail_)
        return default_profile(thickness, spacing, self.reference)

    def _fit_pairs(
        self, scans: Scans, is_thin: np.ndarray, is_thick: np.ndarray, protocol: ThinSlices
    ) -> list[tuple[Profile, float]]:
        fits: list[tuple[Profile, float]] = []
        for first, second in of_one_patient(scans, is_thin, is_thick):
            thin = scans.open(first).scan
            thick = covered_part(thin.grid, scans.open(second).scan)
            if thick is None:
                continue
            if same_acquisition(thickened(thin, thick.grid, protocol.profile), thick):
                fit = fit_profile(thin, thick, self.reference)
                if fit is not None:
                    fits.append(fit)
            if len(fits) == MOST_PAIRS:
                break
        return fits


def _same(first_mm: float, second_mm: float) -> bool:
    return bool(abs(first_mm - second_mm) <= _TOLERANCE * second_mm)


def _start_mm(thin: Grid, thick: Grid) -> float:
    """How far the first thick slice starts after the first thin one."""
    centre = float(thin.to_index(np.array(thick.origin))[0])
    return (centre + 0.5) * thin.spacing[0] - thick.spacing[0] / 2
