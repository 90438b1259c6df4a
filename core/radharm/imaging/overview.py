"""The rows of `radharm inspect`: each series' protocol, masks and problems, without decoding its pixels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from radharm.errors import CaseError, Problem
from radharm.imaging import acquisition
from radharm.imaging.case import Case
from radharm.imaging.dicom.volume import Volume
from radharm.imaging.grids import upright
from radharm.imaging.image_file import ImageFile
from radharm.imaging.masks.files import list_rois
from radharm.imaging.opening import image_notes
from radharm.imaging.series import Series
from radharm.options.imaging import ImagingOptions
from radharm.progress import track


def overview(
    all_series: Sequence[Series], cases: Sequence[Case], problems: Sequence[Problem], options: ImagingOptions
) -> list[dict[str, Any]]:
    cases_of, problems_of = defaultdict(list), defaultdict(list)
    for case in cases:
        if isinstance(case.image, Volume):
            cases_of[case.image.stack].append(case)
    for problem in problems:
        problems_of[problem.patient_id, problem.series_uid].append(problem)
    rows = []
    for series in track(all_series, "Inspecting series"):
        own = [
            case for stack in dict.fromkeys(one.stack for one in series.volumes) for case in cases_of[stack]
        ]
        first = series.first
        reported = problems_of.pop((first.patient_id, first.series_uid), []) if first.series_uid else []
        rows.append(_series_row(series, own, reported, options))
    rows += [_file_row(case, case.image) for case in cases if isinstance(case.image, Path)]
    for problem in (problem for left in problems_of.values() for problem in left):
        identity = {"patient_id": problem.patient_id, "series_uid": problem.series_uid}
        rows.append({**identity, "source": problem.source, "problems": problem.reason})
    return rows


def _joined(parts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, parts)))


def _masks(cases: Sequence[Case]) -> tuple[dict[str, Any], list[str]]:
    """The columns that describe the masks, and why any cannot be read."""
    names, errors = [], []
    for case in {tuple(mask.path for mask in case.masks): case for case in cases}.values():
        entries, unreadable = list_rois(case)
        names += [entry.row_name for entry in entries]
        errors += unreadable
    return {
        "masks": _joined(mask.path for case in cases for mask in case.masks),
        "rois": _joined(names),
    }, errors


def _series_row(
    series: Series, cases: Sequence[Case], problems: Sequence[Problem], options: ImagingOptions
) -> dict[str, Any]:
    slices = [frame.tags for header in series.headers for frame in header.frames] or [series.first.tags]
    largest = max(series.volumes, key=lambda volume: len(volume.slices), default=None)
    grid = largest.acquired if largest and largest.is_whole_stack else None
    masks, errors = _masks(cases)
    volumes = [*series.volumes, *(case.image for case in cases if isinstance(case.image, Volume))]
    gaps = [one for volume in volumes for one in volume.slices if isinstance(one, str)]
    reasons = [
        one.reason if one.source == series.source else f"{one.source}: {one.reason}" for one in problems
    ]
    notes = [
        note
        for volume in series.volumes
        for note in image_notes(volume, [one[0] for one in volume.stack.slices])
    ]
    return {
        **{name: value for name, value in series.identity.items() if name != "series_description"},
        "description": series.first.series_description,
        "source": series.source,
        "files": len(series.headers),
        "stacks": _joined(volume.label for volume in series.volumes),
        **(
            {"sequence": _joined(case.identity.get("sequence", "") for case in cases)}
            if options.sequences
            else {}
        ),
        **acquisition.dicom_columns(slices, grid, series.b_values, options.tags),
        **masks,
        "notes": _joined(notes),
        "problems": _joined([*reasons, *errors, *list(dict.fromkeys(gaps))[:5]]),
    }


def _file_row(case: Case, path: Path) -> dict[str, Any]:
    masks, errors = _masks([case])
    geometry: acquisition.Columns = {}
    try:
        grid = upright(ImageFile.open(path).grid)
        geometry = acquisition.geometry_columns(grid, grid.spacing[0])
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
