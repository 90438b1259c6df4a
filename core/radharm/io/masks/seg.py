"""DICOM segmentations: binary, fractional and label map. Each frame is placed by its position."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from radharm.data.scan import Grid
from radharm.errors import CaseError
from radharm.io.dicom.header import Frame, Header, number, numbers, text
from radharm.io.dicom.mask_header import Image, images_of, source_of
from radharm.io.dicom.pixels.frames import is_lossy, read_frames
from radharm.io.dicom.slabs import SAME_POSITION_MM
from radharm.io.dicom.stacks import plane_axes
from radharm.io.masks.labels import label_boxes, label_region
from radharm.io.masks.region import (
    RESAMPLED,
    SAME_PLACE,
    NoVolumeError,
    Region,
    lie_on_slices,
    moved,
    nearest_planes,
)

_FRAMES_AT_ONCE = 256


class Segmentation:
    def __init__(self, header: Header, threshold: float) -> None:
        self.rois: Sequence[tuple[int, str]] = header.rois
        self._header = header
        self._threshold = threshold
        self._kind = text(header.tags, "SegmentationType")

    def shape(self, number: int) -> "Planes":
        notes = []
        if is_lossy(self._header):
            notes.append("mask stored with lossy compression")
        if self._kind == "LABELMAP":
            parts = []
            for frame, pixels, boxes in self._label_map:
                if number in boxes:
                    parts.append((frame, label_region(pixels, number, boxes[number])))
        else:
            parts = [(frame, region) for frame, region in self._segment_frames(number) if region.mask.size]
        if self._kind == "FRACTIONAL":
            notes.append(f"fractional mask cut at {self._threshold:g}")
        if not parts:
            raise NoVolumeError("the segment is empty")
        placed = [frame for frame in self._header.frames if frame.position]
        return Planes(parts, placed, tuple(notes))

    def _decoded(self, indices: Sequence[int]) -> Iterator[tuple[Frame, np.ndarray]]:
        for start in range(0, len(indices), _FRAMES_AT_ONCE):
            some = indices[start : start + _FRAMES_AT_ONCE]
            for index, pixels in zip(some, read_frames(self._header, some), strict=True):
                yield self._header.frames[index], pixels[None]

    def _segment_frames(self, segment: int) -> Iterator[tuple[Frame, Region]]:
        frames, threshold = self._header.frames, 1.0
        if self._kind == "FRACTIONAL":
            threshold = self._threshold * (number(self._header.tags, "MaximumFractionalValue") or 255)
        indices = []
        for index, frame in enumerate(frames):
            if frame.tags.get("ReferencedSegmentNumber") == segment:
                indices.append(index)
        for frame, pixels in self._decoded(indices):
            region = Region.cropped(pixels >= int(np.ceil(threshold)), (0, 0, 0))
            yield frame, replace(region, mask=region.mask.copy())

    @cached_property
    def _label_map(self) -> list[tuple[Frame, np.ndarray, dict[int, tuple[slice, ...]]]]:
        """Each frame with its pixels and the bounding box of each label in it."""
        background = int(number(self._header.tags, "PixelPaddingValue") or 0)
        return [
            (frame, pixels, label_boxes(pixels, background))
            for frame, pixels in self._decoded(range(len(self._header.frames)))
        ]


def _frame_grid(frame: Frame, slice_mm: float) -> Grid:
    row_mm, column_mm = numbers(frame.tags, "PixelSpacing")
    x, y, z = frame.position
    return Grid((1, 1, 1), (slice_mm, row_mm, column_mm), (x, y, z), plane_axes(frame.tags))


@dataclass(frozen=True, eq=False)
class Planes:
    """One segment of a SEG.

    Attributes:
        parts: The segment's frames that are not empty, each with its pixels.
        frames: All frames of the file. Their positions show how thick a frame is.
    """

    parts: Sequence[tuple[Frame, Region]]
    frames: Sequence[Frame]
    notes: tuple[str, ...]

    @cached_property
    def sources(self) -> list[list[Image]]:
        return [images_of(frame) for frame, _ in self.parts]

    def anchors(self) -> np.ndarray:
        return np.array([frame.position or (np.nan,) * 3 for frame, _ in self.parts])

    def only(self, parts: Collection[int]) -> "Planes":
        return replace(self, parts=[self.parts[part] for part in sorted(parts)])

    def points(self) -> np.ndarray:
        if not all(frame.position for frame, _ in self.parts):
            raise CaseError(
                "the segment's frames have no position of their own, and an image that they were derived "
                "from is missing or has another size: give the DICOM series that it was drawn on"
            )
        return np.vstack([_frame_grid(frame, 1).to_patient(part.corners()) for frame, part in self.parts])

    def content(self) -> bytes:
        content = []
        for frame, part in self.parts:
            plane = [frame.tags.get(keyword) for keyword in ("ImageOrientationPatient", "PixelSpacing")]
            place = (frame.position, source_of(frame), plane, part.corner.tolist(), part.mask.shape)
            content += [repr(place).encode(), part.mask.tobytes()]
        return b"".join(content)

    def region(self, grid: Grid) -> Region:
        depths = grid.to_index(self.points())[:, 0].reshape(len(self.parts), -1)
        if np.ptp(depths, axis=1).max() <= SAME_PLACE:
            return self._on_parallel(grid, depths.mean(axis=1))
        first = self.parts[0][0]
        segment_grid = _frame_grid(first, self._thickness_mm(plane_axes(first.tags)[0]))
        depths = segment_grid.to_index(self.points())[:, 0].reshape(len(self.parts), -1)
        if np.ptp(depths, axis=1).max() > SAME_PLACE:
            raise CaseError("the segment's frames are not parallel to each other")
        return moved(self._on_parallel(segment_grid, depths.mean(axis=1)), segment_grid, grid)

    def _closest_frames_mm(self, normal: np.ndarray) -> float:
        steps = np.diff(np.sort(np.array([frame.position for frame in self.frames]) @ normal))
        return float(steps[steps > SAME_POSITION_MM].min(initial=np.inf))

    def _thickness_mm(self, normal: np.ndarray) -> float:
        """The spacing of the segmentation's own slices, of which the empty ones may be left out."""
        tags, closest = self.parts[0][0].tags, self._closest_frames_mm(normal)
        declared = abs(number(tags, "SpacingBetweenSlices") or 0)
        if closest == np.inf:
            return declared or abs(number(tags, "SliceThickness") or 1.0)
        if declared:
            steps = closest / declared
            if round(steps) >= 1 and abs(steps - round(steps)) < 0.02:
                return declared
        return closest

    def _on_parallel(self, grid: Grid, depths: np.ndarray) -> Region:
        """Place the frames on a grid whose slices are parallel to them. `depths` are in its slices."""
        order = np.argsort(depths)
        depths = depths[order]
        if (np.diff(depths) * grid.spacing[0] < SAME_POSITION_MM).any():
            raise CaseError("the segment has several frames at one position, as for several time points")
        plane_spacing = self._thickness_mm(grid.axes[0]) / grid.spacing[0]
        on_slices = lie_on_slices(depths)
        declared = abs(number(self.parts[0][0].tags, "SpacingBetweenSlices") or 0) / grid.spacing[0]
        is_declared_thicker = plane_spacing > 1.5 and abs(plane_spacing - declared) < SAME_PLACE
        if on_slices and not (is_declared_thicker and len(self.frames) > 1):
            plane_spacing = 1
        planes = {}
        for index, nearest in nearest_planes(depths, plane_spacing).items():
            frame, part = self.parts[order[nearest]]
            frame_grid = _frame_grid(frame, grid.spacing[0])
            x, y, z = (frame.position + (index - depths[nearest]) * grid.spacing[0] * grid.axes[0]).tolist()
            planes[index] = moved(part, replace(frame_grid, origin=(x, y, z)), grid)
        exact = on_slices and plane_spacing == 1 and all(plane.on_slices for plane in planes.values())
        notes = self.notes if exact else (*self.notes, RESAMPLED)
        return replace(Region.from_planes(planes), notes=notes, on_slices=on_slices and plane_spacing == 1)
