"""Comparing grids, and resampling a sheared grid to one with perpendicular axes."""

import itertools
import math
from dataclasses import replace

import numpy as np

from radharm.data.planes import part_of_grid
from radharm.data.scan import Grid
from radharm.io.limits import check_voxels

# Axes whose cosine is less than this, about 0.1 degrees from square, were only rounded.
_ROUNDED_SKEW = 0.002


def _corners(grid: Grid) -> np.ndarray:
    """The eight outer corners of the grid's voxels, in the patient."""
    ends = [(-0.5, size - 0.5) for size in grid.shape]
    return grid.to_patient(np.array(list(itertools.product(*ends))))


def same_box(first: Grid, second: Grid) -> bool:
    """Whether two grids of one size fill the same space, to under half a voxel, in any order of the axes."""
    if sorted(first.shape) != sorted(second.shape):
        return False
    first_corners, second_corners = second.to_index(_corners(first)), second.to_index(_corners(second))
    apart = np.abs(first_corners[:, None] - second_corners)
    # The thickness of a single slice is often made up.
    apart[..., np.array(second.shape) == 1] = np.abs(first_corners.mean(axis=0))[np.array(second.shape) == 1]
    return bool(apart.max(axis=2).min(axis=0).max() < 0.45)


def skew(grid: Grid) -> float:
    """The largest cosine between two of the grid's axes; 0 if they are square."""
    return float(np.abs(np.triu(grid.axes @ grid.axes.T, 1)).max())


def is_sheared(grid: Grid) -> bool:
    """Whether the axes are further from square than rounding explains, as with gantry tilt."""
    return skew(grid) > _ROUNDED_SKEW


def shear_degrees(grid: Grid) -> float:
    """How far the axes are from square."""
    return math.degrees(math.asin(skew(grid)))


def upright(grid: Grid) -> Grid:
    """The square grid that has a sheared grid's slice planes and voxel volume, and holds all its voxels.

    Each voxel of the sheared grid is the nearest to exactly one of the new, so resampling by nearest
    neighbour shifts whole slices and changes no value.
    """
    if not is_sheared(grid):
        return grid
    steps = grid.axes * np.array(grid.spacing)[:, None]
    directions, triangle = np.linalg.qr(steps[::-1].T)
    lengths = triangle.diagonal()
    column_mm, row_mm, slice_mm = np.abs(lengths).tolist()
    axes = (directions * np.sign(lengths)).T[::-1].copy()
    square = replace(grid, spacing=(slice_mm, row_mm, column_mm), axes=axes)
    reach = square.to_index(_corners(grid)).round(3)
    first, last = np.ceil(reach.min(axis=0)), np.floor(reach.max(axis=0))
    check_voxels(last - first + 1, "the image, stood upright,")
    return part_of_grid(square, first, last - first + 1)


def index_map(source: Grid, target: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and offset with `target index = source index @ matrix + offset`."""
    mapped = target.to_index(source.to_patient(np.vstack([np.zeros(3), np.eye(3)])))
    return mapped[1:] - mapped[0], mapped[0]


def nearest_voxels(voxels: np.ndarray, source: Grid, target: Grid, mode: str = "grid-constant") -> np.ndarray:
    """Resample by nearest neighbour. `mode` says what lies beyond the voxels, as in `scipy.ndimage`."""
    from scipy.ndimage import affine_transform

    matrix, offset = index_map(target, source)
    # The nudge sends a centre that lies exactly between two voxels to the upper one, as ITK does.
    return affine_transform(voxels, matrix.T, offset + 1e-6, target.shape, order=0, mode=mode)
