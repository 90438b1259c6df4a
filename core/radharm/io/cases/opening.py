"""Opening a case: its scan, ready to be read, and the chosen ROIs as voxels of that scan."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from radharm.data.columns import matching
from radharm.data.modality import find_modality
from radharm.data.planes import Turn
from radharm.data.scan import Grid, Roi, RoiList, Scan
from radharm.errors import CaseError, Problem, listed
from radharm.io.case import Case
from radharm.io.dicom.header import Header, Slice, distinct_tags, is_pet, number, text
from radharm.io.dicom.parameters import acquisition
from radharm.io.dicom.parameters.ct import units
from radharm.io.dicom.pet.plausibility import unusual_values
from radharm.io.dicom.pixels import is_lossy
from radharm.io.dicom.rescale import rescale_notes
from radharm.io.dicom.volume import UNSURE_ENDS, Volume
from radharm.io.dicom.voxels import Voxels
from radharm.io.grids import is_sheared, upright
from radharm.io.images.reading import FileVoxels, ImageFile
from radharm.io.masks.files import RoiEntry, list_rois, names_without, roi_patterns
from radharm.io.masks.labels import LabelMap, LabelShape, OrganMask
from radharm.io.masks.placement import (
    check_frame_of_reference,
    check_traced_slices,
    check_unambiguous,
    place_label_map,
)
from radharm.io.masks.references import Drawing, drawn_for
from radharm.io.masks.region import NoVolumeError, Region, Shape, moved

_MANY_LABELS = 100


class _InAnotherRunError(Exception):
    """The ROI lies in another run of an unevenly spaced stack, which is a case of its own."""


@dataclass(frozen=True, eq=False)
class OpenCase:
    """A case's scan and ROIs. An ROI's voxels are found only when they are asked for."""

    case: Case
    scan: Scan
    _chosen: Sequence[RoiEntry]
    _make_roi: Callable[[RoiEntry], Roi]
    _mask_errors: Sequence[str]
    #: A problem for each requested ROI that the masks lack, with the pattern as its ROI's name.
    lacking: Sequence[Problem] = ()
    _namesakes: Sequence[RoiEntry] = ()

    def names_without(self, failed: Collection[str]) -> dict[str, str]:
        """Give the new names of ROIs that share their name with some that could not be measured."""
        return names_without(self._namesakes, failed)

    @property
    def rois(self) -> Sequence[Roi]:
        """The chosen ROIs that can be opened."""
        return self._rois_and_problems[0]

    @property
    def problems(self) -> list[Problem]:
        """Why the other chosen ROIs cannot be opened."""
        return self._rois_and_problems[1]

    def one_by_one(self, on_problem: Callable[[Problem], object]) -> Iterator[Roi]:
        """Make each ROI in turn, and keep none. Whatever gives no ROI is passed to `on_problem`."""
        for _, roi in self._opened(on_problem):
            yield roi

    @cached_property
    def _rois_and_problems(self) -> tuple[RoiList, list[Problem]]:
        rois = RoiList()
        problems: list[Problem] = []
        for entry, roi in self._opened(problems.append):
            rois.add(roi, partial(self._make_roi, entry))
        return rois, problems

    def _opened(self, on_problem: Callable[[Problem], object]) -> Iterator[tuple[RoiEntry, Roi]]:
        for error_text in self._mask_errors:
            on_problem(self.case.problem(error_text))
        for problem in self.lacking:
            on_problem(problem)
        for entry in self._chosen:
            try:
                yield entry, self._make_roi(entry)
            except _InAnotherRunError:
                continue
            except NoVolumeError as error:
                on_problem(self.case.problem(str(error), entry.row_name, failed=False))
            except CaseError as error:
                on_problem(self.case.problem(str(error), entry.row_name))

    def acquisition(self, roi: Roi) -> acquisition.Columns:
        """Return the `acq_*` columns, averaged over the ROI's slices. A manifest's values override them."""
        return roi_columns(self.case, self.scan, roi)


def roi_columns(case: Case, scan: Scan, roi: Roi) -> acquisition.Columns:
    """Return the `acq_*` columns of the slices that an ROI lies on."""
    slices = _slices_of(roi, case.image) if isinstance(case.image, Volume) else []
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


def scan_columns(case: Case) -> acquisition.Columns:
    """Return the `acq_*` columns of a whole scan, from its headers alone."""
    if isinstance(case.image, Volume):
        slices = [copies[0] for copies in case.image.slices if not isinstance(copies, str)]
        return _acquisition_columns(case, case.image.grid, slices)
    return _acquisition_columns(case, upright(ImageFile.open(case.image).grid), [])


def open_scan(case: Case) -> Scan:
    """Open a case's scan without its masks. No voxel is decoded before one is read."""
    modality = str(case.identity.get("modality") or "")
    if isinstance(case.image, Volume):
        return _dicom_scan(case.image, modality)
    file = ImageFile.open(case.image)
    decoded = cache(lambda: _file_scan(file, modality))
    grid = upright(file.grid)
    padded = (grid, lambda box: decoded().stated_padding(box))
    return Scan(grid, lambda box: decoded().source(box), modality, padded=padded)


def read_scan(case: Case) -> Scan:
    """Open a case's scan as `open_scan` does, but read an image file at once, so that ROIs can be checked."""
    if isinstance(case.image, Volume):
        return open_scan(case)
    return _file_scan(ImageFile.open(case.image), str(case.identity.get("modality") or ""))


