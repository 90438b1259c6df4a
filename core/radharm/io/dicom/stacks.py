"""Splitting a series into stacks: sets of parallel slices with one image at each position."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from radharm.io.dicom.header import Header, Slice, Tags, as_text, distinct_tags, numbers
from radharm.io.dicom.parameters.diffusion import b_value
from radharm.io.dicom.slabs import (
    SAME_POSITION_MM,
    are_offset_phases,
    depths_of,
    plane_numbers,
    repeated_at_joins,
    untagged_phases,
)

# The images at one position. There are several only where files are duplicated or in conflict.
Copies = tuple[Slice, ...]


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel slices of one series that form one image.

    Attributes:
        slices: The images at each position, ascending along `axes[0]`.
        axes: Unit vectors along slices, rows and columns.
        labels: What tells this stack from the others in its series, such as `b=800`.
        repeated: The slices that are left out because an earlier slab has them too.
    """

    slices: Sequence[Copies]
    axes: np.ndarray
    labels: tuple[str, ...]
    repeated: Sequence[Slice] = ()


def plane_axes(tags: Tags) -> np.ndarray:
    """Unit vectors along slices, rows and columns: the normal, then the two directions in the plane."""
    along_row, along_column = np.reshape(numbers(tags, "ImageOrientationPatient"), (2, 3))
    axes = np.array([np.cross(along_row, along_column), along_column, along_row])
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


class _Dimension(NamedTuple):
    """An attribute that can tell stacks apart. If it is `numbered`, labels show its rank, not its value."""

    name: str
    value: Callable[[Tags], Any]
    numbered: bool = False

    def label(self, value: Any, rank: int) -> str:
        if self.numbered:
            return f"{self.name}={rank}"
        if value is None:
            return f"{self.name}=none"
        return f"{self.name}={as_text(value)}"


def _by(keyword: str) -> Callable[[Tags], Any]:
    return lambda tags: tags.get(keyword)


# Slices that differ in these never belong together.
_CONTRASTS = (
    _Dimension("te", _by("EchoTime")),
    _Dimension("b", b_value),
    _Dimension("component", _by("ComplexImageComponent")),
)
# These may also vary within one volume. They split a series only if that separates the images at a
# repeated position, or phases whose slices lie between each other.
_REPEATS = (
    _Dimension("type", _by("ImageType")),
    _Dimension("echo", _by("EchoNumbers")),
    _Dimension("ti", _by("InversionTime")),
    _Dimension("kvp", _by("KVP")),
    _Dimension("kernel", _by("ConvolutionKernel")),
    _Dimension("direction", _by("DiffusionGradientOrientation"), numbered=True),
    _Dimension("time", _by("TemporalPositionIdentifier")),
    _Dimension("stack", _by("StackID")),
    _Dimension("acquisition", _by("AcquisitionNumber")),
    _Dimension("trigger", _by("TriggerTime")),
)
# These also number the slabs of one volume.
_SLABS = ("stack", "acquisition")


def split_series(headers: Iterable[Header]) -> list[Stack]:
    """The stacks of a series, whatever the order and the names of its files."""
    slices = []
    for header in headers:
        for frame in range(len(header.frames)):
            slices.append(Slice(header, frame))
    slices.sort(
        key=lambda one: (
            bool(one.header.damage),
            *_instance_order(one),
            one.header.instance_uid,
            one.header.location,
        )
    )
    groups = sorted(_by_geometry(slices), key=len, reverse=True)
    stacks = []
    for count, group in enumerate(groups, start=1):
        axes = plane_axes(group[0].tags)
        labels = (f"plane={count}",) if count > 1 else ()
        stacks += _split(group, axes, labels, _CONTRASTS + _REPEATS)
    return stacks


def _instance_order(one: Slice) -> tuple[float, int]:
    return one.header.instance_number, one.frame


def _grouped(slices: Iterable[Slice], key: Callable[[Slice], Hashable]) -> dict[Any, list[Slice]]:
    groups = defaultdict(list)
    for one in slices:
        groups[key(one)].append(one)
    return groups


