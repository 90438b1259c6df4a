"""An ROI in the form that the kernels take: its mask, its grey levels, and which voxels are neighbours."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from radharm import CaseError
from radharm_plugins.extractors.kernels.intensity import discretise, list_voxels, renumber
from radharm_plugins.extractors.kernels.lanes import LANES
from radharm_plugins.extractors.settings import MAX_BINS, Settings

MAX_BOX_VOXELS = 2**30
MAX_SIDE = 2**15

MAX_LEVELS = 4096

_INFINITE_EDGE = np.array([np.inf])


class Region:
    """A mask, cropped to its bounding box and padded so that no neighbour's index is out of range.

    Attributes:
        mask: The mask without padding.
        spacing: The voxel size in millimetres, as (z, y, x).
        margin: The number of empty voxels on each side of `padded`.
        padded: The mask with that margin, as ones and zeros.
        voxels: The ROI's indices into the flattened `padded`, ascending.
    """

    def __init__(self, mask: np.ndarray, spacing: tuple[float, float, float], margin: int = 1) -> None:
        depth, height, width = mask.shape
        shape = (depth + 2 * margin, height + 2 * margin, width + 2 * margin)
        size = math.prod(shape)
        if size > MAX_BOX_VOXELS or max(shape) > MAX_SIDE:
            raise CaseError(
                f"the ROI's bounding box of {mask.shape} voxels is over the limit of "
                f"{MAX_BOX_VOXELS:,} in all or {MAX_SIDE:,} a side"
            )
        self.mask, self.spacing, self.margin = mask, tuple(map(float, spacing)), margin
        flat = np.zeros(size + LANES, np.uint8)
        self.padded = flat[:size].reshape(shape)
        # The cast gives ones, also from a mask of Pillow, whose true bytes are 255.
        self.padded[margin:-margin, margin:-margin, margin:-margin] = mask
        self._strides = np.array(self.padded.strides, np.int64)
        voxels = np.empty(np.count_nonzero(flat) + 1, np.uint32)
        list_voxels(flat, voxels)
        self.voxels = voxels[:-1]

    def steps(self, offsets: np.ndarray) -> np.ndarray:
        """Convert offsets (z, y, x) to index differences in the flattened `padded`."""
        return offsets.dot(self._strides)


@dataclass(frozen=True)
class GreyLevels:
    """An ROI's intensities after discretisation.

    Attributes:
        image: The grey levels in the region's padded box, flattened, with 0 outside the ROI.
            It ends in `LANES` more zeros.
        voxels: The ROI's indices into `image`.
        levels: The grey levels that occur, ascending.
        probabilities: The fraction of voxels at each of those levels.
    """

    image: np.ndarray
    voxels: np.ndarray
    levels: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_values(
        cls, values: np.ndarray, low: np.number, high: np.number, region: Region, settings: Settings
    ) -> Self:
        """Discretise the ROI's `values`. Their extremes, `low` and `high`, must have the image's dtype."""
        image = np.zeros(region.padded.size + LANES, np.uint16)
        edges = _bin_edges(low, high, settings).astype(float, copy=False)
        counts = np.zeros(edges.size, np.int64)
        discretise(values, edges, region.voxels, image, counts)
        levels = counts.nonzero()[0]
        return cls(image, region.voxels, levels.astype(float), counts[levels] / values.size)

    def ranks_by_level(self) -> np.ndarray:
        """Number the levels that occur 1, 2, 3 and so on, like a texture matrix's rows."""
        count = self.levels.size
        if count > MAX_LEVELS:
            raise CaseError(
                f"the ROI has {count:,} grey levels, over the limit of {MAX_LEVELS:,} for texture "
                "features: raise binWidth, or use binCount or normalize"
            )
        ranks = np.zeros(int(self.levels[-1]) + 1, np.uint16)
        ranks[self.levels.astype(int)] = np.arange(1, count + 1)
        return ranks

    def overwrite_with_ranks(self, ranks_by_level: np.ndarray) -> None:
        """Replace the levels in `image` by their ranks. A second image of that size would cost more time."""
        if self.levels.size != self.levels[-1]:
            renumber(self.image, self.voxels, ranks_by_level)


def _bin_edges(low: np.number, high: np.number, settings: Settings) -> np.ndarray:
    """Compute the bin edges with pyradiomics' rounding: in float32 for a float32 image."""
    if settings.binCount:
        try:
            edges = np.histogram_bin_edges(np.array([low, high]), settings.binCount)
        except ValueError:
            # The values differ only by rounding error, so treat the ROI as constant.
            return _bin_edges(np.int64(0), np.int64(0), settings) + low
        edges[-1] = np.inf
        return edges
    width, magnitude = settings.binWidth, max(abs(float(low)), abs(float(high)))
    if float(high) - float(low) > MAX_BINS * width or magnitude > 1e15 * width:
        raise CaseError(
            f"the ROI's values from {low:g} to {high:g} need over {MAX_BINS:,} bins of width {width:g}: "
            "raise binWidth, or use binCount or normalize"
        )
    float_type: Any = np.float32 if isinstance(low, np.float32) and magnitude < 1e6 * width else float
    first, last = float_type(low), float_type(high)
    return np.concatenate((np.arange(first - first % width, last + 2 * width, width), _INFINITE_EDGE))


@dataclass(frozen=True)
class Neighbours:
    """The `offsets` (z, y, x) from a voxel to its neighbours. Of two opposite offsets, one is listed."""

    offsets: np.ndarray

    @cached_property
    def zone_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The lookup tables `distinct` and `lowest` that `counting.zones` takes.

        Both are indexed by a subset of the offsets, written as a bit set.
        """
        count = len(self.offsets)
        subsets = np.arange(2**count)
        touching = (np.abs(self.offsets[:, None] - self.offsets).max(axis=2) <= 1) @ (1 << np.arange(count))
        touched_by, lowest = np.zeros_like(subsets), np.full(subsets.size, count, np.uint8)
        for bit in reversed(range(count)):
            members = subsets >> bit & 1 == 1
            touched_by[members] |= touching[bit]
            lowest[members] = bit
        distinct, remaining = np.zeros_like(subsets), subsets
        while remaining.any():
            # Keep each subset's lowest bit, then remove all offsets that are connected to it.
            group = remaining & -remaining
            distinct |= group
            for _ in range(count):
                group = touched_by[group] & remaining
            remaining = remaining & ~group
        return distinct.astype(np.uint16), lowest


def neighbours(region: Region, settings: Settings, distances: Sequence[int]) -> Neighbours:
    """Find the neighbours at the given `distances`, which must be ascending.

    An offset's distance is its largest component. Offsets that do not fit in the ROI's box are left out.
    """
    reach = [min(size - 1, distances[-1]) for size in region.mask.shape]
    if settings.force2D:
        reach[settings.force2Ddimension] = 0
    if max(reach) < distances[0]:
        plane = " within a plane" if settings.force2D else ""
        raise CaseError(f"the ROI is too small for texture: no voxels lie {distances[0]} apart{plane}")
    return _neighbours_within(tuple(reach), tuple(distances))


@lru_cache(maxsize=64)
def _neighbours_within(reach: tuple[int, ...], distances: tuple[int, ...]) -> Neighbours:
    ranges = [range(limit, -limit - 1, -1) for limit in reach]
    offsets = []
    for offset in itertools.product(*ranges):
        points_forwards = offset > (0, 0, 0)
        if points_forwards and max(map(abs, offset)) in distances:
            offsets.append(offset)
    return Neighbours(np.array(offsets))
