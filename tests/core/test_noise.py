"""The noise that is measured in a CT, and its two columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pydicom
import pytest
import scipy

import radharm
from radharm import Roi, Scan
from radharm.data.planes import Turn
from radharm.evidence.cohort.parameters import read_parameter
from radharm.recipe.noise import NoiseColumns
from radharm.simulation import SCANNERS, Patient
from radharm.testing import example_table
from radharm.toolkit import measure_noise, write_image
from tests.support import data_folder

NOISE = ["acq_noise_hu", "acq_noise_frequency"]
MEAN_ONLY = {"extractor": {"params": {"featureClass": {"firstorder": ["Mean"]}}}}
RADIUS = np.hypot(*np.ogrid[-80:80, -80:80])


def body(sd=12.0, slices=1):
    noise = np.random.default_rng(0).normal(0, sd, (slices, *RADIUS.shape))
    return (np.where(RADIUS < 70, 40, -1000) + noise).round()


def ct(voxels, modality="CT"):
    return Scan.from_array(voxels, (3.0, 0.7, 0.7), modality)


@pytest.mark.parametrize("scanner", SCANNERS, ids=lambda scanner: scanner.kernel)
def test_level_and_frequency_are_those_of_the_scanner(scanner):
    noise = measure_noise(ct(scanner.image(np.full((2, 160, 160), 40.0), np.random.default_rng(0))))
    frequency = np.linspace(0, 0.5, 500)
    power = frequency * np.exp(-4 * (np.pi * scanner.blur_pixels * frequency) ** 2)
    assert noise.hu == pytest.approx(scanner.noise_hu, rel=0.1)
    # The flattest patches have less than their share of the lowest frequencies.
    assert 1 < noise.frequency / (np.average(frequency, weights=power) / 0.7) < 1.2


@pytest.mark.parametrize(("grain", "error"), [(0.01, 0.1), (0.7, 0.02), (2, 0.02)])
def test_a_textured_tumour_in_half_of_the_body_is_no_noise(grain, error):
    texture = scipy.ndimage.gaussian_filter(np.random.default_rng(1).normal(size=RADIUS.shape), grain)
    noise = measure_noise(ct(body() + (RADIUS < 50) * 30 * texture / texture.std()))
    assert noise.hu == pytest.approx(12, rel=error)


@pytest.mark.parametrize("number", [10, 14, 26])
def test_a_tumour_that_fills_a_small_body_is_hardly_noise(number):
    patient = Patient(number)
    scan, true_hu = ct(patient.voxels()), patient.scanner.noise_hu
    assert measure_noise(scan).hu == pytest.approx(true_hu, rel=0.05)
    column = NoiseColumns(scan).at(Roi.from_mask("a", patient.mask()))["acq_noise_hu"]
    assert column == pytest.approx(true_hu, rel=0.2)


@pytest.mark.parametrize(
    "scan",
    [
        ct(body() + 1100),
        ct(body() / 1000),
        ct(body(), "MR"),
        ct(body().clip(0), ""),
        ct(body(0)),
        ct(body(30).clip(0, 80)),
    ],
    ids=["stored values", "normalised", "MR", "unknown without air", "no noise", "narrow window"],
)
def test_what_cannot_be_measured_gives_nothing(scan):
    assert measure_noise(scan) is None


def test_storage_order_padding_and_other_slices_do_not_matter():
    voxels = body(slices=7) * np.linspace(1, 1.6, 7)[:, None, None] ** (RADIUS < 70)
    mask = np.zeros(voxels.shape, dtype=bool)
    mask[2:6, 70:90, 70:90] = True
    scan, roi = ct(voxels), Roi.from_mask("a", mask)
    expected = NoiseColumns(scan).at(roi)
    assert expected["acq_noise_hu"] == pytest.approx(12 * 1.4, rel=0.05)
    turn = Turn((2, 0, 1), (True, True, False))
    assert NoiseColumns(turn.scan(scan)).at(turn.roi(roi, scan.grid)) == expected
    assert NoiseColumns(ct(voxels[2:6])).at(Roi.from_mask("a", mask[2:6])) == expected
    margins = [(0, 0), (3, 9), (5, 2)]
    for value in (-3024, -1000, 0, np.nan):
        padded = ct(np.pad(voxels, margins, constant_values=value))
        assert NoiseColumns(padded).at(Roi.from_mask("a", np.pad(mask, margins))) == expected


@pytest.mark.parametrize(("sd", "padding"), [(5, -3024), (60, np.nan)])
def test_the_body_s_diameter_is_that_of_as_much_water_whatever_the_noise(sd, padding):
    voxels = np.pad(body(sd), [(0, 0), (3, 9), (5, 2)], constant_values=padding)
    measured = NoiseColumns(ct(voxels)).body_at(Roi.from_mask("a", voxels > 30))
    assert measured == {"acq_body_diameter_mm": round(140 * 0.7 * 1.04**0.5)}


def test_dicom_and_image_files_agree_and_simulated_rows_state_their_own(tmp_path):
    patient = Patient(1, shape=(6, 96, 96))
    patient.write(tmp_path / "dicom")
    write_image(patient.voxels(), patient.grid, tmp_path / "image.nrrd")
    write_image(patient.mask().astype(np.uint8), patient.grid, tmp_path / "mask.nrrd")
    config = {**MEAN_ONLY, "augmenters": [{"use": "poisson", "fractions": [0.25]}]}
    real, quarter = radharm.extract(tmp_path / "dicom", config, jobs=1)[NOISE].to_numpy()
    from_file = radharm.extract(tmp_path / "image.nrrd", MEAN_ONLY, mask=tmp_path / "mask.nrrd", jobs=1)
    assert from_file[NOISE].to_numpy().tolist() == [real.tolist()]
    assert [real[0], quarter[0]] == pytest.approx([26, 52], rel=0.15)


def test_audit_ranks_noise_and_makes_it_the_batch_only_if_no_setting_explains_the_features():
    table = example_table()
    features = table.filter(like="original_").columns
    noise = np.where(table["acq_kernel"] == "SOFT", 10, 25) + np.random.default_rng(0).normal(
        0, 3, len(table)
    )
    table[features] += np.outer(noise, table[features].std())
    table["acq_noise_hu"] = noise
    stated = radharm.audit(table).summary
    assert "acq_noise_hu" in str(stated["parameters"])
    assert "acq_noise_hu" not in str(stated["batch"])
    hidden = table.drop(columns=table.filter(like="acq_").columns.difference(NOISE))
    assert "acq_noise_hu" in str(radharm.audit(hidden).summary["batch"])


def test_the_noise_of_a_few_scans_with_many_rois_is_a_quantity_and_no_label():
    table = pd.DataFrame({"acq_noise_hu": np.repeat(np.arange(10.0, 19), 6)})
    assert read_parameter(table, "acq_noise_hu", np.ones(54, dtype=bool)).sizes.tolist() == [18, 18, 18]


def test_real_doses_and_kernels_are_told_apart():
    found = {}
    for path in sorted((data_folder() / "dose_pairs").glob("*/*/*.dcm")):
        image = pydicom.dcmread(path)
        voxels = image.pixel_array[None] * float(image.RescaleSlope) + float(image.RescaleIntercept)
        scan = ct(voxels)
        noise = measure_noise(
            replace(scan, grid=replace(scan.grid, spacing=(3.0, *image.PixelSpacing))), quick=True
        )
        found.setdefault((path.parts[-3][-4:], path.parts[-2]), []).append((noise.hu, noise.frequency))
    for kernel in ("B30f", "D45f"):
        full, quarter = (np.array(found[kernel, dose])[:, 0] for dose in ("full", "quarter"))
        assert quarter / full == pytest.approx(2, rel=0.15)
        assert full.max() < quarter.min()
    soft, sharp = (np.array(found[kernel, "full"] + found[kernel, "quarter"]) for kernel in ("B30f", "D45f"))
    assert soft[:, 1].max() < sharp[:, 1].min()
