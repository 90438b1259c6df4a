"""What the header of an RTSTRUCT or SEG adds: its ROIs' names, and the images that it refers to."""

import re
from collections.abc import Iterable
from dataclasses import replace

from radharm.errors import CaseError
from radharm.imaging.dicom import stream as streams
from radharm.imaging.dicom.derivation import images_of
from radharm.imaging.dicom.elements import Elements
from radharm.imaging.dicom.header import Header, number, text

# A ReferencedSOPInstanceUID in little endian: its tag, four bytes of VR and length, and its value.
_REFERENCE = re.compile(rb"\x08\x00\x55\x11(?:UI.\0|.\0\0\0)([\w.-]+)", re.DOTALL)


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
        path = ("PerFrameFunctionalGroupsSequence", "DerivationImageSequence", "SourceImageSequence")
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
