from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from radharm import CaseError, InputError, Scan, Scans
from radharm.toolkit import measure_noise
from radharm_plugins.image_correctors.noise_match import NoiseMatch
from tests.correctors import noise_pairs as pairs
from tests.planning.cohorts import Subject

DISC = np.hypot(*np.ogrid[-80:80, -80:80]) < 24


def noise(sd, blur=(0, 0.5, 0.5), shape=(3, 160, 160), seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur, mode="wrap")
    return sd * values / values.std()


def ct(voxels, pixel_mm=0.7):
    return Scan.from_array(40 + voxels, (2.0, pixel_mm, pixel_mm), "CT")


def at_level(scan, level):
    return NoiseMatch(noise=level).fit(Scans.from_scans([scan])).transform(scan)


def added(voxels, level):
    return at_level(ct(voxels), level).scan.read() - 40 - voxels


def neighbours(values, lag=1):
    turned = [np.moveaxis(values, axis, 0) for axis in range(3)]
    return [np.corrcoef(one[lag:].ravel(), one[:-lag].ravel())[0, 1] for one in turned]


@pytest.mark.parametrize("sd", [6, 11, 20, 34])
@pytest.mark.parametrize(("pixel_mm", "slices"), [(0.25, 1), (0.7, 3), (2.0, 1)])
def test_any_scan_reaches_the_level(sd, pixel_mm, slices):
    result = at_level(ct(noise(sd, shape=(slices, 190, 157)), pixel_mm), 14)
    assert measure_noise(result.scan).hu == pytest.approx(14, rel=0.05)
    assert result.scan.read().mean() == pytest.approx(40, abs=0.5)
    assert result.acquisition == pytest.approx({"acq_noise_hu": 14, "acq_noise_factor": 14 / sd}, rel=0.05)


@pytest.mark.parametrize(("noisiest", "level"), [(20, 10), (38, 15), (60, 10)])
def test_a_cohorts_level_is_as_low_as_its_noisiest_scan_allows(noisiest, level):
    scans = [ct(noise(sd)) for sd in [10] * 4 + [16] * 7 + [noisiest]]
    assert NoiseMatch().fit(Scans.from_scans(scans)).noise_ == pytest.approx(level, rel=0.04)


def test_many_noisy_scans_raise_the_level_above_the_median(caplog):
    scans = [ct(noise(sd)) for sd in [10] * 8 + [40] * 4]
    assert NoiseMatch().fit(Scans.from_scans(scans)).noise_ == pytest.approx(40 / 2.5, abs=1)
    assert "would keep more texture, and refuse 4 of 12 scans" in caplog.text


def test_the_level_is_learned_and_a_single_scan_stays_as_it_is():
    scans = [ct(noise(sd)) for sd in (30, 10, 14)] + [ct(np.zeros((1, 64, 64)))]
    # The level is a weighted mean of quiet scans, and one very noisy scan hardly raises it.
    for cohort, level in ((scans, 14), ([*scans, ct(noise(90))], 17.3)):
        assert NoiseMatch().fit(Scans.from_scans(cohort)).noise_ == pytest.approx(level, rel=0.04)
    assert NoiseMatch().fit(Scans.from_scans(scans[:1])).transform(scans[0]).scan is scans[0]
    with pytest.raises(InputError, match="flat soft tissue"):
        NoiseMatch().fit(Scans.from_scans(scans[3:]))


@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        (ct(noise(45)), "too much to remove"),
        (ct(noise(20) - 850), "flat soft tissue"),
        (ct(noise(20)[:, :9, :9]), "flat soft tissue"),
        (replace(ct(noise(20)), modality="MR"), "no CT"),
    ],
)
def test_what_cannot_be_matched_is_refused(scan, reason):
    with pytest.raises(CaseError, match=reason):
        at_level(scan, 14)


@pytest.mark.parametrize("blur", [(0, 0.4, 1), (0.8, 0.5, 0.5), (1.6, 0.5, 0.5)])
def test_added_noise_has_the_scans_own_streaks_and_correlation_across_slices(blur):
    own = noise(10, blur, (24, 96, 96))
    extra = added(own, 20)
    assert neighbours(extra) == pytest.approx(neighbours(own), abs=0.06)
    assert neighbours(extra, 2)[0] == pytest.approx(neighbours(own, 2)[0], abs=0.06)


@pytest.mark.parametrize("level", [6, 20])
def test_noise_is_scaled_by_place(level):
    own = noise(10, shape=(2, 128, 320)) * np.repeat([1, 2], 160)
    result = at_level(ct(own), level)
    for part in (np.s_[..., :110], np.s_[..., 210:]):
        factor = result.scan.read()[part].std() / own[part].std()
        assert factor == pytest.approx(result.acquisition["acq_noise_factor"], rel=0.06)