def _by_geometry(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Groups with the same matrix, pixel size and orientation, up to the rounding of decimal strings."""
    keywords = ("Rows", "Columns", "PixelSpacing", "ImageOrientationPatient")
    exact: list[Any] = [tuple(map(one.tags.get, keywords)) for one in slices]
    first_alike: dict[Any, Any] = {}
    distinct = np.empty((0, 10))
    for key in dict.fromkeys(exact):
        values = np.hstack(key)
        values[2:4] = np.log(values[2:4])
        alike = np.flatnonzero(np.abs(distinct - values).max(axis=1) < 5e-4)
        if alike.size:
            first_alike[key] = alike[0]
        else:
            first_alike[key] = len(distinct)
            distinct = np.vstack([distinct, values])
    groups: list[list[Slice]] = [[] for _ in distinct]
    for one, key in zip(slices, exact, strict=True):
        groups[first_alike[key]].append(one)
    return groups


def _by_position(slices: Sequence[Slice], normal: np.ndarray) -> list[list[Slice]]:
    levels = plane_numbers(depths_of(slices, normal), SAME_POSITION_MM)
    places: list[list[Slice]] = [[] for _ in range(levels.max() + 1)]
    for one, level in zip(slices, levels.tolist(), strict=True):
        places[level].append(one)
    return places


def _most_images_at_a_position(places: Sequence[Sequence[Slice]]) -> int:
    """The most images at one position, copies of a file not counted."""
    most = 0
    for place in places:
        images = {(one.header.instance_uid, _instance_order(one)) for one in place}
        most = max(most, len(images))
    return most


def _split(
    slices: Sequence[Slice], axes: np.ndarray, labels: tuple[str, ...], dimensions: Sequence[_Dimension]
) -> list[Stack]:
    """Split slices by the first dimension that tells them apart, and each part by the later dimensions."""
    positions = _by_position(slices, axes[0])
    most_images = _most_images_at_a_position(positions)
    all_tags = distinct_tags(one.tags for one in slices)
    for done, dimension in enumerate(dimensions, start=1):
        if len(set(map(dimension.value, all_tags))) == 1:
            continue
        parts = _grouped(slices, partial(_value_of, dimension))
        repeated = []
        if dimension.name in _SLABS:
            repeated = repeated_at_joins(list(parts.values()), axes[0])
        if repeated:
            left_out = set(map(id, repeated))
            kept = [one for one in slices if id(one) not in left_out]
            return [replace(one, repeated=repeated) for one in _split(kept, axes, labels, dimensions[done:])]
        if not _tells_apart(dimension, parts, most_images, axes[0]):
            continue
        stacks = []
        values = sorted(parts, key=lambda value: (str(type(value)), value or 0))
        for rank, value in enumerate(values, start=1):
            stacks += _split(parts[value], axes, (*labels, dimension.label(value, rank)), dimensions[done:])
        return stacks
    repeats = [_by_position(phase, axes[0]) for phase in untagged_phases(slices, axes[0])]
    repeats = repeats or _repeats_by_instance_number(positions)
    if not repeats:
        return [Stack(list(map(tuple, positions)), axes, labels)]
    stacks = []
    for count, repeat in enumerate(repeats, start=1):
        stacks.append(Stack(list(map(tuple, repeat)), axes, (*labels, f"repeat={count}")))
    return stacks


def _repeats_by_instance_number(positions: Sequence[Sequence[Slice]]) -> list[list[list[Slice]]]:
    """If every position was imaged equally often, return the positions of each repeat; otherwise nothing."""
    if len(positions[0]) == 1:
        return []
    images = [list(_grouped(position, _instance_order).values()) for position in positions]
    counts = set(map(len, images))
    if len(counts) > 1 or counts == {1}:
        return []
    return [list(repeat) for repeat in zip(*images, strict=True)]


def _value_of(dimension: _Dimension, one: Slice) -> Any:
    return dimension.value(one.tags)


def _tells_apart(
    dimension: _Dimension, parts: Mapping[Any, Sequence[Slice]], most_images: int, normal: np.ndarray
) -> bool:
    if dimension in _CONTRASTS and _differ_clearly(parts):
        return True
    return _resolves_repeats(parts, most_images, normal) or are_offset_phases(list(parts.values()), normal)


def _differ_clearly(values: Iterable[Any]) -> bool:
    """Whether values differ by over 10%. Some scanners' echo times or b-values vary slightly by slice."""
    known = [value for value in values if value is not None]
    if all(isinstance(value, float) for value in known):
        return max(known) > 1.1 * min(known)
    return len(known) > 1


def _resolves_repeats(parts: Mapping[Any, Sequence[Slice]], most_images: int, normal: np.ndarray) -> bool:
    """Whether a split leaves fewer images at a position, without cutting the volume into pieces."""
    if len(parts) > most_images:
        return False
    for part in parts.values():
        if _most_images_at_a_position(_by_position(part, normal)) >= most_images:
            return False
    return True
