"""A model's image correctors, fitted in order and applied frozen."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import STATUS
from radharm.data.scan import Acquisition, Grid, Roi, Scan, moved_rois
from radharm.data.status import EXTRAPOLATED, OK, reason_of
from radharm.errors import CaseError, InputError
from radharm.model.file import archive as file
from radharm.model.file.steps import step_content
from radharm.model.kept_slices import KeptSlices, SliceFile, without_voxels
from radharm.model.scope.provenance import marks_in_words
from radharm.options.roles import Role
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.image_correctors.image_corrector import (
    ImageCorrector,
    acquisition_after,
    common_scale_of,
    follow_step,
)
from radharm.plugin.image_correctors.scans import Matched, Scans
from radharm.plugin.image_correctors.voxels import same_grid
from radharm.plugin.step import Step, build

#: How the `harmonized_by` mark of a table starts if it went through image correctors alone.
IMAGES_MARK = "images-"
#: Put before an `acq_*` name, it names the column with the value that image correctors gave the scan.
MATCHED = "matched_"
#: Put before a joined column's name, it names the column with the value that image correctors went by.
MATCHED_AS = "matched_as_"


@dataclass(frozen=True, eq=False)
class CorrectedScan:
    """A scan after a chain, with each change of grid, so that ROIs can follow one by one."""

    scan: Scan
    acquisition: Acquisition
    status: str
    regriddings: Sequence[tuple[ImageCorrector, Scan, Grid]]

    def follow(self, roi: Roi) -> Roi:
        """Move an ROI of the original scan to this one. Raises `CaseError` if nothing is left of it."""
        for step, before, after in self.regriddings:
            roi = follow_step(step, roi, before, after)
        return roi

    def rois_that_follow(self, rois: Sequence[Roi]) -> Sequence[Roi]:
        """Move the ROIs that can be moved."""
        return moved_rois(rois, self.follow, skip_lost=True) if self.regriddings else rois

    def without_voxels(self) -> Self:
        """A copy that ROIs can follow, and that holds no image in memory."""
        regriddings = [(step, without_voxels(before), after) for step, before, after in self.regriddings]
        return replace(self, scan=without_voxels(self.scan), regriddings=regriddings)


@dataclass(frozen=True, eq=False)
class ImageChain:
    """Fitted image correctors, in order. A chain without any is false.

    Attributes:
        steps: The correctors.
        stored_id: The ID that a model file gave it. An upgraded state would give another digest.
        extends: The IDs of the chains that `adopt` made this one from. What they corrected still holds.
    """

    steps: Sequence[ImageCorrector] = field(default_factory=list)
    stored_id: str | None = None
    extends: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.steps)

    @classmethod
    def fit(cls, steps: Sequence[Step], scans: Scans) -> Self:
        """Fit each of a config's image correctors on the output of those before it."""
        unfitted = [build("corrector", step) for step in steps]
        return cls(_in_order(unfitted, scans, lambda step, corrected: step.fit(corrected)))

    def adopt(self, scans: Scans) -> Self:
        """Give a chain that also knows the scans' new batches, or this chain if they have none."""
        steps = _in_order(self.steps, scans, lambda step, corrected: step.adopt(corrected))
        if all(new is old for new, old in zip(steps, self.steps, strict=True)):
            return self
        return type(self)(steps, extends=[*self.extends, self.id])

    @cached_property
    def id(self) -> str:
        """The `harmonized_by` mark of features that were extracted through this chain."""
        if self.stored_id:
            return self.stored_id
        return IMAGES_MARK + file.model_id([step_content(step) for step in self.steps], {}, {})

    def has_made(self, mark: str) -> bool:
        """Whether features with this `harmonized_by` mark are what this chain gives."""
        return mark == self.id or mark in self.extends

    @property
    def names(self) -> str:
        """The steps' names, for messages."""
        return " and ".join(step.name for step in self.steps)

    def columns_needed(self) -> list[str]:
        """The columns that a scan must have."""
        names = []
        for step in self.steps:
            names += [*step.columns_needed(), *(step.only or ())]
        return list(dict.fromkeys(names))

    def slice_reach_mm(self) -> float:
        """How far beyond an ROI's slices the whole chain looks."""
        return sum(step.slice_reach_mm() for step in self.steps)

    def common_scale(self, columns: Mapping[str, Any]) -> float | None:
        """The width of the intensity scale that the chain puts a scan with these columns on, if any."""
        columns = {**dict.fromkeys(self.columns_needed()), **columns}
        for step in reversed(self.steps):
            width = common_scale_of(step, columns)
            if width is not None:
                return width
        return None

    def correct(self, scan: Scan, columns: Mapping[str, Any]) -> CorrectedScan:
        """Run a scan through all steps. Raises `CaseError` if one refuses it."""
        columns = {**dict.fromkeys(self.columns_needed()), **columns}
        changed: dict[str, Any] = {}
        doubts, regriddings = [], []
        for step in self.steps:
            matched = step.transform(scan, columns | changed)
            if not same_grid(scan.grid, matched.scan.grid):
                regriddings.append((step, scan, matched.scan.grid))
            if matched.status != OK:
                doubts.append(reason_of(matched.status))
            scan = matched.scan
            changed.update(matched.acquisition)
        status = EXTRAPOLATED + "; ".join(doubts) if doubts else OK
        return CorrectedScan(scan, changed, status, regriddings)

    def transform(
        self, scan: Scan, columns: Mapping[str, Any] | None = None, rois: Sequence[Roi] = ()
    ) -> Matched:
        """Correct a scan and move its ROIs, as `ImageCorrector.transform` does for one step."""
        corrected = self.correct(scan, columns or {})
        moved = moved_rois(rois, corrected.follow)
        return Matched(corrected.scan, moved, corrected.acquisition, corrected.status)


