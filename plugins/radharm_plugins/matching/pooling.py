"""Pool the noise spectra of each batch's scans, at a slice thickness that lets batches be compared.

Thick slices have less noise beside their anatomy and rounding, which would pass for another kernel.
"""

import numpy as np

from radharm import Scans
from radharm_plugins.matching.slice_profiles import default_profile, slice_sizes, thick_grid, thickened
from radharm_plugins.matching.spectra import Spectrum
from radharm_plugins.matching.values import Storage, common_storage, spread_evenly

#: The spectrum of a larger batch is pooled from this many scans, spread evenly over it.
_MOST_POOLED_SCANS = 60
_THICKNESS_TOLERANCE = 1.2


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
