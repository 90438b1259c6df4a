"""Match pixel size in the image, so that the steps after it see the pixels that will be measured."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import scipy
from pydantic import Field

from radharm import ImageCorrector, Rows, Scan
from radharm.toolkit import Acquisition, Box, Grid
from radharm_plugins.image_correctors.slice_profiles import SPACING, stated_length
from radharm_plugins.image_correctors.values import may_be_rounded

#: The sinc reaches this many of the larger pixels to each side. With fewer, the finest noise is lost.
_LOBES = 20
_PIXEL = "acq_pixel_spacing_mm"


class PixelMatch(ImageCorrector):
    """Gives all scans one pixel size within their slices, and moves the ROIs with them.

    An extractor's resampling comes after all image correctors, and changes each scan's noise and sharpness by
    another amount. This step interpolates by a windowed sinc, which keeps the detail that the new pixels can
    hold and drops the rest. Put it before `noise_match`. A scan of the reference size is left as it is.

    Args:
        reference: The pixel size in mm. Take a coarse one, since smaller pixels bring no detail back.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm_plugins.image_correctors.pixel_match import PixelMatch
        >>> fine = radharm.Scan.from_array(np.zeros((2, 40, 40)), (3, 0.6, 0.6))
        >>> PixelMatch(reference=0.8).fit(radharm.Scans.from_scans([fine])).transform(fine).scan.grid.shape
        (2, 30, 30)
    """

    name = "pixel_match"
    methods_summary = "Each slice is resampled to one pixel size with a Lanczos window of 20 lobes."

    needs_acquired_plane = True

    reference: Annotated[float, Field(ge=0.05, allow_inf_nan=False)]

    def correct(self, scan: Scan, row: Rows) -> Scan:
        if np.allclose(scan.grid.spacing[1:], self.reference):
            return scan
        grid = _centred_grid(scan.grid, self.reference)
        return replace(
            scan, grid=grid, source=partial(_read, scan, grid), padded=(grid, partial(_padding, scan, grid))
        )

    def changed_acquisition(self, row: Rows) -> Acquisition:
        changed = {_PIXEL: self.reference}
        if slice_mm := stated_length(row, SPACING):
            changed["acq_voxel_volume_mm3"] = self.reference**2 * slice_mm
            changed["acq_anisotropy"] = self.reference / slice_mm
        return changed

    def slice_reach_mm(self) -> float:
        return 0.0

    def findings(self) -> list[str]:
        return [f"makes pixels of {self.reference:g} mm"]


def _centred_grid(grid: Grid, pixel_mm: float) -> Grid:
    """The grid of these pixels that has the same slices, centre and extent."""
    spacing = (grid.spacing[0], pixel_mm, pixel_mm)
    steps = np.divide(spacing, grid.spacing)
    shape = np.maximum(np.rint(grid.shape / steps), 1)
    x, y, z = grid.to_patient((np.subtract(grid.shape, 1) - (shape - 1) * steps) / 2).tolist()
    slices, rows, columns = map(int, shape)
    return Grid((slices, rows, columns), spacing, (x, y, z), grid.axes)


class _Line:
    """How some new pixels along one axis are made from the old ones in `span`."""

    def __init__(self, old: Grid, new: Grid, axis: int, part: slice) -> None:
        step, last = new.spacing[axis] / old.spacing[axis], old.shape[axis] - 1
        centres = last / 2 + step * (np.arange(part.start, part.stop) - (new.shape[axis] - 1) / 2)
        nearest, width = np.rint(centres).astype(int), max(step, 1)
        reach = int(_LOBES * width + 0.5)
        taps = nearest[:, None] + np.arange(-reach, reach + 1)
        offsets = (taps - centres[:, None]) / width
        weights = np.sinc(offsets) * np.sinc(offsets / _LOBES) * (np.abs(offsets) < _LOBES)
        weights /= weights.sum(axis=1, keepdims=True)
        taps = taps.clip(0, last)
        self.span = slice(int(taps.min()), int(taps.max()) + 1)
        self.nearest = nearest.clip(0, last) - self.span.start
        # A sparse product sums in one order, so a pixel is the same in any box.
        starts = taps.shape[1] * np.arange(len(taps) + 1)
        self.weights = scipy.sparse.csr_array((weights.ravel(), taps.ravel() - self.span.start, starts))


def _read(scan: Scan, grid: Grid, box: Box) -> np.ndarray:
    """Interpolate a box. Padding counts as the nearest pixel, and whole numbers stay whole."""
    result = np.empty([max(part.stop - part.start, 0) for part in box], np.float32)
    if not result.size:
        return result
    rows, columns = (_Line(scan.grid, grid, axis, box[axis]) for axis in (1, 2))

    def interpolated(plane: np.ndarray) -> np.ndarray:
        return np.asarray(columns.weights @ (rows.weights @ plane.astype(float)).T).T

    old_box = (box[0], rows.span, columns.span)
    voxels = scan.read(old_box)
    for new, plane, padding in zip(result, voxels, scan.padding(old_box, voxels), strict=True):
        nearest = np.ix_(rows.nearest, columns.nearest)
        measured = np.where(padding, 0, plane)
        values = interpolated(measured)
        if padding.any():
            values += interpolated(padding) * measured[nearest]
        if may_be_rounded(scan) and (measured == np.rint(measured)).all():
            values = np.rint(values)
        new[:] = np.where(padding[nearest], plane[nearest], values)
    return result


def _padding(scan: Scan, grid: Grid, box: Box) -> np.ndarray | None:
    """The stated padding of each new pixel's nearest old one."""
    if any(part.stop <= part.start for part in box):
        return None
    rows, columns = (_Line(scan.grid, grid, axis, box[axis]) for axis in (1, 2))
    stated = scan.stated_padding((box[0], rows.span, columns.span))
    return None if stated is None else stated[:, rows.nearest[:, None], columns.nearest]
