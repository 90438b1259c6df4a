"""Frames of one bit a pixel, as binary segmentations hold them: in RLE, or with padding between them."""

import math
import struct
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from radharm.errors import CaseError

_HEADER_BYTES = 64
_NO_RUN = 128


class Layout(NamedTuple):
    """Where uncompressed frames lie, in bits: each one's start, the length of a row, and the end of all."""

    starts: tuple[int, ...]
    row_bits: int
    end: int

    def frame(self, data: bytes, start: int, rows: int, columns: int) -> np.ndarray:
        """Unpack the frame that begins `start` bits into `data`."""
        first, skipped = divmod(start, 8)
        bits = rows * self.row_bits
        packed = np.frombuffer(data, np.uint8, math.ceil((skipped + bits) / 8), first)
        pixels = np.unpackbits(packed, bitorder="little")[skipped : skipped + bits]
        return pixels.reshape(rows, -1)[:, :columns]


def _layout(runs: Sequence[int], rows: int, row_bits: int, boundary: int) -> Layout:
    """Lay out runs of frames that each start at a multiple of `boundary` bits."""
    starts: list[int] = []
    end = 0
    for count in runs:
        starts += range(end, end + count * rows * row_bits, rows * row_bits)
        end += math.ceil(count * rows * row_bits / boundary) * boundary
    return Layout(tuple(starts), row_bits, end)


def layouts(segments: Sequence[object], rows: int, columns: int, length: int) -> list[Layout]:
    """The layouts that fill `length` bytes, the standard's first. `segments` has each frame's segment."""
    # The standard pads only the end. Some writers pad each frame, each segment or each row.
    found = [standard_layout(len(segments), rows, columns)]
    for runs in ([1] * len(segments), [len(list(frames)) for _, frames in groupby(segments)]):
        found += [_layout(runs, rows, columns, boundary) for boundary in (8, 16)]
    found.append(_layout([len(segments)], rows, 8 * math.ceil(columns / 8), 8))
    fitting: dict[object, Layout] = {}
    for layout in found:
        if length in _with_padding(layout.end // 8):
            fitting.setdefault((layout.starts, layout.row_bits), layout)
    return list(fitting.values())


def standard_layout(frames: int, rows: int, columns: int) -> Layout:
    return _layout([frames], rows, columns, 8)


def likeliest(fitting: Sequence[Layout], data: bytes, rows: int, columns: int) -> Layout:
    """Choose among layouts of equal length by the pixels, or raise `CaseError` if these leave a doubt."""
    set_bits = int(np.unpackbits(np.frombuffer(data, np.uint8)).sum())
    changes = {}
    for layout in fitting:
        frames = np.array([layout.frame(data, start, rows, columns) for start in layout.starts])
        if frames.sum() == set_bits:  # Padding is blank.
            changes[layout] = np.count_nonzero(frames[1:] != frames[:-1])
    first = next(iter(changes), fitting[0])
    # Frames that are read from the wrong bit slide sideways, so each differs more from the one before.
    is_standard = first == standard_layout(len(first.starts), rows, columns)
    if not is_standard and changes:
        first = min(changes, key=lambda layout: changes[layout])
    if any(2 * count < changes[first] for count in changes.values()):
        raise CaseError(
            "its frames seem to start on new bytes, against the standard, and its length does not tell. "
            "Export it with a newer program, or as a label map"
        )
    return first


def decode_rle(frame: bytes, rows: int, columns: int) -> np.ndarray:
    """Decode a frame to 0 and 1. Writers compress packed bits or a byte for each pixel; the length tells."""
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
