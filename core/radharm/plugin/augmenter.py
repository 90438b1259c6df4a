"""The augmenter contracts: extra images or extra rows, from an explicit seed."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from radharm.data.scan import Acquisition, Roi, Scan
from radharm.plugin.base import Plugin

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Variant:
    """A simulated scan that an image augmenter has made from a real one.

    Args:
        label: What the row's `augmentation` column will say.
        scan: The simulated scan, on the real scan's grid.
        acquisition: The `acq_*` values that differ from the real scan's.

    Example:
        >>> from radharm import Variant
        >>> from radharm.testing import example_scan
        >>> Variant("half dose", example_scan().scan, {"acq_exposure_mas": 100}).label
        'half dose'
    """

    label: str
    scan: Scan
    acquisition: Acquisition


class ImageAugmenter(Plugin):
    """The base class of plugins that simulate extra scans before extraction. Write `augment`.

    Args:
        seed: The seed of all random numbers.

    Example:
        >>> from dataclasses import replace
        >>> from radharm import ImageAugmenter, Variant
        >>> from radharm.testing import check_plugin
        >>> class Brighter(ImageAugmenter):
        ...     name = "brighter"
        ...     def augment(self, scan, roi, acquisition):
        ...         yield Variant("plus 10", replace(scan, source=lambda box: scan.read(box) + 10), {})
        >>> check_plugin(Brighter())
    """

    kind = "augmenter"

    seed: int = 0

    def augment(self, scan: Scan, roi: Roi, acquisition: Acquisition) -> Iterator[Variant]:
        """Simulate variants of a scan. Each becomes a row of the feature table.

        A variant's scan is read box by box, and a voxel must have the same value in every box.

        Args:
            scan: The real scan.
            roi: The region that will be measured.
            acquisition: The real scan's `acq_*` values.

        Yields:
            The variants that are possible.

        Raises:
            CaseError: Some variants are not possible. Raise it after yielding the others.

        Example:
            >>> from radharm.testing import example_scan
            >>> from radharm_plugins.augmenters.poisson import Poisson
            >>> example = example_scan()
            >>> variants = Poisson(fractions=0.5).augment(example.scan, example.roi, example.acquisition)
            >>> [variant.label for variant in variants]
            ['poisson 50%']
        """
        raise NotImplementedError


class TableAugmenter(Plugin):
    """The base class of plugins that simulate extra rows from a feature table. Write `augment`.

    Args:
        seed: The seed of all random numbers.

    Example:
        >>> from radharm import TableAugmenter
        >>> from radharm.testing import check_plugin
        >>> class Larger(TableAugmenter):
        ...     name = "larger"
        ...     def augment(self, table, features):
        ...         return table.assign(augmentation="plus 1%", **(table[features] * 1.01))
        >>> check_plugin(Larger())
    """

    kind = "augmenter"

    seed: int = 0

    def augment(self, table: pd.DataFrame, features: Sequence[str]) -> pd.DataFrame:
        """Simulate new rows from a table's rows.

        Args:
            table: The feature table, which must stay as it is.
            features: The columns to vary.

        Returns:
            Only the new rows. Each has its source row's index label, and a text in `augmentation`.

        Example:
            >>> from radharm.testing import example_table
            >>> from radharm_plugins.augmenters.dafit import Dafit
            >>> dafit = Dafit(subject="patient_id", condition="acq_exposure_mas", copies=2)
            >>> dafit.augment(example_table(), ["original_glcm_Contrast"]).index[:4].tolist()
            [0, 0, 1, 1]
        """
        raise NotImplementedError

    def generators(self, values: np.ndarray) -> list[np.random.Generator]:
        """Make a random generator for each row, seeded by `seed` and by the row's values.

        A row then gets the same copies in a node and in a cohort, and no two rows share their noise.

        Args:
            values: The features, one row for each row of the table.

        Returns:
            The generators, in the rows' order.

        Example:
            >>> import numpy as np
            >>> from radharm import TableAugmenter
            >>> values = np.array([[1.0, 2.0], [3.0, 4.0]])
            >>> among_others = TableAugmenter().generators(values)[1]
            >>> (alone,) = TableAugmenter().generators(values[1:])
            >>> alone.random() == among_others.random()
            True
        """
        # Adding zero turns -0.0 into 0.0. Sorting makes the order of the columns irrelevant.
        sorted_values = np.sort(np.nan_to_num(values) + 0.0, axis=1)
        earlier_equal_rows: Counter[int] = Counter()
        generators = []
        # In single precision, a value stays the same when a spreadsheet rounds its last digits.
        for row in np.ascontiguousarray(sorted_values, np.float32):
            checksum = zlib.crc32(row.data)
            seeds = [self.seed % 2**32, checksum, earlier_equal_rows[checksum]]
            generators.append(np.random.default_rng(seeds))
            earlier_equal_rows[checksum] += 1
        return generators
