"""The augmenter contracts: extra images or extra rows, from an explicit seed."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from radharm.plugin.base import Plugin
from radharm.scan import Acquisition, Roi, Scan

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Variant:
    """A simulated scan on its source's grid, with the `acq_*` values that differ from the source's."""

    label: str
    scan: Scan
    acquisition: Acquisition


class ImageAugmenter(Plugin):
    """Makes extra scans before extraction. Each gives a row whose `augmentation` is the variant's label."""

    kind = "augmenter"

    seed: int = 0

    def augment(self, scan: Scan, roi: Roi, acquisition: Acquisition) -> Iterator[Variant]:
        """Yield the variants that are possible, then raise `CaseError` with the reason for any that are not.

        A variant's scan is read box by box, and a voxel must have the same value in every box.
        """
        raise NotImplementedError


class TableAugmenter(Plugin):
    """Makes extra rows from a feature table."""

    kind = "augmenter"

    seed: int = 0

    def augment(self, table: pd.DataFrame, features: Sequence[str]) -> pd.DataFrame:
        """Return only the new rows, each under its source row's index label and with `augmentation` set."""
        raise NotImplementedError

    def generators(self, values: np.ndarray) -> list[np.random.Generator]:
        """A generator for each row of features, seeded by `seed` and the row's values.

        A row then has the same copies in a node and in a cohort, and no rows share their noise.
        """
        seen: Counter[int] = Counter()
        generators = []
        # Sorted, so that the order of columns plays no part; single precision survives a spreadsheet.
        for row in np.ascontiguousarray(np.sort(np.nan_to_num(values) + 0.0, axis=1), np.float32):
            key = zlib.crc32(row.data)
            generators.append(np.random.default_rng([self.seed % 2**32, key, seen[key]]))
            seen[key] += 1
        return generators
