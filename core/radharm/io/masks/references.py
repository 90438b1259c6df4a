"""Following each contour, or each frame of a SEG, to the series and the stack that it was drawn on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Protocol, Self, runtime_checkable

import numpy as np

from radharm.data.modality import PT
from radharm.io.case import Case, Mask, Place, Places
from radharm.io.dicom.header import Header, is_pet, text
from radharm.io.dicom.mask_header import Image
from radharm.io.dicom.volume import Volume
from radharm.io.masks.region import SAME_PLACE, NoVolumeError, Shape
from radharm.io.series import Series

BY_FRAME = "mask paired by frame of reference"

# Stacks that differ only in these show the same moment, so an ROI may be drawn partly on each.
_SAME_MOMENT = ("te=", "b=", "component=", "type=", "echo=", "kvp=", "kernel=", "direction=")


@runtime_checkable
class Drawing(Shape, Protocol):
    """An ROI that consists of plane parts, each of which may name the images that it was drawn on."""

    @property
    def sources(self) -> Sequence[Collection[Image]]:
        """The images that each part names."""

    def anchors(self) -> np.ndarray:
        """A point in each part's plane."""

    def only(self, parts: Collection[int]) -> Self:
        """The ROI with just these parts."""


def _place(volume: Volume) -> Place:
    return Place(text(volume.tags, "SeriesInstanceUID"), volume.stack.labels, text(volume.tags, "Modality"))


def places_of(mask: Header, linked: Sequence[Series], present: Collection[str]) -> Places:
    """Say where the images of a mask's series belong, and those that it lists for series that are absent."""
    places: dict[Image, tuple[Place, ...]] = {}
    for series in linked:
        for stack, volume in {volume.stack: volume for volume in series.volumes}.items():
            place = _place(volume)
            for one in chain(*stack.slices, stack.repeated):
                # A reference without a frame number means all frames of the file.
                for frame in (0, one.frame + 1) if len(one.header.frames) > 1 else (0,):
                    image = (one.header.instance_uid, frame)
                    if place not in places.get(image, ()):
                        places[image] = (*places.get(image, ()), place)
    named = list(filter(None, mask.references))
    for series_uid in named if len(named) > 1 else ():
        listed = [(instance_uid, 0) for instance_uid in mask.references[series_uid]]
        found = next((places[image][0] for image in listed if image in places), None)
        if found or series_uid not in present or any(one.first.series_uid == series_uid for one in linked):
            absent = found._replace(stack=None) if found else Place(series_uid, None)
            places.update({image: (absent,) for image in listed if image not in places})
    return places


def drawn_for(case: Case, mask: Mask, drawing: Drawing) -> tuple[set[int], tuple[str, ...]]:
    """Choose the parts of an ROI that hold for a case's image, and give the notes on that choice."""
    assert isinstance(mask.source, Header)
    volume = case.image if isinstance(case.image, Volume) else None
    here = _place(volume) if volume else Place("", None)
    by_place: dict[Place, set[int]] = defaultdict(set)
    unnamed, unknown = set(), set()
    for part, images in enumerate(drawing.sources):
        places = [place for image in images for place in _places_of_image(image, mask.places)]
        for place in places:
            by_place[place].add(part)
        if not images:
            unnamed.add(part)
        elif not places:
            unknown.add(part)
    if not by_place:
        return unnamed | unknown, _doubts(mask.source, mask.places, drawing)

    in_series = [place for place in by_place if place.series_uid == here.series_uid]
    if not in_series and not _takes_rois_of(by_place, case, mask):
        raise NoVolumeError("the ROI is drawn on another series")
    homes = _with_a_stack(in_series or list(by_place))
    depths = volume.grid.to_index(drawing.anchors())[:, 0] if volume else np.zeros(len(drawing.sources))
    if volume and len(homes) > 1 and in_series and _is_one_drawing(homes, by_place, depths, volume):
        kept = set().union(*(by_place[home] for home in homes))
    elif here in homes:
        kept = by_place[here]
    elif all(by_place[home] == by_place[homes[0]] for home in homes):
        kept = by_place[homes[0]]
    else:
        raise NoVolumeError("the ROI is drawn differently on several other series or phases, and not on this")

    absent = (unknown | by_place.get(homes[0]._replace(stack=None), set())) - kept
    # A part on a lost slice stays, and gets the ROI refused. One on a slice that is there is another phase's.
    if not (volume and in_series and any(_has_slice(volume, depths[part]) for part in absent)):
        kept = kept | absent
    kept = kept | unnamed
    notes = []
    if not in_series and not mask.drawn_on:
        notes.append("mask carried from another series")
    elif in_series and here not in homes and homes[0].stack:
        notes.append(f"mask carried from the stack {', '.join(homes[0].stack)}")
    if len(kept) < len(drawing.sources):
        notes.append("what is drawn on other series or phases is left out")
    return kept, tuple(notes)


def _places_of_image(image: Image, places: Places) -> tuple[Place, ...]:
    return places.get(image) or places.get((image[0], 0), ())


def _with_a_stack(places: list[Place]) -> list[Place]:
    """Leave out the absent images of a series that also has present ones among the places."""
    with_stack = {place.series_uid for place in places if place.stack is not None}
    return [place for place in places if place.stack is not None or place.series_uid not in with_stack]


def _doubts(mask: Header, places: Places, drawing: Drawing) -> tuple[str, ...]:
    """The notes for an ROI none of whose parts names a known image."""
    if len({place.series_uid for place in chain.from_iterable(places.values())}) > 1:
        return ("the mask is for several series, and does not say which of them this ROI is drawn on",)
    listed = set(chain.from_iterable(mask.references.values()))
    is_listed = any(uid in listed for uid, _ in chain.from_iterable(drawing.sources))
    if is_listed and any((uid, 0) in places for uid in listed):
        return ("the ROI is drawn on images that are not in this series",)
    return ()


def _takes_rois_of(homes: Collection[Place], case: Case, mask: Mask) -> bool:
    """Whether ROIs go to this case from other series: to sequences, to a PET, or to a copy of the image."""
    is_paired_by_frame = BY_FRAME in mask.notes
    if mask.drawn_on or is_paired_by_frame or case.options.sequences or not isinstance(case.image, Volume):
        return True
    return is_pet(case.tags) and all(home.modality != PT.name for home in homes)


def _has_slice(volume: Volume, depth: float) -> bool:
    """Whether the volume has an image at a depth, given in slices."""
    depths = volume.grid.to_index(np.array([copies[0].position for copies in volume.stack.slices]))[:, 0]
    return bool(np.abs(depths - depth).min() <= SAME_PLACE)


def _is_one_drawing(
    homes: Sequence[Place], by_place: dict[Place, set[int]], depths: np.ndarray, volume: Volume
) -> bool:
    """Whether the parts on several stacks of a series complete each other, and are not one ROI for each."""
    planes = sorted((depths[list(by_place[home])] for home in homes), key=np.min)
    for count, first in enumerate(planes):
        if any(np.abs(first[:, None] - second).min() < 0.75 for second in planes[:count]):
            return False
    moments = {tuple(one for one in home.stack or () if not one.startswith(_SAME_MOMENT)) for home in homes}
    take_turns = planes[1].min() < planes[0].max() and np.diff(np.sort(np.hstack(planes))).max() < 1.5
    # An ROI that goes on in the next slab must stay whole, to be refused for lying outside this one.
    goes_on = any(one.max() < -0.5 or one.min() > volume.grid.shape[0] - 0.5 for one in planes)
    return len(moments) == 1 or take_turns or goes_on
