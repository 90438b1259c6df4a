from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import radharm
from benchmarks.poisson import law_errors, phantom_free, real_law_errors, real_noise, write_phantom
from radharm.data.scan import Roi, Scan
from radharm.errors import CaseError, InputError
from radharm.evidence.scanner.repeats import relative_shift
from radharm.simulation import SCANNERS
from radharm.testing import example_scan
from radharm_plugins.augmenters.poisson import Poisson
from tests.support import REPOSITORY

EXAMPLE = example_scan()


def variants(example=EXAMPLE, **options):
    return Poisson(**options).augment(example.scan, example.roi, example.acquisition)


def added(example=EXAMPLE, **options):
    return next(variants(example, fractions=[0.5], **options)).scan.read() - example.voxels


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("scanner", SCANNERS, ids=lambda scanner: scanner.kernel)
@pytest.mark.parametrize("noise", ["textured", "white"])
@pytest.mark.parametrize("with_phantom", [False, True])
def test_noise_follows_the_square_root_law_from_30_to_460_mas(tmp_path, scanner, noise, with_phantom):
    phantom = write_phantom(scanner, tmp_path / "phantom.csv") if with_phantom else None
    assert np.abs(law_errors(scanner, 4, noise=noise, phantom=phantom)).max() < 0.05


@pytest.mark.parametrize("scanner", SCANNERS, ids=lambda scanner: scanner.kernel)
def test_phantom_free_calibration_halves_the_exposure_effect(tmp_path, scanner):
    scores = phantom_free(scanner, tmp_path, patients=4)
    assert len(scores) > 30
    assert np.median(scores) > 2


def test_textured_noise_has_the_streaks_of_the_scans_own():
    streaks = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(12, 128, 128)), (0, 0.4, 1), mode="wrap"
    )
    example = replace(EXAMPLE, voxels=np.rint(40 + 20 * streaks / streaks.std()))

    def neighbours(noise):
        return [correlation(noise, np.roll(noise, 1, axis)) for axis in range(3)]

    assert added(example).std() == pytest.approx(20, rel=0.05)
    assert neighbours(added(example)) == pytest.approx(neighbours(streaks), abs=0.05)
    assert neighbours(added(example, noise="white")) == pytest.approx([0, 0, 0], abs=0.01)


def test_noise_follows_a_modulated_tube_current_from_slice_to_slice():
    levels = np.linspace(8, 30, 12)
    example = replace(
        EXAMPLE, voxels=np.random.default_rng(0).normal(40, levels[:, None, None], (12, 96, 96))
    )
    assert added(example).std(axis=(1, 2)) == pytest.approx(levels, rel=0.05)


LARGE = replace(EXAMPLE, voxels=np.random.default_rng(0).normal(40, 10, (3, 150, 140)).round())
WHOLE = added(LARGE)


def spans(size):
    return st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True).map(
        lambda ends: slice(*sorted(ends))
    )


@given(st.tuples(spans(3), spans(150), spans(140)))
def test_noise_depends_on_neither_the_box_nor_the_roi_nor_the_other_slices(box):
    part = Scan.from_array(LARGE.voxels[box[0]].astype(np.int16), LARGE.spacing)
    (variant,) = Poisson(fractions=[0.5]).augment(part, Roi.from_mask("other", np.ones((1, 2, 2))), {})
    assert np.array_equal(variant.scan.read((slice(None), *box[1:])), (LARGE.voxels + WHOLE)[box])


def test_patients_seeds_and_levels_have_independent_noise():
    levels = [variant.scan.read() - EXAMPLE.voxels for variant in variants(fractions=[0.4])]
    for other in (added(example_scan(2)), added(seed=1), *levels):
        assert abs(correlation(added(), other)) < 0.03


def test_only_the_slices_that_are_read_are_decoded():
    decoded = set()

    def source(box):
        decoded.update(range(box[0].start, box[0].stop))
        return EXAMPLE.voxels[box]

    variant = next(Poisson().augment(replace(EXAMPLE.scan, source=source), EXAMPLE.roi, {}))
    variant.scan.read((slice(4, 6), slice(9, 20), slice(9, 20)))
    assert decoded == {4, 5}


