"""Private attributes: the vendors' that radharm reads by itself, and those that a config names."""

from typing import NamedTuple

from pydicom.datadict import private_dictionary_VR

from radharm.io.dicom.elements import Elements, convert
from radharm.io.dicom.header import Value

_BLOCKS = range(0x10, 0x20)


class PrivateTag(NamedTuple):
    """An element of a creator's block, wherever in its group a file has put that block.

    Without a `creator`, `element` is the whole element number. `vr` serves for files that state none.
    """

    group: int
    creator: str
    element: int
    vr: str = ""

    def possible_tags(self) -> list[int]:
        """The tags at which a file may hold it."""
        if not self.creator:
            return [self.group << 16 | self.element]
        return [self.group << 16 | block << 8 | self.element for block in _BLOCKS]

    def read(self, elements: Elements, tag: int) -> Value | None:
        """Return the value at a tag: "" if it is empty, None if the tag belongs to another creator."""
        creator = str(convert(elements.raw.get(creator_tag(tag)), b"", "LO") or "")
        if self.creator and creator.upper() != self.creator.upper():
            return None
        element = elements.raw[tag]
        vr = element.VR
        if vr in (None, "UN"):
            vr = self.vr or _listed_vr(tag, creator)
        if vr in ("PN", "SQ"):
            return None
        if vr in ("UN", "OB", "OW") and not _is_text(element.value or b""):
            return str(element.value.hex())
        if vr == "UN":
            vr = "DS"  # Read it as a number if it is one, and otherwise as text.
        value = convert(element, elements.charset, vr)
        return "" if value is None else value


# By the names that they have among a header's tags.
VENDOR_TAGS = {
    "SiemensBValue": PrivateTag(0x0019, "SIEMENS MR HEADER", 0x0C, "IS"),
    "GEBValue": PrivateTag(0x0043, "GEMS_PARM_01", 0x39, "IS"),
    "PhilipsBValue": PrivateTag(0x2001, "Philips Imaging DD 001", 0x03, "FL"),
    "GERevolutionTime": PrivateTag(0x0019, "GEMS_ACQU_01", 0x27, "DS"),
    "GEPitch": PrivateTag(0x0043, "GEMS_PARM_01", 0x27, "SH"),
    "GEIterativeAnnotation": PrivateTag(0x0053, "GEHC_CT_ADVAPP_001", 0x40, "SH"),
    "GEIterativeMode": PrivateTag(0x0053, "GEHC_CT_ADVAPP_001", 0x41, "SH"),
    "GEIterativeConfiguration": PrivateTag(0x0053, "GEHC_CT_ADVAPP_001", 0x42, "LO"),
    "GEIterativeLevel": PrivateTag(0x0053, "GEHC_CT_ADVAPP_001", 0x43, "SH"),
    "PhilipsIterativeLevel": PrivateTag(0x01F7, "ELSCINT1", 0x9B, "IS"),
    "CanonImageFilter": PrivateTag(0x7005, "TOSHIBA_MEC_CT3", 0x0B, "LO"),
    "CanonReconstruction": PrivateTag(0x7005, "TOSHIBA_MEC_CT3", 0x92, "LO"),
    "PhilipsRescaleIntercept": PrivateTag(0x2005, "Philips MR Imaging DD 005", 0x09, "DS"),
    "PhilipsRescaleSlope": PrivateTag(0x2005, "Philips MR Imaging DD 005", 0x0A, "DS"),
}


def named_tag(name: str) -> PrivateTag:
    """The tag that a checked config calls `0053,1040` or `0053,GEHC_CT_ADVAPP_001,40`."""
    group, *creator, element = name.split(",")
    return PrivateTag(int(group, 16), ",".join(creator), int(element, 16))


def creator_tag(tag: int) -> int:
    """The tag that says who owns the block of a private tag."""
    return tag & 0xFFFF0000 | (tag & 0xFF00) >> 8


def _listed_vr(tag: int, creator: str) -> str:
    try:
        return private_dictionary_VR(tag, creator)[:2]
    except KeyError:
        return "UN"


def _is_text(data: bytes) -> bool:
    return data.isascii() and data.decode().removesuffix("\0").isprintable()