def _in_order(
    steps: Sequence[ImageCorrector], scans: Scans, learn: Callable[[ImageCorrector, Scans], ImageCorrector]
) -> list[ImageCorrector]:
    """Call `learn` for each step, on the scans as the steps before it leave them."""
    learned: list[ImageCorrector] = []
    with TemporaryFile() as temporary:
        slice_file = SliceFile(temporary)
        for step in steps:
            if learned:
                scans = _corrected_scans(learned[-1], scans, slice_file)
            own_scans = scans
            if not step.learns_from_unmasked_scans:
                own_scans = scans.where(scans.masked)
            learned.append(learn(step, own_scans))
    return learned


def _corrected_scans(step: ImageCorrector, scans: Scans, slice_file: SliceFile) -> Scans:
    """The scans after one step, without those that it refuses. Each slice is corrected when first read."""
    chain, rows = ImageChain([step]), scans.rows.table.to_dict("records")
    kept, changed_rows = [], []
    for index, row in enumerate(rows):
        try:
            changed_rows.append({**row, **acquisition_after(step, row)})
            kept.append(index)
        except CaseError:
            continue

    # None stands for a scan that the step leaves as it is.
    known: dict[int, tuple[CorrectedScan, KeptSlices] | None] = {}

    def opener(position: int) -> tuple[Scan, Sequence[Roi]]:
        original = scans.open(kept[position])
        corrected = cache(lambda: chain.correct(original.scan, rows[kept[position]]))
        if position not in known:
            scan = corrected().scan
            # A step that looks at the whole series does most of its work for the first slice.
            slices = KeptSlices(scan, slice_file, all_at_once=math.isinf(step.slice_reach_mm()))
            known[position] = None if scan is original.scan else (corrected().without_voxels(), slices)
        if (entry := known[position]) is None:
            return original.scan, original.rois
        return entry[1].scan(lambda: corrected().scan), entry[0].rois_that_follow(original.rois)

    return Scans(pd.DataFrame(changed_rows), opener, scans.masked[np.array(kept, dtype=int)])


def columns_fitted(steps: Sequence[Step]) -> list[str]:
    """The columns that a config's image correctors read in the fit."""
    names = []
    for step in steps:
        plugin = build("corrector", step)
        names += [*plugin.columns_needed(), *plugin.role_columns(Role.FIT_ON)]
    return list(dict.fromkeys(names))


def refuse_image_correctors(config: Config) -> None:
    """Raise `InputError` if a config that is to be used on a table has image correctors."""
    if config.image_correctors:
        names = " and ".join(step.use for step in config.image_correctors)
        raise InputError(
            f"The config corrects images with {names}, and a table holds no images. Give this config and "
            "the scans to `radharm run`. To work on the matched.csv that it writes, take "
            f"{names} out of `correctors`."
        )


def require_matched(marks: Sequence[str], images: ImageChain) -> None:
    """Raise `InputError` unless a table with these `harmonized_by` marks was extracted through the chain."""
    if all(map(images.has_made, marks)):
        return
    actual = marks_in_words(marks)
    raise InputError(
        f"The model corrects images with {images.names} before extraction, and this table did not come "
        f"from that step: it is {actual}. Give the scans to `radharm run --model MODEL`, or get a table "
        "from `radharm extract --model MODEL`."
    )


def matched_acquisition(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Each `acq_*` column that image correctors changed, with the values that later steps are to see."""
    columns = {}
    for name in matched_columns(table):
        acquired = name.replace(f"{MATCHED}acq_", "acq_")
        if acquired != name and acquired in table.columns:
            columns[acquired] = table[name].where(table[name].notna(), table[acquired])
    return columns


def matched_columns(table: pd.DataFrame) -> list[str]:
    """The columns in which image correctors state new `acq_*` values, or the joined ones that they read."""
    names = map(str, table.columns.tolist())
    return [name for name in names if f"{MATCHED}acq_" in name or name.startswith(MATCHED_AS)]


def refuse_changed_joins(table: pd.DataFrame, features: Sequence[str]) -> pd.DataFrame:
    """Refuse the rows whose scan was corrected by a joined value that has changed since."""
    rows = Rows(table, own_status=False, keep_codes=False)
    stale = np.zeros(len(table), dtype=bool)
    for name in matched_columns(table):
        joined = name.removeprefix(MATCHED_AS)
        if joined != name and joined in rows:
            before, now = rows.labels(name), rows.labels(joined)
            changed = (before != "") & (now != "") & (before != now)
            rows.refuse(changed, f"{joined} has changed since the image was corrected; extract it again")
            stale |= changed
    table = table.assign(**{STATUS: rows.status})
    if stale.any():
        table.loc[stale, table.columns.intersection(list(features))] = np.nan
    return table


def with_matched_acquisition(table: pd.DataFrame) -> pd.DataFrame:
    """The table as the steps after image correctors see it."""
    changed = matched_acquisition(table)
    return table.assign(**changed) if changed else table
