"""`kernel_match`: its effect on real pairs, and its rules in simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from radharm import CaseError, InputError, Scan, Scans
from radharm_plugins.image_correctors.kernel_match import KernelMatch
from radharm_plugins.image_correctors.kernel_match.resolution import FWHM_PER_SIGMA, edge_resolution
from radharm_plugins.image_correctors.pairs import same_acquisition
from tests.correctors import kernel_pairs as pairs
from tests.correctors.kernel_pairs import crop, fit_kernel, read_scan, simulated_patient
from tests.support import data_folder

SOURCE = {"kernel": "source"}


def chest(name):
    return read_scan(data_folder() / "kernel_pairs" / "chest" / f"{name}.mha")


def like(scan, voxels):
    return replace(scan, source=voxels.__getitem__)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def step():
    return fit_kernel(*simulated_patient(0, 20)[:2], paired=True)


@pytest.mark.parametrize("task", ["phantom", "B50", "B70"])
def test_real_scans_gain_four_times_as_much_as_with_combat_and_twice_with_no_pair(task):
    data = data_folder()
    score = pairs.phantom_score(data) if task == "phantom" else pairs.chest_score(data, task, "B30")
    assert len(score.paired) == 93
    assert score.paired.median() >= 4 * score.combat.median()
    assert score.unpaired.median() >= 2 * score.combat.median()
    assert task != "phantom" or score.paired.median() > 12.5
    assert sum(score.paired < 1) <= 3
    assert sum(score.unpaired < 1) <= 3


@pytest.mark.parametrize("paired", [True, False])
def test_a_planted_texture_keeps_its_effect_size(paired):
    kept = pairs.effect_kept(paired)
    assert len(kept) > 30
    assert kept.quantile(0.1) >= 0.9


def test_the_smoothest_batch_is_the_reference_and_comes_back_unchanged(step):
    scan = simulated_patient(1, 20)[1]
    assert step.reference_ == "target"
    assert step.transform(scan, {"kernel": "target"}).scan is scan


@pytest.mark.parametrize("pixel_mm", [(0.7, 0.7), (0.35, 0.35), (0.9, 0.9), (0.5, 0.8)])
def test_the_filter_holds_at_other_pixel_sizes(step, pixel_mm):
    rows, columns = np.indices((80, 80)) * np.array(pixel_mm)[:, None, None]
    for frequency in (0.0, 0.1, 0.25, 0.4):
        wave = 500 * np.cos(2 * np.pi * frequency * (0.6 * rows + 0.8 * columns))[None]
        gain = np.exp(-2 * (np.pi * frequency) ** 2 * (0.7**2 - 0.3**2))
        matched = step.transform(Scan.from_array(wave, (3.0, *pixel_mm), "CT"), SOURCE).scan.read()
        assert np.abs(matched - gain * wave)[:, 20:-20, 20:-20].max() < (8 if frequency else 1e-9)


def test_a_voxel_is_the_same_in_any_box_and_only_the_margin_is_read():
    sharp = simulated_patient(0, 20)[0]
    noisy = like(sharp, sharp.read() + 0.25)
    step = fit_kernel(noisy, like(sharp, ndimage.gaussian_filter(noisy.read(), (0, 1, 1))), paired=True)
    boxes = []
    watched = replace(noisy, source=lambda box: boxes.append(box) or noisy.source(box), fill_is_stated=True)
    matched = step.transform(watched, SOURCE).scan
    part = matched.read(np.s_[1:2, 40:47, 0:13])
    assert boxes == [np.s_[1:2, 25:62, 0:28]]
    assert np.array_equal(part, matched.read()[1:2, 40:47, 0:13])


def test_padding_neither_darkens_the_image_nor_changes(step):
    voxels = np.full((1, 64, 64), -1000)
    voxels[:, :20] = -3024
    assert np.array_equal(step.transform(Scan.from_array(voxels, modality="CT"), SOURCE).scan.read(), voxels)


def test_blur_across_slices_is_learned_and_the_node_is_told():
    voxels = np.random.default_rng(0).normal(0, 50, (9, 64, 64))
    blurred = ndimage.correlate1d(ndimage.gaussian_filter(voxels, (0, 1, 1)), [0.1, 0.8, 0.1], axis=0)
    step = fit_kernel(*(Scan.from_array(each, modality="CT") for each in (voxels, blurred)), paired=True)
    assert step.transfers_[0].axial_weights(1.0) == pytest.approx([0.1, 0.8, 0.1], abs=0.005)
    assert step.transfers_[0].axial_weights(5.0).tolist() == [1]
    assert step.slice_reach_mm() == 1


def test_only_one_acquisition_is_a_pair():
    soft, voxels = chest("B30"), chest("B50").read().astype(float)
    assert all(same_acquisition(chest(name), soft) for name in ("B10", "B50", "B70"))
    enhanced, breathed = voxels.copy(), voxels.copy()
    enhanced[:, 230:290, 230:300] += 80
    breathed[:, :230] = np.roll(voxels, 4, axis=1)[:, :230]
    shifted = ndimage.shift(voxels, (0, 0.5, 0), mode="nearest")
    for other in (enhanced, breathed, shifted, voxels[:, :, ::-1]):
        assert not same_acquisition(like(soft, other), soft)
    assert not same_acquisition(simulated_patient(0, 0)[0], simulated_patient(1, 0)[1])


@pytest.mark.parametrize("name", ["B30", "B50"])
def test_anatomy_does_not_become_a_filter(name):
    front, back = crop(chest(name), np.s_[:, :260, :]), crop(chest(name), np.s_[:, 260:, :])
    assert fit_kernel(front, back, paired=False, reference="target").transform(front, SOURCE).scan is front


@pytest.mark.parametrize(("blur", "reference"), [(0.6, "usual"), (2.5, "rare")])
def test_a_rare_smooth_kernel_is_the_reference_only_if_it_cannot_be_sharpened(blur, reference):
    usual = [simulated_patient(seed, 20)[0] for seed in range(10)]
    rare = like(usual[0], ndimage.gaussian_filter(usual[0].read(), (0, blur, blur)).round())
    columns = {"kernel": ["usual"] * 10 + ["rare"], "patient_id": [*"abcdefghij", "a"]}
    assert KernelMatch(batch="kernel").fit(Scans.from_scans([*usual, rare], columns)).reference_ == reference


@pytest.mark.parametrize("paired", [True, False])
def test_sharpening_beyond_what_a_scan_holds_is_refused(paired):
    with pytest.raises(InputError, match="cannot sharpen 'source' to 'target'"):
        fit_kernel(chest("B10"), chest("B70"), paired, reference="target")


@pytest.mark.parametrize("paired", [True, False])
def test_a_new_batch_is_adopted_without_the_training_scans(step, paired):
    sharp, smooth, _ = simulated_patient(5, 20)
    with pytest.raises(CaseError, match="new"):
        step.transform(sharp, {"kernel": "new"})
    scans = Scans.from_scans([sharp, smooth], {"kernel": ["new", "target"], "patient_id": ["c", "c"]})
    adopted = step.adopt(scans.where(np.array([True, paired])))
    assert adopted.pair_counts_["new"] == paired
    error = adopted.transform(sharp, {"kernel": "new"}).scan.read() - smooth.read()
    assert rms(error[:, 8:-8, 8:-8]) < (0.05 if paired else 0.15) * rms(sharp.read() - smooth.read())
    assert np.array_equal(*(each.transform(sharp, SOURCE).scan.read() for each in (step, adopted)))


def test_modalities_are_not_matched_to_each_other(step):
    sharp, smooth, _ = simulated_patient(0, 20)
    with pytest.raises(CaseError, match="fitted on CT"):
        step.transform(replace(sharp, modality="MR"), SOURCE)
    with pytest.raises(InputError, match="one modality"):
        fit_kernel(replace(sharp, modality="MR"), smooth, paired=False)


def pet_phantom(fwhm_mm, voxel_mm=2.5):
    """A warm cylinder with a hot sphere of 22 mm. One seed gives the same noise at every resolution."""
    z, y, x = (np.indices((32, 72, 72)).T - [15.5, 35.5, 35.5]).T * voxel_mm
    activity = 1.0 * (np.hypot(y, x) < 70) + 4 * (np.sqrt(z**2 + y**2 + x**2) < 11)
    activity *= 1 + np.random.default_rng(0).normal(0, 0.3, activity.shape)
    blurred = ndimage.gaussian_filter(activity, fwhm_mm / FWHM_PER_SIGMA / voxel_mm, mode="nearest")
    return Scan.from_array(blurred, (voxel_mm,) * 3, "PT")


@pytest.mark.parametrize(("paired", "share_left"), [(True, 0.05), (False, 0.1)])
def test_pet_is_matched_in_three_dimensions(paired, share_left):
    sharp, smooth = pet_phantom(5), pet_phantom(9)
    matched = fit_kernel(sharp, smooth, paired).transform(sharp, SOURCE).scan
    assert rms(matched.read() - smooth.read()) < share_left * rms(sharp.read() - smooth.read())


@pytest.mark.parametrize("given", [None, {"source": 5, "target": 7}])
def test_pet_is_blurred_to_a_target_resolution(given):
    step = fit_kernel(pet_phantom(5), pet_phantom(7), paired=False, resolution=10, batch_resolutions=given)
    assert step.resolutions_ == pytest.approx({"source": 5, "target": 7}, abs=0.8)
    for batch, fwhm_mm in (("source", 5), ("target", 7)):
        matched = step.transform(pet_phantom(fwhm_mm), {"kernel": batch}).scan
        assert matched.read().max() == pytest.approx(pet_phantom(10).read().max(), rel=0.02)
        assert edge_resolution(matched) == pytest.approx(10, abs=0.6)
    with pytest.raises(InputError, match="cannot sharpen 'target'"):
        fit_kernel(pet_phantom(5), pet_phantom(7), paired=False, resolution=6, batch_resolutions=given)
