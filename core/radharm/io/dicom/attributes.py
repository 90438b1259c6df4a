"""The attributes that are read from every file, under their classic keywords."""

from functools import lru_cache
from typing import Any

from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict

from radharm.data.modality import PT
from radharm.io.dicom.elements import CHARACTER_SET, Elements, convert
from radharm.io.dicom.header import FORMAT, Frame, Tags, Value, is_pet
from radharm.io.dicom.parameters.diffusion import VENDOR_B_VALUE
from radharm.io.dicom.pet.tags import INJECTIONS, PET_TAGS, pet_tags
from radharm.io.dicom.private import VENDOR_TAGS, PrivateTag, creator_tag, named_tag
from radharm.io.dicom.repeats import ElementReader
from radharm.io.dicom.traits import TRAIT_KEYWORDS
from radharm.version import __version__

_MAPPINGS = "RealWorldValueMappingSequence"
_AGENTS = "ContrastBolusAgentSequence"
_ROUTES = "ContrastBolusAdministrationRouteSequence"
_USAGE = "ContrastBolusUsageSequence"
_SPECTRAL_SCAN = "MultienergyCTAcquisitionSequence"
_SPECTRAL_IMAGE = "MultienergyCTCharacteristicsSequence"

SEQUENCES = frozenset(
    keyword_dict[keyword]
    for keyword in (_MAPPINGS, _AGENTS, _ROUTES, _USAGE, _SPECTRAL_SCAN, _SPECTRAL_IMAGE)
)

_KEYWORDS = """
    SOPClassUID Modality PatientID StudyInstanceUID SeriesInstanceUID FrameOfReferenceUID SeriesNumber
    SeriesDescription ProtocolName BodyPartExamined StructureSetLabel ImageType Manufacturer
    ManufacturerModelName StudyDate PatientIdentityRemoved StudyTime StationName DeviceSerialNumber
    Rows Columns NumberOfFrames SamplesPerPixel PhotometricInterpretation BitsAllocated BitsStored
    PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit LossyImageCompression
    RescaleSlope RescaleIntercept RescaleType
    ImageOrientationPatient PixelSpacing SliceThickness SpacingBetweenSlices
    KVP ConvolutionKernel Exposure ExposureInuAs XRayTubeCurrent ExposureTime RevolutionTime SpiralPitchFactor
    ScanOptions AcquisitionType TableFeedPerRotation TotalCollimationWidth ScanningSequence
    SoftwareVersions MonoenergeticEnergyEquivalent
    CTDIvol ContrastBolusAgent ContrastBolusRoute ContrastBolusVolume ContrastBolusAgentAdministered
    MagneticFieldStrength RepetitionTime EchoTime InversionTime FlipAngle NumberOfAverages EchoTrainLength
    PixelBandwidth InPlanePhaseEncodingDirection DiffusionBValue DiffusionGradientOrientation
    EchoNumbers TemporalPositionIdentifier AcquisitionNumber TriggerTime StackID ComplexImageComponent
    SegmentationType MaximumFractionalValue ReferencedSegmentNumber
"""
_ENHANCED_NAMES = {
    "FrameType": "ImageType",
    "EffectiveEchoTime": "EchoTime",
    "InversionTimes": "InversionTime",
    "ExposureInmAs": "Exposure",
    "XRayTubeCurrentInmA": "XRayTubeCurrent",
    "ExposureTimeInms": "ExposureTime",
    "TemporalPositionIndex": "TemporalPositionIdentifier",
    "FrameAcquisitionNumber": "AcquisitionNumber",
    "NominalCardiacTriggerDelayTime": "TriggerTime",
}
# These differ from file to file, or are sequences, so they stay out of the tags that slices share.
_STRUCTURAL = """
    SOPInstanceUID InstanceNumber AcquisitionTime ImagePositionPatient ModalityLUTSequence
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    ReferencedFrameOfReferenceSequence StructureSetROISequence
    SegmentSequence ReferencedSeriesSequence SourceImageSequence
"""
_REFERENCE_GROUPS = {
    keyword_dict["ReferencedImageSequence"],
    keyword_dict["DerivationImageSequence"],
    keyword_dict["ConversionSourceAttributesSequence"],
}

