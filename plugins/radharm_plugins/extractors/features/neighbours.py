"""Which voxels count as neighbours."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from radharm import CaseError
from radharm_plugins.extractors.features.region import Region
from radharm_plugins.extractors.parameters import Settings


@dataclass(frozen=True)
class Neighbours:
    """One of each opposite pair of `offsets` (z, y, x)."""

    offsets: np.ndarray

    @cached_property
    def zone_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """`distinct` and `lowest` of `counting.zones`, over all subsets of the offsets."""
        count = len(self.offsets)
        subsets = np.arange(2**count)
        touching = (np.abs(self.offsets[:, None] - self.offsets).max(axis=2) <= 1) @ (1 << np.arange(count))
        around, lowest = np.zeros_like(subsets), np.full(subsets.size, count, np.uint8)
        for bit in reversed(range(count)):
            members = subsets >> bit & 1 == 1
            around[members] |= touching[bit]
            lowest[members] = bit
        distinct, left = np.zeros_like(subsets), subsets
        while left.any():
            group = left & -left
            distinct |= group
            for _ in range(count):
                group = around[group] & left
            left = left & ~group
        return distinct.astype(np.uint16), lowest


def neighbours(region: Region, settings: Settings, distances: Sequence[int]) -> Neighbours:
    """The offsets whose largest component is among the ascending `distances`, and that fit the ROI's box."""
    reach = [min(size - 1, distances[-1]) for size in region.mask.shape]
    if settings.force2D:
        reach[settings.force2Ddimension] = 0
    if max(reach) < distances[0]:
        plane = " within a plane" if settings.force2D else ""
        raise CaseError(f"the ROI is too small for texture: no voxels lie {distances[0]} apart{plane}")
    return _within(tuple(reach), tuple(distances))


@lru_cache(maxsize=64)
def _within(reach: tuple[int, ...], distances: tuple[int, ...]) -> Neighbours:
    box = itertools.product(*(range(far, -far - 1, -1) for far in reach))
    return Neighbours(
        np.array([step for step in box if step > (0, 0, 0) and max(map(abs, step)) in distances])
    )
