"""Segmentation frames that state no position, and lie where the image that they were derived from does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from radharm.imaging.dicom.elements import Elements
from radharm.imaging.dicom.header import Frame, Header, Tags, number, text

_SOURCE_IMAGE = "ReferencedSOPInstanceUID"
_SOURCE_FRAME = "ReferencedFrameNumber"
_SOURCE_PATH = ("DerivationImageSequence", "SourceImageSequence")
_PLANE = ("ImageOrientationPatient", "PixelSpacing")


def with_sources(frames: Sequence[Frame], elements: Elements) -> tuple[Frame, ...]:
    """Note its source image in the tags of each frame that has no position.

    Args:
        frames: A segmentation's frames.
        elements: The top level of its file.

    Returns:
        The frames. One that does not match a single image pixel for pixel is left as it is.
    """
    if all(frame.position for frame in frames):
        return tuple(frames)
    shared = elements.items("SharedFunctionalGroupsSequence", *_SOURCE_PATH)
    groups = elements.items("PerFrameFunctionalGroupsSequence")
    noted = list(frames)
    for index, group in enumerate(groups):
        sources = group.items(*_SOURCE_PATH) or shared
        if frames[index].position or len(sources) != 1:
            continue
        source_frame = sources[0].get(_SOURCE_FRAME) or 0.0
        if sources[0].text("SpatialLocationsPreserved") in ("YES", "") and isinstance(source_frame, float):
            source: Tags = {_SOURCE_IMAGE: sources[0].text(_SOURCE_IMAGE), _SOURCE_FRAME: source_frame}
            noted[index] = Frame((), {**frames[index].tags, **source})
    return tuple(noted)


def source_of(frame: Frame) -> str:
    """The UID of the image that gives this frame its position; empty if it has its own."""
    return text(frame.tags, _SOURCE_IMAGE) if not frame.position else ""


def placed_on(mask: Header, images: Iterable[Header]) -> Header:
    """Give a segmentation's frames the positions of their source images.

    Args:
        mask: Any mask's header.
        images: The files of its series.

    Returns:
        The header. A frame whose source is absent, or has another matrix, still has no position.
    """
    if not any(source_of(frame) for frame in mask.frames):
        return mask
    planes: dict[tuple[str, float | None], Frame] = {}
    for image in images:
        if all(image.tags.get(keyword) == mask.tags.get(keyword) for keyword in ("Rows", "Columns")):
            for count, plane in enumerate(image.frames, start=1):
                planes[image.instance_uid, count] = plane
            if len(image.frames) == 1:  # A reference to such an image needs no frame number.
                planes[image.instance_uid, 0] = image.frames[0]
    frames = list(mask.frames)
    for index, frame in enumerate(frames):
        source = planes.get((source_of(frame), number(frame.tags, _SOURCE_FRAME)))
        if source:
            geometry = {keyword: source.tags[keyword] for keyword in _PLANE}
            frames[index] = Frame(source.position, {**frame.tags, **geometry})
    return replace(mask, frames=tuple(frames))
