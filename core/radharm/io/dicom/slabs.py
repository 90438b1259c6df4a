"""Recognising several acquisitions in one series: offset phases, and slabs that overlap at their ends."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from radharm.data.modality import find_modality
from radharm.io.dicom.header import Slice, Tags, number, text
from radharm.io.dicom.parameters.contrast import has_contrast

_FEWEST_SLICES = 3
_MOST_SHARED_SLICES = 5
_ROUNDING_MM = 0.101
SAME_POSITION_MM = 0.005
_SHORTEST_PAUSE_S = 2
_LONGEST_PHASE_S = 20
_DAY_S = 24 * 3600
_CLOCK = re.compile(r"(\d\d):?(\d\d):?(\d\d)")


def depths_of(slices: Sequence[Slice], normal: np.ndarray) -> np.ndarray:
    """Return each slice's position along the normal, in millimetres."""
    return np.array([one.position for one in slices]) @ normal


def plane_numbers(depths: np.ndarray, tolerance: float) -> np.ndarray:
    """Number the depths from 0 upwards. One within `tolerance` of the next lower one shares its number."""
    order = np.argsort(depths)
    numbers = np.empty(len(depths), dtype=int)
    numbers[order] = np.cumsum(np.diff(depths[order], prepend=depths[order[0]]) > tolerance)
    return numbers


def _distinct_depths(slices: Sequence[Slice], normal: np.ndarray) -> np.ndarray:
    """Return the depths in ascending order, each once."""
    depths = np.sort(depths_of(slices, normal))
    return depths[np.diff(depths, prepend=-np.inf) > SAME_POSITION_MM]


def _distances(depths: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """How far each depth is from the nearest of some ascending levels."""
    above = np.searchsorted(levels, depths).clip(1, len(levels) - 1)
    return np.minimum(np.abs(depths - levels[above - 1]), np.abs(depths - levels[above]))


def are_offset_phases(parts: Sequence[Sequence[Slice]], normal: np.ndarray, by_tag: bool = True) -> bool:
    """Whether the parts are separate volumes, one of which has its slices between those of the largest.

    MR may acquire the odd and the even slices of a single volume in two passes. Such halves are recognised
    by their wide gaps. CT never does this, so the gaps are not checked if a tag tells its parts apart.

    Args:
        parts: The slices of a stack, in groups.
        normal: The unit vector across the slices.
        by_tag: Whether a DICOM attribute gave the groups, rather than instance numbers or times.
    """
    if len(parts) < 2 or min(map(len, parts)) < _FEWEST_SLICES:
        return False
    largest, *others = sorted((_distinct_depths(part, normal) for part in parts), key=len, reverse=True)
    if len(others[-1]) < _FEWEST_SLICES:
        return False
    tags = parts[0][0].tags
    modality = find_modality(text(tags, "Modality"))
    may_be_interleaved = modality is None or modality.interleaves_slices
    if may_be_interleaved or not by_tag:
        steps = [float(np.median(np.diff(levels))) for levels in (largest, *others)]
        if not all(_are_adjacent(step, tags) for step in steps):
            return False
    for levels in others:
        inside = levels[(levels > largest[0]) & (levels < largest[-1])]
        if 2 * np.count_nonzero(_distances(inside, largest) > SAME_POSITION_MM) >= len(levels):
            return True
    return False


def _are_adjacent(step: float, tags: Tags) -> bool:
    """Whether slices this far apart are neighbours, by the spacing or thickness that they state."""
    spacing, thickness = abs(number(tags, "SpacingBetweenSlices") or 0), number(tags, "SliceThickness") or 0
    # Some scanners write the gap between slices as their spacing.
    if 2 * spacing < thickness:
        spacing += thickness
    return step < 1.5 * spacing


def untagged_phases(slices: Sequence[Slice], normal: np.ndarray) -> list[list[Slice]]:
    """Find offset phases that differ only in instance numbers or acquisition times; empty if none."""
    copies = defaultdict(list)
    for one in slices:
        copies[_image_key(one)].append(one)
    distinct = [same[0] for same in copies.values()]
    for parts in (_sweeps(distinct, normal), _split_at_pauses(distinct)):
        if not are_offset_phases(parts, normal, by_tag=False):
            continue
        phases = []
        for part in parts:
            phases.append([copy for one in part for copy in copies[_image_key(one)]])
        return phases
    return []


def _image_key(one: Slice) -> tuple[str, int, tuple[float, ...]]:
    return one.header.instance_uid, one.frame, one.position


def _seconds_since_midnight(one: Slice) -> int | None:
    clock = _CLOCK.match(one.header.acquisition_time)
    if not clock:
        return None
    return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])


