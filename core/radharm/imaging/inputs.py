"""From the paths that a user gives to a catalog: folders, zip archives, image files and manifests."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from radharm.errors import CaseError, InputError, Problem
from radharm.imaging.case import Case, Mask
from radharm.imaging.catalog import Catalog, assemble, imaging_only
from radharm.imaging.dicom.header import Header
from radharm.imaging.dicom.reader import read_header
from radharm.imaging.image_file import default_ids, is_image_file
from radharm.imaging.integrity import header_file
from radharm.imaging.manifest import ManifestRow, is_manifest, read_manifest
from radharm.imaging.masks.references import places_of
from radharm.imaging.patients import keep_one_study_per_sequence, keep_people_apart, warn_of_shared_ids
from radharm.imaging.search import Workers, find_headers
from radharm.options.imaging import ImagingOptions

AnyPath = str | os.PathLike[str]

_MOST_SERIES_WITHOUT_WORKERS = 8


def index(
    inputs: AnyPath | Iterable[AnyPath],
    mask: AnyPath | None = None,
    options: ImagingOptions | None = None,
    *,
    jobs: int | None = 1,
    scheduler: str | None = None,
    warm_up: Callable[[], object] | None = None,
) -> Catalog:
    """Find the cases in some inputs, reading only headers.

    Args:
        inputs: Folders, zip archives, DICOM files, image files or manifests.
        mask: A mask, or a folder with one for each ROI, to use instead of any masks among the inputs.
        options: The config's imaging keys.
        jobs: How many processes read headers, if there are enough files to make that worthwhile.
        scheduler: The address of a Dask scheduler to use instead of local processes.
        warm_up: Readies such a process for the work that follows, as in `run_tasks`.

    Returns:
        The cases, and a problem for whatever belongs to none.

    Raises:
        InputError: A path does not exist, or the mask or a manifest cannot be used.
    """
    options, workers = imaging_only(options), Workers(jobs, scheduler, warm_up)
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    paths = list(dict.fromkeys(map(Path, inputs)))
    mask_path = None if mask is None else Path(mask)
    for path in [*paths, mask_path]:
        if path is not None and not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
    manifests = [path for path in paths if is_manifest(path)]
    if manifests and mask is not None:
        raise InputError(f"{manifests[0]} is a manifest, which names its own masks: leave out --mask.")
    others = [path for path in paths if path not in manifests]
    catalog = _index(others, mask_path, options, workers)
    for manifest in manifests:
        rows, problems = read_manifest(manifest)
        catalog.problems += problems
        dicom_rows = sum(not is_image_file(row.image.name) for row in rows)
        row_workers = workers if dicom_rows > _MOST_SERIES_WITHOUT_WORKERS else Workers()
        work = partial(_index_row, options=options)
        for listed in row_workers.map(work, rows, "Reading the manifest"):
            catalog.extend(listed)
    if manifests and not options.trust_patient_ids:
        keep_people_apart(catalog)
    warn_of_shared_ids(catalog)
    if options.wide == "patient":
        keep_one_study_per_sequence(catalog)
    return catalog


def _index(
    paths: Sequence[Path], mask_path: Path | None, options: ImagingOptions, workers: Workers
) -> Catalog:
    paths = list(dict.fromkeys(map(header_file, paths)))
    images = [path for path in paths if is_image_file(path.name) and path.is_file()]
    mask = None if mask_path is None else _read_mask(header_file(mask_path), images)
    dicom = sorted(set(paths) - set(images))
    headers, problems = find_headers(dicom, options, workers, mask_given=mask is not None)
    catalog = Catalog(options)
    if headers or not images:  # Otherwise the mask is for the image files alone.
        catalog = assemble(headers, options, mask)
    catalog.problems[:0] = problems
    for path, patient_id in zip(images, default_ids([str(path) for path in images]), strict=True):
        if isinstance(mask, Header) and len(images) == 1:
            patient_id = mask.patient_id or patient_id
        identity = {
            "patient_id": patient_id,
            "study_uid": "",
            "series_uid": "",
            "modality": options.modality or "",
        }
        if mask is None:
            reason = "an image file needs a mask: give --mask, or list images and masks in a manifest"
            catalog.problems.append(Problem(str(path), reason, patient_id))
            catalog.lacking_masks.append(catalog.problems[-1])
            catalog.unmasked.append(Case(str(path), identity, path, (), options))
        else:
            masks = (Mask(mask, places=places_of(mask, (), ())),) if isinstance(mask, Header) else mask
            catalog.cases.append(Case(str(path), identity, path, masks, options))
    return catalog


def _read_mask_folder(folder: Path, images: Sequence[Path]) -> Header | tuple[Mask, ...]:
    """The folder's one RTSTRUCT or SEG, or else its image files, other than the `images` to measure."""
    headers, _ = find_headers([folder], imaging_only(None), Workers(), mask_given=True)
    masks = [header for header in headers if header.is_mask]
    if len(masks) > 1:
        raise InputError(f"{folder} is a folder with {len(masks)} RTSTRUCT or SEG files: name one mask file.")
    if masks:
        return masks[0]
    measured = {image.resolve() for image in images}
    files = [file for file in folder.glob("[!.]*") if is_image_file(file.name) and file.is_file()]
    organs = tuple(Mask(file, in_folder=True) for file in sorted(files) if file.resolve() not in measured)
    if not organs:
        raise InputError(f"{folder} holds no mask: no RTSTRUCT or SEG, and no NIfTI, NRRD or MHA file.")
    return organs


def _read_mask(path: Path, images: Sequence[Path]) -> Header | tuple[Mask, ...]:
    if path.is_dir():
        return _read_mask_folder(path, images)
    if is_image_file(path.name):
        return (Mask(path),)
    try:
        header = read_header(path)
    except CaseError as error:
        raise InputError(str(error)) from error
    if header is None or not header.is_mask:
        raise InputError(
            f"{path} is not a mask: give an RTSTRUCT, a DICOM SEG, or a NIfTI, NRRD or MHA file."
        )
    return header


def _index_row(row: ManifestRow, options: ImagingOptions) -> Catalog:
    """One row of a manifest. Whatever is wrong with it fails this row alone."""
    patient_id = str(row.columns.get("patient_id") or "")
    try:
        for path in filter(None, (row.image, row.mask)):
            if not path.exists():
                raise InputError(f"{path}: there is no such file or folder")
        catalog = _index([row.image], row.mask, options, Workers())
    except InputError as error:
        return Catalog(options, problems=[Problem(row.source, str(error), patient_id)])
    catalog.cases = [_as_listed(case, row) for case in catalog.cases]
    catalog.unmasked = [_as_listed(case, row) for case in catalog.unmasked]
    if not patient_id and is_image_file(row.image.name):
        patient_id = row.fallback_id
    if patient_id:
        catalog.problems = [replace(one, patient_id=patient_id) for one in catalog.problems]
        catalog.lacking_masks = [replace(one, patient_id=patient_id) for one in catalog.lacking_masks]
    return catalog


def _as_listed(case: Case, row: ManifestRow) -> Case:
    """Give a case the columns and the label of its row in a manifest."""
    identity = dict(case.identity)
    if isinstance(case.image, Path):
        identity["patient_id"] = row.fallback_id
    for name, value in row.columns.items():
        if value is not None or name not in identity:
            identity[name] = value
    masks = tuple(replace(mask, label=row.label, layer=row.layer, name=row.roi_name) for mask in case.masks)
    return replace(case, identity=identity, masks=masks)
