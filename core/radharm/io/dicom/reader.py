"""Reading one file's header."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from pydicom import uid
from pydicom.datadict import keyword_dict

from radharm.data.modality import MODALITIES
from radharm.errors import CaseError, joined
from radharm.io.dicom import stream as streams
from radharm.io.dicom.attributes import Attributes, attributes_with
from radharm.io.dicom.elements import UNDEFINED_LENGTH, Elements
from radharm.io.dicom.header import DamagedFileError, Frame, Header, Kind, Tags, is_pet, number, numbers, text
from radharm.io.dicom.mask_header import source_of, with_segments, with_sources, with_structure_set
from radharm.io.dicom.pet.suv import why_not_quantitative
from radharm.io.dicom.pixels.frames import frame_size, length_fault
from radharm.io.dicom.pixels.rescale import is_mapped
from radharm.io.dicom.traits import TRAIT_KEYWORDS, traits_from
from radharm.io.limits import check_voxels
from radharm.io.storage import READ_ERRORS, Location
from radharm.options.imaging import ImagingOptions

_LABEL_MAP_SEGMENTATION = "1.2.840.10008.5.1.4.1.1.66.7"
_KINDS: dict[str, Kind] = {
    uid.RTStructureSetStorage: "rtstruct",
    uid.SegmentationStorage: "seg",
    _LABEL_MAP_SEGMENTATION: "seg",
}
for _modality in MODALITIES.values():
    _KINDS.update(dict.fromkeys(_modality.storage_classes, "image"))
_MODALITY_LUT = keyword_dict["ModalityLUTSequence"]


def read_header(
    path: str | os.PathLike[str] | Location,
    options: ImagingOptions | None = None,
    keywords: Sequence[str] = (),
) -> Header | None:
    """Read a file's header, with the `keywords` and those that `options` name; None if it is no DICOM object.

    A DICOMDIR is none. Raises DamagedFileError if the file is unreadable, truncated or corrupted.
    """
    location = path if isinstance(path, Location) else Location(os.fspath(path))
    if options:
        keywords = [*options.header_keywords(), *keywords]
    header = inspect_file(location, attributes_with(tuple(keywords)))
    if header is not None and header.kind == "rtstruct" and not header.damage:
        try:
            with streams.open_bulk(header) as stream:
                streams.read_contours(stream, header)
        except CaseError as error:
            header = replace(header, damage=str(error).removeprefix(f"{location}: "))
    if header is not None and header.damage:
        raise DamagedFileError(f"{location}: {header.damage}", header)
    return header


def inspect_file(location: Location, attributes: Attributes) -> Header | None:
    """Like `read_header`, but a damaged file gives a header that says so, and contours are left unread."""
    try:
        stream, size = location.open()
        with stream:
            head = stream.read(streams.HEAD_BYTES)
            if not streams.may_be_dicom(head):
                return None
            parsed = streams.parse(stream, head, size, attributes.reader)
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        return Header(location, "unknown", damage=f"the file cannot be read ({cause})")
    header = None
    try:
        elements = Elements(parsed.raw)
        if parsed.meta.text("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
            return None
        if not streams.has_marker(head) and not (
            elements.text("SOPClassUID") or parsed.meta.text("TransferSyntaxUID")
        ):
            return None
        header = _identify(location, size, parsed, elements, attributes)
        if header.frames and not header.damage and parsed.bulk_length != UNDEFINED_LENGTH:
            fault = length_fault(header, parsed.bulk_length)
            if fault:
                return replace(header, damage=fault)
        if header.kind == "rtstruct" and not header.damage:
            return with_structure_set(header, elements)
        if header.kind == "seg" and not header.damage:
            return with_segments(header, elements)
    except Exception as error:  # pydicom meets damage with errors of many types
        return replace(header or Header(location, "unknown", size), damage=streams.describe_damage(error))
    return header


def _identify(
    location: Location, size: int, parsed: streams.Parsed, elements: Elements, attributes: Attributes
) -> Header:
    """Build the header from a parsed file, and check that an image's geometry and pixel format are valid."""
    tags = attributes.tags(elements)
    kind = _kind(tags, parsed)
    frames: tuple[Frame, ...] = ()
    damage, remark = parsed.damage, ""
    if kind == "other":
        damage, remark = "", _why_not_read(tags, parsed)
    elif not damage and not parsed.bulk:
        missing = "contours" if kind == "rtstruct" else "pixel data"
        damage = f"{streams.TRUNCATED}: it ends before its {missing}"
    elif not damage and "SeriesInstanceUID" not in tags:
        damage = "the file has no SeriesInstanceUID"
    if kind in ("image", "seg") and parsed.bulk:
        frames = attributes.frames(elements, tags)
        if kind == "seg":
            frames = with_sources(frames, elements)
        else:
            remark = _why_no_slice(tags, frames)
        geometry_fault = _geometry_fault(tags, frames)
        if remark:
            kind, frames, damage = "other", (), ""
        elif geometry_fault:
            frames, damage = (), damage or geometry_fault
        elif _MODALITY_LUT in elements.raw:
            damage = "the image maps its values by a modality LUT, which radharm does not apply"
        else:
            damage = damage or _pixel_fault(tags, frames, parsed)
    order = elements.get("InstanceNumber")
    return Header(
        location,
        kind,
        size,
        instance_uid=elements.text("SOPInstanceUID") or parsed.meta.text("MediaStorageSOPInstanceUID"),
        instance_number=order if isinstance(order, float) else 0,
        tags=tags,
        frames=frames,
        syntax=parsed.syntax,
        implicit_vr=parsed.implicit_vr,
        offset=parsed.bulk_offset,
        pixel_keyword=parsed.bulk,
        remark=remark,
        damage=damage,
        acquisition_time=elements.text("AcquisitionTime"),
        traits=traits_from(*map(elements.text, TRAIT_KEYWORDS)),
    )