def test_levels_are_named_and_carry_their_exposure():
    found = variants(exposures=[200, 50], fractions=[0.1], reductions=[160])
    assert {variant.label: variant.acquisition["acq_exposure_mas"] for variant in found} == {
        "poisson 200 mAs": 200,
        "poisson 50 mAs": 50,
        "poisson 10%": 20,
        "poisson minus 160 mAs": 40,
    }


def test_it_refuses_to_raise_the_exposure_and_gives_the_other_levels():
    found = variants(exposures=[300, 100], reductions=[200])
    assert next(found).label == "poisson 100 mAs"
    with pytest.raises(
        CaseError, match=r"300 mAs: the scan has 200 mAs, and adding noise cannot raise.*has only 200"
    ):
        next(found)
    with pytest.raises(InputError, match="fractions"):
        radharm.load_config({"augmenters": [{"use": "poisson", "fractions": [2]}]})
    with pytest.raises(ValueError, match="fractions"):
        Poisson(fractions=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"modality": "MR"}, "simulates CT"),
        ({"acquisition": {"acq_exposure_mas": None}}, "exposure, which is missing"),
        ({"voxels": np.zeros((12, 64, 64))}, "no noisy soft tissue"),
        ({"voxels": EXAMPLE.voxels[:, :5, :5]}, "no noisy soft tissue"),
    ],
)
def test_what_cannot_be_simulated_has_a_reason(change, message):
    with pytest.raises(CaseError, match=message):
        next(variants(replace(EXAMPLE, **change), exposures=[50])).scan.read()


def test_an_empty_slice_outside_the_roi_and_padding_stay_as_they_are():
    voxels = EXAMPLE.voxels.copy()
    voxels[0], voxels[:, :3] = -1000, np.nan
    noise = added(replace(EXAMPLE, voxels=voxels))
    assert np.array_equal(np.isnan(noise), np.isnan(voxels))
    assert not noise[0, 3:].any()


def test_a_phantom_serves_its_own_protocols_only(tmp_path):
    tables = [radharm.read_table(write_phantom(scanner, tmp_path / "phantom.csv")) for scanner in SCANNERS]
    radharm.write_table(pd.concat(tables), phantom := tmp_path / "phantom.csv")
    for number, scanner in enumerate(SCANNERS):
        assert added(example_scan(number), phantom=phantom).std() == pytest.approx(scanner.noise_hu, rel=0.03)
    with pytest.raises(CaseError, match="acq_kernel is BONE, the phantom's"):
        added(replace(EXAMPLE, acquisition={"acq_kernel": "BONE", "acq_exposure_mas": 200}), phantom=phantom)
    with pytest.raises(CaseError, match="far below the phantom's lowest"):
        next(variants(phantom=phantom, exposures=[5]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[table["acq_exposure_mas"] == 100], "several exposures"),
        (lambda table: table.drop(columns="acq_exposure_mas"), "no column 'acq_exposure_mas'"),
        (
            lambda table: table.assign(extraction_settings='{"resampledPixelSpacing":[1,1,1]}'),
            "changes the noise",
        ),
    ],
)
def test_an_unusable_phantom_is_named_with_its_fault(tmp_path, change, message):
    phantom = write_phantom(SCANNERS[0], tmp_path / "phantom.csv")
    radharm.write_table(change(radharm.read_table(phantom)), phantom)
    with pytest.raises(InputError, match=f"phantom.csv: .*{message}"):
        Poisson(phantom=phantom)


@pytest.mark.parametrize(
    "scan", ["lung1", "sarcoma/ct/STS_002", "sarcoma/ct/STS_004", "ibsi/ct_phantom/dicom"]
)
def test_noise_measured_in_real_scans_agrees_with_slice_differences(data, scan):
    measured, reference = real_noise(data / scan)
    assert measured == pytest.approx(reference, rel=0.15)


def test_the_law_predicts_the_real_phantoms_noise(data, tmp_path):
    (table,) = (data / "tables/ct_exposure_phantom").glob("*.csv")
    assert real_law_errors(radharm.read_table(table), tmp_path, own_insert=True).median().abs().max() < 0.05


