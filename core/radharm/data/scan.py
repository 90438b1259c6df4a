"""What extractors and image augmenters work on: a scan on a regular grid, and its ROIs.

Everything here is in array order (slice, row, column); patient coordinates are DICOM's LPS millimetres.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, overload

import numpy as np

from radharm.data.modality import find_modality
from radharm.errors import CaseError

Box = tuple[slice, slice, slice]
Acquisition = Mapping[str, float | str | None]

#: CT scanners fill the corners outside the field of view with values such as -2000 and -3024.
PADDING_HU = -1500


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of an image lie in the patient.

    The voxel at `index` lies at `origin + (index * spacing) @ axes`.

    Args:
        shape: The number of slices, rows and columns.
        spacing: The millimetres between slices, between rows and between columns.
        origin: The centre of the first voxel, as x, y and z in LPS millimetres.
        axes: One unit vector in each row: the directions in which the slice, row and column index grow.

    Example:
        >>> import numpy as np
        >>> grid = Grid((10, 64, 64), spacing=(5.0, 0.5, 0.5))
        >>> grid.to_patient(np.array([2, 0, 4])).tolist()
        [2.0, 0.0, 10.0]
    """

    shape: tuple[int, int, int]
    spacing: tuple[float, float, float] = (1.0, 1.0, 1.0)
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    axes: np.ndarray = field(default_factory=lambda: np.eye(3)[::-1])

    def to_patient(self, index: np.ndarray) -> np.ndarray:
        """Convert a (slice, row, column), or an array with one in each row, to x, y and z in LPS mm."""
        return (index * np.array(self.spacing)) @ self.axes + self.origin

    def to_index(self, points: np.ndarray) -> np.ndarray:
        """Convert an (x, y, z) in LPS mm, or an array with one in each row, to unrounded voxel indices."""
        return (points - np.array(self.origin)) @ np.linalg.inv(self.axes) / self.spacing


@dataclass(frozen=True, eq=False)
class Scan:
    """An image whose slices are decoded only when they are read. `from_array` makes one from an array.

    Args:
        grid: Where the voxels lie.
        source: A function that returns the rescaled values (HU for CT) in a box. The box's bounds are always
            given and inside the image. It raises `CaseError` where a slice is missing or damaged.
        modality: DICOM's name of the modality, such as `CT`; empty if it is not known.
        slice_axis: The array axis across the acquired slices, if the file states it, as DICOM does.
        padded: A grid, and a function that gives `stated_padding` on it. It is ignored on any other grid.
        fill_is_stated: Whether `padded` covers a fill that the file does not declare. radharm sets it.

    Example:
        >>> import numpy as np
        >>> scan = Scan.from_array(np.zeros((4, 8, 8)), modality="CT")
        >>> brighter = Scan(scan.grid, lambda box: scan.read(box) + 10, scan.modality)
        >>> float(brighter.read().max())
        10.0
    """

    grid: Grid
    source: Callable[[Box], np.ndarray]
    modality: str = ""
    slice_axis: int | None = None
    padded: tuple[Grid, Callable[[Box], np.ndarray | None]] | None = None
    fill_is_stated: bool = False

    @classmethod
    def from_array(
        cls, voxels: np.ndarray, spacing: tuple[float, float, float] = (1.0, 1.0, 1.0), modality: str = ""
    ) -> Self:
        """Make a scan from voxels in memory.

        Args:
            voxels: The values by slice, row and column. They are not copied.
            spacing: The millimetres between slices, between rows and between columns.
            modality: DICOM's name of the modality, such as `CT`.

        Returns:
            An axial scan whose first voxel lies at the origin.

        Example:
            >>> import numpy as np
            >>> Scan.from_array(np.zeros((4, 8, 8)), spacing=(3.0, 1.0, 1.0)).grid.shape
            (4, 8, 8)
        """
        slices, rows, columns = voxels.shape
        return cls(Grid((slices, rows, columns), spacing), voxels.__getitem__, modality)

    def read(self, box: Box = (slice(None), slice(None), slice(None))) -> np.ndarray:
        """Read voxels. Only the slices in the box are decoded.

        Args:
            box: A slice object for each axis, such as an ROI's `box`. The default is the whole image.

        Returns:
            The values by slice, row and column. Copy them before you change them.

        Raises:
            CaseError: A slice in the box is missing or damaged.

        Example:
            >>> import numpy as np
            >>> Scan.from_array(np.zeros((4, 8, 8))).read(np.s_[1:3, :, :5]).shape
            (2, 8, 5)
        """
        return self.source(self._inside(box))

    def padding(self, box: Box = (slice(None),) * 3, voxels: np.ndarray | None = None) -> np.ndarray:
        """Find the voxels that hold no measurement: `stated_padding`, NaN, and CT values of -1500 or less.

        Args:
            box: A slice object for each axis. The default is the whole image.
            voxels: What `read(box)` gave, which saves reading it again.

        Returns:
            A boolean array of the box's size.

        Example:
            >>> import numpy as np
            >>> Scan.from_array(np.array([[[-2000, -1000, 40]]]), modality="CT").padding().tolist()
            [[[True, False, False]]]
        """
        voxels = self.read(box) if voxels is None else voxels
        found, modality, stated = ~np.isfinite(voxels), find_modality(self.modality), self.stated_padding(box)
        if modality is None or modality.in_hounsfield_units:
            found |= voxels <= PADDING_HU
        return found if stated is None else found | stated

    def stated_padding(self, box: Box) -> np.ndarray | None:
        """A mask of the box's voxels that the file marks, as by PixelPaddingValue; None if it marks none."""
        if self.padded is None or self.padded[0] is not self.grid:
            return None
        return self.padded[1](self._inside(box))

    def _inside(self, box: Box) -> Box:
        z, y, x = (slice(*part.indices(size)[:2]) for part, size in zip(box, self.grid.shape, strict=True))
        return z, y, x


