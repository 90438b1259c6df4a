"""What the header of an RTSTRUCT or SEG adds: its ROIs' names, and the images that it refers to."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from radharm.errors import CaseError
from radharm.io.dicom import stream as streams
from radharm.io.dicom.elements import Elements
from radharm.io.dicom.header import Frame, Header, Tags, number, text

# An instance UID with a frame number, which is 0 for the whole file.
Image = tuple[str, int]

_SOURCE_IMAGE = "ReferencedSOPInstanceUID"
_SOURCE_FRAME = "ReferencedFrameNumber"
_ALL_SOURCES = "SourceImages"
_SOURCE_PATH = ("DerivationImageSequence", "SourceImageSequence")
_PLANE = ("ImageOrientationPatient", "PixelSpacing")

# A ReferencedSOPInstanceUID in little endian: its tag, four bytes of VR and length, and its value.
_REFERENCE = re.compile(rb"\x08\x00\x55\x11(?:UI.\0|.\0\0\0)([\w.-]+)", re.DOTALL)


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
    """Note each frame's source images in its tags.

    Only a frame that matches a single image pixel for pixel can take its position from it.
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
    """Give a segmentation's frames their sources' positions, unless those are absent or differ in size."""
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


def _with_unlisted(
    references: dict[str, tuple[str, ...]], named: Iterable[str]
) -> dict[str, tuple[str, ...]]:
    """Add the images that a mask's parts name and its list of series lacks."""
    named = set(named)
    unlisted = named.difference(*references.values())
    # If they name none of the listed images, they were copied from another mask, and the list is right.
    if not unlisted or unlisted == named:
        return references
    return {**references, "": tuple(sorted(unlisted.union(references.get("", ()))))}


def _instance_uids(items: Iterable[Elements]) -> tuple[str, ...]:
    return tuple(sorted({item.text("ReferencedSOPInstanceUID") for item in items} - {""}))


def _by_series(series: Iterable[Elements], instances: str) -> dict[str, tuple[str, ...]]:
    items: dict[str, list[Elements]] = {}
    for one in series:
        items.setdefault(one.text("SeriesInstanceUID"), []).extend(one.items(instances))
    return {series_uid: _instance_uids(listed) for series_uid, listed in items.items()}


def with_structure_set(header: Header, elements: Elements) -> Header:
    """Add an RTSTRUCT's ROI names, its frame of reference and the images that it refers to."""
    spaces = elements.items("ReferencedFrameOfReferenceSequence")
    series = []
    for space in spaces:
        series += space.items("RTReferencedStudySequence", "RTReferencedSeriesSequence")
    references = _by_series(series, "ContourImageSequence")
    if not any(references.values()):
        with streams.open_bulk(header) as stream:
            rois = streams.read_contours(stream, header)
        images = []
        for roi in rois:
            images += roi.items("ContourSequence", "ContourImageSequence")
        series_uid = ""
        if len(references) == 1:
            (series_uid,) = references
        references[series_uid] = _instance_uids(images)
    else:
        # Searching the bytes spares parsing the contours of every ROI, of which few may be measured.
        with streams.open_bulk(header) as stream:
            references = _with_unlisted(references, map(bytes.decode, _REFERENCE.findall(stream.read())))
    rois = elements.items("StructureSetROISequence")
    drawn_in = {roi.text("ReferencedFrameOfReferenceUID") for roi in rois} - {""}
    if len(drawn_in) > 1:
        raise CaseError("its ROIs lie in several frames of reference; export one structure set for each")
    if drawn_in:
        frame_of_reference = drawn_in.pop()
    elif spaces:
        frame_of_reference = spaces[0].text("FrameOfReferenceUID")
    else:
        frame_of_reference = header.frame_of_reference
    return replace(
        header,
        tags={**header.tags, "FrameOfReferenceUID": frame_of_reference},
        rois=tuple((roi.integer("ROINumber"), roi.text("ROIName")) for roi in rois),
        references=references,
    )


def with_segments(header: Header, elements: Elements) -> Header:
    """Add a SEG's segment names and the images that it refers to."""
    references = _by_series(elements.items("ReferencedSeriesSequence"), "ReferencedInstanceSequence")
    if not any(references.values()):
        path = ("PerFrameFunctionalGroupsSequence", *_SOURCE_PATH)
        references[""] = _instance_uids(elements.items(*path) or elements.items("SourceImageSequence"))
    references = _with_unlisted(references, (uid for frame in header.frames for uid, _ in images_of(frame)))
    segments = []
    for item in elements.items("SegmentSequence"):
        segments.append((item.integer("SegmentNumber"), item.text("SegmentLabel")))
    if text(header.tags, "SegmentationType") == "LABELMAP":
        background = number(header.tags, "PixelPaddingValue") or 0
        segments = [segment for segment in segments if segment[0] != background]
    else:
        referenced = {frame.tags.get("ReferencedSegmentNumber") for frame in header.frames}
        if not referenced.issubset(dict(segments)):
            raise CaseError("a frame belongs to none of the file's segments")
    return replace(header, rois=tuple(segments), references=references)
