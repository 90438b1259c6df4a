"""From stored pixels to the values that are measured, and whether the bin width suits them."""

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.encaps import encapsulate, generate_frames

import radharm
from radharm.errors import InputError
from radharm.io.cases import index
from tests.imaging import build
from tests.imaging.build import GRID, block_mask, item, noise, open_one, reasons


def opened_with(folder, images):
    build.save(folder, images, build.rtstruct(images))
    return open_one(folder)


def mapping(slope, intercept=0.0, **more):
    return [item(RealWorldValueSlope=slope, RealWorldValueIntercept=intercept, **more)]


@pytest.mark.parametrize(
    ("tags", "slope", "intercept", "note"),
    [
        ({}, 2.5, -3, "mapping applied"),
        ({"RescaleSlope": 1, "RescaleIntercept": 0}, 2.5, -3, "mapping applied"),
        ({"RescaleSlope": 2.5, "RescaleIntercept": -3}, 2.5, -3, ""),
        ({"RescaleSlope": 4, "RescaleIntercept": 0}, 4, 0, "mapping is not applied"),
    ],
)
@pytest.mark.parametrize("undefined_length", [False, True])
def test_a_real_world_mapping_serves_where_there_is_no_rescale(
    tmp_path, tags, slope, intercept, note, undefined_length
):
    images = build.series(modality="MR", RealWorldValueMappingSequence=mapping(2.5, -3.0), **tags)
    for image in images:
        image["RealWorldValueMappingSequence"].is_undefined_length = undefined_length
    opened = opened_with(tmp_path, images)
    assert np.array_equal(opened.scan.read(), noise() * slope + intercept)
    assert [note in one for one in opened.rois[0].notes] == [True] * bool(note)


def test_each_frame_has_its_own_mapping(tmp_path):
    images = build.series(modality="MR")
    file = build.enhanced(images)
    for at, frame in enumerate(file.PerFrameFunctionalGroupsSequence):
        frame.RealWorldValueMappingSequence = mapping(at + 0.5)
    build.save(tmp_path, file, build.rtstruct(images))
    assert np.array_equal(open_one(tmp_path).scan.read().T, noise().T * (np.arange(8) + 0.5))


def test_a_mapping_by_table_is_refused(tmp_path):
    table = [item(RealWorldValueLUTData=[0.0, 1.0, 4.0])]
    build.save(tmp_path, build.series(modality="MR", RealWorldValueMappingSequence=table))
    assert "real world value mapping is a table" in reasons(index(tmp_path))


def test_philips_private_rescale_serves_where_there_is_no_other(tmp_path):
    images = build.series(modality="MR")
    for image in images:
        image.private_block(0x2005, "Philips MR Imaging DD 005", create=True).add_new(0x0A, "DS", "2.5")
    assert np.array_equal(opened_with(tmp_path, images).scan.read(), noise() * 2.5)


@pytest.mark.parametrize(
    ("kind", "bits", "slope", "intercept"),
    [("u2", 16, 1, 0), ("u2", 12, 1, 0), ("u2", 12, 2, -1024), ("u2", 12, 0.5, 3), ("i2", 16, 1, 0)],
)
def test_monochrome1_gives_itk_s_values(tmp_path, kind, bits, slope, intercept):
    tags = {"BitsStored": bits, "RescaleSlope": slope, "RescaleIntercept": intercept}
    images = build.series(
        noise().astype(kind), modality="MR", PhotometricInterpretation="MONOCHROME1", **tags
    )
    truth = sitk.GetArrayFromImage(sitk.ReadImage(build.save(tmp_path, images)))
    build.save(tmp_path, build.rtstruct(images))
    opened = open_one(tmp_path)
    np.testing.assert_array_equal(opened.scan.read(), truth, strict=True)
    assert "MONOCHROME1" in opened.rois[0].notes[0]


@pytest.mark.parametrize("surplus", [bytes(2), bytes(30), bytes(128), bytes(1024), bytes(range(64))])
def test_surplus_pixel_data_are_passed_over(tmp_path, surplus):
    images = build.series()
    for image in images:
        image.PixelData += surplus
    assert np.array_equal(opened_with(tmp_path, images).scan.read(), noise())


def test_padding_after_a_compressed_frame_is_passed_over(tmp_path):
    images = build.series(noise().astype(np.uint16))
    build.compress_as_jpeg_ls(images[3])
    images[3].PixelData = encapsulate([next(generate_frames(images[3].PixelData)) + bytes(64)])
    assert np.array_equal(opened_with(tmp_path, images).scan.read(), noise())


@pytest.mark.parametrize("wrong", [{"Columns": 14}, {"Rows": 6}, {"Rows": 13}])
def test_a_wrong_matrix_does_not_pass_for_padding(tmp_path, wrong):
    build.save(tmp_path, build.series(**wrong))
    assert "the pixel data hold 360 bytes" in reasons(index(tmp_path))


def extracted(folder, low, high, config=None, background=0, **options):
    voxels = np.where(block_mask(), np.random.default_rng(0).uniform(low, high, GRID.shape), background)
    image, mask = (
        build.save_image(folder / "a.nrrd", voxels),
        build.save_image(folder / "m.nrrd", block_mask()),
    )
    problems = []
    table = radharm.extract(image, config, mask=mask, jobs=1, on_problem=problems.append, **options)
    return table.to_dict("records"), problems


@pytest.mark.parametrize(("low", "high"), [(4e-4, 2.4e-3), (0.5, 12), (2, 60), (-2, 2)])
def test_the_ct_bin_width_is_not_guessed_for_adc_suv_or_z_scores(tmp_path, low, high):
    with pytest.raises(InputError, match=r"bin width of 25.*`params`.*`modality`"):
        extracted(tmp_path, low, high)


@pytest.mark.parametrize(
    "options",
    [{"params": {"setting": {"binWidth": 25}}}, {"config": {"modality": "CT"}}, {"background": -1000}],
)
def test_a_bin_width_that_is_no_guess_is_kept_and_noted(tmp_path, options):
    (row,), _ = extracted(tmp_path, 0.5, 12, **options)
    assert (row["original_glcm_Contrast"], "one grey level" in row["notes"]) == (0, True)


@pytest.mark.parametrize(
    ("low", "high", "params"),
    [
        (-80, 200, None),
        (200, 200, None),
        (0.5, 12, {"setting": {"binCount": 8}, "voxelSetting": {"kernelRadius": 2}}),
    ],
)
def test_a_binning_that_suits_gets_no_note(tmp_path, low, high, params):
    (row,), problems = extracted(tmp_path, low, high, params=params)
    assert (row["notes"], problems) == (None, [])
