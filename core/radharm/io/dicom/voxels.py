"""The voxels of a DICOM volume, decoded slice by slice as they are asked for."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np

from radharm.data.scan import Box
from radharm.errors import CaseError
from radharm.io.dicom.header import Slice, Tags, is_pet, number
from radharm.io.dicom.pet.suv import suv_slope
from radharm.io.dicom.pet.timing import series_timing
from radharm.io.dicom.pixels.frames import bits_stored, frame_size, is_signed, read_frames
from radharm.io.dicom.pixels.rescale import Line, rescale
from radharm.io.dicom.volume import Volume

_INTEGER_TYPES = (np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32)


class Voxels:
    """A `Scan`'s source. It keeps the stored values of each slice that it has decoded."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._stored: dict[int, np.ndarray] = {}
        self._first = {index: one[0] for index, one in enumerate(volume.slices) if not isinstance(one, str)}
        present = [copies[0] for copies in volume.stack.slices]
        self._timing = series_timing([one.tags for one in present]) if is_pet(volume.tags) else {}
        self._lines: dict[int, Line] = {}
        if volume.shifts is None and not is_pet(volume.tags):
            self._dtype = _value_type(present)
        else:
            self._dtype = np.dtype(np.float64)

    def check(self, span: slice) -> None:
        """Raise `CaseError` if a slice in this range is missing, damaged, or PET that gives no SUV."""
        for index in range(len(self._volume.slices))[span]:
            copies = self._volume.slices[index]
            if isinstance(copies, str):
                raise CaseError(copies)
            header = copies[0].header
            if header.damage:
                raise CaseError(f"{header.location}: {header.damage}")
            if index not in self._lines:
                self._lines[index] = _line(copies[0].tags, self._timing)

    def __call__(self, box: Box) -> np.ndarray:
        self._decode(box[0])
        values = np.empty([max(part.stop - part.start, 0) for part in box], self._dtype)
        for plane, index in zip(values, range(box[0].start, box[0].stop), strict=True):
            slope, intercept = self._lines[index]
            if self._volume.shifts is not None:
                stored = _shifted(self._stored[index], box, self._volume.shifts[index], "edge")
            else:
                stored = self._stored[index][box[1:]]
            if self._dtype.kind == "f":
                plane[:] = stored * np.float64(slope) + intercept
            else:  # The type holds every result, so a step that wraps around does no harm.
                plane[:] = stored
                if slope != 1:
                    plane *= np.array(int(slope)).astype(self._dtype)
                plane += np.array(int(intercept)).astype(self._dtype)
        return values

    def padding(self, box: Box) -> np.ndarray | None:
        """Where a box holds no measurement: pixel padding, or beside a tilted slice. None if nowhere."""
        self.check(box[0])
        span, shifts = range(box[0].start, box[0].stop), self._volume.shifts
        ranges = [_padding_range(self._first[index].tags) for index in span]
        if shifts is None and not any(ranges):
            return None
        self._decode(box[0])
        planes = []
        for index, padding in zip(span, ranges, strict=True):
            stored = self._stored[index]
            if shifts is None:
                stored = stored[box[1:]]
            low, high = padding or (1, 0)
            padded = (stored >= low) & (stored <= high)
            if shifts is not None:  # A shifted pixel is padding if any padding is mixed into it.
                padded = _shifted(~padded, box, shifts[index], "constant") < 1 - 1e-9
            planes.append(padded)
        return np.array(planes)

    def _decode(self, span: slice) -> None:
        """Decode a range of slices, opening each file once. All copies of a slice must be equal."""
        self.check(span)
        by_file: dict[object, list[tuple[int, Slice]]] = defaultdict(list)
        for index in range(span.start, span.stop):
            copies = self._volume.slices[index]
            if index in self._stored or isinstance(copies, str):
                continue
            for one in copies:
                if not one.header.damage:
                    by_file[one.header.location].append((index, one))
        decoded: dict[int, np.ndarray] = {}
        # One large array costs the system far less than one for each slice.
        shape = (sum(map(len, by_file.values())), *frame_size(self._volume.tags)[:2])
        free_planes = cache(lambda dtype: iter(np.empty(shape, dtype)))
        for wanted in by_file.values():
            frames = read_frames(wanted[0][1].header, [one.frame for _, one in wanted])
            for (index, one), pixels in zip(wanted, frames, strict=True):
                if index not in decoded:
                    decoded[index] = next(free_planes(pixels.dtype))
                    decoded[index][:] = pixels
                elif not np.array_equal(decoded[index], pixels):
                    raise self._conflict(index)
                if one is not self._first[index] and _line(one.tags, self._timing) != self._lines[index]:
                    raise self._conflict(index)
        self._stored |= decoded

    def _conflict(self, index: int) -> CaseError:
        copies = self._volume.slices[index]
        files = " and ".join(str(copy.header.location) for copy in copies[:3] if isinstance(copy, Slice))
        return CaseError(f"{files} hold different images at one position, and no tag tells them apart")


def _line(tags: Tags, timing: Tags) -> Line:
    """The slope and intercept from a slice's stored values to the scan's, which for PET are SUV."""
    if is_pet(tags):
        return suv_slope({**tags, **timing}), 0.0
    return rescale(tags)


def _value_type(slices: Iterable[Slice]) -> np.dtype:
    """As in ITK: the smallest integer type that holds any rescaled value, or else a float."""
    ends = []
    distinct = {id(one.tags): one for one in slices if not one.header.damage}
    for one in distinct.values():
        slope, intercept = rescale(one.tags)
        if not (slope.is_integer() and intercept.is_integer()) or one.header.pixel_keyword != "PixelData":
            return np.dtype(np.float64)
        if (slope, intercept) == (1, 0):
            _, _, bits = frame_size(one.tags)
        else:
            bits = bits_stored(one.tags)
        bits = min(bits, 64)
        lowest = -(2 ** (bits - 1)) if is_signed(one.tags) else 0
        ends += [lowest * slope + intercept, (lowest + 2**bits - 1) * slope + intercept]
    for kind in _INTEGER_TYPES:
        if np.iinfo(kind).min <= min(ends, default=0) and max(ends, default=0) <= np.iinfo(kind).max:
            return np.dtype(kind)
    return np.dtype(np.float64)


def _padding_range(tags: Tags) -> tuple[int, int] | None:
    first = number(tags, "PixelPaddingValue")
    if first is None:
        return None
    limit = number(tags, "PixelPaddingRangeLimit")
    if limit is None:
        limit = first
    # Writers mix up US and SS here: read the 16 bits as signed only if the pixels are.
    ends = np.array([first, limit]).astype(np.int64)
    low, high = sorted(ends.astype(np.int16 if is_signed(tags) else np.uint16).tolist())
    return low, high


def _shifted(plane: np.ndarray, box: Box, shift: np.ndarray, outside: str) -> np.ndarray:
    """A box of a plane whose first pixel lies at `shift`, by linear interpolation.

    Beyond the plane, the value is that of its `edge`, or a `constant` 0.
    """
    for axis, (part, offset) in enumerate(zip(box[1:], shift, strict=True)):
        whole = math.ceil(offset)
        weight = whole - offset
        index = np.arange(part.start, part.stop + 1) - whole
        taken = plane.take(index, axis, mode="clip").astype(np.float64).swapaxes(0, axis)
        if outside == "constant":
            taken[(index < 0) | (index >= plane.shape[axis])] = 0
        plane = (taken[:-1] + weight * (taken[1:] - taken[:-1])).swapaxes(0, axis)
    return plane
