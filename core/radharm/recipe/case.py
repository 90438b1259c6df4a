"""Extracting the rows of one case. An error becomes a named problem, and other cases and ROIs go on."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from radharm.data import columns
from radharm.data.columns import HARMONIZED_BY, NOTES, STATUS, ColumnRoles
from radharm.data.planes import find_slice_axis, standard_turn
from radharm.data.scan import Acquisition, Roi, Scan
from radharm.data.status import NOT_CORRECTED, OK, is_extrapolated
from radharm.errors import CaseError, PluginError, Problem, RadharmError
from radharm.io.cases import Case
from radharm.io.cases.opening import OpenCase
from radharm.plugin.augmenter import ImageAugmenter, Variant
from radharm.plugin.extractor import Extractor
from radharm.plugin.registry import describe_failure, explain, package_of
from radharm.recipe.extraction import Extraction
from radharm.recipe.noise import NoiseColumns

if TYPE_CHECKING:
    from radharm.model.images import CorrectedScan, ImageChain

log = logging.getLogger(__name__)

Row = dict[str, Any]
Measure = Callable[[Scan, Roi], Mapping[str, float]]

_NEAR_AN_END = "the scan ends so near the ROI that the image correctors lack slices that they would read"


@dataclass
class CaseResult:
    """What one case or several gave: rows, problems, PNG pictures by row position, and the columns' roles."""

    rows: list[Row] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    pictures: dict[int, bytes] = field(default_factory=dict)
    roles: ColumnRoles = field(default_factory=ColumnRoles)
    #: With image correctors, each of the `rows` as it is after them.
    matched: list[Row] = field(default_factory=list)

    def add_row(self, description: Row, features: Mapping[str, float]) -> None:
        """Append a row, and remember which of its columns are features."""
        self.rows.append({**description, **features})
        self._add_roles(ColumnRoles(list(features), per_sequence=[]))

    def extend(self, other: CaseResult) -> None:
        """Append all that another case gave."""
        for row, png in other.pictures.items():
            self.pictures[len(self.rows) + row] = png
        self.rows += other.rows
        self.matched += other.matched
        self.problems += other.problems
        self._add_roles(other.roles)

    def _add_roles(self, roles: ColumnRoles) -> None:
        if roles != self.roles:
            self.roles = ColumnRoles.combined([self.roles, roles])


@dataclass(frozen=True)
class _RoiOnScan:
    """One ROI with all that is needed to measure it. `number` is its position among the case's ROIs."""

    case: Case
    scan: Scan
    roi: Roi
    acquisition: Acquisition
    number: int
    matcher: Matcher | None


def extract_case(case: Case, extraction: Extraction) -> CaseResult:
    """Give a row for each ROI of a case, followed by a row for each simulated variant of that ROI."""
    result, extraction = CaseResult(), extraction.for_case(case)
    with _errors_as_problems(result, case):
        opened = extraction.open(case)
        scan = opened.scan
        if scale := _from_match(case, columns.MATCHED_SCALE):
            extraction = replace(extraction, extractor=extraction.extractor.for_common_scale(float(scale)))
        standard = standard_turn(scan).scan(scan) if extraction.augmenters else scan
        matcher = Matcher(extraction.images, scan, case.columns) if extraction.images else None
        noise = NoiseColumns(scan)
        for number, roi in enumerate(opened.one_by_one(result.problems.append)):
            with _errors_as_problems(result, case, roi.name, extraction.extractor):
                acquisition = _with_noise(opened.acquisition(roi), noise, roi)
                target = _RoiOnScan(case, scan, roi, acquisition, number, matcher)
                _extract_roi(target, standard, extraction, result)
        if isinstance(opened, OpenCase):
            _rename_namesakes_of_failed(result, opened)
    return result


def _rename_namesakes_of_failed(result: CaseResult, opened: OpenCase) -> None:
    """Name the rows as if the ROIs that the extractor refused were absent."""
    failed = {problem.roi_name for problem in result.problems} - {row["roi_name"] for row in result.rows}
    names = opened.names_without(failed)
    for row in (*result.rows, *result.matched):
        row["roi_name"] = names.get(row["roi_name"], row["roi_name"])


