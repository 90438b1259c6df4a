"""Shapes as a mask file holds them, and regions: shapes turned into voxels of some grid."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from radharm.data.planes import part_of_grid
from radharm.data.scan import Grid
from radharm.errors import CaseError
from radharm.io.grids import index_map, nearest_voxels
from radharm.io.limits import MAX_ROI_SLICES, check_voxels

RESAMPLED = "mask resampled from another grid (nearest neighbour)"

# In voxels: closer than this, two centres or planes are the same one, written with rounding.
SAME_PLACE = 0.1


class NoVolumeError(CaseError):
    """An ROI that by its nature encloses nothing, such as a point."""


@dataclass(frozen=True, eq=False)
class Region:
    """A boolean mask on a grid. It may reach beyond the grid.

    Attributes:
        corner: The index in the grid of the mask's first voxel.
        on_slices: Whether the shape was drawn slice by slice on this grid.
        between_slices: Whether the shape has planes where the grid has no slice.
    """

    mask: np.ndarray
    corner: np.ndarray
    notes: tuple[str, ...] = ()
    on_slices: bool = True
    between_slices: bool = False

    @classmethod
    def cropped(cls, mask: np.ndarray, corner: Sequence[int] | np.ndarray) -> "Region":
        start = np.array(corner, dtype=int)
        for axis in range(3):
            used = np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))
            first, stop = (used[0], used[-1] + 1) if used.size else (0, 0)
            mask = mask[(slice(None),) * axis + (slice(first, stop),)]
            start[axis] += first
        return cls(mask, start)

    @classmethod
    def from_planes(cls, planes: Mapping[int, "Region"]) -> "Region":
        """Stack regions of one slice each at the given slice indices."""
        planes = {index: plane for index, plane in planes.items() if plane.mask.size}
        if not planes:
            return cls(np.zeros((0, 0, 0), dtype=bool), np.zeros(3, dtype=int))
        starts = np.array([(index, *plane.corner[1:]) for index, plane in planes.items()])
        stops = starts + [plane.mask.shape for plane in planes.values()]
        corner = starts.min(axis=0)
        check_voxels(stops.max(axis=0) - corner, "the ROI")
        mask = np.zeros(stops.max(axis=0) - corner, dtype=bool)
        for plane, start, stop in zip(planes.values(), starts - corner, stops - corner, strict=True):
            mask[tuple(map(slice, start, stop))] = plane.mask
        return cls(mask, corner)

    def corners(self, margin: float = 0) -> np.ndarray:
        """The indices of the eight corner voxels, moved outwards by `margin`."""
        ends = zip(self.corner - margin, self.corner + self.mask.shape - 1 + margin, strict=True)
        return np.array(list(itertools.product(*ends)))


class Shape(Protocol):
    """One ROI of a mask file."""

    def points(self) -> np.ndarray:
        """Points in the patient that bound the shape."""

    def region(self, grid: Grid) -> Region:
        """The voxels whose centres lie inside the shape."""

    def content(self) -> bytes:
        """Bytes that are the same for equal shapes."""


class MaskFile(Protocol):
    """`rois` lists each ROI's number and name; shapes are made only for the ROIs that are asked for."""

    rois: Sequence[tuple[int, str]]

    def shape(self, number: int) -> Shape: ...


def nearest_planes(depths: np.ndarray, plane_spacing: float) -> dict[int, int]:
    """Assign a mask's planes to an image's slices.

    Args:
        depths: The planes' positions as slice indices, ascending.
        plane_spacing: How thick each plane is, in slices.

    Returns:
        For each slice whose centre lies within a plane, the index of that plane.
    """
    if depths[-1] - depths[0] + plane_spacing > MAX_ROI_SLICES:
        raise CaseError(f"the ROI spans more than the limit of {MAX_ROI_SLICES:,} slices")
    slices = np.arange(math.floor(depths[0] - plane_spacing), math.ceil(depths[-1] + plane_spacing) + 1)
    nearest = np.searchsorted((depths[1:] + depths[:-1]) / 2, slices + 1e-6)
    distance = slices + 1e-6 - depths[nearest]
    neighbour = np.where(distance > 0, nearest + 1, nearest - 1)
    # Rounded positions must not open a crack between two neighbouring planes.
    bridged = (neighbour >= 0) & (neighbour < len(depths))
    bridged &= np.abs(depths[neighbour.clip(0, len(depths) - 1)] - depths[nearest]) < 1.25 * plane_spacing
    held = bridged | (np.abs(distance) < plane_spacing / 2)
    return dict(zip(slices[held].tolist(), nearest[held].tolist(), strict=True))


def lie_on_slices(depths: np.ndarray) -> bool:
    return bool(np.abs(depths - np.rint(depths)).max() <= SAME_PLACE)


def _exact_map(region: Region, source: Grid, target: Grid) -> tuple[np.ndarray, np.ndarray] | None:
    """If the region's voxels are voxels of the target, return the signed axis permutation and its corners."""
    matrix, offset = index_map(source, target)
    steps, corners = np.rint(matrix), region.corners() @ matrix + offset
    permutes = np.array_equal(steps @ steps.T, np.eye(3)) and np.abs(matrix - steps).max() < SAME_PLACE
    landed = np.rint(corners[0]) + (region.corners() - region.corner) @ steps
    if permutes and np.abs(corners - landed).max() <= SAME_PLACE:
        return steps, landed
    return None


def shares_voxels(source: Grid, target: Grid) -> bool:
    """Whether two grids differ only by cropping, flipping and the order of their axes."""
    whole = Region(np.broadcast_to(True, source.shape), np.zeros(3, dtype=int))
    return _exact_map(whole, source, target) is not None


def moved(region: Region, source: Grid, target: Grid) -> Region:
    """A region of one grid as a region of another, by nearest neighbour where their voxels differ."""
    if not region.mask.size:
        return region
    exact = _exact_map(region, source, target)
    if exact:
        steps, corners = exact
        flipped = np.flip(region.mask, tuple(np.flatnonzero(steps.sum(axis=1) < 0)))
        mask = flipped.transpose(np.abs(steps).argmax(axis=0))
        return replace(region, mask=mask, corner=corners.min(axis=0).astype(int))
    reach = target.to_index(source.to_patient(region.corners(margin=0.5)))
    corner = np.floor(reach.min(axis=0))
    shape = np.ceil(reach.max(axis=0)) - corner + 1
    check_voxels(shape, "the ROI")
    mask = nearest_voxels(
        region.mask,
        part_of_grid(source, region.corner, region.mask.shape),
        part_of_grid(target, corner, shape),
    )
    notes = tuple(dict.fromkeys([*region.notes, RESAMPLED]))
    return replace(Region.cropped(mask, corner.astype(int)), notes=notes, on_slices=False)
