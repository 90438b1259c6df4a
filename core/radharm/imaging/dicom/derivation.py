"""The images that a mask's parts name. A segmentation frame without a position lies where its image does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from radharm.imaging.dicom.elements import Elements
from radharm.imaging.dicom.header import Frame, Header, Tags, number, text

# An instance UID with a frame number, which is 0 for the whole file.
Image = tuple[str, int]

_SOURCE_IMAGE = "ReferencedSOPInstanceUID"
_SOURCE_FRAME = "ReferencedFrameNumber"
_ALL_SOURCES = "SourceImages"
_SOURCE_PATH = ("DerivationImageSequence", "SourceImageSequence")
_PLANE = ("ImageOrientationPatient", "PixelSpacing")


def named_images(references: Iterable[Elements]) -> list[Image]:
    """The images in the items of a ContourImageSequence or a SourceImageSequence."""
    images = []
    for reference in references:
        instance_uid, frames = reference.text(_SOURCE_IMAGE), reference.get(_SOURCE_FRAME)
        if not isinstance(frames, tuple):
            frames = (frames if isinstance(frames, float) else 0,)
        images += [(instance_uid, int(frame)) for frame in frames if instance_uid]
    return images


def images_of(frame: Frame) -> list[Image]:
    """The images that a segmentation's frame was derived from."""
    written = (one.rpartition("/") for one in text(frame.tags, _ALL_SOURCES).split("\\") if "/" in one)
    return [(instance_uid, int(count)) for instance_uid, _, count in written if count.isdecimal()]


def with_sources(frames: Sequence[Frame], elements: Elements) -> tuple[Frame, ...]:
    """Note its source images in the tags of each frame.

    Args:
        frames: A segmentation's frames.
        elements: The top level of its file.

    Returns:
        The frames. Only one that matches a single image pixel for pixel can take its position from it.
    """
    shared = elements.items("SharedFunctionalGroupsSequence", *_SOURCE_PATH)
    groups = elements.items("PerFrameFunctionalGroupsSequence")
    noted = list(frames)
    for index, group in enumerate(groups[: len(frames)]):
        sources = group.items(*_SOURCE_PATH) or shared
        if sources:
            images = "\\".join(f"{instance_uid}/{count}" for instance_uid, count in named_images(sources))
            noted[index] = Frame(frames[index].position, {**frames[index].tags, _ALL_SOURCES: images})
        if frames[index].position or len(sources) != 1:
            continue
        source_frame = sources[0].get(_SOURCE_FRAME) or 0.0
        if sources[0].text("SpatialLocationsPreserved") in ("YES", "") and isinstance(source_frame, float):
            source: Tags = {_SOURCE_IMAGE: sources[0].text(_SOURCE_IMAGE), _SOURCE_FRAME: source_frame}
            noted[index] = Frame((), {**noted[index].tags, **source})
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
