"""Parts of a scan, figures shared by its ROIs, and the scan as SimpleITK sees it."""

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
    """Remember a result for as long as its scan, the first argument, lives. It must not hold the scan."""
    known: WeakKeyDictionary[Scan, dict[Hashable, T]] = WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(scan: Scan, *arguments: Hashable) -> T:
        results = known.setdefault(scan, {})
        if arguments not in results:
            results[arguments] = function(scan, *arguments)
        return results[arguments]

    return remembered


def triple(items: Any) -> tuple[Any, Any, Any]:
    """One value for each axis."""
    z, y, x = items
    return z, y, x


def grown(box: Box, margins: Sequence[int], shape: Sequence[int]) -> Box:
    """The box with a margin on each side, as far as `shape` has room."""
    return triple(
        slice(max(part.start - margin, 0), min(part.stop + margin, size))
        for part, margin, size in zip(box, margins, shape, strict=True)
    )


def within(box: Box, outer: Box) -> Box:
    """Where the box lies in an array that covers `outer`."""
    return triple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def corner(box: Box) -> tuple[int, int, int]:
    return triple(part.start for part in box)


def cropped(scan: Scan, roi: Roi, margin: int) -> tuple[Scan, Roi]:
    """The scan cut down to the ROI's box and a margin."""
    box = grown(roi.box, [margin] * 3, scan.grid.shape)
    return Scan.from_array(scan.read(box), scan.grid.spacing), replace(roi, box=within(roi.box, box))


def itk_image(voxels: np.ndarray, grid: Grid) -> sitk.Image:
    """Voxels that start at the grid's origin."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(voxels.view(np.uint8) if voxels.dtype == bool else voxels)
    image.SetSpacing([float(size) for size in grid.spacing[::-1]])
    image.SetOrigin([float(place) for place in grid.origin])
    image.SetDirection(grid.axes[::-1].T.ravel().tolist())
    return image


@once_per_scan
def whole_itk_image(scan: Scan) -> sitk.Image:
    return itk_image(scan.read(), scan.grid)


def rounding_decides(doubtful: np.ndarray) -> bool:
    """Whether more voxels lie within rounding error of a threshold than chance would put there.

    That happens on flat ground and on coinciding grids. Only SimpleITK's own arithmetic then puts each
    on the side where pyradiomics has it.
    """
    return int(np.count_nonzero(doubtful)) > 1e-5 * doubtful.size