def checked_against_image(roi: Roi, case: Case, scan: Scan) -> Roi:
    """Take the padding out of an ROI and note what is unusual in its slices, or refuse it for its voxels."""
    if isinstance(case.image, Volume) and isinstance(scan.source, Voxels):
        trimmed = _without_padding(roi, scan.source)
        slices = _slices_of(trimmed, case.image)
        _check_rescaled_alike(slices)
        notes = dict.fromkeys([*trimmed.notes, *image_notes(case.image, slices)])
        return replace(trimmed, notes=tuple(notes), origin=roi.origin)
    if isinstance(scan.source, FileVoxels):
        scan.source.check(roi)
    return roi


def open_case(case: Case, rois: Sequence[str] | None = None, label: int | None = None) -> OpenCase:
    """Open a case's scan, with the ROIs that fit the patterns `rois`, and only `label` of a label map.

    Raises CaseError if the image or all masks cannot be read, or no ROI matches.
    """
    entries, errors = list_rois(case, label)
    if not entries:
        raise CaseError("; ".join(errors))
    rois = [rois] if isinstance(rois, str) else rois
    chosen = _chosen(entries, rois)
    if not chosen:
        present = ", ".join(repr(entry.row_name) for entry in entries)
        raise CaseError(
            "; ".join([*errors, f"no ROI matched {list(rois or ())}; the ROIs present are {present}"])
        )
    modality = str(case.identity.get("modality") or "")
    image: Volume | ImageFile
    if isinstance(case.image, Volume):
        image = case.image
        scan = _dicom_scan(image, modality)
    else:
        image = ImageFile.open(case.image)
        scan = _file_scan(image, modality)
        labels = sum(entry.mask is entries[0].mask for entry in entries)
        if labels > _MANY_LABELS and 1 < len(np.unique(scan.read())) < labels / 10:
            raise CaseError(
                f"the image has only a few values, and its mask {entries[0].mask.path} has {labels:,}: "
                "the two are swapped"
            )
    lacking = lacking_rois(case, rois, [entry.names for entry in entries])
    make_roi = partial(_roi, case, image, scan)
    # An ROI that is asked for by its mask's title keeps that title.
    by_own_name = [entry for entry in chosen if _chosen([entry._replace(row_name=entry.name)], rois)]
    namesakes = [entry for entry in by_own_name if entry.row_name != entry.name]
    faulty = {entry.row_name for entry in namesakes if _is_faulty(entry, make_roi)}
    names = names_without(namesakes, faulty)

    def named(entry: RoiEntry) -> RoiEntry:
        return entry._replace(row_name=names.get(entry.row_name, entry.row_name))

    sound = [named(entry) for entry in namesakes if entry.row_name not in faulty]
    return OpenCase(case, scan, list(map(named, chosen)), make_roi, errors, lacking, sound)


def _is_faulty(entry: RoiEntry, make_roi: Callable[[RoiEntry], Roi]) -> bool:
    try:
        make_roi(entry)
    except _InAnotherRunError:
        return False
    except CaseError:
        return True
    return False


def lacking_rois(case: Case, patterns: Sequence[str] | None, rois: Sequence[Sequence[str]]) -> list[Problem]:
    """Report each pattern that fits none of the ROIs, which are given by all their names."""
    # A manifest with a row for each ROI has the others in other rows.
    if any(mask.name or mask.label is not None for mask in case.masks):
        return []
    names = [name for roi in rois for name in roi]
    absent = [pattern for pattern in patterns or () if not matching(names, roi_patterns([pattern]))]
    reason = f"no ROI has such a name; there are {listed(list(dict.fromkeys(roi[0] for roi in rois)))}"
    return [case.problem(reason, pattern, failed=False) for pattern in absent]


def _chosen(entries: list[RoiEntry], patterns: Sequence[str] | None) -> list[RoiEntry]:
    if not patterns:
        return entries
    wanted = roi_patterns(patterns)
    return [entry for entry in entries if matching(entry.names, wanted)]


def _dicom_scan(volume: Volume, modality: str) -> Scan:
    grid, voxels = volume.grid, Voxels(volume)
    return Scan(grid, voxels, modality, slice_axis=0, padded=(grid, voxels.padding))


def _file_scan(file: ImageFile, modality: str) -> Scan:
    if file.layers > 1:
        raise CaseError(
            f"{file.path} holds {file.layers} volumes or channels: save the one to analyse as a 3D image"
        )
    grid, voxels = upright(file.grid), file.read_upright()
    return Scan(grid, voxels, modality, padded=(grid, voxels.unmeasured))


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


def outlined_roi(case: Case, scan: Scan, entry: RoiEntry) -> Roi:
    """Place an ROI on its scan without decoding a voxel of the image. Raises `CaseError` if that fails."""
    image = case.image if isinstance(case.image, Volume) else ImageFile.open(case.image)
    try:
        return _placed_roi(case, image, scan, entry)[0]
    except _InAnotherRunError:
        raise CaseError("the ROI lies in another part of the unevenly spaced series") from None


def _placed_roi(
    case: Case, image: Volume | ImageFile, scan: Scan, entry: RoiEntry
) -> tuple[Roi, Shape, Region]:
    shape, notes = _placed_shape(case, image, entry)
    volume = image if isinstance(image, Volume) else None
    if volume and not volume.overlaps(shape.points):
        raise _InAnotherRunError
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


def _roi(case: Case, image: Volume | ImageFile, scan: Scan, entry: RoiEntry) -> Roi:
    roi, shape, region = _placed_roi(case, image, scan, entry)
    roi = checked_against_image(roi, case, scan)
    is_whole = roi.voxel_count == np.count_nonzero(region.mask)
    if isinstance(shape, LabelShape) and is_whole and not is_sheared(shape.grid):
        z, y, x = shape.voxels.corner.tolist()
        roi = replace(roi, drawn=(shape.grid, Roi.from_mask(roi.name, shape.voxels.mask, (z, y, x))))
    return roi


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


def _percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.3g}%"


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


def _slices_of(roi: Roi, volume: Volume) -> list[Slice]:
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
