"""Placing an ROI on its scan, or refusing it with the reason."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from radharm.data.scan import Grid, Roi, Scan
from radharm.errors import CaseError
from radharm.io.case import Case
from radharm.io.cases.opening.scan import image_notes, image_of, slices_of
from radharm.io.dicom.header import Header, Slice, number
from radharm.io.dicom.volume import Volume
from radharm.io.dicom.voxels import Voxels
from radharm.io.grids import is_sheared
from radharm.io.images.reading import FileVoxels, ImageFile
from radharm.io.masks.files import RoiEntry
from radharm.io.masks.labels import LabelMap, LabelShape, OrganMask
from radharm.io.masks.placement import (
    check_frame_of_reference,
    check_traced_slices,
    check_unambiguous,
    place_label_map,
)
from radharm.io.masks.references import Drawing, drawn_for
from radharm.io.masks.region import Region, Shape, moved


class InAnotherRunError(Exception):
    """The ROI lies in another run of an unevenly spaced stack, which is a case of its own."""


def open_roi(case: Case, image: Volume | ImageFile, scan: Scan, entry: RoiEntry) -> Roi:
    """Place an ROI on its scan, and check it against the voxels there."""
    roi, shape, region = _placed_roi(case, image, scan, entry)
    roi = checked_against_image(roi, case, scan)
    is_whole = roi.voxel_count == np.count_nonzero(region.mask)
    if isinstance(shape, LabelShape) and is_whole and not is_sheared(shape.grid):
        z, y, x = shape.voxels.corner.tolist()
        roi = replace(roi, drawn=(shape.grid, Roi.from_mask(roi.name, shape.voxels.mask, (z, y, x))))
    return roi


def outlined_roi(case: Case, scan: Scan, entry: RoiEntry) -> Roi:
    """Place an ROI on its scan without decoding a voxel of the image. Raises `CaseError` if that fails."""
    try:
        return _placed_roi(case, image_of(case), scan, entry)[0]
    except InAnotherRunError:
        raise CaseError("the ROI lies in another part of the unevenly spaced series") from None


def checked_against_image(roi: Roi, case: Case, scan: Scan) -> Roi:
    """Take the padding out of an ROI and note what is unusual in its slices, or refuse it for its voxels."""
    if isinstance(case.image, Volume) and isinstance(scan.source, Voxels):
        trimmed = _without_padding(roi, scan.source)
        slices = slices_of(trimmed, case.image)
        _check_rescaled_alike(slices)
        notes = dict.fromkeys([*trimmed.notes, *image_notes(case.image, slices)])
        return replace(trimmed, notes=tuple(notes), origin=roi.origin)
    if isinstance(scan.source, FileVoxels):
        scan.source.check(roi)
    return roi


def _placed_roi(
    case: Case, image: Volume | ImageFile, scan: Scan, entry: RoiEntry
) -> tuple[Roi, Shape, Region]:
    shape, notes = _placed_shape(case, image, entry)
    volume = image if isinstance(image, Volume) else None
    if volume and not volume.overlaps(shape.points):
        raise InAnotherRunError
    region = _region(shape, entry, image.grid)
    if isinstance(image, ImageFile):
        notes += tuple(image.notes)
        if is_sheared(image.grid):  # The ROI is shifted with the image, so it keeps the same voxels.
            region = replace(moved(region, image.grid, scan.grid), notes=region.notes)
    region = replace(region, notes=(*region.notes, *notes))
    if isinstance(scan.source, Voxels):
        first = int(region.corner[0])
        scan.source.check(slice(max(first, 0), max(first + len(region.mask), 0)))
    roi = _within_image(region, entry, scan.grid, case.options.max_outside)
    if volume and not case.arrival.complete:
        _check_slices_are_there(region, scan.grid)
    return roi, shape, region


def _placed_shape(case: Case, image: Volume | ImageFile, entry: RoiEntry) -> tuple[Shape, tuple[str, ...]]:
    """The ROI's shape in the image's coordinates, and the notes on how it got there."""
    shape = entry.file.shape(entry.number)
    drawn_on = entry.mask.drawn_on[0] if entry.mask.drawn_on else image
    if isinstance(shape, LabelShape) and isinstance(entry.file, LabelMap | OrganMask):
        return place_label_map(shape, entry.file.file, drawn_on), ()
    notes: tuple[str, ...] = ()
    if isinstance(shape, Drawing):
        parts, notes = drawn_for(case, entry.mask, shape)
        shape = shape.only(parts)
    if isinstance(drawn_on, Volume) and isinstance(entry.mask.source, Header):
        check_traced_slices(entry.mask.source, shape, drawn_on)
        ignore = case.options.ignore_frame_of_reference
        return shape, notes + check_frame_of_reference(entry.mask.source, drawn_on, ignore)
    check_unambiguous(drawn_on)
    return shape, notes


def _region(shape: Shape, entry: RoiEntry, grid: Grid) -> Region:
    if not entry.mask.drawn_on:
        return shape.region(grid)
    runs = [volume for volume in entry.mask.drawn_on if volume.overlaps(shape.points)]
    if len(runs) != 1:
        raise CaseError(
            "the ROI was drawn across unevenly spaced slices, so it is not carried to other series"
        )
    region = moved(shape.region(runs[0].grid), runs[0].grid, grid)
    return replace(
        region,
        notes=(*region.notes, "mask carried from another series"),
        on_slices=False,
        between_slices=False,
    )


def _within_image(region: Region, entry: RoiEntry, grid: Grid, max_outside: float) -> Roi:
    total = int(np.count_nonzero(region.mask))
    if not total:
        raise CaseError("the ROI is empty: it holds no voxel's centre")
    start = np.clip(region.corner, 0, grid.shape)
    stop = np.clip(region.corner + region.mask.shape, start, grid.shape)
    mask = region.mask[tuple(map(slice, (start - region.corner).clip(0), (stop - region.corner).clip(0)))]
    notes = [*entry.mask.notes, *region.notes]
    outside = total - int(np.count_nonzero(mask))
    if outside:
        share = f"{_percent(outside, total)} of the ROI lies outside the image"
        if outside == total:
            raise CaseError(f"{share}: {entry.mask.path} is for another image, or has lost its position")
        if outside / total > max_outside:
            raise CaseError(f"{share} (max_outside allows {100 * max_outside:g}%)")
        notes.append(share)
    z, y, x = start.tolist()
    return Roi.from_mask(entry.row_name, mask, (z, y, x), tuple(notes))


def _check_slices_are_there(region: Region, grid: Grid) -> None:
    """Refuse an ROI that is drawn where the series has no slice, since this shows that slices are lost."""
    if region.between_slices:
        raise CaseError(
            "the ROI has contours between the series' slices: slices are missing, or it was drawn on a "
            "series of thinner ones"
        )
    used = np.flatnonzero(region.mask.any(axis=(1, 2))) + region.corner[0]
    beyond = np.count_nonzero((used < 0) | (used >= grid.shape[0]))
    if region.on_slices and beyond:
        raise CaseError(
            f"the ROI is drawn on {beyond} slice(s) beyond the end of the series, which are missing"
        )


def _check_rescaled_alike(slices: Sequence[Slice]) -> None:
    without_intercept = [one for one in slices if "RescaleIntercept" not in one.tags]
    if without_intercept and any(number(one.tags, "RescaleIntercept") for one in slices):
        raise CaseError(
            f"{without_intercept[0].header.location} lacks the RescaleIntercept that the other slices have"
        )


def _without_padding(roi: Roi, voxels: Voxels) -> Roi:
    padding = voxels.padding(roi.box)
    if padding is None:
        return roi
    count = int(np.count_nonzero(padding & roi.mask))
    if not count:
        return roi
    if count == roi.voxel_count:
        raise CaseError("the ROI holds only padding: it lies outside the scanner's field of view")
    z, y, x = (part.start for part in roi.box)
    note = f"{_percent(count, roi.voxel_count)} of the ROI is padding, and is left out"
    return Roi.from_mask(roi.name, roi.mask & ~padding, (z, y, x), (*roi.notes, note))


def _percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.3g}%"
