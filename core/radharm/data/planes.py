"""The plane that a scan was acquired in, and turning a scan so that its storage order does not matter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from radharm.data.modality import find_modality
from radharm.data.scan import Box, Grid, Roi, Scan
from radharm.errors import CaseError

#: Spacings within this share of each other make a square pixel.
_SQUARE = 0.005
#: Without square pixels, an axis must be this many times as coarse as the others to be the slice axis.
_COARSER = 1.5
# Weights of x, y and z. They differ so that a plane at exactly 45 degrees, too, has one standard order.
_FORWARD = np.array([1.0, 1.001, 1.002])
_ALONG_A_ROW = np.array([1.0, 0.5, 0.01])

_REFORMATTED = "its slices are not axial, which is how CT and PET are acquired; use the axial series"
_UNKNOWN = "its voxels do not show which plane it was acquired in; use its DICOM series"
PLANE_FAULTS = (_REFORMATTED, _UNKNOWN)


@dataclass(frozen=True)
class Turn:
    """Another storage order: the old axis that each new one is, and whether it then runs backwards."""

    order: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    @classmethod
    def to_standard(cls, grid: Grid, slice_axis: int | None = None) -> Self:
        """Put the slice axis first, and let every index grow to the left, the back or the head."""
        first = find_slice_axis(grid, slice_axis)
        flips = grid.axes[range(3), np.abs(grid.axes * _FORWARD).argmax(axis=1)] < 0
        along_a_row = np.where(flips, -1, 1) * (grid.axes @ _ALONG_A_ROW)
        order = (first, *sorted({0, 1, 2} - {first}, key=lambda axis: along_a_row[axis]))
        return cls(order, tuple(bool(flips[axis]) for axis in order))

    @property
    def back(self) -> Self:
        """The turn that undoes this one."""
        order = tuple(self.order.index(axis) for axis in range(3))
        return type(self)(order, self._in_order(self.flips, order))

    def array(self, voxels: np.ndarray) -> np.ndarray:
        """Voxels in the new order."""
        backwards = tuple(axis for axis in range(3) if self.flips[axis])
        return np.ascontiguousarray(np.flip(voxels.transpose(self.order), backwards))

    def grid(self, grid: Grid) -> Grid:
        """A grid in the new order."""
        first_voxel = np.where(self.back.flips, np.array(grid.shape) - 1, 0)
        x, y, z = grid.to_patient(first_voxel).tolist()
        axes = grid.axes[list(self.order)] * np.where(self.flips, -1, 1)[:, None]
        shape, spacing = (self._in_order(values, self.order) for values in (grid.shape, grid.spacing))
        return Grid(shape, spacing, (x, y, z), axes)

    def box(self, box: Box, grid: Grid) -> Box:
        """Where a box on `grid` lies after the turn."""
        parts = []
        for part, size, flip in zip(box, grid.shape, self.back.flips, strict=True):
            parts.append(slice(size - part.stop, size - part.start) if flip else part)
        return self._in_order(parts, self.order)

    def roi(self, roi: Roi, grid: Grid) -> Roi:
        """An ROI on `grid` in the new order."""
        if self == Turn():
            return roi
        return replace(roi, box=self.box(roi.box, grid), mask=self.array(roi.mask), cut_from=None)

    def scan(self, scan: Scan) -> Scan:
        """A scan in the new order. Each box is turned as it is read."""
        if self == Turn():
            return scan
        grid, back = self.grid(scan.grid), self.back
        turned = _view(scan, grid, lambda box: back.box(box, grid), self.array)
        return replace(turned, slice_axis=None if scan.slice_axis is None else back.order[scan.slice_axis])

    @staticmethod
    def _in_order(values: Sequence[Any], order: Sequence[int]) -> tuple[Any, Any, Any]:
        return values[order[0]], values[order[1]], values[order[2]]


def standard_turn(scan: Scan) -> Turn:
    """The turn that gives a scan the order in which image correctors see it."""
    return Turn.to_standard(scan.grid, scan.slice_axis)


def find_slice_axis(grid: Grid, stated: int | None = None) -> int:
    """The axis across the slices: the stated one, the one that the voxels' shape shows, or head to foot."""
    shown = _shown_slice_axis(grid) if stated is None else stated
    return _head_to_foot(grid) if shown is None else shown


def require_acquired_plane(scan: Scan) -> None:
    """Raise `CaseError` unless `find_slice_axis` can be trusted to give the plane of acquisition."""
    modality = find_modality(scan.modality)
    if modality is None:
        return
    if modality.name != "MR":
        if find_slice_axis(scan.grid, scan.slice_axis) != _head_to_foot(scan.grid):
            raise CaseError(_REFORMATTED)
    elif scan.slice_axis is None and _shown_slice_axis(scan.grid) is None:
        raise CaseError(_UNKNOWN)


def part_of_grid(grid: Grid, corner: np.ndarray, shape: Sequence[float] | np.ndarray) -> Grid:
    """A box of a grid, as a grid of its own."""
    x, y, z = grid.to_patient(corner).tolist()
    slices, rows, columns = map(int, shape)
    return replace(grid, shape=(slices, rows, columns), origin=(x, y, z))


def cropped(scan: Scan, part: Box) -> Scan:
    """The part of a scan in a box."""
    grid = part_of_grid(
        scan.grid, np.array([one.start for one in part]), [one.stop - one.start for one in part]
    )

    def in_whole(box: Box) -> Box:
        z, y, x = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(part, box, strict=True))
        return z, y, x

    return _view(scan, grid, in_whole, lambda voxels: voxels)


def _view(
    scan: Scan, grid: Grid, old_box: Callable[[Box], Box], arrange: Callable[[np.ndarray], np.ndarray]
) -> Scan:
    """The same voxels and padding on another grid."""

    def padding(box: Box) -> np.ndarray | None:
        stated = scan.stated_padding(old_box(box))
        return None if stated is None else arrange(stated)

    return replace(
        scan, grid=grid, source=lambda box: arrange(scan.read(old_box(box))), padded=(grid, padding)
    )


def _head_to_foot(grid: Grid) -> int:
    return int(np.abs(grid.axes @ np.array([1e-4, 2e-4, 1.0])).argmax())


def _shown_slice_axis(grid: Grid) -> int | None:
    """The axis of a single slice, the one across square pixels, or one that is much the coarsest."""
    if list(grid.shape).count(1) == 1:
        return list(grid.shape).index(1)
    finest, middle, coarsest = np.argsort(grid.spacing).tolist()
    lower, upper = grid.spacing[middle] / grid.spacing[finest], grid.spacing[coarsest] / grid.spacing[middle]
    if upper > _COARSER or lower <= 1 + _SQUARE < upper:
        return int(coarsest)
    return int(finest) if upper <= 1 + _SQUARE < lower else None