def _with_noise(stated: Acquisition, noise: NoiseColumns, roi: Roi) -> Acquisition:
    """Add the noise and body size that are measured in the image, unless a manifest states them."""
    measured = {**noise.at(roi), **noise.body_at(roi)}
    if stated.get("acq_units") not in ("HU", None):
        measured = dict.fromkeys(measured)
    return {**stated, **{name: value for name, value in measured.items() if name not in stated}}


def _from_match(case: Case, name: str) -> str:
    """A cell of a manifest that `radharm match` wrote, and empty for other inputs."""
    is_matched = case.identity.get(f"manifest_{columns.HARMONIZED_BY}")
    return str(case.identity.get(name) or "") if is_matched else ""


def _extract_roi(target: _RoiOnScan, standard: Scan, extraction: Extraction, result: CaseResult) -> None:
    """Add one ROI's row, its picture and its simulated rows to the result."""
    description = _describe_roi(target, extraction)
    _add_rows(target, description, extraction, result)
    if extraction.pictures:
        result.pictures[len(result.rows) - 1] = _draw_roi(target)
    for augmenter in extraction.augmenters:
        with _errors_as_problems(result, target.case, target.roi.name, augmenter):
            for variant in _variants(augmenter, target, standard):
                noise = NoiseColumns(variant.scan).at(target.roi)
                changes = {**variant.acquisition, **noise, columns.AUGMENTATION: variant.label}
                simulated = replace(target, scan=variant.scan)
                if extraction.images:
                    scan_columns = {**target.case.columns, **variant.acquisition}
                    simulated = replace(
                        simulated, matcher=Matcher(extraction.images, variant.scan, scan_columns)
                    )
                _add_rows(simulated, description | changes, extraction, result)


def _variants(augmenter: ImageAugmenter, target: _RoiOnScan, standard: Scan) -> Iterator[Variant]:
    """Augment `standard`, the scan in the standard storage order, and give the variants in the scan's own."""
    scan, turn = target.scan, standard_turn(target.scan)
    for variant in augmenter.augment(standard, turn.roi(target.roi, scan.grid), target.acquisition):
        if standard is scan:
            yield variant
        else:
            yield replace(variant, scan=replace(scan, source=turn.back.scan(variant.scan).read))


def _add_rows(target: _RoiOnScan, description: Row, extraction: Extraction, result: CaseResult) -> None:
    """Add an ROI's raw row and, with image correctors, its matched one."""
    raw = measure(extraction.extractor, target.scan, target.roi)
    if target.matcher:
        extractor, matched = extraction.extractor, dict(description)
        if target.matcher.common_scale is not None:
            extractor = extractor.for_common_scale(target.matcher.common_scale)
            matched[columns.EXTRACTION] = _settings_text(extractor, target.scan)
        result.matched.append(target.matcher.row(matched, raw, target.roi, partial(measure, extractor)))
    result.add_row(description, raw)


def _describe_roi(target: _RoiOnScan, extraction: Extraction) -> Row:
    """Give all cells of an ROI's row but its features."""
    case, scan, roi = target.case, target.scan, target.roi
    notes = [*roi.notes, *extraction.extractor.review(scan, roi)]
    status = _from_match(case, f"manifest_{columns.STATUS}")
    description = {
        **case.identity,
        "roi_name": roi.name,
        "roi_voxels": roi.voxel_count,
        **target.acquisition,
        columns.EXTRACTION: _settings_text(extraction.extractor, scan),
        columns.NOTES: "; ".join(notes) or None,
        columns.STATUS: status if is_extrapolated(status) else OK,
    }
    if extraction.segmenters:
        description[columns.ROI_ORIGIN] = roi.origin or columns.DRAWN
    if extraction.augmenters:
        digest = hashlib.sha256(f"{case.key}/{target.number}/{roi.name}".encode()).hexdigest()
        description |= {columns.AUGMENTATION: None, columns.SOURCE_ROW: f"row-{digest[:16]}"}
    return description


def _settings_text(extractor: Extractor, scan: Scan) -> str:
    return json.dumps(extractor.settings(scan.modality), sort_keys=True, separators=(",", ":"))


def _draw_roi(target: _RoiOnScan) -> bytes:
    from radharm.io.picture import roi_picture  # Imported late, because `extract` draws nothing.

    return roi_picture(target.scan, target.roi)


