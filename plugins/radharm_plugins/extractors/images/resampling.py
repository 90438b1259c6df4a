"""Resampling onto pyradiomics' grid, which shares the outer corner of the mask's first voxel.

SimpleITK gives the reference values. The cubic spline has a faster way here, which filters only around
the ROI, and is used wherever rounding cannot tell the two apart.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING

import numpy as np

from radharm import CaseError, Roi, Scan
from radharm.toolkit import Box, Grid
from radharm_plugins.extractors.images import axes, views
from radharm_plugins.extractors.parameters import Settings

if TYPE_CHECKING:
    import SimpleITK as sitk

MAX_RESAMPLED_VOXELS = 250_000_000

_POLE = math.sqrt(3) - 2
_SPLINE_FILTER = axes.symmetric_filter(np.array([_POLE]), np.array([math.sqrt(3)]))
# A voxel this far away weighs 3e-13 in a spline coefficient.
_SPLINE_REACH = 22


@dataclass(frozen=True)
class _Target:
    """The new grid: `shape` voxels of size `spacing`, from index `first` of a grid over all of `source`."""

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
        return self.start[axis] + np.arange(self.shape[axis]) * (
            self.spacing[axis] / self.source.spacing[axis]
        )

    def positions_in(self, grid: Grid) -> list[np.ndarray] | None:
        """The voxels' centres along each axis, as indices into `grid`; None if its axes are others."""
        if np.abs(grid.axes - self.source.axes).max() > 1e-14:
            return None
        offset = np.linalg.solve(grid.axes.T, np.subtract(self.source.origin, grid.origin)) / grid.spacing
        scale = np.divide(self.source.spacing, grid.spacing)
        return [offset[axis] + self.positions(axis) * scale[axis] for axis in range(3)]

    def by_itk(self, image: "sitk.Image", interpolator: str) -> np.ndarray:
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
    """The ROI and `padDistance` voxels around it on the new grid. `roi_only`: no other voxel will be read."""
    assert settings.resampledPixelSpacing
    assert settings.interpolator
    grid, drawn = roi.drawn or (scan.grid, roi)
    wanted = np.array(settings.resampledPixelSpacing[::-1])
    # Across an ROI that is one voxel thick, the spacing stays.
    new = np.where((wanted == 0) | (np.array(drawn.mask.shape) == 1), grid.spacing, wanted)
    if np.allclose(scan.grid.spacing, new):
        return views.cropped(scan, roi, settings.padDistance)
    target = _target(grid, drawn.box, new, settings.padDistance)
    mask = _nearest_mask(drawn, target)
    if not mask.any():
        raise CaseError("the ROI is so small that no voxel of it is left after resampling")
    roi = Roi.from_mask(roi.name, mask)
    box = roi.box if roi_only else views.triple(slice(0, size) for size in target.shape)
    voxels = None
    if settings.interpolator == "sitkBSpline":
        voxels = _spline(scan, target, box, roi.mask if roi_only else ...)
    if voxels is None:
        voxels = target.by_itk(views.whole_itk_image(scan), settings.interpolator)[box]
    return Scan.from_array(voxels, views.triple(new.tolist())), replace(roi, box=views.within(roi.box, box))


def _target(grid: Grid, box: Box, spacing: np.ndarray, margin: int) -> _Target:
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
    return _Target(grid, spacing, first, views.triple(map(int, size)))


def _nearest_mask(roi: Roi, target: _Target) -> np.ndarray:
    mask = np.pad(roi.mask, 1)
    for axis in (2, 1, 0):
        shifted = target.positions(axis) + 0.5
        if np.abs(shifted - shifted.round()).min() < 1e-7:
            # Some new centres lie on a border between old voxels.
            image = views.itk_image(np.pad(roi.mask, [(part.start, 0) for part in roi.box]), target.source)
            return target.by_itk(image, "sitkNearestNeighbor").view(bool)
        mask = mask.take(np.floor(shifted).astype(int) - roi.box[axis].start + 1, axis, mode="clip")
    return mask


def _spline(scan: Scan, target: _Target, box: Box, used: np.ndarray | EllipsisType) -> np.ndarray | None:
    """The `box` of the new grid in the scan's own type, or None where SimpleITK is needed for `used`."""
    centres = target.positions_in(scan.grid)
    if centres is None:
        return None
    positions = [at[part] for at, part in zip(centres, box, strict=True)]
    beyond = [
        np.abs(at + 0.5 - size / 2) - size / 2 for at, size in zip(positions, scan.grid.shape, strict=True)
    ]
    if any(np.abs(distance).min() < 1e-7 for distance in beyond):
        return None
    lines = [_mirrored_line(at, size) for at, size in zip(positions, scan.grid.shape, strict=True)]
    given = scan.read(views.triple(slice(int(line.min()), int(line.max()) + 1) for line in lines))
    passes = [
        axes.Pass(axis, line - line.min(), slice(_SPLINE_REACH, line.size - _SPLINE_REACH), _SPLINE_FILTER)
        for axis, line in enumerate(lines)
    ]
    values = axes.recursive(given, [passes[1], passes[2], passes[0]], float)
    for axis in (2, 1, 0):
        whole, t = np.divmod(positions[axis], 1)
        weights = (
            np.column_stack([(1 - t) ** 3, 4 + t * t * (3 * t - 6), 1 + 3 * t * (1 + t - t * t), t**3]) / 6
        )
        taps = (whole - whole[0]).astype(np.int64)[:, None] + np.arange(4)
        values = axes.weighted_sums(values, axis, taps, weights)

    checked = values[used]
    if not np.isfinite(checked).all():
        raise CaseError("the image cannot be resampled: voxels in or near the ROI are NaN or infinite")
    if views.rounding_decides(np.abs(checked - checked.round()) < 1e-8):
        return None
    for axis, distance in enumerate(beyond):
        values.swapaxes(0, axis)[distance > 0] = 0
    if given.dtype.kind in "iu":
        values.clip(np.iinfo(given.dtype).min, np.iinfo(given.dtype).max, out=values)
    return values.astype(given.dtype, copy=False)


def _mirrored_line(positions: np.ndarray, size: int) -> np.ndarray:
    """The voxels along an axis that bear on these positions, with the scan mirrored at its outer centres."""
    first, last = math.floor(positions[0]) - 1, math.floor(positions[-1]) + 2
    period = max(2 * size - 2, 1)
    line = np.arange(first - _SPLINE_REACH, last + _SPLINE_REACH + 1) % period
    return np.minimum(line, period - line)
