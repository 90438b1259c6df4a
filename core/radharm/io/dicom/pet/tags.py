"""The attributes that are read from PET files only, since many of them differ from slice to slice."""

from pydicom.datadict import keyword_dict

from radharm.io.dicom.elements import Elements, convert
from radharm.io.dicom.header import Value
from radharm.io.dicom.private import PrivateTag, creator_tag

_KEYWORDS = """
    PatientWeight PatientSize PatientSex Units SUVType CorrectedImage DoseCalibrationFactor DecayCorrection
    SeriesDate SeriesTime AcquisitionDate AcquisitionTime AcquisitionDateTime TimezoneOffsetFromUTC
    FrameReferenceTime ActualFrameDuration ReconstructionMethod SeriesType
    DecayCorrected DecayCorrectionDateTime AttenuationCorrected
    FrameAcquisitionDateTime FrameReferenceDateTime FrameAcquisitionDuration
    ReconstructionAlgorithm NumberOfIterations NumberOfSubsets TimeOfFlightInformationUsed
"""
_INJECTION_KEYWORDS = """
    Radiopharmaceutical RadiopharmaceuticalStartTime RadiopharmaceuticalStartDateTime
    RadionuclideTotalDose RadionuclideHalfLife
"""
_VENDOR_TAGS = {
    "GEScanDateTime": PrivateTag(0x0009, "GEMS_PETD_01", 0x0D, "DT"),
    "GEIterations": PrivateTag(0x0009, "GEMS_PETD_01", 0xB2, "SL"),
    "GESubsets": PrivateTag(0x0009, "GEMS_PETD_01", 0xB3, "SL"),
    "GEPostFilter": PrivateTag(0x0009, "GEMS_PETD_01", 0xBA, "SL"),
    "GEPostFilterWidth": PrivateTag(0x0009, "GEMS_PETD_01", 0xBB, "FL"),
    "SiemensDecayDateTime": PrivateTag(0x0071, "SIEMENS MED PT", 0x22, "DT"),
    "PhilipsSUVScaleFactor": PrivateTag(0x7053, "Philips PET Private Group", 0x00, "DS"),
    "PhilipsActivityScaleFactor": PrivateTag(0x7053, "Philips PET Private Group", 0x09, "DS"),
}

INJECTIONS = keyword_dict["RadiopharmaceuticalInformationSequence"]

_STANDARD = {keyword_dict[keyword]: keyword for keyword in _KEYWORDS.split()}
_PRIVATE: dict[int, tuple[str, PrivateTag]] = {}
for _name, _private in _VENDOR_TAGS.items():
    _PRIVATE.update(dict.fromkeys(_private.possible_tags(), (_name, _private)))

PET_TAGS = frozenset([INJECTIONS, *_STANDARD, *_PRIVATE, *map(creator_tag, _PRIVATE)])


def pet_tags(elements: Elements) -> dict[str, Value]:
    """Read what SUV and the `acq_*` columns need from a PET file or one of its frames."""
    tags: dict[str, Value | None] = {}
    for tag, element in elements.raw.items():
        if tag in _STANDARD:
            tags[_STANDARD[tag]] = convert(element, elements.charset)
        elif tag in _PRIVATE:
            name, private = _PRIVATE[tag]
            tags[name] = tags.get(name) or _vendor_value(elements, tag, private)
    injections = elements.items_at(INJECTIONS)
    if injections:
        tags |= _injection(injections[0])
        doses = [one.get("RadionuclideTotalDose") for one in injections]
        tags["NumberOfInjections"] = float(sum(map(bool, doses)))
    return {name: value for name, value in tags.items() if value not in (None, "")}


def _vendor_value(elements: Elements, tag: int, private: PrivateTag) -> Value | None:
    """Anonymisers may drop a block's creator. The vendor's usual block is then taken to be the vendor's."""
    creator = convert(elements.raw.get(creator_tag(tag)), b"", "LO")
    if not creator and tag == private.possible_tags()[0]:
        private = private._replace(creator="")
    return private.read(elements, tag)


def _injection(item: Elements) -> dict[str, Value | None]:
    tags = {keyword: item.get(keyword) for keyword in _INJECTION_KEYWORDS.split()}
    for code in item.items("RadionuclideCodeSequence"):
        tags["RadionuclideCode"] = code.text("CodeValue")
        tags["RadionuclideName"] = code.text("CodeMeaning")
    for code in item.items("RadiopharmaceuticalCodeSequence"):
        tags["CodedRadiopharmaceutical"] = code.text("CodeMeaning")
    return tags
