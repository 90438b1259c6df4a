"""What a plan knows of each scan, from its header and its masks, and how it counts them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from radharm.data.columns import SEQUENCE
from radharm.data.labels import label_key, label_text
from radharm.data.modality import find_modality
from radharm.data.parameters import find_parameter, may_describe_scan
from radharm.data.planes import require_acquired_plane, standard_turn
from radharm.data.scan import Scan
from radharm.errors import CaseError
from radharm.io.cases import Case
from radharm.io.cases.opening.roi import outlined_roi
from radharm.io.cases.opening.scan import open_scan, scan_columns
from radharm.io.masks.files import list_rois
from radharm.plugin.fitting.batches import batch_labels, listed_with_sizes

Key = TypeVar("Key", bound=Hashable)

#: A target protocol may leave out this share of the patients.
_ODD_SHARE = 0.1
NOT_STATED = "not stated"


@dataclass(eq=False)
class Surveyed:
    """One scan of the cohort.

    Attributes:
        columns: Its identity and `acq_*` values.
        spacing: Its voxel size in mm, with the slices first.
        matched_pixel_mm: The pixel size that an image corrector gives it, or 0.
        rois: The names of its ROIs, without those that were found to be unusable.
        drawn: Those of them that were drawn on it, and not carried from another series.
        faults: Why masks or ROIs are unusable.
        chosen: Those of them that are to be measured, under their own names.
        heights_mm: How thick each checked ROI is across the slices, but for a few stray voxels.
        plane_fault: Why no image corrector that works in the plane of acquisition can take it.
        loss: Why it will give no harmonized row.
    """

    case: Case
    columns: dict[str, Any]
    spacing: tuple[float, float, float] = (0.0, 0.0, 0.0)
    matched_pixel_mm: float = 0.0
    rois: list[str] = field(default_factory=list)
    drawn: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    chosen: list[str] = field(default_factory=list)
    heights_mm: dict[str, float] = field(default_factory=dict)
    plane_fault: str = ""
    loss: str = ""

    @property
    def patient(self) -> str:
        return str(self.columns.get("patient_id") or "")

    @property
    def modality(self) -> str:
        modality = find_modality(self.columns.get("modality"))
        return modality.name if modality else ""

    @property
    def kind(self) -> str:
        """Its sequence or phase, or else its modality."""
        return self.label(SEQUENCE) or self.modality

    @property
    def thickness_mm(self) -> float:
        return round(self.number("acq_slice_thickness_mm") or self.spacing[0], 2)

    @property
    def height_mm(self) -> float:
        return max(self.heights_mm.values(), default=0.0)

    def number(self, column: str) -> float:
        """A column's value, or 0 if it holds no number."""
        try:
            return float(self.label(column))
        except ValueError:
            return 0.0

    def label(self, column: str) -> str:
        return label_text(self.columns.get(column))

    def open(self) -> Scan:
        """Open the scan with its slices along the first axis. No voxel is decoded before it is read."""
        scan = open_scan(self.case)
        return standard_turn(scan).scan(scan)


def survey(case: Case, is_wanted: Callable[[str], bool]) -> Surveyed:
    """Describe a scan. The ROIs with a wanted name, or else the first, are checked against its grid."""
    surveyed = Surveyed(case, dict(case.identity))
    try:
        surveyed.columns |= scan_columns(case)
        scan = open_scan(case)
    except CaseError as error:
        surveyed.loss = str(error)
        return surveyed
    turn = standard_turn(scan)
    surveyed.spacing = turn.grid(scan.grid).spacing
    try:
        require_acquired_plane(scan)
    except CaseError as error:
        surveyed.plane_fault = str(error)
    entries, surveyed.faults = list_rois(case)
    for entry in sorted(entries, key=lambda entry: not is_wanted(entry.name)):
        try:
            if is_wanted(entry.name) or not surveyed.rois:
                mask = outlined_roi(case, scan, entry).mask
                if mask.shape.count(1) > 1:
                    raise CaseError("the ROI is a single voxel or a line of voxels, which has no texture")
                depths = mask.sum(turn.order[0])
                slices = np.quantile(depths[depths > 0], 0.9, method="higher")
                surveyed.heights_mm[entry.name] = int(slices) * surveyed.spacing[0]
            surveyed.rois.append(entry.name)
            if not entry.mask.drawn_on:
                surveyed.drawn.append(entry.name)
        except CaseError as error:
            surveyed.faults.append(f"ROI {entry.name!r}: {error}")
    if surveyed.faults and not surveyed.rois:
        surveyed.loss = surveyed.faults[0]
    return surveyed


