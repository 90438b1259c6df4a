"""RLE frames of one bit a pixel, as binary segmentations hold them. pydicom 3.0 does not decode these."""

import math
import struct

import numpy as np

from radharm.errors import CaseError

_HEADER_BYTES = 64
_NO_RUN = 128


def decode_rle(frame: bytes, rows: int, columns: int) -> np.ndarray:
    """Decode a frame. Writers compress either the packed bits or a byte for each pixel; the length tells.

    Args:
        frame: The RLE header and its one segment.
        rows: The frame's height.
        columns: The frame's width.

    Returns:
        The pixels, each 0 or 1.

    Raises:
        CaseError: The frame is corrupted.
    """
    if len(frame) < _HEADER_BYTES or struct.unpack_from("<2I", frame) != (1, _HEADER_BYTES):
        raise CaseError("the compressed pixel data are corrupted (a 1-bit RLE frame has one segment)")
    count = rows * columns
    data = np.frombuffer(_expanded(frame[_HEADER_BYTES:], count + 1), np.uint8)
    if len(data) in _with_padding(count):
        return (data[:count] != 0).view(np.uint8).reshape(rows, columns)
    if len(data) == rows * math.ceil(columns / 8):  # Each row starts on a byte.
        return np.unpackbits(data.reshape(rows, -1), axis=1, count=columns, bitorder="little")
    if len(data) in _with_padding(math.ceil(count / 8)):
        return np.unpackbits(data, count=count, bitorder="little").reshape(rows, columns)
    raise CaseError(f"the compressed pixel data are corrupted (a frame is not {rows} x {columns} pixels)")


def _with_padding(length: int) -> tuple[int, int]:
    return length, length + length % 2


def _expanded(segment: bytes, limit: int) -> bytearray:
    """Expand the runs of PS3.5 G.3.2, and stop once there are more than `limit` bytes."""
    data, at = bytearray(), 0
    while at < len(segment) and len(data) <= limit:
        code = segment[at]
        at += 1
        if code < _NO_RUN:
            data += segment[at : at + code + 1]
            at += code + 1
        elif code > _NO_RUN:
            data += segment[at : at + 1] * (257 - code)
            at += 1
    return data
