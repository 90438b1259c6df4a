"""Running segmenters: which scans they get, and their ROIs beside the drawn ones."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from radharm.config import Config
from radharm.data.columns import matching
from radharm.data.scan import Roi, RoiList, Scan
from radharm.errors import CaseError, PluginError, Problem, RadharmError, listed
from radharm.io.cases import Case, Catalog, OpenCase, open_case
from radharm.io.cases.opening import lacking_rois
from radharm.io.cases.opening.roi import checked_against_image
from radharm.io.cases.opening.scan import read_scan, roi_columns
from radharm.io.cases.unmasked import with_unmasked_cases
from radharm.io.dicom.parameters.acquisition import Columns
from radharm.io.masks.files import renamed, roi_patterns
from radharm.plugin.registry import explain
from radharm.plugin.segmenter import Segmenter
from radharm.plugin.step import build


def build_segmenters(config: Config) -> list[Segmenter]:
    """Construct the config's segmenters."""
    return [build("segmenter", step) for step in config.segmenters]


def segmenters_for(case: Case, segmenters: Sequence[Segmenter]) -> list[Segmenter]:
    """Choose the segmenters that run on a case."""
    modality = str(case.identity.get("modality") or "")
    return [segmenter for segmenter in segmenters if segmenter.runs_on(modality, bool(case.masks))]


def is_segmented(case: Case, segmenters: Sequence[Segmenter]) -> bool:
    """Whether a segmenter will search the whole scan, and not just work inside other ROIs."""
    return any(not segmenter.needs_rois for segmenter in segmenters_for(case, segmenters))


def with_segmented_cases(catalog: Catalog, segmenters: Sequence[Segmenter]) -> Catalog:
    """Give the catalog a case for each scan without a mask that a segmenter will find ROIs in."""
    if not segmenters:
        return catalog
    return with_unmasked_cases(catalog, lambda case: is_segmented(case, segmenters))


@dataclass(frozen=True, eq=False)
class SegmentedCase:
    """Stands for an `OpenCase` whose ROIs are all at hand, since a segmenter may work inside the others."""

    case: Case
    scan: Scan
    rois: RoiList = field(default_factory=RoiList)
    problems: list[Problem] = field(default_factory=list)

    def one_by_one(self, on_problem: Callable[[Problem], object]) -> Iterator[Roi]:
        """Pass on the problems, and then give each ROI."""
        for problem in self.problems:
            on_problem(problem)
        yield from self.rois

    def acquisition(self, roi: Roi) -> Columns:
        """Return the `acq_*` columns of an ROI."""
        return roi_columns(self.case, self.scan, roi)


def open_and_segment(
    case: Case, segmenters: Sequence[Segmenter], patterns: Sequence[str] | None, label: int | None
) -> OpenCase | SegmentedCase:
    """Open a case as `open_case` does, and add the segmenters' ROIs and problems."""
    running = segmenters_for(case, segmenters)
    if not running:
        return open_case(case, patterns, label)
    wanted = list(patterns or ())
    if not case.masks:
        opened = SegmentedCase(case, read_scan(case))
    else:
        try:
            drawn = open_case(case, patterns, label)
            wanted = [problem.roi_name for problem in drawn.lacking]
            problems = [problem for problem in drawn.problems if problem not in drawn.lacking]
            opened = SegmentedCase(case, drawn.scan, RoiList(drawn.rois), problems)
        except CaseError as error:
            if not is_segmented(case, segmenters):
                raise
            # `rois` may well name only what the segmenters make.
            failed = not str(error).startswith("no ROI matched")
            opened = SegmentedCase(case, read_scan(case), problems=[case.problem(str(error), failed=failed)])
    for segmenter in running:
        _add_rois(opened, segmenter, patterns)
    if opened.rois:
        refused = [problem.roi_name for problem in opened.problems if problem.roi_name]
        opened.problems.extend(
            lacking_rois(case, wanted, [[name] for name in [*opened.rois.names, *refused]])
        )
    return opened


def _add_rois(opened: SegmentedCase, segmenter: Segmenter, patterns: Sequence[str] | None) -> None:
    case = opened.case
    given = opened.rois[:]
    if segmenter.needs_rois:
        # Two thresholds each work inside the drawn ROI, and not inside each other's result.
        given = RoiList(roi for roi in given if roi.origin != segmenter.name)
        if not given:
            return
    found, failure = _run(segmenter, opened.scan, given)
    names = [renamed(name, case.options.roi_names) for name in found.names]
    chosen = names
    if patterns and not segmenter.needs_rois:
        chosen = matching(names, roi_patterns(patterns))
    if not chosen and not failure:
        failure = "it found no ROI"
        if found:
            failure = f"no ROI matched {list(patterns or ())}; it found {listed(names)}"
    if failure:
        opened.problems.append(case.problem(f"segmenter {segmenter.name}: {failure}"))
    for name, roi in zip(names, found, strict=True):
        if name not in chosen:
            continue
        roi = replace(roi, name=_unused_name(name, segmenter, opened.rois.names), origin=segmenter.name)
        try:
            opened.rois.add(checked_against_image(roi, case, opened.scan))
        except CaseError as error:
            opened.problems.append(case.problem(str(error), roi.name))


def _run(segmenter: Segmenter, scan: Scan, given: Sequence[Roi]) -> tuple[RoiList, str]:
    """Give a segmenter's ROIs, and why it made no more. After a crash, none of its ROIs is trusted."""
    found = RoiList()
    try:
        for roi in segmenter.segment(scan, given):
            check_roi(roi, scan, found.names)
            found.add(roi)
    except CaseError as error:
        return found, str(error)
    except RadharmError as error:
        return RoiList(), str(error)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        return RoiList(), explain(error, type(segmenter))
    return found, ""


def check_roi(roi: object, scan: Scan, earlier_names: Sequence[str]) -> None:
    """Raise `PluginError` unless a segmenter's result is a named ROI that fits the scan's grid."""
    if not isinstance(roi, Roi):
        raise PluginError(f"it must give `radharm.Roi` objects, and gave {reprlib.repr(roi)}")
    if not (isinstance(roi.name, str) and roi.name):
        raise PluginError("it gave an ROI without a name")
    if any(name.casefold() == roi.name.casefold() for name in earlier_names):
        raise PluginError(f"it gave two ROIs the name {roi.name!r}")
    if not (isinstance(roi.mask, np.ndarray) and roi.mask.dtype == bool and roi.mask.any()):
        raise PluginError(f"the mask of {roi.name!r} is empty, or not a boolean array")
    if not _fits(roi, scan):
        raise PluginError(f"the ROI {roi.name!r} is on another grid than the scan's {scan.grid.shape}")


def _fits(roi: Roi, scan: Scan) -> bool:
    with suppress(TypeError, ValueError):
        for part, size, limit in zip(roi.box, roi.mask.shape, scan.grid.shape, strict=True):
            if not 0 <= part.start == part.stop - size <= limit - size:
                return False
        # An array that is neither the scan's size nor placed in it was made for another image.
        return roi.cut_from in (None, tuple(scan.grid.shape))
    return False


def _unused_name(name: str, segmenter: Segmenter, used: Sequence[str]) -> str:
    taken = {other.casefold() for other in used}
    candidate, count = name, 0
    while candidate.casefold() in taken:
        count += 1
        candidate = f"{name} ({segmenter.name})" if count == 1 else f"{name} ({segmenter.name} {count})"
    return candidate
