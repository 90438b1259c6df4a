"""Cutting out the same slice around an ROI from a scan, its corrected version and its reference."""

import numpy as np

from radharm.data.scan import Box, Grid, Roi, Scan
from radharm.evidence.images.findings import RoiView
from radharm.evidence.images.pairs import match
from radharm.model.images import ImageChain
from radharm.plugin.image_correctors.scans import OpenScan, Scans

_MARGIN_SHARE = 0.3
_MIN_MARGIN_MM = 8


def view_roi(chain: ImageChain, batch: str, one: OpenScan, roi: Roi, reference: Scan | None) -> RoiView:
    """Show the ROI's largest slice, on the pixels of the corrected scan."""
    matched = match(chain, one, [roi])
    grid, moved = matched.scan.grid, matched.rois[0]
    largest = int(np.count_nonzero(moved.mask, axis=(1, 2)).argmax())
    number = moved.box[0].start + largest
    box = (slice(number, number + 1), _widened(moved, grid, 1), _widened(moved, grid, 2))
    inside = np.zeros(grid.shape[1:], dtype=bool)
    inside[moved.box[1:]] = moved.mask[largest]
    return RoiView(
        batch=batch,
        roi=f"{one.row.labels('patient_id')[0]}, {roi.name}",
        inside=inside[box[1:]],
        aspect=grid.spacing[1] / grid.spacing[2],
        before=_nearest_voxels(one.scan, grid, box),
        after=matched.scan.read(box)[0].astype(float),
        reference=None if reference is None else _nearest_voxels(reference, grid, box),
    )


def with_central_rois(scans: Scans) -> Scans:
    """Give each scan its central third as an ROI, so that a calibration without masks can be shown."""

    def opener(position: int) -> tuple[Scan, list[Roi]]:
        scan = scans.open(position).scan
        z, y, x = (slice(size // 3, size - size // 3) for size in scan.grid.shape)
        mask = np.ones([part.stop - part.start for part in (z, y, x)], dtype=bool)
        return scan, [Roi("the middle of the scan", (z, y, x), mask)]

    return Scans(scans.rows.table, opener)


def _widened(roi: Roi, grid: Grid, axis: int) -> slice:
    part = roi.box[axis]
    margin = round(max(_MARGIN_SHARE * (part.stop - part.start), _MIN_MARGIN_MM / grid.spacing[axis]))
    return slice(max(part.start - margin, 0), min(part.stop + margin, grid.shape[axis]))


def _nearest_voxels(scan: Scan, grid: Grid, box: Box) -> np.ndarray:
    """Read a scan at the pixels of one slice of another grid. Interpolation would smooth its texture."""
    pixels = np.moveaxis(np.mgrid[box], 0, -1)[0]
    indices = np.floor(scan.grid.to_index(grid.to_patient(pixels)) + 0.501).astype(int)
    indices = indices.clip(0, np.array(scan.grid.shape) - 1)
    low, high = indices.min(axis=(0, 1)), indices.max(axis=(0, 1)) + 1
    z, y, x = map(slice, low.tolist(), high.tolist())
    return scan.read((z, y, x))[tuple(np.moveaxis(indices - low, -1, 0))].astype(float)
