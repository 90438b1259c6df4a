"""Searching folders and zip archives for DICOM files, which are recognised by their content."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from radharm.errors import CaseError, Problem
from radharm.io import storage
from radharm.io.dicom.attributes import attributes_with
from radharm.io.dicom.header import Header
from radharm.io.dicom.reader import inspect_file
from radharm.io.images.reading import is_image_file
from radharm.io.storage import Location
from radharm.options.imaging import ImagingOptions
from radharm.runtime.parallel import MOST_FILES_WITHOUT_WORKERS, run_tasks

Item = TypeVar("Item")
Result = TypeVar("Result")

_FILES_PER_TASK = 250
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_PACKED_SUFFIXES = (".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar")


class Workers(NamedTuple):
    jobs: int | None = 1
    scheduler: str | None = None
    warm_up: Callable[[], object] | None = None

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], description: str
    ) -> Iterator[Result]:
        return run_tasks(work, items, self.jobs, self.scheduler, description, warm_up=self.warm_up)


def find_headers(
    paths: Sequence[Path], options: ImagingOptions, workers: Workers, mask_given: bool
) -> tuple[list[Header], list[Problem]]:
    """Return the headers of all DICOM files, damaged ones too, and problems for other files that matter."""
    problems: list[Problem] = []
    locations = list(_locations(paths, lambda source, reason: problems.append(Problem(source, reason))))
    headers, not_dicom = _read_all(locations, options, workers)
    if not not_dicom:
        return headers, problems

    given = set(map(str, paths))
    slice_patterns = {_name_pattern(header.location) for header in headers if header.kind == "image"}
    skipped: Counter[tuple[str, str]] = Counter()
    for location in not_dicom:
        folder, name = location.split()
        if name.startswith("._") or name.upper() in ("DICOMDIR", "DIRFILE"):
            continue
        reason = _why_unread(name, given=str(location) in given)
        if _name_pattern(location) in slice_patterns:
            damage = "the file is named like the slices beside it, but is empty or not DICOM"
            headers.append(Header(location, "unknown", damage=damage))
        elif reason:
            problems.append(Problem(str(location), reason))
        elif is_image_file(name) and not mask_given:
            skipped[
                folder, "NIfTI, NRRD or MHA file(s): name one with --mask, or list them in a manifest"
            ] += 1
        elif not is_image_file(name) and name.lower().endswith(_PACKED_SUFFIXES):
            skipped[folder, "packed file(s) other than zip: unpack those that hold DICOM"] += 1
    for (folder, what), count in skipped.items():
        problems.append(Problem(folder, f"{count} {what}", failed=False))
    return headers, problems


def _read_all(
    locations: Sequence[Location], options: ImagingOptions, workers: Workers
) -> tuple[list[Header], list[Location]]:
    """Return the headers of the DICOM files, and the locations of the other files."""
    if len(locations) <= MOST_FILES_WITHOUT_WORKERS:
        workers = Workers()
    starts = range(0, len(locations), _FILES_PER_TASK)
    tasks = [locations[start : start + _FILES_PER_TASK] for start in starts]
    read = partial(_read_headers, keywords=tuple(options.header_keywords()))
    results = chain.from_iterable(workers.map(read, tasks, "Reading headers"))
    headers, not_dicom = [], []
    for location, header in zip(locations, results, strict=True):
        if header:
            headers.append(header)
        else:
            not_dicom.append(location)
    return headers, not_dicom


def _locations(paths: Iterable[Path], report: Callable[[str, str], None]) -> Iterator[Location]:
    for path in paths:
        files: Iterable[str] = [str(path)]
        if path.is_dir():
            files = storage.walk(path, report)
        for file in files:
            location = Location(file)
            if not location.is_zip or Path(file).name.startswith("._"):
                yield location
                continue
            try:
                yield from location.contents()
            except CaseError as error:
                report(file, str(error))


def _read_headers(locations: Sequence[Location], keywords: tuple[str, ...]) -> list[Header | None]:
    attributes = attributes_with(keywords)
    return [inspect_file(location, attributes) for location in locations]


def _why_unread(name: str, given: bool) -> str:
    """Say what is wrong with a file that is not DICOM; empty if nobody would expect it to be read."""
    if given:
        return "the file is not DICOM, a zip archive, NIfTI, NRRD, MHA or a manifest table"
    if name.lower().endswith(_DICOM_SUFFIXES):
        return "the file is empty or not DICOM"
    if name.lower().endswith(".zip"):
        return "an archive inside an archive is not opened: unpack the outer one"
    return ""


def _name_pattern(location: Location) -> tuple[str, str]:
    """A file's folder and its name without the numbers, which the slices of a series have in common."""
    folder, name = location.split()
    return folder, re.sub(r"\d+", "0", name)
