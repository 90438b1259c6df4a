"""The image corrector's contract, its checks, and ROIs that follow a new grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

from radharm import CaseError, Roi, Scan, Scans
from radharm.plugin.image_correctors.voxels import roi_on_grid
from radharm.testing import ContractError, check_plugin
from radharm.toolkit import Grid, filtered_scan
from tests.images.support import Halve, Level


@pytest.mark.parametrize("plugin", [Level(batch="acq_kernel"), Halve()], ids=lambda plugin: plugin.name)
def test_sound_correctors_pass_the_checks(plugin):
    check_plugin(plugin)


class NoMargin(Level):
    def correct(self, scan, row):
        return filtered_scan(scan, lambda voxels: uniform_filter(voxels, (1, 3, 3)))


class FarReach(Level):
    def correct(self, scan, row):
        return filtered_scan(scan, lambda voxels: uniform_filter(voxels, 3), (1, 1, 1))


class Overwrites(Level):
    def correct(self, scan, row):
        scan.read()[:] = 0
        return scan


class Remembers(Level):
    def correct(self, scan, row):
        self.means_[1] += 1
        return super().correct(scan, row)


class Names(Level):
    def learn(self, scans):
        super().learn(scans)
        self.patients_ = list(scans.patients)


@pytest.mark.parametrize(
    ("plugin", "rule"),
    [
        (NoMargin, "same_voxels_in_any_box"),
        (FarReach, "reads_no_further_than_it_says"),
        (Overwrites, "leaves_its_scans_unchanged"),
        (Remembers, "correcting_changes_no_state"),
        (Names, "keeps_no_patient_id"),
    ],
)
def test_the_checks_name_the_broken_rule(plugin, rule):
    with pytest.raises(ContractError, match=rule):
        check_plugin(plugin(batch="acq_kernel"))


def thick(slices, factor):
    return Grid((slices, 1, 1), (factor, 1.0, 1.0), (0.0, 0.0, (factor - 1) / 2))


@given(st.lists(st.booleans(), min_size=1, max_size=8).filter(any), st.integers(2, 5))
def test_an_roi_that_was_drawn_on_thick_slices_comes_back_as_it_was(drawn, factor):
    mask = np.array(drawn).reshape(-1, 1, 1)
    thin = mask.repeat(factor, axis=0)
    grid = thick(len(mask), factor)
    moved = roi_on_grid(Roi.from_mask("a", thin), Grid(thin.shape), grid)
    assert moved.full_mask(grid).tolist() == mask.tolist()


def test_half_filled_voxels_do_not_change_the_volume_and_a_thin_roi_is_refused():
    mask = np.zeros((8, 1, 1), dtype=bool)
    mask[1:5] = True
    assert roi_on_grid(Roi.from_mask("a", mask), Grid(mask.shape), thick(4, 2)).voxel_count == 2
    with pytest.raises(CaseError, match="too thin"):
        roi_on_grid(Roi.from_mask("a", mask[:2]), Grid(mask.shape), thick(2, 4))


def test_only_lets_other_scans_pass_and_keeps_them_out_of_the_fit():
    flat = [Scan.from_array(np.full((1, 2, 2), value)) for value in (0.0, 10.0, 500.0)]
    scans = Scans.from_scans(flat, {"site": list("ABB"), "sequence": ["T2", "T2", "T1"]})
    level = Level(batch="site", only={"sequence": "T2"}).fit(scans)
    assert level.means_ == [0, 10]
    assert level.transform(flat[2], {"site": "Z", "sequence": "T1"}).scan is flat[2]
