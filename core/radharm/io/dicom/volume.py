"""Placing a stack's slices on a regular grid. A missing slice is marked, never interpolated."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from radharm.data.scan import Grid
from radharm.errors import CaseError
from radharm.io.dicom.header import Header, Tags, number, numbers
from radharm.io.dicom.pixels.frames import frame_size
from radharm.io.dicom.stacks import Copies, Stack
from radharm.io.limits import check_voxels

UNEVEN = "the slice spacing is uneven"
UNSURE_ENDS = "slices may be lost at an end of the series"

# Slices that stray less than this from one line along the normal are not tilted; positions are rounded.
_TILT_PIXELS = 0.25
_SHORTEST_RUN = 3
_EVERYWHERE = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Volume:
    """Evenly spaced slices on a grid. A stack whose spacing changes gives one volume for each even run.

    Attributes:
        slices: The images at each position of the grid, or the reason why that slice cannot be read.
        span: The range of slice indices in which an ROI counts as this volume's. It reaches up to the
            neighbouring runs.
        shifts: With gantry tilt, the row and column of the grid at which each slice's first pixel lies.
    """

    grid: Grid
    slices: tuple[Copies | str, ...]
    stack: Stack
    label: str
    span: tuple[float, float] = _EVERYWHERE
    shifts: np.ndarray | None = None
    tilt_degrees: float = 0

    @property
    def tags(self) -> Tags:
        return self.stack.slices[0][0].tags

    @property
    def headers(self) -> list[Header]:
        """The files of the whole stack."""
        by_location = {}
        for copies in self.stack.slices:
            for one in copies:
                by_location[one.header.location] = one.header
        return list(by_location.values())

    @property
    def acquired(self) -> Grid:
        """The grid with the scanner's own matrix, and only the slices of this run."""
        in_other_runs = sum(isinstance(one, str) and one.startswith(UNEVEN) for one in self.slices)
        slices = len(self.slices) - in_other_runs
        rows, columns, _ = frame_size(self.tags)
        return replace(self.grid, shape=(slices, rows, columns))

    @property
    def is_whole_stack(self) -> bool:
        return self.span == _EVERYWHERE

    @property
    def gaps(self) -> int:
        return sum(isinstance(one, str) and not one.startswith(UNEVEN) for one in self.slices)

    def overlaps(self, roi_points: Callable[[], np.ndarray]) -> bool:
        """Whether an ROI reaches into this part of the stack. Its points are asked for only if needed."""
        if self.is_whole_stack:
            return True
        depths = self.grid.to_index(roi_points())[:, 0]
        return bool(depths.max() > self.span[0] and depths.min() < self.span[1])

    def is_continued_by(self, positions: np.ndarray) -> bool:
        """Whether one of these positions is where a slice before the first or after the last would lie."""
        present = np.array([copies[0].position for copies in self.stack.slices])
        if len(present) < 2 or not self.is_whole_stack:
            return False
        step = (present[-1] - present[0]) / (len(self.slices) - 1)
        distances = np.linalg.norm(positions[:, None] - [present[0] - step, present[-1] + step], axis=2)
        return bool(distances.min() <= _tolerance(self.grid.spacing[0]))

    @property
    def has_unsure_ends(self) -> bool:
        return isinstance(self.slices[0], str) and self.slices[0].startswith(UNSURE_ENDS)

    def with_unsure_ends(self, doubt: str) -> Self:
        """Copy the volume with its first and last slice unreadable, because more may belong beyond them."""
        slices = list(self.slices)
        slices[0] = slices[-1] = f"{UNSURE_ENDS}: {doubt}"
        return replace(self, slices=tuple(slices))


def lay_out(stack: Stack) -> list[Volume]:
    """Turn a stack into one volume, or into one for each evenly spaced run if its spacing changes."""
    positions = np.array([copies[0].position for copies in stack.slices])
    depths = positions @ stack.axes[0]
    label = ", ".join(stack.labels)
    grid_indices = _lattice(depths)
    if grid_indices is not None:
        return [_volume(stack, label, slice(None), grid_indices)]
    steps = np.diff(depths)
    uneven = f"{UNEVEN} ({steps.min():.4g} to {steps.max():.4g} mm), and slices are never interpolated"
    runs = _even_runs(depths)
    if not runs:
        raise CaseError(uneven)
    volumes = []
    for index, run in enumerate(runs):
        count = run.stop - run.start
        run_label = ", ".join([*stack.labels, f"slices={run.start + 1}-{run.stop}"])
        volume = _volume(stack, run_label, run, np.arange(count), uneven)
        step, first = volume.grid.spacing[0], np.array(volume.grid.origin) @ stack.axes[0]
        margin = 0.1 * step
        low, high = _EVERYWHERE
        if index > 0:
            low = min(depths[runs[index - 1].stop - 1] + margin, depths[run.start] - margin)
        if index < len(runs) - 1:
            high = max(depths[runs[index + 1].start] - margin, depths[run.stop - 1] + margin)
        volumes.append(replace(volume, span=((low - first) / step, (high - first) / step)))
    return volumes


