"""Plain values from pydicom's raw data elements.

Converting only the elements that are needed, and each distinct value once, is several times faster
than building a `Dataset` for every file.
"""

import io
import math
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Self

from pydicom.charset import convert_encodings, decode_bytes, default_encoding
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_sequence
from pydicom.valuerep import TEXT_VR_DELIMS

from radharm.io.dicom.header import Value

UNDEFINED_LENGTH = 0xFFFFFFFF
CHARACTER_SET = keyword_dict["SpecificCharacterSet"]

_BINARY = {"US": "H", "SS": "h", "UL": "L", "SL": "l", "UV": "Q", "SV": "q", "FL": "f", "FD": "d"}


@lru_cache(maxsize=4096)
def decode(data: bytes, vr: str, little_endian: bool = True, charset: bytes = b"") -> Value | None:
    """Text, a number or several numbers; None if empty. A malformed number stays text."""
    if vr in _BINARY:
        count = len(data) // struct.calcsize("<" + _BINARY[vr])
        numbers = struct.unpack_from(f"{'<' if little_endian else '>'}{count}{_BINARY[vr]}", data)
        return _numbers(numbers) if numbers else None
    if data.isascii() and b"\x1b" not in data:
        text = data.decode()
    else:
        encodings = convert_encodings(charset.decode(default_encoding).strip(" \0").split("\\"))
        text = decode_bytes(data, encodings, TEXT_VR_DELIMS)
    parts = [part.strip(" \0") for part in text.split("\\")]
    if not any(parts):
        return None
    if vr in ("DS", "IS"):
        try:
            return _numbers(parts)
        except ValueError:
            pass
    return "\\".join(parts)


def _numbers(parts: Iterable[Any]) -> Value:
    numbers = tuple(map(float, parts))
    if not all(map(math.isfinite, numbers)):
        return "not finite"
    return numbers[0] if len(numbers) == 1 else numbers


@lru_cache(maxsize=1024)
def _standard_vr(tag: int) -> str:
    return dictionary_VR(tag)[:2]


def convert(element: Any, charset: bytes, vr: str = "") -> Value | None:
    """An element's value. `vr` is that of a private element, for files that do not state it."""
    if not isinstance(element, RawDataElement) or not element.value:
        return None
    if element.VR in (None, "UN"):
        return decode(element.value, vr or _standard_vr(int(element.tag)), True, charset)
    return decode(element.value, element.VR, element.is_little_endian, charset)


def is_cut(element: Any) -> bool:
    """Whether the file ends inside this element, which pydicom lets pass."""
    return (
        isinstance(element, RawDataElement)
        and element.length != UNDEFINED_LENGTH
        and len(element.value or b"") < element.length
    )


class Elements:
    """One level of a data set, by tag."""

    __slots__ = ("charset", "raw")

    def __init__(self, raw: Mapping[int, Any], charset: bytes = b"") -> None:
        self.raw = raw
        self.charset = charset
        if CHARACTER_SET in raw:
            self.charset = raw[CHARACTER_SET].value or b""

    def get(self, keyword: str) -> Value | None:
        return convert(self.raw.get(keyword_dict[keyword]), self.charset)

    def text(self, keyword: str) -> str:
        value = self.get(keyword)
        return value if isinstance(value, str) else ""

    def integer(self, keyword: str) -> int:
        value = self.get(keyword)
        if not isinstance(value, float):
            raise ValueError(f"{keyword} is missing or not a number")
        return int(value)

    def items(self, *path: str) -> list[Self]:
        """The items of a sequence, or of all sequences at the end of a path of sequences."""
        items = [self]
        for keyword in path:
            parents, items = items, []
            for parent in parents:
                items += parent.items_at(keyword_dict[keyword])
        return items

    def items_at(self, tag: int) -> list[Self]:
        element = self.raw.get(tag)
        if element is None or not element.value:
            return []
        datasets = element.value
        if isinstance(element, RawDataElement):
            unknown = element.VR == "UN"
            datasets = read_sequence(
                io.BytesIO(datasets),
                unknown or element.is_implicit_VR,
                unknown or element.is_little_endian,
                len(datasets),
                default_encoding,
            )
        items = []
        for dataset in datasets:
            children = {int(child.tag): child for child in dataset.values()}
            if any(map(is_cut, children.values())):
                raise ValueError("an element runs past the end of its sequence")
            items.append(type(self)(children, self.charset))
        return items