def kept(scans: Iterable[Surveyed]) -> list[Surveyed]:
    """The scans that are not lost so far."""
    return [scan for scan in scans if not scan.loss]


def lose(scans: Iterable[Surveyed], reason: str) -> None:
    """Note why these scans will give no harmonized row. A scan keeps its first reason."""
    for scan in scans:
        scan.loss = scan.loss or reason


def patients(scans: Iterable[Surveyed]) -> int:
    """Count the patients of some scans."""
    return len({scan.patient or scan.case.source for scan in scans})


def few(scans: Sequence[Surveyed]) -> int:
    """How many of these patients are so few that the others should not be matched to them."""
    return int(_ODD_SHARE * patients(scans))


def spread_over(scans: Sequence[Surveyed], most: int) -> list[Surveyed]:
    """Pick up to `most` scans evenly, with the first and the last."""
    positions = {round(step * (len(scans) - 1) / (most - 1)) for step in range(most)}
    return [scans[position] for position in sorted(positions)]


def grouped(scans: Iterable[Surveyed], keys: Iterable[Key]) -> dict[Key, list[Surveyed]]:
    """Group scans by their keys, with the largest group first."""
    groups = defaultdict(list)
    for scan, key in zip(scans, keys, strict=True):
        groups[key].append(scan)
    return dict(sorted(groups.items(), key=lambda item: (-len(item[1]), str(item[0]))))


def batches(scans: Sequence[Surveyed], batch: Sequence[Any]) -> dict[str, list[Surveyed]]:
    """Group scans as a corrector with this `batch` option would. Those without a label get ""."""
    labels = batch_labels(pd.DataFrame([scan.columns for scan in scans]), batch)
    return grouped(scans, [label or "" for label in labels])


def with_unstated(scans: Sequence[Surveyed], columns: Iterable[str]) -> list[Any]:
    """A `batch` option in which the scans that lack one of these columns form a batch of their own."""
    return [
        name if all(scan.label(name) for scan in scans) else {"column": name, "groups": {NOT_STATED: [""]}}
        for name in columns
    ]


def differing(scans: Sequence[Surveyed], columns: Iterable[str]) -> list[str]:
    """Choose the columns that all scans have, and that each split the scans further than those before."""
    chosen: list[str] = []
    count = 1
    for column in columns:
        if scans and all(scan.label(column) for scan in scans):
            finer = len(batches(scans, [*chosen, column]))
            if finer > count:
                chosen, count = [*chosen, column], finer
    return chosen


def site_columns(scans: Sequence[Surveyed]) -> list[str]:
    """A manifest's columns that name a site, scanner or protocol."""
    names = dict.fromkeys(name for scan in scans for name in scan.case.identity)
    found = {name: find_parameter(name) for name in names if may_describe_scan(name)}
    return [name for name, parameter in found.items() if parameter is None or parameter.is_label]


def fit_on_without(
    staying: Sequence[Surveyed], leaving: Sequence[Surveyed], columns: Sequence[str]
) -> dict[str, list[str]] | None:
    """A `fit_on` that takes the scans that stay and none of the others; None if no column parts them."""
    for column in columns:
        labels = {label_key(scan.label(column)): scan.label(column) for scan in staying}
        if not any(label_key(scan.label(column)) in labels for scan in leaving):
            return {column: sorted(labels.values())}
    return None


def tally(labels: Iterable[str]) -> dict[str, int]:
    """Count labels, with the commonest first."""
    counts = sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0]))
    return {label or NOT_STATED: count for label, count in counts}


def with_counts(labels: Iterable[str], limit: int = 12) -> str:
    """Such as `B30f (12), B50f (3)`, with the commonest first."""
    return listed_with_sizes(tally(labels), limit)