def measure(extractor: Extractor, scan: Scan, roi: Roi) -> dict[str, float]:
    """Run an extractor on one ROI, and check that it returns names with numbers."""
    features = extractor.extract(scan, roi)
    fault = _fault_in_features(features)
    if fault:
        raise PluginError(
            f"the extractor {extractor.name!r} of the package {package_of(type(extractor))} must return "
            f"a mapping from feature names to single numbers: {fault}"
        )
    return {name: float(value) for name, value in features.items()}


def _fault_in_features(features: object) -> str | None:
    if not (isinstance(features, Mapping) and features):
        return f"it gave {reprlib.repr(features)}"
    for name, value in features.items():
        if not isinstance(name, str) or name in columns.BOOKKEEPING:
            return f"{name!r} cannot name a feature"
        if not (type(value) is float or isinstance(value, Real)):
            return f"{name} is of type {type(value).__name__}"
    return None


@contextmanager
def _errors_as_problems(
    result: CaseResult, case: Case, roi_name: str = "", plugin: object = None
) -> Iterator[None]:
    """Record the block's error as a problem. Running out of memory is left to the caller, who may retry."""
    try:
        yield
    except RadharmError as error:
        result.problems.append(case.problem(str(error), roi_name))
    except MemoryError:
        raise
    except Exception as error:
        log.debug("Unexpected error in %s", case.source, exc_info=True)
        result.problems.append(case.problem(explain(error, type(plugin) if plugin else None), roi_name))


class Matcher:
    """One scan on its way through the image correctors. It is corrected once, for all of its ROIs."""

    def __init__(self, images: ImageChain, scan: Scan, columns: Mapping[str, Any]) -> None:
        self._images = images
        self._scan = scan
        self._columns = columns

    @cached_property
    def corrected(self) -> CorrectedScan:
        """The corrected scan. Raises `CaseError` if a step refuses it."""
        from radharm.model.images import IMAGES_MARK

        if str(self._columns.get(f"manifest_{HARMONIZED_BY}")).startswith(IMAGES_MARK):
            raise CaseError("the image was written by `radharm match`, so it is corrected already")
        return self._images.correct(self._scan, self._columns)

    @cached_property
    def _noise(self) -> NoiseColumns:
        return NoiseColumns(self.corrected.scan, in_hounsfield_units=self.common_scale is None)

    @cached_property
    def common_scale(self) -> float | None:
        """The width of the intensity scale that the scan is put on, if a step does that."""
        return self._images.common_scale(self._columns)

    def row(
        self, description: Mapping[str, Any], raw: Mapping[str, float], roi: Roi, measure: Measure
    ) -> dict[str, Any]:
        """Give the matched row that goes with a raw one. If that fails, its status says why."""
        from radharm.model.images import MATCHED, MATCHED_AS

        marked = {**description, HARMONIZED_BY: self._images.id}
        for name in self._images.columns_needed():
            if name not in description:
                marked[MATCHED_AS + name] = self._columns.get(name)
        try:
            corrected = self.corrected
            moved = corrected.follow(roi)
            features = raw if corrected.scan is self._scan else measure(corrected.scan, moved)
            noise = self._noise.at(moved)
        except MemoryError:
            raise
        except Exception as error:
            log.debug("An image corrector failed", exc_info=True)
            return {**marked, STATUS: NOT_CORRECTED + describe_failure(error), **dict.fromkeys(raw, math.nan)}
        changed = {MATCHED + name: value for name, value in {**corrected.acquisition, **noise}.items()}
        notes = [description.get(NOTES), *(note for note in moved.notes if note not in roi.notes)]
        if corrected.scan is not self._scan and self._reads_past_an_end(roi):
            notes.append(_NEAR_AN_END)
        marked[NOTES] = "; ".join(filter(None, notes)) or None
        return {**marked, "roi_voxels": moved.voxel_count, **changed, STATUS: corrected.status, **features}

    def _reads_past_an_end(self, roi: Roi) -> bool:
        """Whether a filter across slices needs some that lie beyond the scan's first or last one."""
        reaches_mm = [step.slice_reach_mm() for step in self._images.steps]
        # A step that takes the whole series does not say how near the ROI it looks.
        reach_mm = sum(filter(math.isfinite, reaches_mm))
        grid = self._scan.grid
        axis = find_slice_axis(grid, self._scan.slice_axis)
        spare_slices = min(roi.box[axis].start, grid.shape[axis] - roi.box[axis].stop)
        return (spare_slices + 1) * grid.spacing[axis] <= reach_mm
