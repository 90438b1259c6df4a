"""Opening a case: its scan, ready to be read, and the chosen ROIs as voxels of that scan."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from radharm.data.columns import matching
from radharm.data.scan import Roi, RoiList, Scan
from radharm.errors import CaseError, Problem, listed
from radharm.io.case import Case
from radharm.io.cases.opening.roi import InAnotherRunError, open_roi
from radharm.io.cases.opening.scan import image_of, read_scan, roi_columns
from radharm.io.dicom.parameters import acquisition
from radharm.io.images.reading import ImageFile
from radharm.io.masks.files import RoiEntry, list_rois, names_without, roi_patterns
from radharm.io.masks.region import NoVolumeError

_MANY_LABELS = 100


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
            except InAnotherRunError:
                continue
            except NoVolumeError as error:
                on_problem(self.case.problem(str(error), entry.row_name, failed=False))
            except CaseError as error:
                on_problem(self.case.problem(str(error), entry.row_name))

    def acquisition(self, roi: Roi) -> acquisition.Columns:
        """Return the `acq_*` columns, averaged over the ROI's slices. A manifest's values override them."""
        return roi_columns(self.case, self.scan, roi)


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
    image = image_of(case)
    scan = read_scan(case, image)
    if isinstance(image, ImageFile):
        labels = sum(entry.mask is entries[0].mask for entry in entries)
        if labels > _MANY_LABELS and 1 < len(np.unique(scan.read())) < labels / 10:
            raise CaseError(
                f"the image has only a few values, and its mask {entries[0].mask.path} has {labels:,}: "
                "the two are swapped"
            )
    lacking = lacking_rois(case, rois, [entry.names for entry in entries])
    make_roi = partial(open_roi, case, image, scan)
    # An ROI that is asked for by its mask's title keeps that title.
    by_own_name = [entry for entry in chosen if _chosen([entry._replace(row_name=entry.name)], rois)]
    namesakes = [entry for entry in by_own_name if entry.row_name != entry.name]
    faulty = {entry.row_name for entry in namesakes if _is_faulty(entry, make_roi)}
    names = names_without(namesakes, faulty)

    def named(entry: RoiEntry) -> RoiEntry:
        return entry._replace(row_name=names.get(entry.row_name, entry.row_name))

    sound = [named(entry) for entry in namesakes if entry.row_name not in faulty]
    return OpenCase(case, scan, list(map(named, chosen)), make_roi, errors, lacking, sound)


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


def _is_faulty(entry: RoiEntry, make_roi: Callable[[RoiEntry], Roi]) -> bool:
    try:
        make_roi(entry)
    except InAnotherRunError:
        return False
    except CaseError:
        return True
    return False
