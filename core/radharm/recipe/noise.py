"""The columns that say how noisy a CT is where an ROI lies, and how large the body is there."""

import numpy as np

from radharm.data.columns import BODY_DIAMETER, NOISE_FREQUENCY, NOISE_HU
from radharm.data.modality import CT, find_modality
from radharm.data.noise import FEW_PATCHES, Noise, measure_noise
from radharm.data.planes import standard_turn
from radharm.data.scan import Acquisition, Roi, Scan
from radharm.errors import CaseError

#: The slices of an ROI that are tried in turn, as shares of its height.
_HEIGHTS = (0.5, 0.25, 0.75, 0.0, 0.999)
#: The body is what lies above this, so that the noise of the air adds nothing to it.
_LOWEST_BODY_HU = -500


class NoiseColumns:
    """Measures a scan's noise on an ROI's own slices, so that no other slice or ROI matters."""

    def __init__(self, scan: Scan, in_hounsfield_units: bool = True) -> None:
        self._scan, self._turn = scan, standard_turn(scan)
        self._in_hounsfield_units = in_hounsfield_units
        self._by_slice: dict[tuple[int, ...], Noise | None] = {}
        self._diameters: dict[int, int] = {}

    def at(self, roi: Roi) -> Acquisition:
        """Give both columns, which are None if they cannot be measured. MR and PET do not have them."""
        if find_modality(self._scan.modality) not in (CT, None):
            return {}
        index = self._first_measurable(roi)
        noise = None if index is None else self._of_slices(index)
        if noise and noise.patches < FEW_PATCHES:
            # The lesion may fill the middle slice. What is not noise can only raise the level.
            pooled = self._of_slices(*sorted(set(self._slices(roi)))) or noise
            noise = min(noise, pooled, key=lambda found: found.hu)
        if noise is None:
            return {NOISE_HU: None, NOISE_FREQUENCY: None}
        return {NOISE_HU: round(noise.hu, 2), NOISE_FREQUENCY: round(noise.frequency, 4)}

    def body_at(self, roi: Roi) -> Acquisition:
        """Give the diameter of a disc of water that attenuates as the body does in the noise's slice."""
        if find_modality(self._scan.modality) not in (CT, None):
            return {}
        index = self._first_measurable(roi)
        if index is None:
            return {BODY_DIAMETER: None}
        if index not in self._diameters:
            scan, box = self._turn.scan(self._scan), np.s_[index : index + 1, :, :]
            voxels = scan.read(box)
            body = voxels[(voxels > _LOWEST_BODY_HU) & ~scan.padding(box, voxels)]
            area = (body.size + body.sum(dtype=float) / 1000) * np.prod(scan.grid.spacing[1:])
            self._diameters[index] = round(2 * np.sqrt(area / np.pi))
        return {BODY_DIAMETER: float(self._diameters[index])}

    def _first_measurable(self, roi: Roi) -> int | None:
        if not self._in_hounsfield_units:
            return None
        return next((index for index in self._slices(roi) if self._of_slices(index)), None)

    def _slices(self, roi: Roi) -> list[int]:
        turned = self._turn.roi(roi, self._scan.grid)
        slices = np.flatnonzero(turned.mask.any(axis=(1, 2))) + turned.box[0].start
        return [int(slices[int(height * len(slices))]) for height in _HEIGHTS]

    def _of_slices(self, *indices: int) -> Noise | None:
        if indices not in self._by_slice:
            try:
                self._by_slice[indices] = measure_noise(self._turn.scan(self._scan), indices, quick=True)
            except CaseError:  # The fault may lie beside the ROI. If not, the extractor reports it.
                self._by_slice[indices] = None
        return self._by_slice[indices]