@dataclass(frozen=True, eq=False)
class Roi:
    """A region of interest in a scan. `from_mask` makes one from an array.

    Args:
        name: The name that its rows get.
        box: Its bounding box in the scan, as a slice object for each axis.
        mask: A boolean array of the box's size that is true inside the region.
        notes: Remarks for the `notes` column.
        drawn: For an ROI from a label map, that file's grid and the ROI on it. Resampling is aligned to
            this grid.
        origin: The name of the segmenter that made it; empty if it was drawn. radharm sets it.
        cut_from: The shape of the array that `from_mask` took for the whole scan, if it was given no corner.

    Example:
        >>> import numpy as np
        >>> scan = Scan.from_array(np.arange(8).reshape(2, 2, 2))
        >>> roi = Roi.from_mask("bright", scan.read() > 4)
        >>> scan.read(roi.box)[roi.mask].tolist()
        [5, 6, 7]
    """

    name: str
    box: Box
    mask: np.ndarray
    notes: tuple[str, ...] = ()
    drawn: "tuple[Grid, Roi] | None" = None
    origin: str = ""
    cut_from: tuple[int, ...] | None = None

    @classmethod
    def from_mask(
        cls,
        name: str,
        mask: np.ndarray,
        corner: tuple[int, int, int] | None = None,
        notes: tuple[str, ...] = (),
    ) -> Self:
        """Make an ROI by cropping a mask to its bounding box.

        Args:
            name: The ROI's name.
            mask: An array by slice, row and column that is not 0 inside the region.
            corner: The index in the scan of the mask's first voxel, if the mask covers only part of it.
            notes: Remarks for the `notes` column.

        Returns:
            The ROI.

        Raises:
            CaseError: The mask is empty.

        Example:
            >>> import numpy as np
            >>> mask = np.zeros((4, 8, 8), dtype=bool)
            >>> mask[1:3, 2:5, 2:6] = True
            >>> Roi.from_mask("GTV", mask).mask.shape
            (2, 3, 4)
        """
        cut_from = None
        if corner is None:
            corner, cut_from = (0, 0, 0), mask.shape
        slices = _span(mask.any(axis=(1, 2)))
        outline = np.asarray(mask[slices].any(axis=0))
        rows = _span(outline.any(axis=1))
        columns = _span(outline[rows].any(axis=0))
        inside = np.array(mask[slices, rows, columns], dtype=bool, order="C")
        z, y, x = corner
        box = (
            slice(slices.start + z, slices.stop + z),
            slice(rows.start + y, rows.stop + y),
            slice(columns.start + x, columns.stop + x),
        )
        return cls(name, box, inside, notes, cut_from=cut_from)

    @property
    def voxel_count(self) -> int:
        """The number of voxels inside the region."""
        return int(np.count_nonzero(self.mask))

    def full_mask(self, grid: Grid) -> np.ndarray:
        """Expand the mask to a boolean array of the whole scan's `grid`."""
        full = np.zeros(grid.shape, dtype=bool)
        full[self.box] = self.mask
        return full


def _span(occupied: Any) -> slice:
    """Return the range of an ROI along one axis, given which positions on that axis it occupies."""
    positions = occupied.nonzero()[0].tolist()
    if not positions:
        raise CaseError("the ROI is empty: it covers no voxel of the image")
    return slice(positions[0], positions[-1] + 1)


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
