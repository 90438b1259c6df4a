"""Helpers for image correctors: filtering a scan box by box, and moving an ROI to another grid."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import scipy

from radharm.data.scan import Box, Grid, Roi, Scan
from radharm.errors import CaseError

_ROUNDING = 1e-4


def filtered_scan(
    scan: Scan, function: Callable[[np.ndarray], np.ndarray], margin: tuple[int, int, int] = (0, 0, 0)
) -> Scan:
    """Make a scan that runs a filter on each box that is read, and on no more than that box's margin.

    Args:
        scan: The scan to filter.
        function: Takes a float64 copy of the box with its margin, and gives an array of the same shape.
            Beyond the image, the margin repeats the outermost voxels. With a margin, padding is filled
            with the nearest measured voxels in the same way, and gets its own values back afterwards.
        margin: How many slices, rows and columns the filter reads on each side of a voxel.

    Returns:
        The filtered scan, on the same grid.

    Example:
        >>> import numpy as np, radharm
        >>> from scipy.ndimage import uniform_filter
        >>> from radharm.toolkit import filtered_scan
        >>> scan = radharm.Scan.from_array(np.array([[[0, 0, 9, 0, 0]]]))
        >>> smooth = filtered_scan(scan, lambda voxels: uniform_filter(voxels, (1, 1, 3)), (0, 0, 1))
        >>> smooth.read(np.s_[:, :, :2]).tolist()
        [[[0.0, 3.0]]]
    """
    # Most slices of a scan have the same padding.
    nearest_measured = lru_cache(maxsize=4)(partial(_nearest_measured, scan.grid))

    def source(box: Box) -> np.ndarray:
        shape = [max(part.stop - part.start, 0) for part in box]
        if 0 in shape:
            return np.zeros(shape)
        wanted, beyond, inner = [], [], []
        for part, extra, size in zip(box, margin, scan.grid.shape, strict=True):
            start, stop = part.start - extra, part.stop + extra
            wanted.append(slice(max(start, 0), min(stop, size)))
            beyond.append((max(-start, 0), max(stop - size, 0)))
            inner.append(slice(extra, extra + part.stop - part.start))
        outer = (wanted[0], wanted[1], wanted[2])
        stored = scan.read(outer)
        unmeasured = scan.padding(outer, stored) if any(margin) else np.zeros(0, dtype=bool)
        if not unmeasured.any():
            return function(np.pad(stored, beyond, mode="edge").astype(np.float64, copy=False))[tuple(inner)]
        voxels = stored.astype(np.float64)
        _fill_padding(voxels, unmeasured, scan, outer, nearest_measured)
        filtered = function(np.pad(voxels, beyond, mode="edge"))[tuple(inner)]
        own = tuple(
            slice(part.start - at.start, part.stop - at.start) for part, at in zip(box, outer, strict=True)
        )
        return np.where(unmeasured[own], stored[own], filtered)

    return replace(scan, source=source)


def _fill_padding(
    voxels: np.ndarray,
    unmeasured: np.ndarray,
    scan: Scan,
    box: Box,
    nearest_measured: Callable[[bytes], np.ndarray],
) -> None:
    """Give padding the nearest measured value of its whole slice, so that the box does not matter."""
    empty = np.zeros(len(voxels), dtype=bool)
    for index in np.flatnonzero(unmeasured.any(axis=(1, 2))).tolist():
        plane, padding = voxels[index], unmeasured[index]
        if plane.shape != tuple(scan.grid.shape[1:]):
            whole = (slice(box[0].start + index, box[0].start + index + 1), slice(None), slice(None))
            plane = scan.read(whole)
            padding = scan.padding(whole, plane)[0]
        empty[index] = padding.all()
        if empty[index]:
            continue
        nearest = nearest_measured(np.packbits(padding).tobytes())
        voxels[index][unmeasured[index]] = plane.take(nearest[box[1:]][unmeasured[index]])
    voxels[empty] = 0 if empty.all() else voxels[_nearest_false(empty)[0][empty]]


def _nearest_measured(grid: Grid, bits: bytes) -> np.ndarray:
    """The flat index of each pixel's nearest measured one, for a slice's padding as packed bits."""
    _, rows, columns = grid.shape
    padding = np.unpackbits(np.frombuffer(bits, np.uint8), count=rows * columns).reshape(rows, columns)
    down, across = _nearest_false(padding, grid.spacing[1:])
    return np.asarray(down * columns + across)


def _nearest_false(mask: np.ndarray, spacing: tuple[float, ...] | None = None) -> np.ndarray:
    return np.asarray(scipy.ndimage.distance_transform_edt(mask, spacing, False, return_indices=True))


def same_grid(first: Grid, second: Grid) -> bool:
    """Tell whether two grids have the same voxels in the same order, to a hundredth of a voxel."""
    if tuple(first.shape) != tuple(second.shape):
        return False
    corners = np.vstack([np.zeros(3), np.diag(np.array(first.shape) - 1)])
    return bool(np.abs(second.to_index(first.to_patient(corners)) - corners).max() < 0.01)


def roi_on_grid(roi: Roi, before: Grid, after: Grid) -> Roi:
    """Move an ROI to a grid with the same axes. It takes the voxels that it fills more than half of.

    A voxel that is exactly half filled goes by what lies at its centre, so that the volume has no bias.
    """
    if not np.allclose(before.axes, after.axes, atol=_ROUNDING):
        raise CaseError("the corrected scan has other axes, so its ROIs cannot follow")
    first_centre = before.to_index(np.array(after.origin))
    share, at_centre, corner = roi.mask.astype(np.float32), roi.mask, []
    for axis, part in enumerate(roi.box):
        step = after.spacing[axis] / before.spacing[axis]
        centres = first_centre[axis] + step * np.arange(after.shape[axis])
        overlaps = _overlaps(centres, step, np.arange(part.start, part.stop))
        touched = np.flatnonzero(overlaps.sum(axis=1) > _ROUNDING)
        if not len(touched):
            raise CaseError("the ROI lies outside the corrected scan")
        corner.append(int(touched[0]))
        share = np.moveaxis(np.tensordot(overlaps[touched], share, (1, axis)), 0, axis)
        nearest = np.floor(centres[touched] + 0.5 + _ROUNDING).astype(int) - part.start
        bordered = np.pad(at_centre, [(1, 1) if other == axis else (0, 0) for other in range(3)])
        at_centre = bordered.take(nearest + 1, axis, mode="clip")
    mask = np.where(np.abs(share - 0.5) < _ROUNDING, at_centre, share > 0.5)
    if not mask.any():
        raise CaseError("the ROI is too thin for the corrected scan: it fills under half of any voxel")
    return Roi.from_mask(roi.name, mask, (corner[0], corner[1], corner[2]), roi.notes)


def _overlaps(centres: np.ndarray, width: float, old_voxels: np.ndarray) -> np.ndarray:
    """The share of each new voxel (rows) that each old voxel (columns) fills, along one axis."""
    upper = np.minimum(centres[:, None] + width / 2, old_voxels + 0.5)
    lower = np.maximum(centres[:, None] - width / 2, old_voxels - 0.5)
    return (np.maximum(upper - lower, 0) / width).astype(np.float32)
