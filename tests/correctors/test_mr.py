"""n4 against SimpleITK called directly, and nyul against the intensity-normalization package."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy.ndimage import find_objects

import radharm
from radharm import CaseError, InputError, Scan, Scans
from radharm.io.cases import index, open_case
from radharm.toolkit import Grid
from radharm_plugins.image_correctors.mr.base import body_mask
from radharm_plugins.image_correctors.mr.n4 import N4
from radharm_plugins.image_correctors.mr.nyul import Nyul
from tests.support import REPOSITORY, need_module

SPACING = (3.0, 1.2, 0.9)


def head(seed=0, shape=(16, 32, 40), gain=1.0, bias=0.3):
    """Two tissues in noisy air, under a bias field that grows from left to right."""
    rng = np.random.default_rng(seed)
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    radius = np.sqrt(0.2 * z**2 + y**2 + x**2)
    tissue = np.select([radius < 0.65, radius < 0.95], [400, 300], 0) * np.exp(bias * x)
    return np.abs(gain * (tissue + rng.normal(0, 6, shape))).astype(np.float32)


def without_air(voxels):
    """The package takes every voxel above zero for the body."""
    return voxels * body_mask(voxels)


def mr(voxels):
    return Scan.from_array(voxels, SPACING, "MR")


def corrected(corrector, voxels):
    return corrector.fit(Scans.from_scans([mr(voxels)])).transform(mr(voxels)).scan.read()


def by_simpleitk(voxels, body, spacing, shrink=4):
    """The body's voxels after N4 in its box, with a field whose geometric mean is 1."""
    (box,) = find_objects(body.astype(int))
    image, mask = (sitk.GetImageFromArray(one[box].squeeze()) for one in (voxels, body.astype(np.uint8)))
    image.SetSpacing(spacing[::-1][: image.GetDimension()])
    mask.CopyInformation(image)
    factors = [min(shrink, size // 4) for size in image.GetSize()]
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.Execute(sitk.Shrink(image, factors), sitk.Shrink(mask, factors))
    log_field = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image))[body[box].squeeze()]
    return voxels[body] / np.exp(log_field - log_field.mean())


@pytest.mark.parametrize(("shape", "shrink"), [((16, 32, 40), 4), ((1, 32, 40), 1)])
def test_n4_is_simpleitks(shape, shrink):
    voxels = head(shape=shape)
    expected = by_simpleitk(voxels, voxels > 100, SPACING, shrink)
    np.testing.assert_allclose(corrected(N4(shrink=shrink), voxels)[voxels > 100], expected, rtol=1e-4)


@pytest.mark.parametrize(("noise", "margin"), [(3, 0), (12, 0), (12, 60), (25, 0), (40, 0)])
def test_the_body_is_found_in_noisy_air(noise, margin):
    tissue = np.pad(head(bias=0) * (head() > 100), [(0, 0), (margin, margin), (margin, margin)])
    real, imaginary = np.random.default_rng(0).normal(0, noise, (2, *tissue.shape))
    found = body_mask(np.hypot(tissue + real, imaginary).round())
    assert np.count_nonzero(found != (tissue > 0)) < 0.01 * np.count_nonzero(tissue)


@pytest.mark.parametrize("shift", [100, 1000])
def test_air_that_was_shifted_above_zero_is_no_body(shift):
    for voxels in (head(), head() * (head() > 100)):
        assert np.mean(body_mask(voxels + shift) != body_mask(voxels)) < 0.001


def test_padding_does_not_hide_that_the_air_was_shifted():
    shifted, beside = head() + 1000, [(0, 0), (0, 0), (0, 8)]
    padded = np.pad(shifted, beside)
    assert np.mean(body_mask(padded, padded == 0) != np.pad(body_mask(shifted), beside)) < 0.001


def test_a_scan_cropped_to_muscle_and_fat_is_all_body():
    voxels = np.random.default_rng(0).normal(200, 15, (8, 20, 20))
    voxels[:, :8] += 800
    assert body_mask(voxels).all()


@pytest.mark.parametrize("corrector", [N4(levels=2), Nyul()])
def test_neither_air_nor_padding_nor_storage_order_matters(corrector):
    voxels, body = head(), head() > 100
    expected = corrected(corrector, voxels)[body]
    np.testing.assert_allclose(corrected(corrector, voxels * body)[body], expected, rtol=1e-6)
    for fill in (0, -2000):
        padded = corrected(corrector, np.pad(voxels, (3, 9), constant_values=fill))
        np.testing.assert_allclose(padded[3:-9, 3:-9, 3:-9][body], expected, rtol=1e-6)
    stored = voxels.transpose(1, 2, 0)[::-1]
    grid = Grid(stored.shape, (1.2, 0.9, 3.0), axes=np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]))
    coronal = corrector.transform(Scan(grid, stored.__getitem__, "MR")).scan.read()
    np.testing.assert_allclose(coronal[::-1].transpose(2, 0, 1)[body], expected, rtol=1e-6)


def sarcoma(data, patient):
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(data / "sarcoma/mr" / patient / "image"))
    return sitk.GetArrayFromImage(sitk.ReadImage(files, sitk.sitkFloat32))


