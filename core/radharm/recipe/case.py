"""Extracting the rows of one case. An error becomes a named problem, and other cases and ROIs go on."""

from __future__ import annotations

import hashlib
import json
import logging
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from radharm.data import columns
from radharm.data.columns import ColumnRoles
from radharm.data.planes import standard_turn
from radharm.data.scan import Acquisition, Roi, Scan
from radharm.data.status import OK, is_extrapolated
from radharm.errors import PluginError, Problem, RadharmError
from radharm.io.cases import Case, OpenCase
from radharm.plugin.augmenter import ImageAugmenter, Variant
from radharm.plugin.extractor import Extractor
from radharm.plugin.registry import explain, package_of
from radharm.plugin.segmenter import Segmenter
from radharm.plugin.step import build
from radharm.recipe.matching import Matcher
from radharm.recipe.segmenting import SegmentedCase, build_segmenters, open_and_segment

if TYPE_CHECKING:
    from radharm.config import Config
    from radharm.model.images import ImageChain

log = logging.getLogger(__name__)

Row = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """What to do with each case: which ROIs to measure, with which plugins, and whether to draw them."""

    extractor: Extractor
    rois: Sequence[str] | None = None
    augmenters: Sequence[ImageAugmenter] = ()
    pictures: bool = False
    sequence_extractors: Mapping[str, Extractor] = field(default_factory=dict)
    #: With image correctors, each ROI is measured twice, and each case needs its `columns`.
    images: ImageChain | None = None
    segmenters: Sequence[Segmenter] = ()

    @classmethod
    def from_config(cls, config: Config, pictures: bool = False) -> Self:
        """Build the config's extractor and image augmenters."""
        augmenters = []
        for step in config.augmenters:
            if issubclass(step.plugin, ImageAugmenter):
                augmenters.append(build("augmenter", step))
        own = {}
        for name, sequence in config.sequences.items():
            if sequence.extractor is not None:
                own[name] = build("extractor", sequence.extractor)
        extractor = build("extractor", config.extractor)
        return cls(extractor, config.rois, augmenters, pictures, own, segmenters=build_segmenters(config))

    @property
    def extractors(self) -> list[Extractor]:
        """The config's extractor, and those of the sequences that have their own."""
        return [self.extractor, *self.sequence_extractors.values()]

    def for_case(self, case: Case) -> Self:
        """Give the plan whose `extractor` is the one for this case's sequence."""
        sequence = str(case.identity.get(columns.SEQUENCE))
        return replace(self, extractor=self.sequence_extractors.get(sequence, self.extractor))

    def open(self, case: Case) -> OpenCase | SegmentedCase:
        """Open a case's scan with the chosen ROIs, drawn or made by the segmenters."""
        label = self.for_case(case).extractor.wanted_mask_label()
        return open_and_segment(case, self.segmenters, self.rois, label)

    def prepare(self) -> None:
        """Let every extractor import and compile what it needs."""
        for extractor in self.extractors:
            extractor.prepare()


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


def extract_case(case: Case, plan: Plan) -> CaseResult:
    """Give a row for each ROI of a case, followed by a row for each simulated variant of that ROI."""
    result, plan = CaseResult(), plan.for_case(case)
    with _errors_as_problems(result, case):
        opened = plan.open(case)
        scan = opened.scan
        if scale := _from_match(case, columns.MATCHED_SCALE):
            plan = replace(plan, extractor=plan.extractor.for_common_scale(float(scale)))
        standard = standard_turn(scan).scan(scan) if plan.augmenters else scan
        matcher = Matcher(plan.images, scan, case.columns) if plan.images else None
        for number, roi in enumerate(opened.one_by_one(result.problems.append)):
            with _errors_as_problems(result, case, roi.name, plan.extractor):
                target = _RoiOnScan(case, scan, roi, opened.acquisition(roi), number, matcher)
                _extract_roi(target, standard, plan, result)
    return result


def _from_match(case: Case, name: str) -> str:
    """A cell of a manifest that `radharm match` wrote, and empty for other inputs."""
    is_matched = case.identity.get(f"manifest_{columns.HARMONIZED_BY}")
    return str(case.identity.get(name) or "") if is_matched else ""


def _extract_roi(target: _RoiOnScan, standard: Scan, plan: Plan, result: CaseResult) -> None:
    """Add one ROI's row, its picture and its simulated rows to the result."""
    description = _describe_roi(target, plan)
    _add_rows(target, description, plan, result)
    if plan.pictures:
        result.pictures[len(result.rows) - 1] = _draw_roi(target)
    for augmenter in plan.augmenters:
        with _errors_as_problems(result, target.case, target.roi.name, augmenter):
            for variant in _variants(augmenter, target, standard):
                changes = {**variant.acquisition, columns.AUGMENTATION: variant.label}
                simulated = replace(target, scan=variant.scan)
                if plan.images:
                    scan_columns = {**target.case.columns, **variant.acquisition}
                    simulated = replace(simulated, matcher=Matcher(plan.images, variant.scan, scan_columns))
                _add_rows(simulated, description | changes, plan, result)


def _variants(augmenter: ImageAugmenter, target: _RoiOnScan, standard: Scan) -> Iterator[Variant]:
    """Augment `standard`, the scan in the standard storage order, and give the variants in the scan's own."""
    scan, turn = target.scan, standard_turn(target.scan)
    for variant in augmenter.augment(standard, turn.roi(target.roi, scan.grid), target.acquisition):
        if standard is scan:
            yield variant
        else:
            yield replace(variant, scan=replace(scan, source=turn.back.scan(variant.scan).read))


def _add_rows(target: _RoiOnScan, description: Row, plan: Plan, result: CaseResult) -> None:
    """Add an ROI's raw row and, with image correctors, its matched one."""
    raw = measure(plan.extractor, target.scan, target.roi)
    if target.matcher:
        extractor, matched = plan.extractor, dict(description)
        if target.matcher.common_scale is not None:
            extractor = extractor.for_common_scale(target.matcher.common_scale)
            matched[columns.EXTRACTION] = _settings_text(extractor, target.scan)
        result.matched.append(target.matcher.row(matched, raw, target.roi, partial(measure, extractor)))
    result.add_row(description, raw)


def _describe_roi(target: _RoiOnScan, plan: Plan) -> Row:
    """Give all cells of an ROI's row but its features."""
    case, scan, roi = target.case, target.scan, target.roi
    notes = [*roi.notes, *plan.extractor.review(scan, roi)]
    status = _from_match(case, f"manifest_{columns.STATUS}")
    description = {
        **case.identity,
        "roi_name": roi.name,
        "roi_voxels": roi.voxel_count,
        **target.acquisition,
        columns.EXTRACTION: _settings_text(plan.extractor, scan),
        columns.NOTES: "; ".join(notes) or None,
        columns.STATUS: status if is_extrapolated(status) else OK,
    }
    if plan.segmenters:
        description[columns.ROI_ORIGIN] = roi.origin or columns.DRAWN
    if plan.augmenters:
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
