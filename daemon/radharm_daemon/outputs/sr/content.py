"""The content tree of a Structured Report, as encoded bytes.

A report of 100 ROIs has 20,000 numbers, each in five nested data sets. pydicom encodes each kind of item
once, and the numbers are put into copies of those bytes.
"""

import struct
from collections.abc import Iterable
from typing import Any

from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

UTF_8 = "ISO_IR 192"
CONTAINS, MODIFIER, CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"
DERIVATION = Code("121401", "DCM", "Derivation")

# The tags of a sequence's item and of ContentSequence, which comes last in a report and in a container.
_ITEM, _CONTENT_SEQUENCE = struct.pack("<HH", 0xFFFE, 0xE000), struct.pack("<HH", 0x0040, 0xA730)
# A number's two places: a double, and a decimal string of the greatest length.
_DOUBLE, _DECIMAL = struct.Struct("<d"), "-1.234567891e-99"


def dataset(**attributes: Any) -> Dataset:
    """A data set with these attributes, by keyword."""
    made = Dataset()
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def coded(code: Code) -> list[Dataset]:
    """The value of a code sequence."""
    keyword = "CodeValue" if len(code.value) <= 16 else "LongCodeValue"
    value = {keyword: code.value}
    return [dataset(**value, CodingSchemeDesignator=code.scheme_designator, CodeMeaning=code.meaning)]


def container_attributes(concept: Code, template: str | None = None) -> Dataset:
    """What a container has besides its relationship and its content."""
    made = dataset(
        ValueType="CONTAINER", ConceptNameCodeSequence=coded(concept), ContinuityOfContent="SEPARATE"
    )
    if template:
        made.ContentTemplateSequence = [dataset(MappingResource="DCMR", TemplateIdentifier=template)]
    return made


class Encoder:
    """Encodes content items in UTF-8 and little endian, with implicit or explicit VR."""

    def __init__(self, *, implicit_vr: bool) -> None:
        self._implicit_vr = implicit_vr
        self._number_parts: dict[tuple[str, ...], tuple[bytes, bytes, bytes]] = {}

    def with_content(self, attributes: Dataset, content: Iterable[bytes]) -> bytes:
        """A report or a container: its attributes, then the encoded items as its ContentSequence."""
        items = b"".join(_ITEM + struct.pack("<L", len(item)) + item for item in content)
        vr = b"" if self._implicit_vr else b"SQ\0\0"
        return self._encode(attributes) + _CONTENT_SEQUENCE + vr + struct.pack("<L", len(items)) + items

    def container(self, concept: Code, content: Iterable[bytes], template: str | None = None) -> bytes:
        """A CONTAINER item."""
        attributes = container_attributes(concept, template)
        attributes.RelationshipType = CONTAINS
        return self.with_content(attributes, content)

    def text(self, relationship: str, concept: Code, text: str) -> bytes:
        """A TEXT item."""
        return self._encode(_item(relationship, "TEXT", concept, TextValue=text))

    def uid(self, relationship: str, concept: Code, uid: str) -> bytes:
        """A UIDREF item."""
        return self._encode(_item(relationship, "UIDREF", concept, UID=uid))

    def code(self, relationship: str, concept: Code, code: Code) -> bytes:
        """A CODE item."""
        return self._encode(_item(relationship, "CODE", concept, ConceptCodeSequence=coded(code)))

    def number(self, concept: Code, unit: Code, derivation: Code, value: float) -> bytes:
        """A NUM item, with the value both exact and as a decimal string."""
        key = (concept.value, concept.scheme_designator, unit.value, derivation.value)
        if key not in self._number_parts:
            self._number_parts[key] = self._around_number(concept, unit, derivation)
        before, between, after = self._number_parts[key]
        decimal = format_number_as_ds(value).ljust(len(_DECIMAL))
        return before + _DOUBLE.pack(value) + between + decimal.encode() + after

    def _around_number(self, concept: Code, unit: Code, derivation: Code) -> tuple[bytes, bytes, bytes]:
        measured = dataset(
            MeasurementUnitsCodeSequence=coded(unit),
            FloatingPointValue=float(_DECIMAL),
            NumericValue=_DECIMAL,
        )
        modifier = _item(MODIFIER, "CODE", DERIVATION, ConceptCodeSequence=coded(derivation))
        item = _item(CONTAINS, "NUM", concept, MeasuredValueSequence=[measured], ContentSequence=[modifier])
        before, rest = self._encode(item).rsplit(_DOUBLE.pack(float(_DECIMAL)), 1)
        between, after = rest.split(_DECIMAL.encode(), 1)
        return before, between, after

    def _encode(self, attributes: Dataset) -> bytes:
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, self._implicit_vr
        write_dataset(buffer, attributes, UTF_8)
        return buffer.getvalue()


def _item(relationship: str, value_type: str, concept: Code, **value: Any) -> Dataset:
    return dataset(
        RelationshipType=relationship, ValueType=value_type, ConceptNameCodeSequence=coded(concept), **value
    )
