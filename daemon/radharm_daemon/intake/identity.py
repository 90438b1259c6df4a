"""The UIDs in the start of an object that is being received, and the statuses that its sender can get."""

import re
import zlib
from contextlib import suppress
from enum import IntEnum
from io import BytesIO
from typing import NamedTuple

from pydicom.filereader import data_element_generator
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian

# The UIDs are looked for in this much of an object's start.
HEAD_BYTES = 2**22
# The tags of a data set's SOP class, SOP instance, study and series, and of the file meta information's UIDs.
_DATA_SET_TAGS = (0x00080016, 0x00080018, 0x0020000D, 0x0020000E)
_META_TAGS, _END_OF_META = (0x00020002, 0x00020003, 0x00020010), 0x0002FFFF
# A file without a preamble starts with one of these groups.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


class Status(IntEnum):
    SUCCESS = 0x0000
    INVALID_INSTANCE = 0x0117
    OUT_OF_RESOURCES = 0xA700
    NOT_UNDERSTOOD = 0xC000
    TOO_LARGE = 0xC001
    OTHER_STUDY = 0xC002


class Identity(NamedTuple):
    """An object's UIDs. One that cannot be read is empty."""

    sop_class: str = ""
    instance: str = ""
    study: str = ""
    series: str = ""


def is_usable_uid(uid: str) -> bool:
    """Anonymisers write UIDs with letters or leading zeros. They do no harm, and are accepted."""
    return bool(re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z._-]{0,127}", uid))


def _uids(stream: BytesIO, tags: tuple[int, ...], last_tag: int, little_endian: bool = True) -> list[str]:
    found = dict.fromkeys(tags, "")
    # Some senders do not encode as agreed. Explicit VR shows in two capitals after the first tag.
    implicit = not re.fullmatch(rb"[A-Z]{2}", stream.getvalue()[stream.tell() + 4 : stream.tell() + 6])
    with suppress(Exception):  # a damaged object is stored all the same, and reported when it is read
        for element in data_element_generator(
            stream,
            implicit,
            little_endian,
            stop_when=lambda tag, *_: int(tag) > last_tag,
            specific_tags=list(map(Tag, tags)),
        ):
            if int(element.tag) in found:
                found[int(element.tag)] = (element.value or b"").decode("latin-1").strip("\0 ")
    return list(found.values())


def identify_data_set(head: bytes, syntax: str) -> Identity:
    """Read the UIDs from the start of a data set in a transfer syntax."""
    if syntax == DeflatedExplicitVRLittleEndian:
        try:
            head = zlib.decompressobj(-zlib.MAX_WBITS).decompress(head, HEAD_BYTES)
        except zlib.error:
            return Identity()
    return Identity(*_uids(BytesIO(head), _DATA_SET_TAGS, _DATA_SET_TAGS[-1], syntax != ExplicitVRBigEndian))


def identify_file(head: bytes) -> Identity:
    """Read the UIDs from the start of a file, which may lack the preamble and the file meta information."""
    stream = BytesIO(head)
    if head[128:132] == b"DICM":
        stream.seek(132)
    elif head[:2] not in _FIRST_GROUPS:
        return Identity()
    sop_class, instance, syntax = _uids(stream, _META_TAGS, _END_OF_META)
    found = identify_data_set(stream.read(), syntax)
    return found._replace(sop_class=found.sop_class or sop_class, instance=found.instance or instance)
