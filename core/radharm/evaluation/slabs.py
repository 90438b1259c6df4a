"""Leaving ROIs out of a fit on one patient's scans, by fitting on a slab that lies clear of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radharm.errors import CaseError
from radharm.planes import cropped
from radharm.scan import Box, Grid, Scan

#: The voxels between a slab and the nearest ROI that is left out.
_GAP = 2
#: The least share of the scan that is worth fitting on.
_MIN_SHARE = 0.15
_INDEX_TOLERANCE = 0.01


@dataclass(frozen=True)
class Slab:
    """The part of a patient that a grid holds from `start` up to `stop` along one axis."""

    grid: Grid
    axis: int
    start: int
    stop: int

    @property
    def share(self) -> float:
        return (self.stop - self.start) / self.grid.shape[self.axis]

    def crop(self, scan: Scan) -> Scan:
        """Keep the voxels of a scan that lie wholly in the slab. The scan may have another grid."""
        faces = np.tile((np.array(self.grid.shape) - 1) / 2, (2, 1))
        faces[:, self.axis] = self.start - 0.5, self.stop - 0.5
        axis = int(np.abs(scan.grid.axes @ self.grid.axes[self.axis]).argmax())
        low, high = sorted(scan.grid.to_index(self.grid.to_patient(faces))[:, axis])
        start = max(math.ceil(low + 0.5 - _INDEX_TOLERANCE), 0)
        stop = min(math.floor(high + 0.5 + _INDEX_TOLERANCE), scan.grid.shape[axis])
        if stop <= start:
            raise CaseError("a scan has no voxels clear of the ROIs")

        z, y, x = (
            slice(start, stop) if other == axis else slice(0, size)
            for other, size in enumerate(scan.grid.shape)
        )
        return cropped(scan, (z, y, x))


def split_rois(grid: Grid, boxes: Sequence[Box]) -> list[tuple[list[int], Slab]]:
    """Split ROIs into two groups, along the axis that leaves most of the scan to fit on.

    Returns:
        The positions of each group's boxes, with a slab that lies clear of them. One ROI makes one group.

    Raises:
        CaseError: The ROIs leave too little of the scan.
    """
    candidates = []
    for axis in range(3):
        order = np.argsort([box[axis].start + box[axis].stop for box in boxes], kind="stable")
        groups = [group.tolist() for group in np.array_split(order, min(2, len(boxes)))]
        slabs = [_larger_side(grid, axis, [boxes[position] for position in group]) for group in groups]
        candidates.append(list(zip(groups, slabs, strict=True)))
    best = max(candidates, key=_least_share)
    if _least_share(best) < _MIN_SHARE:
        raise CaseError("the ROIs cover too much of the only pair")
    return best


def _larger_side(grid: Grid, axis: int, boxes: Sequence[Box]) -> Slab:
    below = Slab(grid, axis, 0, min(box[axis].start for box in boxes) - _GAP)
    above = Slab(grid, axis, max(box[axis].stop for box in boxes) + _GAP, grid.shape[axis])
    return max(below, above, key=lambda slab: slab.share)


def _least_share(folds: Sequence[tuple[list[int], Slab]]) -> float:
    return min(slab.share for _, slab in folds)
