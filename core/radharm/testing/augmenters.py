"""The rules for image augmenters and table augmenters."""

import numpy as np
import pandas as pd

from radharm.data.columns import AUGMENTATION, feature_columns
from radharm.plugin.augmenter import ImageAugmenter, TableAugmenter, Variant
from radharm.testing.declaration import expect, expect_same, fresh
from radharm.testing.examples import Example, another_scan


def _variants(augmenter: ImageAugmenter, example: Example) -> list[Variant]:
    return list(augmenter.augment(example.scan, example.roi, example.acquisition))


def _voxels(augmenter: ImageAugmenter, example: Example) -> np.ndarray:
    return np.array([variant.scan.read() for variant in _variants(augmenter, example)])


def labels_its_variants(augmenter: ImageAugmenter, example: Example) -> None:
    """Each variant has a label of its own, and changes only `acq_*` columns."""
    variants = _variants(augmenter, example)
    labels = [variant.label for variant in variants]
    expect(labels and all(labels) and len(set(labels)) == len(labels), f"the labels are {labels}.")
    for variant in variants:
        changed = sorted(variant.acquisition)
        expect(all(name.startswith("acq_") for name in changed), f"it changes {changed}.")


def keeps_the_grid(augmenter: ImageAugmenter, example: Example) -> None:
    """A variant has its source's grid and modality, since the source's ROI is used on it."""
    for variant in _variants(augmenter, example):
        scan = variant.scan
        actual = (scan.grid.shape, scan.read().shape, scan.grid.spacing, scan.modality)
        expected = (example.voxels.shape, example.voxels.shape, example.spacing, example.modality)
        expect(actual == expected, f"{actual} instead of {expected}.")


def leaves_the_scan_unchanged(augmenter: ImageAugmenter, example: Example) -> None:
    """What `scan.read` returns is shared, so nothing writes to it."""
    before = example.voxels.copy()
    _voxels(augmenter, example)
    expect(np.array_equal(example.voxels, before), "the voxels have changed.")


def same_voxels_for_the_same_seed(augmenter: ImageAugmenter, example: Example) -> None:
    """Variants depend on the scan and `seed`, never on chance or on the scans before."""
    expected = _voxels(fresh(augmenter), example)
    _voxels(augmenter, another_scan(example))
    expect(np.array_equal(_voxels(augmenter, example), expected), "a second run gives other voxels.")


def same_voxels_in_any_box(augmenter: ImageAugmenter, example: Example) -> None:
    """A voxel has one value, whichever box it is read in."""
    box = example.roi.box
    for variant, whole in zip(_variants(augmenter, example), _voxels(fresh(augmenter), example), strict=True):
        expect(
            np.allclose(variant.scan.read(box), whole[box]), f"{variant.label!r} differs in the ROI's box."
        )


def _new_rows(augmenter: TableAugmenter, table: pd.DataFrame) -> pd.DataFrame:
    return augmenter.augment(table, feature_columns(table.columns))


def marks_its_rows(augmenter: TableAugmenter, table: pd.DataFrame) -> None:
    """Only new rows are returned, each with a text in `augmentation`."""
    rows = _new_rows(augmenter, table)
    expect(len(rows), "there are no rows.")
    expect(AUGMENTATION in rows and (rows[AUGMENTATION].fillna("") != "").all(), "some rows have no mark.")


def names_each_source_row(augmenter: TableAugmenter, table: pd.DataFrame) -> None:
    """A new row has its source's index label, and differs from its source only in the features."""
    table = table.set_axis(np.arange(len(table))[::-1] + 1000)
    rows = _new_rows(augmenter, table)
    expect(rows.index.isin(table.index).all(), "some index labels are not the table's.")
    changed = [*feature_columns(table.columns), AUGMENTATION]
    sources = table.loc[rows.index]
    expect_same(rows.drop(columns=changed, errors="ignore"), sources.drop(columns=changed, errors="ignore"))


def leaves_the_table_unchanged(augmenter: TableAugmenter, table: pd.DataFrame) -> None:
    """`augment` does not write to the table that it is given."""
    before = table.copy()
    _new_rows(augmenter, table)
    expect_same(table, before)


def same_rows_for_the_same_seed(augmenter: TableAugmenter, table: pd.DataFrame) -> None:
    """A second call gives the same rows."""
    expect_same(_new_rows(augmenter, table.copy()), _new_rows(augmenter, table.copy()))


def same_copies_for_a_row_alone(augmenter: TableAugmenter, table: pd.DataFrame) -> None:
    """A row has the same copies alone, as in a node, and in a cohort. `self.generators` gives that."""
    table = table.reset_index(drop=True)
    together = _new_rows(fresh(augmenter), table.copy())
    expect_same(_new_rows(augmenter, table.iloc[-1:]), together[together.index == table.index[-1]])


def a_nan_stays_in_its_cell(augmenter: TableAugmenter, table: pd.DataFrame) -> None:
    """A missing value is missing in its row's copies, and empties no other cell."""
    table, features = table.reset_index(drop=True), feature_columns(table.columns)
    table.loc[0, features[0]] = np.nan
    rows = _new_rows(augmenter, table.copy())
    expect_same(rows[features].isna(), table.loc[rows.index, features].isna())


IMAGE_RULES = [
    labels_its_variants,
    keeps_the_grid,
    leaves_the_scan_unchanged,
    same_voxels_for_the_same_seed,
    same_voxels_in_any_box,
]
TABLE_RULES = [
    marks_its_rows,
    names_each_source_row,
    leaves_the_table_unchanged,
    same_rows_for_the_same_seed,
    same_copies_for_a_row_alone,
    a_nan_stays_in_its_cell,
]