def _split_at_pauses(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Group the slices by the longest pauses between their acquisition times; empty if a time is missing."""
    if len(slices) < 2:
        return []
    seconds = []
    for one in slices:
        time = _seconds_since_midnight(one)
        if time is None:
            return []
        seconds.append(time)
    order = np.argsort(seconds, kind="stable")
    pauses = np.diff(np.take(seconds, order))
    starts = np.flatnonzero(pauses > max(pauses.max() / 10, _SHORTEST_PAUSE_S)) + 1
    groups = []
    for indices in np.split(order, starts):
        groups.append([slices[index] for index in indices])
    return groups


def _sweeps(slices: Sequence[Slice], normal: np.ndarray) -> list[list[Slice]]:
    """Split slices, sorted by instance number, into the scanner's passes through the patient.

    If instance numbers repeat, each pass counts from the same number. Otherwise a new pass starts where
    the positions turn back.
    """
    depths = depths_of(slices, normal)
    ranks = [(one.header.instance_number, one.frame) for one in slices]
    sweeps: list[list[Slice]] = [[]]
    if len(set(ranks)) < len(ranks):
        seen: Counter[tuple[float, int]] = Counter()
        for index in np.argsort(depths, kind="stable"):
            if seen[ranks[index]] == len(sweeps):
                sweeps.append([])
            sweeps[seen[ranks[index]]].append(slices[index])
            seen[ranks[index]] += 1
        return sweeps
    direction = 0.0
    for one, heading in zip(slices, np.sign(np.diff(depths, prepend=depths[0])).tolist(), strict=True):
        if heading * direction < 0:
            sweeps.append([])
            direction = 0.0
        else:
            direction = heading
        sweeps[-1].append(one)
    return sweeps


def repeated_at_joins(parts: Sequence[Sequence[Slice]], normal: np.ndarray) -> list[Slice]:
    """Find the slices that consecutive slabs share, and return the copies of the slab acquired later.

    The list is empty unless every overlap is a few slices at the same positions, in one contrast phase.
    """
    if min(map(len, parts)) < _FEWEST_SLICES:
        return []
    repeated = []
    for lower, upper in pairwise(sorted(parts, key=lambda part: depths_of(part, normal).min())):
        low, high = _distinct_depths(lower, normal), _distinct_depths(upper, normal)
        top = [one for one in lower if one.position @ normal >= high[0] - _ROUNDING_MM]
        bottom = [one for one in upper if one.position @ normal <= low[-1] + _ROUNDING_MM]
        if not top:
            continue
        shared = len(_distinct_depths(top, normal))
        few = shared <= _MOST_SHARED_SLICES and 2 * shared < min(len(low), len(high))
        if not (few and _lie_on(top, bottom) and _lie_on(bottom, top)):
            return []
        if _are_different_phases(top[0], bottom[0]):
            return []
        repeated += max(
            top, bottom, key=lambda copies: (bool(copies[0].header.damage), _acquisition_order(copies[0]))
        )
    return repeated


def _are_different_phases(first: Slice, second: Slice) -> bool:
    """Whether only one of two slices has contrast, or both have and were taken too long apart."""
    contrast = {has_contrast(first.tags), has_contrast(second.tags)}
    if contrast != {"yes"}:
        return "yes" in contrast
    first_time, second_time = _seconds_since_midnight(first), _seconds_since_midnight(second)
    if first_time is None or second_time is None:
        return False
    apart = abs(first_time - second_time)
    return min(apart, _DAY_S - apart) > _LONGEST_PHASE_S


def _acquisition_order(one: Slice) -> tuple[float, float, int]:
    return number(one.tags, "AcquisitionNumber") or 0, one.header.instance_number, one.frame


def _lie_on(slices: Sequence[Slice], others: Sequence[Slice]) -> bool:
    positions = np.array([one.position for one in others])
    return all(np.abs(positions - one.position).max(axis=1).min() <= _ROUNDING_MM for one in slices)
