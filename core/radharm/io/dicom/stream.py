"""Finding the data set in a DICOM file, and running pydicom's element reader over it."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from pydicom.datadict import keyword_dict
from pydicom.filereader import data_element_generator
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from radharm.errors import CaseError
from radharm.io import limits
from radharm.io.dicom.elements import UNDEFINED_LENGTH, Elements, is_cut
from radharm.io.dicom.header import Header
from radharm.io.dicom.repeats import ElementReader
from radharm.io.storage import READ_ERRORS

HEAD_BYTES = 1 << 16
CONTOURS = "ROIContourSequence"
TRUNCATED = "the file is truncated"

_BULK = {
    keyword_dict[name]: name for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData", CONTOURS)
}
_META_KEYWORDS = ("MediaStorageSOPClassUID", "MediaStorageSOPInstanceUID", "TransferSyntaxUID")
_META_READER = ElementReader({keyword_dict[keyword] for keyword in _META_KEYWORDS})
_MARKER = slice(128, 132)
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


def has_marker(head: bytes) -> bool:
    return head[_MARKER] == b"DICM"


def may_be_dicom(head: bytes) -> bool:
    return has_marker(head) or head[:2] in _FIRST_GROUPS


@dataclass
class Parsed:
    """The top-level elements of a file, up to its bulk data: the pixel data or the contours.

    Attributes:
        meta: The SOP class, instance and transfer syntax UIDs of the file meta information.
        raw: The wanted elements by tag, not yet converted.
        bulk: The keyword of the bulk data; empty if parsing did not reach any.
        damage: What stopped the parsing early, if anything. What was read until then is kept.
    """

    meta: Elements = field(default_factory=lambda: Elements({}))
    raw: dict[int, Any] = field(default_factory=dict)
    syntax: str = ""
    implicit_vr: bool = False
    bulk: str = ""
    bulk_offset: int = 0
    bulk_length: int = 0
    damage: str = ""

    def read(self, stream: BinaryIO, head: bytes, file: BinaryIO, size: int, reader: ElementReader) -> None:
        """Read from `stream`, which is the `file` or its `head`, and check that the pixel data are whole."""
        self.meta = _read_meta(stream, head)
        self.syntax = self.meta.text("TransferSyntaxUID")
        if self.syntax == DeflatedExplicitVRLittleEndian:
            inflated = _inflated(stream)
            stream = file = io.BytesIO(inflated)
            head, size = inflated[:HEAD_BYTES], len(inflated)
        start = stream.tell()
        vr = stream.read(6)[4:]
        stream.seek(start)
        self.implicit_vr = not (vr.isalpha() and vr.isupper())
        if not self.syntax:
            self.syntax = str(ImplicitVRLittleEndian if self.implicit_vr else ExplicitVRLittleEndian)
        encoding = (self.implicit_vr, self.syntax != ExplicitVRBigEndian)
        reader.read(stream, head, encoding, self._is_bulk, self.raw)
        self.bulk_offset = stream.tell()
        if self.bulk in ("", CONTOURS):
            return
        self.bulk_offset += 8 if self.implicit_vr else 12
        if self.bulk_length == UNDEFINED_LENGTH:
            file.seek(stream.tell())
            next(data_element_generator(file, *encoding, defer_size=1))
            end = file.tell()
        else:
            end = self.bulk_offset + self.bulk_length
        if end > size:
            raise EOFError

    def _is_bulk(self, pydicom_tag: int, _vr: str | None, length: int) -> bool:
        tag = int(pydicom_tag)  # pydicom's tags are slow to compare.
        if tag in _BULK:
            self.bulk, self.bulk_length = _BULK[tag], length
            return True
        if not (length or tag):
            raise ValueError("a part of its header is blank")
        return False


def parse(file: BinaryIO, head: bytes, size: int, reader: ElementReader) -> Parsed:
    """Read a file of `size` bytes that starts with `head`. Damage is recorded in the result, never raised."""
    # Parsing from memory saves a system call for each element, and nearly every header fits.
    for stream in (io.BytesIO(head), file):
        parsed = Parsed()
        try:
            parsed.read(stream, head, file, size, reader)
        except Exception as error:  # pydicom meets damage with errors of many types
            parsed.damage = describe_damage(error)
        if parsed.bulk or size <= len(head):
            break
    return parsed


def describe_damage(error: Exception) -> str:
    """Turn an error of pydicom or a codec into a reason for the user."""
    if isinstance(error, CaseError):
        return str(error)
    if isinstance(error, EOFError) or str(error).startswith("No tag to read"):
        return TRUNCATED
    return f"the file is corrupted ({str(error)[:120] or type(error).__name__})"


def _is_past_meta(tag: int, _vr: str | None, _length: int) -> bool:
    return tag >> 16 != 2


def _read_meta(stream: BinaryIO, head: bytes) -> Elements:
    stream.seek(_MARKER.stop if has_marker(head) else 0)  # A file may lack the preamble.
    raw: dict[int, Any] = {}
    with suppress(EOFError):
        _META_READER.read(stream, head, (False, True), _is_past_meta, raw)
    return Elements(raw)


def _inflated(stream: BinaryIO) -> bytes:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    data = inflater.decompress(stream.read(), limits.MAX_UNPACKED_FILE_BYTES)
    if inflater.unconsumed_tail:
        raise CaseError(
            f"the file inflates to more than the limit of {limits.MAX_UNPACKED_FILE_BYTES:,} bytes"
        )
    if not inflater.eof:
        raise EOFError
    return data


@contextmanager
def open_bulk(header: Header) -> Iterator[BinaryIO]:
    """The file, at the start of its pixel data or contours. Any error inside the block names the file."""
    if header.damage:
        raise CaseError(f"{header.location}: {header.damage}")
    try:
        file, size = header.location.open_whole()
    except (*READ_ERRORS, KeyError) as error:
        raise CaseError(f"{header.location}: the file cannot be read ({error})") from error
    with file:
        try:
            if size != header.size:
                raise CaseError("the file has changed since its header was read")
            stream = file
            if header.syntax == DeflatedExplicitVRLittleEndian:
                _read_meta(file, file.read(HEAD_BYTES))
                stream = io.BytesIO(_inflated(file))
            stream.seek(header.offset)
            yield stream
        except MemoryError:
            raise
        except Exception as error:  # pydicom and the codecs meet damage with errors of many types
            raise CaseError(f"{header.location}: {describe_damage(error)}") from error


def read_contours(stream: BinaryIO, header: Header) -> list[Elements]:
    """The items of a structure set's ROIContourSequence, which starts at the stream's position."""
    little_endian = header.syntax != ExplicitVRBigEndian
    element = next(data_element_generator(io.BytesIO(stream.read()), header.implicit_vr, little_endian))
    if is_cut(element):
        raise EOFError
    return Elements({int(element.tag): element}).items(CONTOURS)