@pytest.mark.parametrize("patient", ["STS_002", "STS_008", "STS_025"])
def test_a_cropped_sarcoma_keeps_its_muscle_and_loses_its_air(data, patient):
    voxels = sarcoma(data, patient)
    body, tissue = body_mask(voxels), voxels > 200
    assert body[tissue].mean() > 0.999
    assert not body[voxels < 60].any()
    noisy, zeroed = (corrected(Nyul(), one)[tissue] for one in (voxels, voxels * (voxels > 60)))
    np.testing.assert_allclose(noisy, zeroed, atol=0.5)
    np.testing.assert_allclose(corrected(Nyul(), voxels + 1000)[tissue], noisy, atol=1e-3)


@pytest.mark.parametrize("shape", [(3, 48, 48), (48, 1, 48)])
def test_n4_flattens_a_tissue_in_a_thin_scan(shape):
    voxels = head(shape=(shape[0] if shape[1] > 1 else 1, 48, 48), bias=0.15)
    inner = head(shape=voxels.shape, bias=0) > 360
    voxels, inner = voxels.reshape(shape), inner.reshape(shape)
    flat = corrected(N4(levels=2), voxels)
    assert flat[inner].std() / flat[inner].mean() < 0.6 * voxels[inner].std() / voxels[inner].mean()


def test_n4_refuses_a_z_scored_scan():
    with pytest.raises(CaseError, match="positive intensities"):
        corrected(N4(), (head() - head().mean()) / head().std())


def test_nyul_is_intensity_normalizations():
    peer = need_module("intensity_normalization")
    training = [
        head(seed, gain=gain) ** power for seed, gain, power in [(0, 1, 1), (1, 3, 0.8), (2, 0.2, 1.3)]
    ]
    new = without_air(head(3, gain=7))
    new[:, :3] = 0
    theirs = peer.NyulNormalizer().fit_population([peer.create_image(without_air(one)) for one in training])
    ours = Nyul().fit(Scans.from_scans([mr(voxels) for voxels in training]))
    np.testing.assert_allclose(ours.scales_[""], theirs.standard_scale, rtol=1e-5)
    expected = theirs.transform(peer.create_image(new)).get_data()
    scan = ours.transform(mr(new)).scan
    np.testing.assert_allclose(scan.read(), expected, atol=1e-4)
    np.testing.assert_allclose(scan.read(np.s_[2:4, 9:20, 5:9]), expected[2:4, 9:20, 5:9], atol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nyul_takes_a_scan_with_equal_landmarks():
    peer = need_module("intensity_normalization")
    coarse = np.round(without_air(head(1)) / 80)
    assert np.percentile(coarse[coarse > 0], 1) == np.percentile(coarse[coarse > 0], 10)
    theirs = peer.NyulNormalizer().fit_population([peer.create_image(without_air(head()))])
    expected = theirs.transform(peer.create_image(coarse)).get_data()
    actual = Nyul().fit(Scans.from_scans([mr(head())])).transform(mr(coarse)).scan.read()
    # The package divides by zero at and below the equal landmarks.
    defined = np.isfinite(expected) & (coarse > np.percentile(coarse[coarse > 0], 1))
    assert defined.mean() > 0.25
    np.testing.assert_allclose(actual[defined], expected[defined], atol=1e-4)
    assert np.isfinite(actual).all()
    assert (np.diff(actual.ravel()[np.argsort(coarse, axis=None)]) >= 0).all()


def test_nyul_has_a_scale_for_each_sequence():
    t1, t2 = mr(head()), mr(head() ** 3)
    both = Nyul().fit(Scans.from_scans([t1, t2], {"sequence": ["T1", "T2"]}))
    assert both.scales_["T2"] == Nyul().fit(Scans.from_scans([t2])).scales_[""]
    assert [curve.batch for curve in both.curves()] == ["T1", "T2"]
    with pytest.raises(CaseError, match="not fitted on the sequence 'FLAIR'"):
        both.transform(t1, {"sequence": "FLAIR"})


def test_nyul_leaves_a_blank_scan_out_of_the_fit():
    nyul = Nyul().fit(Scans.from_scans([mr(head()), mr(np.zeros((4, 8, 8)))]))
    assert (nyul.scans_, nyul.left_out_) == (1, {"it has no distinct, positive landmarks": 1})


@pytest.mark.parametrize("corrector", [N4, Nyul])
@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        (Scan.from_array(head(), modality="CT"), "is for MR, and this is CT"),
        (mr(np.where(head() > 400, np.nan, head())), "not finite"),
        (mr(np.full((8, 16, 16), 5.0)), "no foreground|landmarks are equal"),
        (mr(head() - 1000), "positive intensities|no voxel above zero"),
    ],
)
def test_a_scan_that_cannot_be_corrected_is_refused(corrector, scan, reason):
    fitted = corrector().fit(Scans.from_scans([mr(head())]))
    with pytest.raises(CaseError, match=reason):
        fitted.transform(scan).scan.read()


