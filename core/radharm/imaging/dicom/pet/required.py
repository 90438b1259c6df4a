"""Reading the attributes without which there is no SUV."""

from pydicom.datadict import keyword_dict

from radharm.errors import CaseError
from radharm.imaging.dicom.header import Tags, positive, text


def named(keyword: str) -> str:
    """Spell an attribute for a message, as in "PatientWeight (0010,1030)"."""
    group, element = divmod(keyword_dict[keyword], 0x10000)
    return f"{keyword} ({group:04X},{element:04X})"


def unusable(tags: Tags, keyword: str) -> CaseError:
    """Make the error for an attribute that is missing, or whose value cannot be used."""
    value = text(tags, keyword)
    if value:
        return CaseError(f"{named(keyword)} is {value!r:.40}, which cannot be used")
    return CaseError(f"{named(keyword)} is missing")


def required_number(tags: Tags, keyword: str) -> float:
    """Return an attribute's number, which must be above 0."""
    value = positive(tags, keyword)
    if value is None:
        raise unusable(tags, keyword)
    return value
