"""Headers grouped into series, each laid out as volumes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from radharm.data.columns import DESCRIPTIVE
from radharm.errors import CaseError, Problem
from radharm.io.case import Arrival
from radharm.io.dicom.header import Frame, Header, text
from radharm.io.dicom.parameters.diffusion import series_b_values, with_omitted_b_values
from radharm.io.dicom.stacks import split_series
from radharm.io.dicom.volume import Volume, lay_out


@dataclass(eq=False)
class Series:
    """The files of one series.

    Attributes:
        damaged_neighbours: Files in the same folders that are too damaged to tell their series.
    """

    headers: list[Header]
    damaged_neighbours: Sequence[Header] = ()
    volumes: list[Volume] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @cached_property
    def first(self) -> Header:
        """The file whose attributes describe the series: an undamaged image, if there is one."""
        return min(self.headers, key=lambda one: (one.kind != "image", bool(one.damage), one.instance_uid))

    @cached_property
    def source(self) -> str:
        """Where the series lies and which it is, for messages."""
        paths = _folders(self.headers)
        if len(self.headers) == 1:
            return str(self.first.location)
        try:
            folder = os.path.commonpath(paths)
        except ValueError:  # They lie on several drives, or only some are absolute.
            folder = min(paths)
        return f"{folder or '.'} ({self.label})"

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.first.modality, "series", text(self.first.tags, "SeriesNumber")]))

    @cached_property
    def identity(self) -> dict[str, str | None]:
        identity: dict[str, str | None] = {
            "patient_id": self.first.patient_id,
            "study_uid": self.first.study_uid,
            "series_uid": self.first.series_uid,
            "modality": self.first.modality,
        }
        for name in DESCRIPTIVE:
            identity[name] = getattr(self.first, name) or None
        return identity

    @cached_property
    def instance_uids(self) -> set[str]:
        return {header.instance_uid for header in self.headers}

    @cached_property
    def b_values(self) -> tuple[float, ...]:
        return series_b_values(frame.tags for frame in self.frames)

    @property
    def frames(self) -> list[Frame]:
        return [frame for header in self.headers for frame in header.frames]

    @property
    def has_mosaics(self) -> bool:
        return any(map(_is_mosaic, self.headers))

    def problem(self, reason: str, failed: bool = True) -> Problem:
        return Problem(self.source, reason, self.first.patient_id, self.first.series_uid, failed=failed)

    def arrival(self, masks: Iterable[Header]) -> Arrival:
        """Compare the series' images with those that its masks list."""
        listed: set[str] = set()
        for mask in masks:
            of_this_series = set(mask.references.get(self.first.series_uid, ()))
            unattributed = set(mask.references.get("", ()))
            if of_this_series & self.instance_uids:
                listed |= of_this_series
            elif unattributed <= self.instance_uids:
                listed |= unattributed
        slices = {header.instance_uid for header in self.headers if header.kind == "image"}
        return Arrival(len(listed), len(listed - self.instance_uids), len(slices - listed))

    def with_ends_checked(self, volume: Volume, arrival: Arrival) -> Volume:
        """Mark a volume's ends as unsure if more slices seem to be lost than it has gaps."""
        damaged = list(self._unplaced_damaged)
        if not arrival.complete:
            damaged += self.damaged_neighbours
        gaps = sum(one.gaps for one in self.volumes)
        if len(damaged) > gaps:
            doubt = f"{damaged[0].location} is damaged"
        elif arrival.absent > gaps:
            doubt = f"{arrival.absent} of the {arrival.listed} images that its mask lists are missing"
        elif volume.is_continued_by(self._positions):
            doubt = "another of its stacks has a slice where this one has none"
        else:
            return volume
        return volume.with_unsure_ends(doubt)

    @cached_property
    def _unplaced_damaged(self) -> list[Header]:
        placed: set[str] = set()
        for volume in self.volumes:
            placed.update(header.instance_uid for header in volume.headers)
        return [one for one in self.headers if one.damage and one.instance_uid not in placed]

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.array(list({frame.position for frame in self.frames}))

    def lay_out(self) -> None:
        """Fill `volumes` from the headers, and `problems` with the reasons why some images are in none."""
        for remark in sorted({header.remark for header in self.headers} - {""}):
            count = sum(header.remark == remark for header in self.headers)
            reason = remark
            if count < len(self.headers):
                reason = f"{count} of its {len(self.headers)} images: {remark}"
            self.problems.append(self.problem(reason, failed=False))
        stacks = split_series(one for one in self.headers if one.kind == "image" and not _is_mosaic(one))
        for stack in stacks:
            other_plane = bool(stack.labels) and stack.labels[0].startswith("plane=")
            if other_plane and len(stack.slices) == 1:
                where = stack.slices[0][0].header.location
                self.problems.append(self.problem(f"{where} lies in a plane of its own", failed=False))
                continue
            try:
                self.volumes += lay_out(stack)
            except CaseError as error:
                self.problems.append(self.problem(str(error)))


def _is_mosaic(header: Header) -> bool:
    return header.kind == "image" and "MOSAIC" in text(header.tags, "ImageType").upper().split("\\")


def group_series(headers: Iterable[Header]) -> list[Series]:
    """Group the headers of images into series, ordered by patient, study and series UID."""
    members = defaultdict(list)
    for header in headers:
        members[header.patient_id, header.study_uid, header.series_uid].append(header)
    unattributed = []
    for key, group in list(members.items()):
        # Where all files of a series have damaged headers, its UIDs may be damaged too.
        if all(header.damage and not (header.frames and header.series_uid) for header in group):
            unattributed += members.pop(key)
    damaged_by_folder = _without_intact_copy(unattributed, chain.from_iterable(members.values()))
    all_series = []
    for key in sorted(members):
        neighbours = []
        if damaged_by_folder:
            for folder in sorted(_folders(members[key])):
                neighbours += damaged_by_folder.get(folder, [])
        all_series.append(Series(with_omitted_b_values(members[key]), neighbours))
    sources = Counter(series.source for series in all_series)
    for series in all_series:
        if sources[series.source] > 1:  # In a flattened folder, series numbers repeat.
            example = min(header.location for header in series.headers).split()[1]
            series.source = f"{series.source.removesuffix(')')}, with {example})"
        series.lay_out()
    return all_series


def _folders(headers: Iterable[Header]) -> set[str]:
    return {header.location.split()[0] for header in headers}


def _without_intact_copy(damaged: Sequence[Header], others: Iterable[Header]) -> dict[str, list[Header]]:
    """Return, by folder, the damaged files of which the other files hold no intact copy."""
    if not damaged:
        return {}
    intact = {header.instance_uid for header in others if not header.damage}
    by_folder = defaultdict(list)
    for header in damaged:
        if header.instance_uid not in intact:
            by_folder[header.location.split()[0]].append(header)
    return by_folder
