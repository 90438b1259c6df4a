"""Decoding chosen frames of a file, from where its header found the pixel data."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import get_decoder

from radharm.errors import CaseError
from radharm.io.dicom.header import Header, Tags, number, text
from radharm.io.dicom.pixels import codec, one_bit
from radharm.io.dicom.stream import open_bulk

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


def frame_size(tags: Tags) -> tuple[int, int, int]:
    """Return a frame's rows, columns and allocated bits per pixel; 0 for one that is missing."""
    rows, columns, bits = number(tags, "Rows"), number(tags, "Columns"), number(tags, "BitsAllocated")
    return int(rows or 0), int(columns or 0), int(bits or 0)


def length_fault(header: Header, length: int) -> str:
    """Say why uncompressed pixel data of `length` bytes do not fit the header; empty if they fit.

    Some writers pad the data, and that is accepted. But if the extra bytes vary, and could be further rows,
    columns or frames, then the header is wrong.
    """
    rows, columns, bits = frame_size(header.tags)
    needed = (len(header.frames) * rows * columns * bits + 7) // 8
    surplus = length - needed
    if bits == 1 and _one_bit_layouts(header, length):
        return ""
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


def _one_bit_layouts(header: Header, length: int) -> list[one_bit.Layout]:
    rows, columns, _ = frame_size(header.tags)
    segments = [frame.tags.get("ReferencedSegmentNumber") for frame in header.frames]
    return one_bit.layouts(segments, rows, columns, length)


def _one_bit_frames(stream: BinaryIO, header: Header, indices: Sequence[int]) -> list[np.ndarray]:
    """Read uncompressed frames of single bits, in the layout that the pixel data's length shows."""
    rows, columns, _ = frame_size(header.tags)
    stream.seek(header.offset - 4)
    length = int.from_bytes(stream.read(4), "big" if header.syntax == uid.ExplicitVRBigEndian else "little")
    fitting = _one_bit_layouts(header, length) or [one_bit.standard_layout(len(header.frames), rows, columns)]
    layout = one_bit.likeliest(fitting, stream.read(length), rows, columns) if fitting[1:] else fitting[0]
    frames = []
    for index in indices:
        start, skipped = divmod(layout.starts[index], 8)
        stream.seek(header.offset + start)
        frames.append(layout.frame(stream.read(rows * layout.row_bits // 8 + 2), skipped, rows, columns))
    return frames


def read_frames(header: Header, indices: Sequence[int]) -> list[np.ndarray]:
    """The stored values of some frames. Raises `CaseError` if the file is damaged or cannot be decoded."""
    rows, columns, bits = frame_size(header.tags)
    layout: dict[str, Any] = {
        "rows": rows,
        "columns": columns,
        "bits_allocated": bits,
        "bits_stored": bits_stored(header.tags),
        "pixel_representation": int(is_signed(header.tags)),
        "pixel_keyword": header.pixel_keyword,
        "photometric_interpretation": "MONOCHROME2",
        "samples_per_pixel": 1,
        "number_of_frames": 1,
    }
    with open_bulk(header) as stream:
        if header.syntax in uid.UncompressedTransferSyntaxes and bits == 1:
            return _one_bit_frames(stream, header, indices)
        if header.syntax in uid.UncompressedTransferSyntaxes:
            return [_uncompressed(stream, header, index, layout) for index in indices]
        return [_compressed(stream, header, index, layout) for index in indices]


def _uncompressed(stream: BinaryIO, header: Header, index: int, layout: dict[str, Any]) -> np.ndarray:
    """Read one frame straight into its array, in about half the time that pydicom's decoder takes."""
    shape = (layout["rows"], layout["columns"])
    data = bytearray(shape[0] * shape[1] * layout["bits_allocated"] // 8)
    stream.seek(header.offset + index * len(data))
    if stream.readinto(data) < len(data):  # type: ignore[attr-defined]
        raise EOFError
    if header.pixel_keyword != "PixelData":
        kind = "f"
    elif layout["pixel_representation"]:
        kind = "i"
    else:
        kind = "u"
    order = ">" if header.syntax == uid.ExplicitVRBigEndian else "<"
    stored = np.dtype(f"{order}{kind}{layout['bits_allocated'] // 8}")
    pixels = np.frombuffer(data, stored).reshape(shape).astype(stored.newbyteorder("="), copy=False)
    unused = layout["bits_allocated"] - layout["bits_stored"]
    if kind != "f" and unused:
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
