"""From the paths that a user gives to a catalog: folders, zip archives, image files and manifests."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from radharm.data.columns import SEQUENCE
from radharm.data.scan import Roi, Scan
from radharm.errors import CaseError, InputError, Problem, listed
from radharm.io.case import Case, Mask
from radharm.io.cases.catalog import Catalog, assemble, imaging_only
from radharm.io.cases.manifest import ManifestRow, is_manifest, read_manifest
from radharm.io.cases.opening import open_case
from radharm.io.cases.opening.scan import open_scan
from radharm.io.cases.people import TRUST_IDS, told_apart
from radharm.io.cases.search import Workers, find_headers
from radharm.io.cases.sequences import competing_reason, lacking_reason
from radharm.io.dicom.header import Header
from radharm.io.dicom.reader import read_header
from radharm.io.dicom.volume import Volume
from radharm.io.images.integrity import header_file
from radharm.io.images.reading import default_ids, is_image_file
from radharm.io.masks.references import places_of
from radharm.options.imaging import ImagingOptions

log = logging.getLogger(__name__)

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
    """Find the cases in folders, zip archives, DICOM files, image files or manifests, reading only headers.

    A `mask`, or a folder with one for each ROI, replaces any among the inputs. Workers are started only for
    many files, with the options of `run_tasks`. Raises InputError for a missing path, or a mask or manifest
    that cannot be used.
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
        for found in row_workers.map(work, rows, "Reading the manifest"):
            catalog.extend(found)
    if manifests and not options.trust_patient_ids:
        keep_people_apart(catalog)
    warn_of_shared_ids(catalog)
    if options.wide == "patient":
        keep_one_study_per_sequence(catalog)
    _excuse_absent_sequences(catalog)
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


def open_image(image: Path, mask: Path | None = None) -> tuple[Scan, list[Roi]]:
    """Open one scan and its ROIs, as `extract` would.

    Args:
        image: A NIfTI, NRRD or MHA file, or a folder with one DICOM series.
        mask: A mask file of any kind. By default, the RTSTRUCT or SEG in the folder, if there is one.

    Returns:
        The scan, and its ROIs.

    Raises:
        CaseError: There is not exactly one scan, or the image or an ROI cannot be read.

    Example:
        >>> from radharm.testing import example_dicom
        >>> from radharm.toolkit import open_image
        >>> scan, rois = open_image(example_dicom("scan", patients=1))
        >>> scan.modality, [roi.name for roi in rois]
        ('CT', ['GTV'])
    """
    try:
        catalog = index(image, mask)
    except InputError as error:
        raise CaseError(str(error)) from error
    cases = catalog.cases
    if not cases and mask is None:
        cases = catalog.unmasked
    if not cases:
        reasons = [problem.reason for problem in catalog.problems] or ["no image was found"]
        raise CaseError(f"{image}: {reasons[0]}")
    if len(cases) > 1:
        raise CaseError(f"{image} holds {len(cases)} scans: name the folder of one series")
    if not cases[0].masks:
        return open_scan(cases[0]), []
    opened = open_case(cases[0])
    for problem in opened.problems:
        if problem.failed:
            raise CaseError(str(problem))
    return opened.scan, list(opened.rois)


def _first_images(catalog: Catalog) -> dict[Case, Header]:
    """Give each case of DICOM images its first file."""
    cases = [*catalog.cases, *catalog.unmasked]
    return {case: case.image.headers[0] for case in cases if isinstance(case.image, Volume)}


def keep_people_apart(catalog: Catalog) -> None:
    """Give people who share a PatientID an ID each, unless a manifest has given them another."""
    images = {
        case: header
        for case, header in _first_images(catalog).items()
        if case.identity["patient_id"] in (header.written_id, header.patient_id)
    }
    renamed, new_ids = {}, {}
    for case, header in zip(images, told_apart(list(images.values())), strict=True):
        renamed[case] = replace(case, identity={**case.identity, "patient_id": header.patient_id})
        new_ids[case.identity["patient_id"], header.series_uid] = header.patient_id

    def with_new_id(one: Problem) -> Problem:
        return replace(one, patient_id=new_ids.get((one.patient_id, one.series_uid), one.patient_id))

    for cases in (catalog.cases, catalog.unmasked):
        cases[:] = [renamed.get(case, case) for case in cases]
    for problems in (catalog.problems, catalog.waiting, catalog.lacking_masks):
        problems[:] = map(with_new_id, problems)


def warn_of_shared_ids(catalog: Catalog) -> None:
    """Name the IDs that were made for people who share a PatientID."""
    made = set()
    for case, header in _first_images(catalog).items():
        if str(case.identity["patient_id"]).startswith(f"{header.written_id} ("):
            made.add(case.identity["patient_id"])
    if made:
        log.warning(
            "People who differ in issuer, sex or birth date share a PatientID, and are kept apart as %s. %s.",
            listed(sorted(made)),
            TRUST_IDS,
        )


def _excuse_absent_sequences(catalog: Catalog) -> None:
    """Let it be no failure to lack a sequence that others have. A rule that fits nobody stays one."""
    absent = {lacking_reason(_patient_and_sequence(case)[1], catalog.options) for case in catalog.cases}
    catalog.problems = [
        replace(problem, failed=False) if problem.reason in absent else problem
        for problem in catalog.problems
    ]


def keep_one_study_per_sequence(catalog: Catalog) -> None:
    """Refuse a patient's sequence that several studies offer, and forget that one study lacked it."""
    studies: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    for case in catalog.cases:
        if all(_patient_and_sequence(case)):
            study = str(case.identity.get("study_uid") or case.source)
            studies[_patient_and_sequence(case)].setdefault(study, case)

    found = {(patient, lacking_reason(sequence, catalog.options)) for patient, sequence in studies}
    catalog.problems = [one for one in catalog.problems if (one.patient_id, one.reason) not in found]

    competing = {key: cases for key, cases in studies.items() if len(cases) > 1}
    for (_, sequence), cases in competing.items():
        first = next(iter(cases.values()))
        catalog.problems.append(first.problem(competing_reason(sequence, list(cases))))
    catalog.cases = [case for case in catalog.cases if _patient_and_sequence(case) not in competing]


def _patient_and_sequence(case: Case) -> tuple[str, str]:
    return str(case.identity.get("patient_id") or ""), str(case.identity.get(SEQUENCE) or "")