@pytest.mark.parametrize("blur", [0, 0.7, 2])
def test_a_textured_tumour_is_not_noise(blur):
    texture = DISC * noise(40, (0, blur, blur), seed=1)
    assert added(noise(10) + texture, 20)[:, DISC].std() == pytest.approx(np.sqrt(300), rel=0.15)
    quieted = at_level(ct(noise(10) + texture), 5).scan.read()
    assert quieted[:, DISC].std() == pytest.approx(texture[:, DISC].std(), rel=0.08)


@pytest.mark.parametrize("number", range(3))
def test_a_small_scan_is_not_quieted_at_its_tumours_cost(number):
    quarter, full = (Subject(number, columns=72, exposure_mas=mas) for mas in (50, 200))
    scan = Scan.from_array(quarter.voxels(), quarter.grid.spacing, "CT")
    quieted = at_level(scan, full.scanner.noise_hu).scan.read()
    assert quieted[full.mask()].std() == pytest.approx(full.voxels()[full.mask()].std(), rel=0.1)


@pytest.mark.parametrize("level", [10, 40])
def test_padding_clipping_and_whole_numbers_are_kept_in_any_box(level):
    voxels = np.rint(40 + noise(20))
    voxels[:, :40] = (voxels[:, :40] - 1040).clip(-1024)
    voxels[:, :, :13], voxels[:, 150:] = -3024, np.nan
    scan = at_level(ct(voxels - 40), level).scan
    result, padding = scan.read(), ~(voxels > -3024)
    np.testing.assert_array_equal(result[padding], voxels[padding])
    assert result[~padding].min() == -1024
    assert not (result[~padding] % 1).any()
    assert result[:, 50:150, 13:17].std() == pytest.approx(level, rel=0.15)
    for box in (np.s_[1:2, 71:72, 80:81], np.s_[:, 3:67, 101:], np.s_[2:, 140:, :30], np.s_[:, :0, :]):
        np.testing.assert_array_equal(scan.read(box), result[box])


def anatomy(sd, shape=(3, 160, 160)):
    return noise(sd, (9, 2.5, 2.5), shape, seed=2)


def test_what_all_slices_share_does_not_make_added_noise_correlate():
    extra = added(noise(10, shape=(16, 96, 96)) + noise(10, shape=(1, 96, 96), seed=1), 28)
    assert neighbours(extra)[0] == pytest.approx(0, abs=0.06)


def test_a_smooth_scan_reaches_the_level_or_is_refused():
    smooth = noise(5, (0, 1.5, 1.5)) + anatomy(8) * (anatomy(1)[:, ::-1] > 0)
    assert measure_noise(at_level(ct(smooth), 15).scan).hu == pytest.approx(15, rel=0.03)
    with pytest.raises(CaseError, match="anatomy"):
        at_level(ct(noise(2) + noise(40, (0, 5, 5), seed=1)), 20)


@pytest.mark.parametrize("level", [10, 30])
def test_a_wide_window_is_kept_and_a_narrow_one_is_refused(level):
    voxels = 40 + noise(20)
    voxels[:, :30], voxels[:, -30:] = -1000, 900
    whole, clipped = (at_level(ct(each - 40), level) for each in (voxels, voxels.clip(-200, 250)))
    assert clipped.acquisition == pytest.approx(whole.acquisition, rel=0.03)
    result = clipped.scan.read()
    assert (result[:, :30] == -200).all()
    assert (result[:, -30:] == 250).all()
    assert result[:, 30:34].std() == pytest.approx(level, rel=0.15)
    for window in ((0, 80), (-140, 240), (-1000, 100)):
        with pytest.raises(CaseError, match="clipped"):
            at_level(ct(voxels.clip(*window) - 40), level)


def test_the_content_seeds_the_noise():
    first = added(noise(10), 20)
    np.testing.assert_allclose(added(noise(10) + 1e-7, 20), first, atol=0.01)
    assert abs(np.corrcoef(first.ravel(), added(noise(10, seed=1), 20).ravel())[0, 1]) < 0.03


@pytest.mark.parametrize(("kernel", "step", "down", "up"), [("B30f", 2, 3.0, 3.0), ("D45f", 3, 4.7, 3.7)])
def test_real_doses_are_matched_in_both_directions(data, kernel, step, down, up):
    slices = pairs.read_pairs(data, kernel, 40, step)
    full, quarter = (
        pairs.features(slices, lambda one: one.full),
        pairs.features(slices, lambda one: one.quarter),
    )
    quieted = pairs.features(slices, lambda one: pairs.matched(one.quarter, one.full))
    fall, concordant, worse = pairs.agreement(quarter, quieted, full)
    assert fall >= down
    assert concordant >= 73
    assert worse <= 3
    planted = pairs.planted_features(slices, lambda one: pairs.matched(one.planted(one.quarter), one.full))
    shifts = pairs.features(slices, lambda one: one.planted(one.full)) - full
    assert pairs.texture_kept(planted - quieted, shifts) >= 0.5
    raised = pairs.features(slices, lambda one: pairs.matched(one.full, one.quarter))
    assert pairs.agreement(full, raised, quarter)[0] >= up
