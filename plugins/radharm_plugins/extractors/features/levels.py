"""Discretisation: from intensities to grey levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from radharm import CaseError
from radharm_plugins.extractors.features.region import Region
from radharm_plugins.extractors.kernels.intensity import discretise, rank
from radharm_plugins.extractors.parameters import MAX_BINS, Settings

MAX_LEVELS = 4096

_BEYOND = np.array([np.inf])


@dataclass(frozen=True)
class GreyLevels:
    """`image` is the region's padded box, flat, with 0 outside the ROI; `levels` are those that occur."""

    image: np.ndarray
    voxels: np.ndarray
    levels: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, low: np.number, high: np.number, region: Region, settings: Settings
    ) -> Self:
        """Bin the ROI's `values`, whose extremes `low` and `high` are given in the image's own type."""
        image = np.zeros(region.padded.size, np.uint16)
        edges = _edges(low, high, settings).astype(float, copy=False)
        counts = np.zeros(edges.size, np.int64)
        discretise(values, edges, region.voxels, image, counts)
        levels = counts.nonzero()[0]
        return cls(image, region.voxels, levels.astype(float), counts[levels] / values.size)

    @cached_property
    def ranks(self) -> np.ndarray:
        """`image` with the levels that occur numbered from 1, as the rows of texture matrices are."""
        count, top = self.levels.size, int(self.levels[-1])
        if count > MAX_LEVELS:
            raise CaseError(
                f"the ROI has {count:,} grey levels, over the limit of {MAX_LEVELS:,} for texture "
                "features: raise binWidth, or use binCount or normalize"
            )
        if count == top:
            return self.image
        ranks = np.zeros_like(self.image)
        rank(self.image, self.voxels, self.levels, ranks)
        return ranks


def _edges(low: np.number, high: np.number, settings: Settings) -> np.ndarray:
    """Bin edges, rounded as in pyradiomics: a float32 image gets edges worked out in float32."""
    if settings.binCount:
        try:
            edges = np.histogram_bin_edges(np.array([low, high]), settings.binCount)
        except ValueError:
            # The values differ by rounding alone, so the ROI is flat.
            return _edges(np.int64(0), np.int64(0), settings) + low
        edges[-1] = np.inf
        return edges
    width, magnitude = settings.binWidth, max(abs(float(low)), abs(float(high)))
    if float(high) - float(low) > MAX_BINS * width or magnitude > 1e15 * width:
        raise CaseError(
            f"the ROI's values from {low:g} to {high:g} need over {MAX_BINS:,} bins of width {width:g}: "
            "raise binWidth, or use binCount or normalize"
        )
    real: Any = np.float32 if isinstance(low, np.float32) and magnitude < 1e6 * width else float
    first, last = real(low), real(high)
    return np.concatenate((np.arange(first - first % width, last + 2 * width, width), _BEYOND))