def _sop_class(tags: Tags, parsed: streams.Parsed) -> str:
    return text(tags, "SOPClassUID") or parsed.meta.text("MediaStorageSOPClassUID")


def _kind(tags: Tags, parsed: streams.Parsed) -> Kind:
    """Decide what a file is: by its SOP class or, for a private class, by its attributes."""
    sop_class, modality = _sop_class(tags, parsed), text(tags, "Modality")
    kind = _KINDS.get(sop_class) or _KINDS.get(parsed.meta.text("MediaStorageSOPClassUID"))
    if kind == "image" and modality and modality not in MODALITIES:
        return "other"
    if kind:
        return kind
    has_geometry = "ImageOrientationPatient" in tags or "NumberOfFrames" in tags
    if modality in MODALITIES and parsed.bulk and has_geometry:
        return "image"
    if sop_class in uid.UID_dictionary or ("SeriesInstanceUID" in tags and modality):
        return "other"
    return "unknown"


def _why_not_read(tags: Tags, parsed: streams.Parsed) -> str:
    modality = text(tags, "Modality")
    if not modality or modality in MODALITIES:
        name = uid.UID_dictionary.get(_sop_class(tags, parsed), ("a private object",))[0]
        known = joined(MODALITIES, conjunction="or")
        return f"it is no slice of a {known} volume ({name.removesuffix(' Storage')})"
    return no_preset(modality)


def no_preset(modality: str) -> str:
    return f"modality {modality} has no extraction preset: only {joined(MODALITIES)} are read"


def _why_no_slice(tags: Tags, frames: Sequence[Frame]) -> str:
    """Say why an image is of a kind that is never part of a volume; empty for an ordinary slice."""
    image_type = text(tags, "ImageType").upper()
    if "LOCALIZER" in image_type:
        return "it is a localizer"
    if "SCREEN SAVE" in image_type or (number(tags, "SamplesPerPixel") or 1) > 1:
        return "it is a screenshot or a colour image"
    if not any(frame.position or "ImageOrientationPatient" in frame.tags for frame in frames):
        return "it has no position in the patient"
    if is_pet(tags):
        return why_not_quantitative(tags)
    return ""


@lru_cache(maxsize=256)
def _is_orthonormal(orientation: tuple[float, ...]) -> bool:
    if len(orientation) != 6:
        return False
    axes = np.reshape(orientation, (2, 3))
    return bool(np.abs(axes).max() < 1.01 and np.allclose(axes @ axes.T, np.eye(2), atol=0.01))


def _geometry_fault(tags: Tags, frames: Sequence[Frame]) -> str:
    if (number(tags, "NumberOfFrames") or 1) != len(frames):
        return "the file does not give a position for each of its frames"
    for keyword in ("Rows", "Columns", "BitsAllocated"):
        if (number(tags, keyword) or 0) < 1:
            return f"{keyword} is missing or not valid"
    for frame in frames:
        if source_of(frame):
            continue
        spacing = numbers(frame.tags, "PixelSpacing")
        if len(frame.position) != 3 or max(map(abs, frame.position)) > 1e6:
            return "ImagePositionPatient is missing or not valid"
        if not _is_orthonormal(numbers(frame.tags, "ImageOrientationPatient")):
            return "ImageOrientationPatient is missing or not valid"
        if len(spacing) != 2 or not 1e-6 < min(spacing) <= max(spacing) < 1e4:
            return "PixelSpacing is missing or not valid"
    return ""


def _pixel_fault(tags: Tags, frames: Sequence[Frame], parsed: streams.Parsed) -> str:
    rows, columns, bits = frame_size(tags)
    try:
        check_voxels((rows, columns), "each frame")
    except CaseError as error:
        return str(error)
    if bits not in (1, 8, 16, 32, 64) or not 1 <= (number(tags, "BitsStored") or bits) <= bits:
        return "BitsAllocated or BitsStored is not valid"
    if parsed.bulk == "PixelData" and number(tags, "PixelRepresentation") not in (0, 1):
        return "PixelRepresentation is missing or not valid"
    for frame in frames:
        slope, intercept = frame.tags.get("RescaleSlope", 1.0), frame.tags.get("RescaleIntercept", 0.0)
        if not (isinstance(slope, float) and slope and isinstance(intercept, float)):
            return "RescaleSlope or RescaleIntercept is not valid"
        if is_mapped(frame.tags) and number(frame.tags, "RealWorldValueSlope") is None:
            return (
                "its real world value mapping is a table or has several pieces, which radharm does not apply"
            )
    return ""
