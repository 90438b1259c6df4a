"""`thickness_match`: its effect on the phantom, and its grid, profile and refusals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from radharm import CaseError, Roi, Scan, Scans
from radharm.toolkit import Grid
from radharm_plugins.image_correctors.thickness_match import ThicknessMatch
from tests.correctors.kernel_pairs import thickness_score
from tests.support import data_folder

THICKNESS = "acq_slice_thickness_mm"


def thin_scan(spacing_mm=1.0, slices=40, seed=0):
    voxels = ndimage.gaussian_filter(np.random.default_rng(seed).normal(40, 90, (slices, 32, 32)), 0.6)
    return Scan.from_array(voxels, (spacing_mm, 0.8, 0.8), "CT")


def thick_scan(thin, thick_mm, first_mm):
    """Slices with a Gaussian profile, which is not the default one."""
    positions = np.arange(thin.grid.shape[0]) * thin.grid.spacing[0]
    centres = np.arange(first_mm, positions[-1] + 5, thick_mm)
    weights = np.exp(-0.5 * ((positions - centres[:, None]) / (0.3 * thick_mm)) ** 2)
    voxels = np.tensordot(weights / weights.sum(axis=1, keepdims=True), thin.read(), 1)
    return Scan(Grid(voxels.shape, (thick_mm, 0.8, 0.8), (0, 0, first_mm)), voxels.__getitem__, "CT")


def fit(*scans, reference=5):
    return ThicknessMatch(reference=reference).fit(
        Scans.from_scans(scans, {"patient_id": ["a"] * len(scans)})
    )


def test_the_phantom_gains_four_times_as_much_as_with_combat():
    score = thickness_score(data_folder())
    for gains in (score.paired, score.unpaired):
        assert gains.median() >= 4 * score.combat.median()
        assert sum(gains < 1) <= 3


@pytest.mark.parametrize(("spacing_mm", "first_mm"), [(1, 2), (1, -3), (1, 0.4), (0.7, 1.0), (1.25, 1.875)])
def test_the_profile_is_learned_wherever_the_thick_slices_lie(spacing_mm, first_mm):
    thin, other = thin_scan(spacing_mm, 60), thin_scan(spacing_mm, 60, seed=1)
    step = fit(thin, thick_scan(thin, 5, first_mm))
    assert list(step.pair_counts_.values()) == [1]
    matched = step.transform(other).scan.read()[1:-1]
    wanted = thick_scan(other, 5, 2.5 - spacing_mm / 2).read()[1 : len(matched) + 1]
    assert np.std(matched - wanted) < 0.04 * np.std(wanted)


@pytest.mark.parametrize(("thin_mm", "thick_mm"), [(1.5, 2), (2.5, 3), (1, 1.25), (3, 5)])
def test_slightly_thicker_slices_all_get_the_same_noise(thin_mm, thick_mm):
    thin = Scan.from_array(np.random.default_rng(0).normal(40, 20, (30, 128, 128)), (thin_mm, 1, 1), "CT")
    matched = fit(thin, reference=thick_mm).transform(thin).scan.read()[3:-3]
    sds = matched.std(axis=(1, 2))
    assert sds.max() < 1.1 * sds.min()  # With the cos² bell, it is up to 1.4.
    assert matched.mean() == pytest.approx(40, abs=0.2)


def test_another_acquisition_is_no_pair():
    assert fit(thin_scan(), thick_scan(thin_scan(seed=1), 5, 2)).pair_counts_ == {"1 mm": 0}


@pytest.mark.parametrize(("thickness_mm", "spacing_mm"), [(1, 1), (2, 1), (0.625, 0.625), (3, 3), (4, 2)])
def test_the_grid_starts_at_the_origin_and_the_voxels_lie_on_it(thickness_mm, spacing_mm):
    ramp = np.arange(40)[:, None, None] * spacing_mm * np.ones((4, 4)) + 0.1
    scan = Scan.from_array(ramp, (spacing_mm, 1, 1))
    matched = fit(scan).transform(scan, {THICKNESS: thickness_mm})
    grid = matched.scan.grid
    assert grid.origin[2] - 2.5 == pytest.approx(-spacing_mm / 2)
    assert (grid.shape[0], matched.acquisition[THICKNESS]) == (int(8 * spacing_mm), 5)
    centres = grid.origin[2] + 5 * np.arange(grid.shape[0])
    assert matched.scan.read()[1:-1, 0, 0] == pytest.approx(centres[1:-1] + 0.1, abs=0.25)


def test_masks_follow_and_a_voxel_is_the_same_in_any_box():
    thin = thin_scan(slices=43)
    inner, last = (Roi.from_mask("GTV", np.ones((11, 4, 4)), (start, 3, 3)) for start in (9, 32))
    matched = fit(thin).transform(thin, rois=[inner, last])
    box = matched.rois[0].box
    assert box == np.s_[2:4, 3:7, 3:7]
    assert [len(roi.notes) for roi in matched.rois] == [0, 1]
    assert np.array_equal(matched.scan.read(box), matched.scan.read()[box])


def test_the_reference_is_unchanged_and_what_cannot_be_matched_is_refused():
    step, thick = fit(thin_scan()), thin_scan(5.0)
    assert step.transform(thick).scan is thick
    with pytest.raises(CaseError, match="7 mm are thicker than 5 mm"):
        step.transform(replace(thick, grid=replace(thick.grid, spacing=(7.0, 1, 1))))
    with pytest.raises(CaseError, match="gaps"):
        step.transform(thick, {THICKNESS: 1})
    with pytest.raises(CaseError, match="too short"):
        step.transform(thin_scan(slices=1))
