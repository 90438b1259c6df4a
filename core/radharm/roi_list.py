"""A scan's ROIs as a sequence whose memory does not grow with their number."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import overload

import numpy as np

from radharm.errors import CaseError
from radharm.scan import Roi

# One stray voxel can make a small ROI's box as large as the scan.
MAX_KEPT_VOXELS = 2**26


class RoiList(Sequence[Roi]):
    """Keeps the first ROIs, and makes those that do not fit in `MAX_KEPT_VOXELS` again when they are read."""

    def __init__(self, rois: Iterable[Roi] = ()) -> None:
        self.names: list[str] = []
        self._entries: list[Roi | Callable[[], Roi]] = []
        self._box_voxels = 0
        for roi in rois:
            self.add(roi)

    def add(self, roi: Roi, make_again: Callable[[], Roi] | None = None) -> None:
        """Append an ROI. Without a function that gives it again, one that does not fit is compressed."""
        self.names.append(roi.name)
        self._box_voxels += roi.mask.size
        if roi.drawn:
            self._box_voxels += roi.drawn[1].mask.size
        if self._box_voxels <= MAX_KEPT_VOXELS:
            self._entries.append(roi)
        else:
            self._entries.append(make_again or _compressed(roi))

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, position: int) -> Roi: ...

    @overload
    def __getitem__(self, position: slice) -> "RoiList": ...

    def __getitem__(self, position: int | slice) -> "Roi | RoiList":
        if isinstance(position, slice):
            part = RoiList()
            part.names, part._entries = self.names[position], self._entries[position]
            return part
        entry = self._entries[position]
        return entry if isinstance(entry, Roi) else entry()


def _compressed(roi: Roi) -> Callable[[], Roi]:
    """A function that gives the ROI, and meanwhile holds its masks compressed."""
    shape, bits = roi.mask.shape, zlib.compress(np.packbits(roi.mask).tobytes(), level=1)
    drawn = roi.drawn and (roi.drawn[0], _compressed(roi.drawn[1]))
    bare = replace(roi, mask=np.empty((0, 0, 0), dtype=bool), drawn=None)

    def restored() -> Roi:
        mask = np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8), count=int(np.prod(shape)))
        return replace(bare, mask=mask.view(bool).reshape(shape), drawn=drawn and (drawn[0], drawn[1]()))

    return restored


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
