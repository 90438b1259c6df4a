"""Resampling onto pyradiomics' grid, which shares the outer corner of the mask's first voxel.

SimpleITK gives the reference values. For the cubic spline, this module has a faster method that filters
only around the ROI. It is used unless rounding error could make its result differ from SimpleITK's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from radharm import CaseError, Roi, Scan
from radharm.toolkit import Box, Grid
from radharm_plugins.extractors.images import axes, views
from radharm_plugins.extractors.settings import Settings

if TYPE_CHECKING:
    import SimpleITK as sitk

MAX_RESAMPLED_VOXELS = 250_000_000

_POLE = math.sqrt(3) - 2
_SPLINE_FILTER = axes.symmetric_filter(np.array([_POLE]), np.array([math.sqrt(3)]))
# A voxel this far away has a weight of only 3e-13 in a spline coefficient.
_SPLINE_REACH = 22
_SLAB_VOXELS = 2**15


@dataclass(frozen=True)
class _TargetGrid:
    """The grid to resample onto: a box within a new grid that covers all of `source`.

    Attributes:
        source: The grid on which the ROI was drawn.
        spacing: The new voxel size.
        first: The index of the box's first voxel in the new grid.
        shape: The box's size in voxels.
    """

    source: Grid
    spacing: np.ndarray
    first: np.ndarray
    shape: tuple[int, int, int]

    @cached_property
    def start(self) -> np.ndarray:
        """The first voxel's centre, as an index into `source`."""
        old = np.array(self.source.spacing)
        return 0.5 * (self.spacing - old) / old + self.first / (old / self.spacing)

    def positions(self, axis: int) -> np.ndarray:
        """Return the new voxels' centres along one axis, as indices into `source`."""
        return self.start[axis] + np.arange(self.shape[axis]) * (
            self.spacing[axis] / self.source.spacing[axis]
        )

    def positions_in(self, grid: Grid) -> list[np.ndarray] | None:
        """Return the centres along each axis as indices into `grid`, or None if its orientation differs."""
        if np.abs(grid.axes - self.source.axes).max() > 1e-14:
            return None
        offset = np.linalg.solve(grid.axes.T, np.subtract(self.source.origin, grid.origin)) / grid.spacing
        scale = np.divide(self.source.spacing, grid.spacing)
        return [offset[axis] + self.positions(axis) * scale[axis] for axis in range(3)]

    def resample_with_itk(self, image: "sitk.Image", interpolator: str) -> np.ndarray:
        import SimpleITK as sitk

        frame = views.itk_image(np.zeros((1, 1, 1), bool), self.source)
        resampled = sitk.Resample(
            image,
            size=list(self.shape[::-1]),  # type: ignore[arg-type]
            interpolator=getattr(sitk, interpolator),
            outputOrigin=frame.TransformContinuousIndexToPhysicalPoint(self.start[::-1].tolist()),
            outputSpacing=self.spacing[::-1].tolist(),
            outputDirection=frame.GetDirection(),
        )
        return sitk.GetArrayFromImage(resampled)


def resampled(scan: Scan, roi: Roi, settings: Settings, *, roi_only: bool) -> tuple[Scan, Roi]:
    """Resample the ROI and `padDistance` voxels around it, or with `roi_only` just its own voxels."""
    assert settings.resampledPixelSpacing
    assert settings.interpolator
    grid, drawn = roi.drawn or (scan.grid, roi)
    wanted_spacing = np.array(settings.resampledPixelSpacing[::-1])
    # An axis keeps its spacing if the setting is 0, or if the ROI is one voxel thick along it.
    new_spacing = np.where(
        (wanted_spacing == 0) | (np.array(drawn.mask.shape) == 1), grid.spacing, wanted_spacing
    )
    if np.allclose(scan.grid.spacing, new_spacing):
        return views.cropped(scan, roi, settings.padDistance)
    target = _target_grid(grid, drawn.box, new_spacing, settings.padDistance)
    mask = _nearest_mask(drawn, target)
    if not mask.any():
        raise CaseError("the ROI is so small that no voxel of it is left after resampling")
    roi = Roi.from_mask(roi.name, mask)
    if roi_only:
        box, used = roi.box, roi.mask
    else:
        box, used = views.triple(slice(0, size) for size in target.shape), np.ones(target.shape, bool)
    voxels = None
    if settings.interpolator == "sitkBSpline":
        voxels = _spline(scan, target, box, used)
    if voxels is None:
        voxels = target.resample_with_itk(views.whole_itk_image(scan), settings.interpolator)[box]
    return Scan.from_array(voxels, views.triple(new_spacing.tolist())), replace(
        roi, box=views.within(roi.box, box)
    )


