"""Decoding chosen frames of a file, from where its header found the pixel data."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import get_decoder

from radharm.errors import CaseError
from radharm.imaging.dicom import codec, one_bit
from radharm.imaging.dicom.header import Header, Tags, number, text
from radharm.imaging.dicom.stream import open_bulk

_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
_MAYBE_LOSSY = (uid.JPEG2000, uid.HTJ2K)
_MOST_PADDING = 1 << 16
_END_OF_IMAGE = b"\xff\xd9"


def is_lossy(header: Header) -> bool:
    declared = text(header.tags, "LossyImageCompression")
    return (
        declared == "01"
        or header.syntax in _ALWAYS_LOSSY
        or (header.syntax in _MAYBE_LOSSY and declared != "00")
    )


def is_signed(tags: Tags) -> bool:
    return number(tags, "PixelRepresentation") == 1


def bits_stored(tags: Tags) -> int:
    return int(number(tags, "BitsStored") or number(tags, "BitsAllocated") or 0)


def length_fault(header: Header, length: int) -> str:
    """Why uncompressed pixel data of this many bytes do not fit the header; empty if they do.

    Some writers pad the data. A surplus that holds values and could be more rows, columns or frames shows
    instead that the header is wrong.
    """
    rows, columns, bits = (
        int(number(header.tags, name) or 0) for name in ("Rows", "Columns", "BitsAllocated")
    )
    needed = -(-len(header.frames) * rows * columns * bits // 8)
    surplus = length - needed
    row_bytes, column_bytes = max(columns * bits // 8, 2), max(rows * bits // 8, 2)
    whole_lines = surplus % row_bytes == 0 or surplus % column_bytes == 0
    if surplus in (0, 1) or (0 < surplus < rows * columns * bits // 8 and not whole_lines):
        return ""
    if 0 < surplus <= max(needed, _MOST_PADDING):
        with open_bulk(header) as stream:
            stream.seek(header.offset + needed)
            if len(set(stream.read(surplus))) == 1:
                return ""
    return f"the pixel data hold {length:,} bytes, but the header describes {needed:,}"


def read_frames(header: Header, indices: Sequence[int]) -> list[np.ndarray]:
    """The stored values of some frames. Raises `CaseError` if the file is damaged or cannot be decoded."""
    layout: dict[str, Any] = {
        "rows": int(number(header.tags, "Rows") or 0),
        "columns": int(number(header.tags, "Columns") or 0),
        "bits_allocated": int(number(header.tags, "BitsAllocated") or 0),
        "bits_stored": bits_stored(header.tags),
        "pixel_representation": int(is_signed(header.tags)),
        "pixel_keyword": header.pixel_keyword,
        "photometric_interpretation": "MONOCHROME2",
        "samples_per_pixel": 1,
        "number_of_frames": 1,
    }
    with open_bulk(header) as stream:
        read = _native if header.syntax in uid.UncompressedTransferSyntaxes else _compressed
        return [read(stream, header, index, layout) for index in indices]


def _native(stream: BinaryIO, header: Header, index: int, layout: dict[str, Any]) -> np.ndarray:
    shape = (layout["rows"], layout["columns"])
    bits = shape[0] * shape[1] * layout["bits_allocated"]
    start, skipped_bits = divmod(index * bits, 8)
    stream.seek(header.offset + start)
    data = bytearray(-(-(skipped_bits + bits) // 8))
    if stream.readinto(data) < len(data):  # type: ignore[attr-defined]
        raise EOFError
    if layout["bits_allocated"] == 1:
        unpacked = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return unpacked[skipped_bits : skipped_bits + bits].reshape(shape)
    kind = "f" if header.pixel_keyword != "PixelData" else "i" if layout["pixel_representation"] else "u"
    order = ">" if header.syntax == uid.ExplicitVRBigEndian else "<"
    stored = np.dtype(f"{order}{kind}{layout['bits_allocated'] // 8}")
    pixels = np.frombuffer(data, stored).reshape(shape).astype(stored.newbyteorder("="), copy=False)
    if kind != "f" and (unused := layout["bits_allocated"] - layout["bits_stored"]):
        pixels <<= unused  # The unused high bits may hold anything.
        pixels >>= unused
    return pixels


def _compressed(stream: BinaryIO, header: Header, index: int, layout: dict[str, Any]) -> np.ndarray:
    try:
        decoder = get_decoder(header.syntax)
    except NotImplementedError as error:
        raise CaseError(f"transfer syntax {header.syntax} cannot be decoded") from error
    stream.seek(header.offset)
    data = get_frame(stream, index, number_of_frames=len(header.frames))
    if header.syntax == uid.RLELossless and layout["bits_allocated"] == 1:
        return one_bit.decode_rle(data, layout["rows"], layout["columns"])
    if header.syntax != uid.RLELossless and _END_OF_IMAGE not in data.rstrip(b"\0")[-16:]:
        raise CaseError("the compressed pixel data are cut short")
    if (
        header.syntax == uid.JPEGExtended12Bit
        and layout["bits_stored"] > 8
        and "pylibjpeg" not in decoder.available_plugins
    ):
        raise CaseError("12-bit lossy JPEG needs a decoder under the GPL: pip install pylibjpeg-libjpeg")
    return codec.decode(header.syntax, data, layout)
