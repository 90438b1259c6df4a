"""One case in, its rows out. Whatever goes wrong is a named problem and costs no other case or ROI."""

from __future__ import annotations

import hashlib
import json
import logging
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from radharm import columns
from radharm.columns import ColumnRoles
from radharm.errors import PluginError, Problem, RadharmError
from radharm.imaging import Case, open_case
from radharm.plugin.augmenter import ImageAugmenter
from radharm.plugin.extractor import Extractor
from radharm.plugin.registry import explain, lookup, package_of
from radharm.plugin.step import build
from radharm.scan import Roi, Scan

if TYPE_CHECKING:
    from radharm.config import Config

log = logging.getLogger(__name__)

Row = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """What to do with each case."""

    extractor: Extractor
    rois: Sequence[str] | None = None
    augmenters: Sequence[ImageAugmenter] = ()
    pictures: bool = False

    @classmethod
    def from_config(cls, config: Config, pictures: bool = False) -> Self:
        steps = [
            step for step in config.augmenters if issubclass(lookup("augmenter", step.use), ImageAugmenter)
        ]
        augmenters = [build("augmenter", step) for step in steps]
        return cls(build("extractor", config.extractor), config.rois, augmenters, pictures)


@dataclass
class CaseResult:
    """Rows, the problems met, and PNG pictures by row position."""

    rows: list[Row] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    pictures: dict[int, bytes] = field(default_factory=dict)
    roles: ColumnRoles = field(default_factory=ColumnRoles)

    def add_row(self, description: Row, features: Mapping[str, float]) -> None:
        """Append a row, and remember which of its columns are features."""
        self.rows.append({**description, **features})
        self._add_roles(ColumnRoles(list(features), []))

    def _add_roles(self, roles: ColumnRoles) -> None:
        if roles != self.roles:
            self.roles = ColumnRoles.combined([self.roles, roles])

    def extend(self, other: CaseResult) -> None:
        self._add_roles(other.roles)
        self.pictures.update({len(self.rows) + row: png for row, png in other.pictures.items()})
        self.rows += other.rows
        self.problems += other.problems


@contextmanager
def _noting(result: CaseResult, case: Case, roi_name: str = "", plugin: object = None) -> Iterator[None]:
    """Turn an error into a problem. Running out of memory is left to the caller, who may retry."""
    try:
        yield
    except RadharmError as error:
        result.problems.append(case.problem(str(error), roi_name))
    except MemoryError:
        raise
    except Exception as error:
        log.debug("Unexpected error in %s", case.source, exc_info=True)
        result.problems.append(case.problem(explain(error, type(plugin) if plugin else None), roi_name))


def _wrong_shape(features: object) -> str | None:
    if not (isinstance(features, Mapping) and features):
        return f"it gave {reprlib.repr(features)}"
    for name, value in features.items():
        if not isinstance(name, str) or name in columns.BOOKKEEPING:
            return f"{name!r} cannot name a feature"
        if not (type(value) is float or isinstance(value, Real)):
            return f"{name} is of type {type(value).__name__}"
    return None


def measure(extractor: Extractor, scan: Scan, roi: Roi) -> dict[str, float]:
    """The extractor's features, checked against its contract."""
    features = extractor.extract(scan, roi)
    if fault := _wrong_shape(features):
        raise PluginError(
            f"the extractor {extractor.name!r} of the package {package_of(type(extractor))} must return "
            f"a mapping from feature names to single numbers: {fault}"
        )
    return {name: float(value) for name, value in features.items()}


def extract_case(case: Case, plan: Plan) -> CaseResult:
    """A row for each ROI, followed by one for each simulated variant of it."""
    result = CaseResult()
    with _noting(result, case):
        opened = open_case(case, plan.rois, plan.extractor.wanted_mask_label())
        result.problems += opened.problems
        scan = opened.scan
        for position, roi in enumerate(opened.rois):
            with _noting(result, case, roi.name, plan.extractor):
                acquisition = opened.acquisition(roi)
                settings = plan.extractor.settings(scan.modality)
                row = {
                    **case.identity,
                    "roi_name": roi.name,
                    "roi_voxels": roi.voxel_count,
                    **acquisition,
                    columns.EXTRACTION: json.dumps(settings, sort_keys=True, separators=(",", ":")),
                    columns.NOTES: "; ".join([*roi.notes, *plan.extractor.review(scan, roi)]) or None,
                    columns.STATUS: columns.OK,
                }
                if plan.augmenters:
                    source = hashlib.sha256(f"{case.key}/{position}/{roi.name}".encode()).hexdigest()
                    row |= {columns.AUGMENTATION: None, columns.SOURCE_ROW: f"row-{source[:16]}"}
                result.add_row(row, measure(plan.extractor, scan, roi))
                if plan.pictures:
                    from radharm.imaging.picture import roi_picture

                    result.pictures[len(result.rows) - 1] = roi_picture(scan, roi)
                for augmenter in plan.augmenters:
                    with _noting(result, case, roi.name, augmenter):
                        for variant in augmenter.augment(scan, roi, acquisition):
                            changes = {**variant.acquisition, columns.AUGMENTATION: variant.label}
                            result.add_row(row | changes, measure(plan.extractor, variant.scan, roi))
    return result