_VENDOR_B_VALUES = ("SiemensBValue", "GEBValue", "PhilipsBValue")
_GE_B_VALUE_OFFSET = 1e9


def nested_tags(elements: Elements) -> dict[str, Value]:
    """The real world value mapping, the coded contrast agents and the keV of a file or a frame."""
    if SEQUENCES.isdisjoint(elements.raw):
        return {}
    return _real_world_mapping(elements.items(_MAPPINGS)) | _contrast(elements) | _energy(elements)


def _energy(elements: Elements) -> dict[str, Value]:
    for image in elements.items(_SPECTRAL_IMAGE) + elements.items(_SPECTRAL_SCAN, _SPECTRAL_IMAGE):
        kev = image.get("MonoenergeticEnergyEquivalent")
        if kev:
            return {"MonoenergeticEnergyEquivalent": kev}
    return {}


def _real_world_mapping(mappings: list[Elements]) -> dict[str, Value]:
    """The first mapping. Later ones give other units, or another line for other stored values."""
    if not mappings:
        return {}
    lines = [(one.get("RealWorldValueSlope"), one.get("RealWorldValueIntercept") or 0.0) for one in mappings]
    starts = {one.get("RealWorldValueFirstValueMapped") for one in mappings}
    slope, intercept = lines[0]
    in_pieces = len(starts) > 1 and len(set(lines)) > 1
    if in_pieces or not (isinstance(slope, float) and slope and isinstance(intercept, float)):
        return {"RealWorldValueSlope": "not one line"}
    units = [code.text("CodeValue") for code in mappings[0].items("MeasurementUnitsCodeSequence")]
    return {
        "RealWorldValueSlope": slope,
        "RealWorldValueIntercept": intercept,
        "RealWorldValueUnits": units[0] if units else "",
    }


def _meanings(codes: list[Elements]) -> str:
    return " & ".join(code.text("CodeMeaning") for code in codes)


def _contrast(elements: Elements) -> dict[str, Value]:
    """An enhanced image numbers its agents, and each frame says which of them it was given."""
    agents, usages = elements.items(_AGENTS), elements.items(_USAGE)
    tags: dict[str, Value] = {
        "CodedContrastAgent": _meanings(agents),
        "CodedContrastRoute": _meanings(elements.items(_ROUTES) + elements.items(_AGENTS, _ROUTES)),
    }
    for agent in agents:
        tags[f"RouteOfContrastAgent{agent.get('ContrastBolusAgentNumber')}"] = _meanings(agent.items(_ROUTES))
    given = [one for one in usages if one.text("ContrastBolusAgentAdministered") == "YES"]
    if usages:
        tags["ContrastBolusAgentAdministered"] = "YES" if given else "NO"
        tags["ContrastAgentsGiven"] = "\\".join(str(one.get("ContrastBolusAgentNumber")) for one in given)
    return {name: value for name, value in tags.items() if value}