def _target_grid(grid: Grid, box: Box, spacing: np.ndarray, margin: int) -> _TargetGrid:
    """Choose the part of the new grid that covers `box` and `margin` new voxels around it."""
    ratio = grid.spacing / spacing
    low, high = np.array([(part.start, part.stop) for part in box]).T - 0.5
    first = np.maximum(np.floor(low * ratio - margin), 0)
    last = np.minimum(np.ceil(high * ratio + margin), np.ceil(grid.shape * ratio) - 1)
    size = (last - first + 1).tolist()
    if not math.prod(size) <= MAX_RESAMPLED_VOXELS:
        raise CaseError(
            f"resampled, the ROI's box would have {math.prod(size):.3g} voxels, over the limit of "
            f"{MAX_RESAMPLED_VOXELS:,}: raise resampledPixelSpacing, which is in millimetres"
        )
    return _TargetGrid(grid, spacing, first, views.triple(map(int, size)))


def _nearest_mask(roi: Roi, target: _TargetGrid) -> np.ndarray:
    """Resample the ROI's mask by nearest neighbour."""
    mask = np.pad(roi.mask, 1)
    is_axial = np.count_nonzero(target.source.axes[::-1].diagonal()) == np.count_nonzero(target.source.axes)
    for axis in (2, 1, 0):
        shifted = target.positions(axis) + 0.5
        # If a new centre lies exactly between two old voxels, SimpleITK's rounding must pick one.
        if np.abs(shifted - shifted.round()).min() >= 1e-7:
            nearest = np.floor(shifted).astype(int)
        elif is_axial:
            nearest = _nearest_by_itk(target, axis, roi.box[axis].stop)
        else:
            # In a rotated grid, the rounding along one axis depends on the position along the others.
            image = views.itk_image(np.pad(roi.mask, [(part.start, 0) for part in roi.box]), target.source)
            return target.resample_with_itk(image, "sitkNearestNeighbor").view(bool)
        mask = mask.take(nearest - roi.box[axis].start + 1, axis, mode="clip")
    return mask


def _nearest_by_itk(target: _TargetGrid, axis: int, size: int) -> np.ndarray:
    """Find which of the first `size` old voxels along an axis each new one takes, or -1 for none."""
    along = np.arange(3) == axis
    line = _TargetGrid(
        target.source,
        spacing=np.where(along, target.spacing, target.source.spacing),
        first=np.where(along, target.first, 0),
        shape=views.triple(np.where(along, target.shape, 1).tolist()),
    )
    numbers = np.arange(1, size + 1, dtype=np.int32).reshape(np.where(along, size, 1))
    image = views.itk_image(numbers, target.source)
    return line.resample_with_itk(image, "sitkNearestNeighbor").ravel() - 1


