"""The rules for extractors."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from radharm.data.scan import Roi
from radharm.errors import CaseError
from radharm.plugin.extractor import Extractor
from radharm.recipe.case import measure
from radharm.testing.declaration import expect, expect_same, fresh
from radharm.testing.examples import Example, another_scan


def _features(extractor: Extractor, example: Example) -> pd.DataFrame:
    return pd.DataFrame([measure(extractor, example.scan, example.roi)])


def gives_named_numbers(extractor: Extractor, example: Example) -> None:
    """An ordinary ROI gives a finite number under each name, and every scan gives the same names."""
    first, second = _features(extractor, example), _features(extractor, another_scan(example))
    expect(
        np.isfinite(first).all(axis=None),
        f"{first.columns[~np.isfinite(first).all()].tolist()} have no value.",
    )
    expect(first.columns.equals(second.columns), "two scans give different names.")


def leaves_scan_and_mask_unchanged(extractor: Extractor, example: Example) -> None:
    """The scan's voxels and the ROI's mask are shared with other ROIs, so nothing writes to them."""
    voxels, mask = example.voxels.copy(), example.roi.mask.copy()
    _features(extractor, example)
    expect(np.array_equal(example.voxels, voxels), "the voxels have changed.")
    expect(np.array_equal(example.roi.mask, mask), "the mask has changed.")


def same_result_after_other_scans(extractor: Extractor, example: Example) -> None:
    """A result depends on its scan and ROI, never on chance or on what was extracted before."""
    expected = _features(fresh(extractor), example)
    _features(extractor, another_scan(example))
    expect_same(_features(extractor, example), expected)


def copes_with_tiny_and_flat_rois(extractor: Extractor, example: Example) -> None:
    """One voxel, one slice or one grey level gives numbers or a `CaseError`, and no other error."""
    for awkward in (
        replace(example, roi=Roi.from_mask("voxel", np.ones((1, 1, 1), dtype=bool))),
        replace(example, roi=Roi.from_mask("slice", np.ones((1, 4, 4), dtype=bool))),
        replace(example, voxels=np.zeros_like(example.voxels)),
    ):
        with suppress(CaseError):
            _features(extractor, awkward)


def states_its_settings(extractor: Extractor, example: Example) -> None:
    """`settings` is plain JSON data, and equal for equal options: a model compares it row by row."""
    first = json.dumps(extractor.settings(example.modality), sort_keys=True)
    second = json.dumps(fresh(extractor).settings(example.modality), sort_keys=True)
    expect(first == second, f"{first} and then {second}.")


def is_local_only_if_it_is(extractor: Extractor, example: Example) -> None:
    """Where `is_local` is true, slices outside the ROI have no effect: a node does not wait for them."""
    if extractor.is_local(example.modality):
        voxels = example.voxels + 500
        voxels[example.roi.box[0]] = example.voxels[example.roi.box[0]]
        expect_same(
            _features(extractor, replace(example, voxels=voxels)), _features(fresh(extractor), example)
        )


RULES = [
    gives_named_numbers,
    leaves_scan_and_mask_unchanged,
    same_result_after_other_scans,
    copes_with_tiny_and_flat_rois,
    states_its_settings,
    is_local_only_if_it_is,
]