class Attributes:
    """Reads the attributes that radharm always needs, and those in `more`: keywords or private tags."""

    def __init__(self, more: tuple[str, ...]) -> None:
        keywords, private_tags = [*_KEYWORDS.split(), *_ENHANCED_NAMES], dict(VENDOR_TAGS)
        for name in more:
            if name in keyword_dict:
                keywords.append(name)
            else:
                private_tags[name] = named_tag(name)
        self._keywords = {keyword_dict[keyword]: keyword for keyword in keywords}
        self._private: dict[int, list[tuple[str, PrivateTag]]] = {}
        for name, private in private_tags.items():
            for tag in private.possible_tags():
                self._private.setdefault(tag, []).append((name, private))
        self._known: dict[Any, Tags] = {}
        self._shared = frozenset([*self._keywords, *self._private, *map(creator_tag, self._private)])
        structural = {keyword_dict[name] for name in [*_STRUCTURAL.split(), *TRAIT_KEYWORDS]}
        self.wanted = self._shared | SEQUENCES | PET_TAGS | structural | {CHARACTER_SET}
        self.reader = ElementReader(self.wanted)

    def tags(self, elements: Elements, of_pet_file: bool = False) -> Tags:
        """The values by keyword. Slices with the same values share one mapping, to save memory.

        `of_pet_file` says that the elements are a functional group of a PET file.
        """
        raw = [
            (tag, element.VR, element.value, element.is_little_endian)
            for tag, element in elements.raw.items()
            if tag in self._shared and element.is_raw
        ]
        nested = nested_tags(elements)
        if of_pet_file or elements.text("Modality") == PT.name:
            nested |= pet_tags(elements)
        key = (elements.charset, *raw, *nested.items())
        known = self._known.get(key)
        if known is None:
            if len(self._known) > 1000:
                self._known.clear()
            known = self._known[key] = {**self._convert(elements), **nested}
        return known

    def _convert(self, elements: Elements) -> Tags:
        tags: dict[str, Value] = {}
        for tag, element in elements.raw.items():
            if tag in self._keywords:
                value = convert(element, elements.charset)
                if value is not None:
                    tags[self._keywords[tag]] = value
                elif self._keywords[tag] == "ContrastBolusAgent":  # Empty and absent differ in meaning.
                    tags["ContrastBolusAgent"] = ""
            for name, private in self._private.get(tag, ()):
                value = private.read(elements, tag)
                if value is not None:
                    tags[name] = value
        for name in _VENDOR_B_VALUES:
            value = tags.pop(name, None)
            first = value[0] if isinstance(value, tuple) else value
            if isinstance(first, float) and first >= 0:
                tags[VENDOR_B_VALUE] = first % _GE_B_VALUE_OFFSET
        for enhanced, classic in _ENHANCED_NAMES.items():
            if enhanced in tags:
                tags[classic] = tags[enhanced]
        return tags

    def frames(self, elements: Elements, top: Tags) -> tuple[Frame, ...]:
        """Each frame with its attributes: its own, then the shared ones, then the top-level ones."""
        groups = elements.items("PerFrameFunctionalGroupsSequence")
        if not groups:
            return (Frame(_position(elements), top),)
        shared: dict[int, Any] = {}
        for group in elements.items("SharedFunctionalGroupsSequence"):
            shared |= _flattened(group)
        common = {**top, **self.tags(Elements(shared, elements.charset), is_pet(top))}
        frames, merged = [], {}
        for group in groups:
            raw = _flattened(group)
            per_frame = self.tags(Elements(raw, elements.charset), is_pet(top))
            if id(per_frame) not in merged:
                merged[id(per_frame)] = (per_frame, {**common, **per_frame})
            frames.append(Frame(_position(Elements(shared | raw)), merged[id(per_frame)][1]))
        return tuple(frames)


@lru_cache(maxsize=8)
def attributes_with(more: tuple[str, ...]) -> Attributes:
    return Attributes(more)


def _position(elements: Elements) -> tuple[float, ...]:
    position = elements.get("ImagePositionPatient")
    return position if isinstance(position, tuple) else ()


@lru_cache(maxsize=1024)
def _is_functional_group(tag: int) -> bool:
    if tag in _REFERENCE_GROUPS or tag in SEQUENCES or tag == INJECTIONS:
        return False
    return dictionary_has_tag(tag) and dictionary_VR(tag) == "SQ"


def _flattened(group: Elements, depth: int = 2) -> dict[int, Any]:
    """The elements in the first item of each standard sequence of a functional group."""
    flat = {}
    for tag, element in group.raw.items():
        if not _is_functional_group(tag):
            flat[tag] = element
        elif depth:
            items = group.items_at(tag)
            if items:
                flat.update(_flattened(items[0], depth - 1))
    return flat


def reader_version() -> tuple[object, ...]:
    """Give what decides a header besides its file and extra keywords, so that a stored one can be renewed."""
    return FORMAT, __version__, sorted(map(int, attributes_with(()).wanted))
