"""A case's scan: its voxels, its `acq_*` columns, and what is unusual in its slices."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from radharm.data.modality import find_modality
from radharm.data.planes import Turn
from radharm.data.scan import Grid, Roi, Scan
from radharm.errors import CaseError
from radharm.io.case import Case
from radharm.io.dicom.header import Slice, distinct_tags, is_pet, text
from radharm.io.dicom.parameters import acquisition
from radharm.io.dicom.parameters.ct import units
from radharm.io.dicom.pet.plausibility import unusual_values
from radharm.io.dicom.pixels.frames import is_lossy
from radharm.io.dicom.pixels.rescale import rescale_notes
from radharm.io.dicom.volume import UNSURE_ENDS, Volume
from radharm.io.dicom.voxels import Voxels
from radharm.io.grids import upright
from radharm.io.images.reading import ImageFile


def open_scan(case: Case) -> Scan:
    """Open a case's scan without its masks. No voxel is decoded before one is read."""
    if isinstance(case.image, Volume):
        return read_scan(case, case.image)
    file = ImageFile.open(case.image)
    decoded = cache(lambda: read_scan(case, file))
    grid = upright(file.grid)
    padded = (grid, lambda box: decoded().stated_padding(box))
    return Scan(grid, lambda box: decoded().source(box), _modality(case), padded=padded)


def image_of(case: Case) -> Volume | ImageFile:
    """A case's DICOM volume, or its image file with the header read."""
    return case.image if isinstance(case.image, Volume) else ImageFile.open(case.image)


def read_scan(case: Case, image: Volume | ImageFile | None = None) -> Scan:
    """Open a case's scan as `open_scan` does, but read an image file at once, so that ROIs can be checked."""
    image = image_of(case) if image is None else image
    if isinstance(image, Volume):
        voxels = Voxels(image)
        return Scan(image.grid, voxels, _modality(case), slice_axis=0, padded=(image.grid, voxels.padding))
    if image.layers > 1:
        raise CaseError(
            f"{image.path} holds {image.layers} volumes or channels: save the one to analyse as a 3D image"
        )
    grid, values = upright(image.grid), image.read_upright()
    return Scan(grid, values, _modality(case), padded=(grid, values.unmeasured))


def _modality(case: Case) -> str:
    return str(case.identity.get("modality") or "")


def scan_columns(case: Case) -> acquisition.Columns:
    """Return the `acq_*` columns of a whole scan, from its headers alone."""
    if isinstance(case.image, Volume):
        slices = [copies[0] for copies in case.image.slices if not isinstance(copies, str)]
        return _acquisition_columns(case, case.image.grid, slices)
    return _acquisition_columns(case, upright(ImageFile.open(case.image).grid), [])


def roi_columns(case: Case, scan: Scan, roi: Roi) -> acquisition.Columns:
    """Return the `acq_*` columns of the slices that an ROI lies on."""
    slices = slices_of(roi, case.image) if isinstance(case.image, Volume) else []
    return _acquisition_columns(case, scan.grid, slices)


def _acquisition_columns(case: Case, grid: Grid, slices: Sequence[Slice]) -> acquisition.Columns:
    if isinstance(case.image, Volume):
        tags = [one.tags for one in slices]
        columns = acquisition.dicom_columns(tags, case.image.acquired, case.b_values, case.options.tags)
        columns |= case.borrowed
    else:
        grid = Turn.to_standard(grid).grid(grid)
        columns = acquisition.geometry_columns(grid, grid.spacing[0])
    for name, value in case.identity.items():
        if name.startswith("acq_") and value is not None:
            columns[name] = value
    return columns


def slices_of(roi: Roi, volume: Volume) -> list[Slice]:
    """The slices that an ROI has voxels in."""
    used = np.flatnonzero(roi.mask.any(axis=(1, 2))) + roi.box[0].start
    slices = []
    for index in used:
        copies = volume.slices[index]
        if not isinstance(copies, str):
            slices.append(copies[0])
    return slices


def image_notes(volume: Volume, slices: Sequence[Slice]) -> list[str]:
    """What a reader of the features should know about these slices."""
    notes = []
    all_tags = distinct_tags(one.tags for one in slices)
    if volume.shifts is not None:
        notes.append(f"gantry tilt of {volume.tilt_degrees:.1f} degrees: slices resampled")
    if volume.has_unsure_ends:
        notes.append(UNSURE_ENDS)
    if any(is_lossy(one.header) for one in slices):
        notes.append("lossy compression")
    modality = find_modality(text(volume.tags, "Modality"))
    if modality and modality.in_hounsfield_units:
        other_units = set(map(units, all_tags)) - {"HU"}
        if other_units:
            notes.append(f"values are not HU but {', '.join(sorted(other_units))}")
    if volume.stack.repeated:
        notes.append("overlapping slabs joined: shared slices are taken from the earlier one")
    for tags in all_tags:
        notes += rescale_notes(tags)
        if is_pet(tags):
            notes += unusual_values(tags)
    return list(dict.fromkeys(notes))