def _tolerance(step: float) -> float:
    """How far a slice may lie from its grid position. Files may round each position to 0.1 mm."""
    return min(max(0.02 * step, 0.101), 0.2 * step)


def _fits(depths: np.ndarray, grid_indices: np.ndarray) -> bool:
    step = (depths[-1] - depths[0]) / grid_indices[-1]
    return bool(np.abs(depths - depths[0] - grid_indices * step).max() <= _tolerance(step))


def _lattice(depths: np.ndarray) -> np.ndarray | None:
    """Each slice's index on one evenly spaced lattice, which may have gaps; None if there is none."""
    if len(depths) == 1:
        return np.zeros(1, dtype=int)
    steps = np.diff(depths)
    strides = np.rint(steps / np.quantile(steps, 0.5, method="lower")).astype(int)
    grid_indices = np.concatenate([[0], np.cumsum(strides)])
    if strides.min() > 0 and grid_indices[-1] < 10 * len(depths) and _fits(depths, grid_indices):
        return grid_indices
    return None


def _even_runs(depths: np.ndarray) -> list[slice]:
    """Find the runs of at least three evenly spaced slices. Neighbouring runs share their end slice."""
    runs, start = [], 0
    while start + _SHORTEST_RUN <= len(depths):
        stop = start + 2
        while stop < len(depths):
            step = (depths[stop - 1] - depths[start]) / (stop - 1 - start)
            steady = abs(depths[stop] - depths[stop - 1] - step) <= _tolerance(step)
            if not (steady and _fits(depths[start : stop + 1], np.arange(stop + 1 - start))):
                break
            stop += 1
        if stop - start >= _SHORTEST_RUN:
            runs.append(slice(start, stop))
        start = stop - 1
    return runs


def _volume(stack: Stack, label: str, run: slice, grid_indices: np.ndarray, beyond: str = "") -> Volume:
    """Build the volume of one run of a stack.

    Where the stack goes on past the run, one unreadable slice is added, with `beyond` as its reason.
    """
    present: Sequence[Copies] = stack.slices[run]
    tags, axes = present[0][0].tags, stack.axes
    positions = np.array([copies[0].position for copies in present])
    offsets = (positions - positions[0]) @ np.linalg.inv(axes)
    declared = abs(number(tags, "SpacingBetweenSlices") or number(tags, "SliceThickness") or 1.0)
    step = float(offsets[-1, 0] / grid_indices[-1]) if grid_indices[-1] else declared
    row_mm, column_mm = numbers(tags, "PixelSpacing")
    before = int(present[0] is not stack.slices[0])
    after = int(present[-1] is not stack.slices[-1])
    start = positions[0] @ axes[0]
    slices: list[Copies | str] = [
        f"the slice at {start + grid_index * step:.1f} mm is missing"
        for grid_index in range(grid_indices[-1] + 1)
    ]
    for grid_index, copies in zip(grid_indices, present, strict=True):
        slices[grid_index] = copies
    slices = [beyond] * before + slices + [beyond] * after

    size = np.array([number(tags, "Rows"), number(tags, "Columns")])
    corner, shifts, tilt = np.zeros(2), None, 0.0
    in_plane = offsets[:, 1:] / (row_mm, column_mm)
    if np.abs(in_plane).max() > _TILT_PIXELS:
        along_line = np.outer(offsets[:, 0] / offsets[-1, 0], in_plane[-1])
        if np.abs(in_plane - along_line).max() > 2 * _TILT_PIXELS:
            raise CaseError("the slices are shifted against each other in a way that no gantry tilt explains")
        in_plane = in_plane.round(3)
        corner = np.floor(in_plane.min(axis=0))
        size = size + np.ceil(in_plane.max(axis=0)) - corner
        shifts = np.zeros((len(slices), 2))
        shifts[grid_indices + before] = in_plane - corner
        tilt = math.degrees(math.atan2(np.hypot(*offsets[:, 1:].T).max(), offsets[-1, 0]))
    check_voxels((len(slices), *size), "the volume")
    spacing = (step, row_mm, column_mm)
    x, y, z = (positions[0] + (np.array([-before, *corner]) * spacing) @ axes).tolist()
    grid = Grid((len(slices), int(size[0]), int(size[1])), spacing, (x, y, z), axes)
    return Volume(grid, tuple(slices), stack, label, shifts=shifts, tilt_degrees=tilt)
