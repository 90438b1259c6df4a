"""Measuring an ROI a second time, on the scan as the image correctors leave it."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from radharm.data.columns import HARMONIZED_BY, NOTES, STATUS
from radharm.data.planes import find_slice_axis
from radharm.data.scan import Roi, Scan
from radharm.data.status import NOT_CORRECTED
from radharm.errors import CaseError, RadharmError
from radharm.plugin.registry import explain

if TYPE_CHECKING:
    from radharm.model.images import CorrectedScan, ImageChain

log = logging.getLogger(__name__)

Measure = Callable[[Scan, Roi], Mapping[str, float]]

_NEAR_AN_END = "the scan ends so near the ROI that the image correctors lack slices that they would read"


class Matcher:
    """One scan on its way through the image correctors. It is corrected once, for all of its ROIs."""

    def __init__(self, images: ImageChain, scan: Scan, columns: Mapping[str, Any]) -> None:
        self._images = images
        self._scan = scan
        self._columns = columns

    @cached_property
    def corrected(self) -> CorrectedScan:
        """The corrected scan. Raises `CaseError` if a step refuses it."""
        from radharm.model.images import IMAGES_MARK

        if str(self._columns.get(f"manifest_{HARMONIZED_BY}")).startswith(IMAGES_MARK):
            raise CaseError("the image was written by `radharm match`, so it is corrected already")
        return self._images.correct(self._scan, self._columns)

    @cached_property
    def common_scale(self) -> float | None:
        """The width of the intensity scale that the scan is put on, if a step does that."""
        return self._images.common_scale(self._columns)

    def row(
        self, description: Mapping[str, Any], raw: Mapping[str, float], roi: Roi, measure: Measure
    ) -> dict[str, Any]:
        """Give the matched row that goes with a raw one. If that fails, its status says why.

        Args:
            description: The raw row's cells other than features.
            raw: Its features.
            roi: Its ROI.
            measure: Extracts the features of an ROI.
        """
        from radharm.model.images import MATCHED, MATCHED_AS

        marked = {**description, HARMONIZED_BY: self._images.id}
        for name in self._images.columns_needed():
            if name not in description:
                marked[MATCHED_AS + name] = self._columns.get(name)
        try:
            corrected = self.corrected
            moved = corrected.follow(roi)
            features = raw if corrected.scan is self._scan else measure(corrected.scan, moved)
        except MemoryError:
            raise
        except Exception as error:
            log.debug("An image corrector failed", exc_info=True)
            reason = str(error) if isinstance(error, RadharmError) else explain(error)
            return {**marked, STATUS: NOT_CORRECTED + reason, **dict.fromkeys(raw, math.nan)}
        changed = {MATCHED + name: value for name, value in corrected.acquisition.items()}
        notes = [description.get(NOTES), *(note for note in moved.notes if note not in roi.notes)]
        if corrected.scan is not self._scan and self._reads_past_an_end(roi):
            notes.append(_NEAR_AN_END)
        marked[NOTES] = "; ".join(filter(None, notes)) or None
        return {**marked, "roi_voxels": moved.voxel_count, **changed, STATUS: corrected.status, **features}

    def _reads_past_an_end(self, roi: Roi) -> bool:
        """Whether a filter across slices needs some that lie beyond the scan's first or last one."""
        reaches_mm = [step.slice_reach_mm() for step in self._images.steps]
        # A step that takes the whole series does not say how near the ROI it looks.
        reach_mm = sum(filter(math.isfinite, reaches_mm))
        grid = self._scan.grid
        axis = find_slice_axis(grid, self._scan.slice_axis)
        spare_slices = min(roi.box[axis].start, grid.shape[axis] - roi.box[axis].stop)
        return (spare_slices + 1) * grid.spacing[axis] <= reach_mm
