"""The `threshold` segmenter."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from radharm import CaseError, Roi, Scan, Segmenter
from radharm.toolkit import Names, matching


class Threshold(Segmenter):
    """Keep the voxels of a drawn ROI that reach a level, or a share of its maximum, as is usual for PET.

    Args:
        level: The lowest value to keep, in the scan's units, such as 2.5 for SUV.
        share: The lowest value to keep, as a share of the ROI's maximum, such as 0.4.
        inside: Patterns of the ROIs to work inside. By default, all that are measured.

    Example:
        >>> import numpy as np
        >>> from radharm import Roi, Scan
        >>> from radharm_plugins.segmenters.threshold import Threshold
        >>> suv = np.array([[[1.0, 5.0, 10.0, 3.0]]])
        >>> (roi,) = Threshold(share=0.4).segment(Scan.from_array(suv), [Roi.from_mask("GTV", suv > 0)])
        >>> roi.name, roi.voxel_count
        ('GTV_40%', 2)
    """

    name = "threshold"
    needs_rois = True

    level: Annotated[float, Field(allow_inf_nan=False)] | None = None
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    inside: Names = ("*",)

    def __post_init__(self) -> None:
        if (self.level is None) == (self.share is None):
            raise ValueError("give either `level`, such as 2.5, or `share` of the maximum, such as 0.4")

    def segment(self, scan: Scan, rois: Sequence[Roi]) -> Iterator[Roi]:
        patterns = [self.inside] if isinstance(self.inside, str) else self.inside
        if not any(matching([roi.name], patterns) for roi in rois):
            raise CaseError(f"no ROI matched {list(patterns)}")
        failures = []
        for roi in rois:
            if not matching([roi.name], patterns):
                continue
            try:
                yield self._within(roi, scan.read(roi.box))
            except CaseError as error:
                failures.append(str(error))
        if failures:
            raise CaseError("; ".join(failures))

    def _within(self, roi: Roi, voxels: np.ndarray) -> Roi:
        maximum = float(voxels[roi.mask].max())
        if self.share is None:
            assert self.level is not None
            level, suffix = self.level, f"{self.level:g}"
        elif maximum > 0:
            level, suffix = self.share * maximum, f"{100 * self.share:g}%"
        else:
            raise CaseError(f"the maximum of {roi.name!r} is {maximum:g}, of which a share means nothing")
        kept = roi.mask & (voxels >= level)
        if not kept.any():
            raise CaseError(f"no voxel of {roi.name!r} reaches {level:g}: its maximum is {maximum:g}")
        z, y, x = (part.start for part in roi.box)
        return Roi.from_mask(f"{roi.name}_{suffix}", kept, (z, y, x), roi.notes)
