"""Which voxels count as neighbours."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from radharm import CaseError
from radharm_plugins.extractors.features.region import Region
from radharm_plugins.extractors.settings import Settings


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