def test_relative_shift_is_the_median_change_in_percent_of_the_interquartile_range():
    originals = pd.DataFrame(
        {"source_row": list("abcde"), "augmentation": None, "x": [0.0, 10, 20, 30, 40], "y": 1.0}
    )
    lower = originals.assign(augmentation="lower", x=originals["x"] + [1, -2, 3, -9, 9])
    table = pd.concat([lower[::-1], originals, originals.assign(augmentation="same")])
    shifts = relative_shift(table, ["x", "y"])
    assert shifts.loc["x"].to_dict() == {"lower": 15, "same": 0}
    assert shifts.loc["y"].isna().all()
    assert relative_shift(originals, ["x"]).empty


def manifest(folder, **columns):
    """A manifest of the example scan as an image file."""
    mask = EXAMPLE.roi.full_mask(EXAMPLE.scan.grid).astype(np.uint8)
    for name, voxels in (("ct", EXAMPLE.voxels), ("mask", mask)):
        sitk.WriteImage(sitk.GetImageFromArray(voxels), folder / f"{name}.nrrd")
    row = {"ID": "P1", "Image": "ct.nrrd", "Mask": "mask.nrrd", "modality": "CT", **columns}
    pd.DataFrame([row]).to_csv(folder / "scans.csv", index=False)
    return folder / "scans.csv"


@pytest.mark.parametrize("written", ["200", "200.00", "0200"])
@pytest.mark.parametrize("level", [{"fractions": 0.25}, {"exposures": 50}, {"reductions": 150}])
def test_a_manifest_s_exposure_is_lowered(tmp_path, written, level):
    scans = manifest(tmp_path, acq_exposure_mas=written, acq_ctdivol_mgy="8.10", acq_kvp=120)
    table = radharm.extract(scans, {"augmenters": [{"use": "poisson", **level}]}, jobs=1)
    values = table[["acq_exposure_mas", "acq_ctdivol_mgy", "acq_kvp"]].astype(float)
    assert values.to_numpy().tolist() == [[200, 8.1, 120], [50, 2.025, 120]]


def test_phantom_free_is_fitted_on_a_manifest_s_exposure(tmp_path):
    scans = manifest(tmp_path, acq_exposure_mas=200)
    result = radharm.run(scans, REPOSITORY / "configs/phantom-free.yaml", output=tmp_path / "out", jobs=1)
    assert result.raw["acq_exposure_mas"].tolist() == [200, 140, 100, 70, 50, 30]
    before, after = (table["original_firstorder_Variance"].std() for table in (result.raw, result.harmonized))
    assert after < before / 2


def test_a_join_cannot_give_simulated_rows_the_full_exposure(tmp_path):
    (tmp_path / "doses.csv").write_text("patient_id,acq_exposure_mas\nP1,200\n")
    config = {"augmenters": ["poisson"], "join": {"table": tmp_path / "doses.csv", "key": "patient_id"}}
    with pytest.raises(InputError, match="manifest instead"):
        radharm.run(manifest(tmp_path), config | {"correctors": "zscore"}, output=tmp_path / "out", jobs=1)


@pytest.mark.parametrize("order", ["LIA", "ASL", "RAI"])
def test_the_storage_order_does_not_change_a_simulated_row(tmp_path, order):
    scans, config = manifest(tmp_path), {"augmenters": [{"use": "poisson", "fractions": 0.25}]}
    expected = radharm.extract(scans, config, jobs=1).filter(regex="^original_(firstorder|glcm)")
    for path in (tmp_path / "ct.nrrd", tmp_path / "mask.nrrd"):
        sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), order), path)
    np.testing.assert_allclose(radharm.extract(scans, config, jobs=1)[expected.columns], expected, rtol=1e-9)


@pytest.mark.parametrize("voxels", [EXAMPLE.voxels / 1000, (EXAMPLE.voxels + 1024).clip(0)])
def test_a_scan_in_other_units_than_hu_is_refused(voxels):
    with pytest.raises(CaseError, match="Hounsfield"):
        added(replace(EXAMPLE, voxels=voxels))