def _spline(scan: Scan, target: _TargetGrid, box: Box, used: np.ndarray) -> np.ndarray | None:
    """Resample a box of the target grid with a cubic spline, filtering only the voxels near it.

    Args:
        scan: The image.
        target: The new grid.
        box: The part of the new grid to compute.
        used: A mask of the voxels in `box` that will be read.

    Returns:
        The values in the scan's dtype, or None if only SimpleITK can give pyradiomics' values.
    """
    centres = target.positions_in(scan.grid)
    if centres is None:
        return None
    positions, distances_outside = [], []
    for axis, size in enumerate(scan.grid.shape):
        in_box = centres[axis][box[axis]]
        # Positive for a centre outside the scan, and negative for one inside.
        distance = np.abs(in_box + 0.5 - size / 2) - size / 2
        if np.abs(distance).min() < 1e-7:
            return None
        positions.append(in_box)
        distances_outside.append(distance)

    coefficients, dtype = _spline_coefficients(scan, positions)
    voxels, near_whole_number = np.empty(used.shape, dtype), []
    for slab, values in _evaluate_spline(coefficients, positions):
        checked = values[used[slab]]
        if not np.isfinite(checked).all():
            raise CaseError("the image cannot be resampled: voxels in or near the ROI are NaN or infinite")
        near_whole_number.append(np.abs(checked - checked.round()) < 1e-8)
        if dtype.kind in "iu":
            values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=values)
        voxels[slab] = values
    # The cast to an integer type truncates, so values next to a whole number depend on rounding.
    if views.sensitive_to_rounding(np.concatenate(near_whole_number)):
        return None
    for axis, distance in enumerate(distances_outside):
        voxels.swapaxes(0, axis)[distance > 0] = 0
    return voxels


def _spline_coefficients(scan: Scan, positions: list[np.ndarray]) -> tuple[np.ndarray, np.dtype]:
    """Return the B-spline coefficients around the positions along each axis, and the scan's dtype."""
    box, passes = [], []
    for axis, size in enumerate(scan.grid.shape):
        line = _mirrored_line(positions[axis], size)
        first, last = int(line.min()), int(line.max())
        box.append(slice(first, last + 1))
        keep = slice(_SPLINE_REACH, line.size - _SPLINE_REACH)
        passes.append(axes.Pass(axis, line - first, keep, _SPLINE_FILTER))
    voxels = scan.read(views.triple(box))
    return axes.recursive(voxels, [passes[1], passes[2], passes[0]], float), voxels.dtype


def _evaluate_spline(
    coefficients: np.ndarray, positions: list[np.ndarray]
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a few slices' range and interpolated values at a time, so that they stay in the CPU's cache."""
    (z_taps, z_weights), along_y, along_x = map(_spline_weights, positions)
    planes = np.empty((len(coefficients), positions[1].size, positions[2].size))
    thickness = math.ceil(_SLAB_VOXELS / planes[0].size)
    for start in range(0, len(planes), thickness):
        slab = slice(start, start + thickness)
        planes[slab] = axes.weighted_sums(axes.weighted_sums(coefficients[slab], 2, *along_x), 1, *along_y)
    for start in range(0, len(z_taps), thickness):
        slab = slice(start, start + thickness)
        yield slab, axes.weighted_sums(planes, 0, z_taps[slab], z_weights[slab])


def _spline_weights(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the four coefficients around each position along an axis, and their weights."""
    whole, t = np.divmod(positions, 1)
    weights = np.column_stack([(1 - t) ** 3, 4 + t * t * (3 * t - 6), 1 + 3 * t * (1 + t - t * t), t**3]) / 6
    taps = (whole - whole[0]).astype(np.int64)[:, None] + np.arange(4)
    return taps, weights


def _mirrored_line(positions: np.ndarray, size: int) -> np.ndarray:
    """List the indices of the voxels along one axis that affect the spline at these positions.

    Beyond its border, the scan is mirrored about the centres of its outermost voxels.
    """
    first, last = math.floor(positions[0]) - 1, math.floor(positions[-1]) + 2
    period = max(2 * size - 2, 1)
    line = np.arange(first - _SPLINE_REACH, last + _SPLINE_REACH + 1) % period
    return np.minimum(line, period - line)
