"""Boxes within a scan, a cache for each scan, and conversion to SimpleITK images."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from radharm import Roi, Scan
from radharm.toolkit import Box, Grid

if TYPE_CHECKING:
    import SimpleITK as sitk

T = TypeVar("T")


def once_per_scan(function: Callable[..., T]) -> Callable[..., T]:
    """Cache a function whose first argument is a scan, until that scan is garbage collected.

    The result must not hold a strong reference to the scan, or neither is ever freed.
    """
    results_by_scan: WeakKeyDictionary[Scan, dict[Hashable, T]] = WeakKeyDictionary()

    @functools.wraps(function)
    def cached(scan: Scan, *arguments: Hashable) -> T:
        results = results_by_scan.setdefault(scan, {})
        if arguments not in results:
            results[arguments] = function(scan, *arguments)
        return results[arguments]

    return cached


def triple(items: Any) -> tuple[Any, Any, Any]:
    """Make a tuple of exactly three items, one for each axis."""
    z, y, x = items
    return z, y, x


def grown(box: Box, margins: Sequence[int], shape: Sequence[int]) -> Box:
    """Add a margin on each side of the box, without leaving an array of this `shape`."""
    return triple(
        slice(max(part.start - margin, 0), min(part.stop + margin, size))
        for part, margin, size in zip(box, margins, shape, strict=True)
    )


def within(box: Box, outer: Box) -> Box:
    """Express `box` relative to the start of `outer`."""
    return triple(
        slice(part.start - origin.start, part.stop - origin.start)
        for part, origin in zip(box, outer, strict=True)
    )


def corner(box: Box) -> tuple[int, int, int]:
    """Return the index of the box's first voxel."""
    return triple(part.start for part in box)


def cropped(scan: Scan, roi: Roi, margin: int) -> tuple[Scan, Roi]:
    """Crop the scan to the ROI's box and a margin, and move the ROI to match."""
    box = grown(roi.box, [margin] * 3, scan.grid.shape)
    return Scan.from_array(scan.read(box), scan.grid.spacing), replace(roi, box=within(roi.box, box))


def itk_image(voxels: np.ndarray, grid: Grid) -> sitk.Image:
    """Make a SimpleITK image whose first voxel is at the grid's origin."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(voxels.view(np.uint8) if voxels.dtype == bool else voxels)
    image.SetSpacing([float(size) for size in grid.spacing[::-1]])
    image.SetOrigin([float(place) for place in grid.origin])
    image.SetDirection(grid.axes[::-1].T.ravel().tolist())
    return image


@once_per_scan
def whole_itk_image(scan: Scan) -> sitk.Image:
    """Convert the whole scan to a SimpleITK image."""
    return itk_image(scan.read(), scan.grid)


def sensitive_to_rounding(near_threshold: np.ndarray) -> bool:
    """Tell whether more voxels are within rounding error of a threshold than chance would explain.

    That happens in constant regions, and where the old and new grids coincide. The caller must then use
    SimpleITK, because only the same arithmetic puts each voxel on the same side as pyradiomics does.
    """
    return int(np.count_nonzero(near_threshold)) > 1e-5 * near_threshold.size
