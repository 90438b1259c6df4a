"""A scan's ROIs as a sequence whose memory does not grow with their number."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import overload

from radharm.errors import CaseError
from radharm.scan import Roi

# One stray voxel can make a small ROI's box as large as the scan.
MAX_KEPT_VOXELS = 2**26


class RoiList(Sequence[Roi]):
    """Keeps the first ROIs, and makes those that do not fit in `MAX_KEPT_VOXELS` again when they are read."""

    def __init__(self) -> None:
        self._entries: list[Roi | Callable[[], Roi]] = []
        self._box_voxels = 0

    def add(self, roi: Roi, make_again: Callable[[], Roi]) -> None:
        """Append an ROI, with a function that gives the same ROI."""
        self._box_voxels += roi.mask.size
        if roi.drawn:
            self._box_voxels += roi.drawn[1].mask.size
        self._entries.append(roi if self._box_voxels <= MAX_KEPT_VOXELS else make_again)

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, position: int) -> Roi: ...

    @overload
    def __getitem__(self, position: slice) -> "RoiList": ...

    def __getitem__(self, position: int | slice) -> "Roi | RoiList":
        if isinstance(position, slice):
            part = RoiList()
            part._entries = self._entries[position]
            return part
        entry = self._entries[position]
        return entry if isinstance(entry, Roi) else entry()


def moved_rois(rois: Sequence[Roi], move: Callable[[Roi], Roi], skip_lost: bool = False) -> RoiList:
    """Move each ROI. One that is lost raises `CaseError` or, with `skip_lost`, is left out."""

    def moved(position: int) -> Roi:
        return move(rois[position])

    result = RoiList()
    for position in range(len(rois)):
        try:
            result.add(moved(position), partial(moved, position))
        except CaseError:
            if not skip_lost:
                raise
    return result