@pytest.mark.parametrize("corrector", [N4(shrink=0), N4(levels=30), Nyul(low=5, high=5)])
def test_impossible_options_are_refused(corrector):
    with pytest.raises(InputError, match="must be"):
        corrector.fit(Scans.from_scans([mr(head())]))


def test_n4_then_nyul_on_real_scans_are_the_references_and_survive_saving(data, tmp_path):
    peer = need_module("intensity_normalization")
    patients = ["STS_002", "STS_008"]
    flattened = []
    for patient in patients:
        scan = open_case(index(data / "sarcoma/mr" / patient).cases[0]).scan
        flattened.append(without_air(N4().fit(Scans.from_scans([scan])).transform(scan).scan.read()))
    images = [peer.create_image(voxels) for voxels in flattened]
    expected = peer.NyulNormalizer().fit_population(images).transform(images[0]).get_data()

    folders = [data / "sarcoma/mr" / patient for patient in patients]
    radharm.run(folders, {"correctors": ["n4", "nyul"]}, output=tmp_path / "fit", jobs=1)
    radharm.match(folders[0], model=tmp_path / "fit/model.rhm", output=tmp_path / "matched", jobs=1)
    manifest = radharm.read_table(next((tmp_path / "matched").glob("*.csv")))
    actual = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "matched" / manifest["Image"][0]))
    body = flattened[0] > 0
    np.testing.assert_allclose(actual[body], expected[body], atol=1e-3)


def two_heads(folder):
    """A manifest of a T1 and a T2 scan with one mask."""
    mask = np.zeros(head().shape, np.uint8)
    mask[4:12, 8:24, 6:20] = 1
    for name, voxels in (("mask", mask), ("T1", head()), ("T2", head(1, gain=3, bias=0))):
        sitk.WriteImage(sitk.GetImageFromArray(voxels), folder / f"{name}.nrrd")
    rows = ["ID,Image,Mask,modality,sequence", "a,T1.nrrd,mask.nrrd,MR,T1", "b,T2.nrrd,mask.nrrd,MR,T2"]
    (folder / "scans.csv").write_text("\n".join(rows))
    return folder / "scans.csv"


@pytest.mark.parametrize(("high", "bin_width"), [(100, 2), (4001, 80)])
def test_default_extraction_keeps_the_scale_of_nyul(tmp_path, high, bin_width):
    pooled = {"use": "zscore", "fit_on": {"sequence": ["T1", "T2"]}}
    scans, correctors = two_heads(tmp_path), [{"use": "nyul", "high": high}, pooled]
    default = radharm.run(scans, {"correctors": correctors}, output=tmp_path / "default", jobs=1)
    params = {"setting": {"binWidth": bin_width}}
    stated = radharm.run(scans, {"correctors": correctors}, params=params, output=tmp_path / "stated", jobs=1)
    pd.testing.assert_frame_equal(default.matched, stated.matched)
    pd.testing.assert_frame_equal(default.raw, radharm.extract(scans, jobs=1))
    assert "were measured on that scale" in (tmp_path / "default" / "report.html").read_text(encoding="utf-8")
    again = radharm.run(scans, model=default.model, output=tmp_path / "again", jobs=1)
    pd.testing.assert_frame_equal(again.raw, default.raw)
    pd.testing.assert_frame_equal(again.harmonized, default.harmonized)


def test_a_scan_that_nyul_passes_over_keeps_the_default_preset(tmp_path):
    config = {"correctors": {"use": "nyul", "only": {"sequence": "T1"}}}
    result = radharm.run(two_heads(tmp_path), config, output=tmp_path / "out", jobs=1)
    assert result.matched["extraction_settings"].str.contains("normalize").tolist() == [False, True]


def test_nyul_refuses_a_scan_that_was_z_scored_in_the_body():
    voxels, body = head(), head() > 100
    z_scored = body * (voxels - voxels[body].mean()) / voxels[body].std()
    with pytest.raises(CaseError, match="positive intensities"):
        Nyul().fit(Scans.from_scans([mr(voxels)])).transform(mr(z_scored)).scan.read()


def test_images_from_match_are_measured_on_the_scale_of_nyul(tmp_path):
    scans = two_heads(tmp_path)
    fitted = radharm.run(scans, {"correctors": "nyul"}, output=tmp_path / "fit", jobs=1)
    radharm.match(scans, model=fitted.model, output=tmp_path / "matched", jobs=1)
    again = radharm.extract(tmp_path / "matched/manifest.csv", jobs=1)
    expected = fitted.matched.filter(regex="^original_")
    np.testing.assert_allclose(again[expected.columns], expected, rtol=1e-4)


def test_images_from_an_outdated_nyul_stay_extrapolated(tmp_path):
    stored = REPOSITORY / "tests/core/models-v2-images"
    written = radharm.match(stored / "scans.csv", model=stored / "nyul.rhm", output=tmp_path, jobs=1)
    statuses = radharm.extract(tmp_path / "manifest.csv", jobs=1)["status"].tolist()
    assert statuses == written["status"].tolist()
    assert [status.partition(":")[0] for status in statuses] == ["ok", "ok", "extrapolated"]
