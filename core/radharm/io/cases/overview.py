"""The rows of `radharm inspect`: each series' protocol, masks and problems, without decoding its pixels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from radharm.errors import CaseError, Problem
from radharm.io.case import Case
from radharm.io.cases.opening.scan import image_notes, scan_columns
from radharm.io.dicom.parameters import acquisition
from radharm.io.dicom.volume import Volume
from radharm.io.masks.files import list_rois
from radharm.io.series import Series
from radharm.options.imaging import ImagingOptions
from radharm.runtime.progress import track


def overview(
    all_series: Sequence[Series], cases: Sequence[Case], problems: Sequence[Problem], options: ImagingOptions
) -> list[dict[str, Any]]:
    """Return a row for each series, each image file, and each problem that belongs to no series."""
    cases_of, problems_of = defaultdict(list), defaultdict(list)
    for case in cases:
        if isinstance(case.image, Volume):
            cases_of[case.image.stack].append(case)
    for problem in problems:
        problems_of[problem.patient_id, problem.series_uid].append(problem)
    rows = []
    for series in track(all_series, "Inspecting series"):
        series_cases, series_problems = [], []
        for stack in dict.fromkeys(volume.stack for volume in series.volumes):
            series_cases += cases_of[stack]
        if series.first.series_uid:
            series_problems = problems_of.pop((series.first.patient_id, series.first.series_uid), [])
        rows.append(_series_row(series, series_cases, series_problems, options))
    rows += [_file_row(case) for case in cases if isinstance(case.image, Path)]
    for problem in chain.from_iterable(problems_of.values()):
        identity = {"patient_id": problem.patient_id, "series_uid": problem.series_uid}
        rows.append({**identity, "source": problem.source, "problems": problem.reason})
    return rows


def _joined(parts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, parts)))


def _masks(cases: Sequence[Case]) -> tuple[dict[str, Any], list[str]]:
    """The columns that describe the masks, and why any cannot be read."""
    names, errors = [], []
    by_masks = {}  # The stacks of a series usually share their masks, which need reading only once.
    for case in cases:
        by_masks[tuple(mask.path for mask in case.masks)] = case
    for case in by_masks.values():
        entries, unreadable = list_rois(case)
        names += [entry.row_name for entry in entries]
        errors += unreadable
    return {"masks": _joined(chain.from_iterable(by_masks)), "rois": _joined(names)}, errors


def _series_row(
    series: Series, cases: Sequence[Case], problems: Sequence[Problem], options: ImagingOptions
) -> dict[str, Any]:
    row: dict[str, Any] = dict(series.identity)
    del row["series_description"]
    row["description"] = series.first.series_description
    row["source"] = series.source
    row["files"] = len(series.headers)
    row["stacks"] = _joined(volume.label for volume in series.volumes)
    if options.sequences:
        row["sequence"] = _joined(case.identity.get("sequence", "") for case in cases)

    slices = [frame.tags for frame in series.frames] or [series.first.tags]
    largest = max(series.volumes, key=lambda volume: len(volume.slices), default=None)
    grid = largest.acquired if largest and largest.is_whole_stack else None
    row |= acquisition.dicom_columns(slices, grid, series.b_values, options.tags)

    masks, mask_errors = _masks(cases)
    row |= masks
    notes, reasons = [], []
    for volume in series.volumes:
        notes += image_notes(volume, [copies[0] for copies in volume.stack.slices])
    for problem in problems:
        if problem.source == series.source:
            reasons.append(problem.reason)
        else:
            reasons.append(f"{problem.source}: {problem.reason}")
    row["notes"] = _joined(notes)
    row["problems"] = _joined([*reasons, *mask_errors, *_unreadable_slices(series, cases)[:5]])
    return row


def _unreadable_slices(series: Series, cases: Sequence[Case]) -> list[str]:
    """Return the distinct reasons why slices of a series cannot be read."""
    reasons = []
    for image in [*series.volumes, *(case.image for case in cases)]:
        if isinstance(image, Volume):
            reasons += [one for one in image.slices if isinstance(one, str)]
    return list(dict.fromkeys(reasons))


def _file_row(case: Case) -> dict[str, Any]:
    masks, errors = _masks([case])
    geometry: acquisition.Columns = {}
    try:
        geometry = scan_columns(case)
    except CaseError as error:
        errors.append(str(error))
    return {
        **geometry,
        **case.identity,
        "source": case.source,
        "files": 1,
        **masks,
        "problems": _joined(errors),
    }
