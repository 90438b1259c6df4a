from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate

import radharm
from radharm.errors import CaseError
from radharm.io.cases import index, open_case
from tests.imaging import build
from tests.imaging.build import GRID, block, block_mask, item, noise, only_mask, open_all, open_one, reasons
from tests.support import need_module


def opened_with(folder, images, rois=None, link="series"):
    build.save(folder, images, build.rtstruct(images, rois, link))
    return open_one(folder)


def whole_mask(folder, image):
    """A mask of all voxels, with the geometry that SimpleITK reads."""
    sitk.WriteImage(sitk.Cast(image * 0 + 1, sitk.sitkUInt8), folder / "mask.nrrd")
    return folder / "mask.nrrd"


@pytest.mark.parametrize(
    "folder",
    [
        "ibsi/ct_phantom/dicom/image",
        "sarcoma/mr/STS_008/image",
        "seg/liver/image",
        "seg/small/image",
        "seg/breast/image_dce_pe1",
        "vendors/philips_ct_modulated/S2010",
        "vendors/toshiba_t2_adc/adc_image",
    ],
)
def test_voxels_type_and_geometry_are_simpleitk_s(data, tmp_path, folder):
    truth = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(data / folder)))
    scan = open_one(data / folder, whole_mask(tmp_path, truth[:9, :9, :2])).scan
    np.testing.assert_array_equal(scan.read(), sitk.GetArrayFromImage(truth), strict=True)
    assert scan.grid.spacing[::-1] == pytest.approx(truth.GetSpacing())
    assert scan.grid.origin == pytest.approx(truth.GetOrigin())
    assert scan.grid.axes[::-1].T.ravel() == pytest.approx(truth.GetDirection())


def test_order_and_spacing_come_from_positions(tmp_path):
    images = build.series(SliceThickness=5, SpacingBetweenSlices=7)
    for image, number in zip(images, [3, 1, 8, 8, 2, 7, 5, 4], strict=True):
        image.InstanceNumber = number
    scan = opened_with(tmp_path, images[::-1]).scan
    assert scan.grid.spacing[0] == 2.5
    assert np.array_equal(scan.read(), noise())


@pytest.mark.parametrize(("step", "start"), [(0.625, 30), (3.27, 30.04), (1.25, 30.04)])
def test_positions_rounded_to_a_tenth_of_a_millimetre_are_even(tmp_path, step, start):
    grid = replace(GRID, spacing=(step, 0.8, 0.6), origin=(-10, 20, start))
    images = build.series(grid=grid)
    for image in images:
        image.ImagePositionPatient[2] = round(image.ImagePositionPatient[2], 1)
    assert np.array_equal(only_mask(opened_with(tmp_path, images, [("GTV", block(grid=grid))])), block_mask())


def test_a_missing_slice_is_refused_where_it_is_read(tmp_path):
    images = build.series()
    del images[5]
    opened = opened_with(tmp_path, images, [("across", block()), ("before", block([1, 2]))])
    assert [roi.name for roi in opened.rois] == ["before"]
    assert "the slice at 42.5 mm is missing" in reasons(opened)
    assert np.array_equal(opened.scan.read(opened.rois[0].box), noise()[1:3, 2:7, 3:9])
    with pytest.raises(CaseError, match="missing"):
        opened.scan.read()


@pytest.mark.parametrize("kind", ["rtstruct", "seg", "nifti"])
def test_a_missing_end_slice_is_refused_however_little_is_lost(tmp_path, kind):
    images, mask = build.series(), block_mask()
    mask[6:, 2, 3] = True
    contours = [*block(), *block([6, 7], rows=(2, 3), columns=(3, 4))]
    masks = {"rtstruct": [build.rtstruct(images, [("GTV", contours)])], "seg": [build.seg(images, mask)]}
    build.save(tmp_path / "scan", images[:-1], masks.get(kind, []))
    opened = open_one(
        tmp_path / "scan", build.save_image(tmp_path / "m.nii", mask) if kind == "nifti" else None
    )
    assert not opened.rois
    assert "beyond the end of the series" in reasons(opened)


def test_a_listed_end_slice_that_is_missing_stops_reads_of_the_whole_image(tmp_path):
    images = build.series(modality="MR")
    build.save(tmp_path, images[1:], build.rtstruct(images, link="all"))
    opened = open_one(tmp_path)
    assert np.array_equal(opened.scan.read(opened.rois[0].box), noise()[2:6, 2:7, 3:9])
    assert opened.rois[0].notes == ("slices may be lost at an end of the series",)
    with pytest.raises(CaseError, match="1 of the 8 images"):
        opened.scan.read()


def test_uneven_spacing_is_refused_only_where_an_roi_crosses_it(data, tmp_path):
    folder = data / "vendors/ge_ct_tilted"
    images = [pydicom.dcmread(path) for path in sorted(folder.iterdir())]

    def square(image):
        across, down = np.reshape(image.ImageOrientationPatient, (2, 3)) * image.PixelSpacing[0]
        corners = np.array([[239.5, 239.5], [279.5, 239.5], [279.5, 279.5], [239.5, 279.5]])
        return image.ImagePositionPatient + corners @ [across, down]

    spans = {"thin": images[4:9], "thick": images[17:20], "across": images[11:17]}
    mask = build.rtstruct(images, [(name, list(map(square, span))) for name, span in spans.items()])
    thin, thick = open_all(folder, *build.save(tmp_path, mask))
    for opened, name, spacing, exposure in [(thin, "thin", 4.002, 360), (thick, "thick", 6.999, 320)]:
        (roi,) = opened.rois
        assert (roi.name, roi.voxel_count) == (name, 1600 * len(spans[name]))
        assert roi.notes == ("gantry tilt of 18.5 degrees: slices resampled",)
        assert opened.scan.grid.spacing[0] == pytest.approx(spacing, abs=1e-3)
        assert opened.acquisition(roi)["acq_exposure_mas"] == exposure
        stored = np.mean([image.pixel_array[240:280, 240:280] for image in spans[name]])
        assert opened.scan.read(roi.box)[roi.mask].mean() == pytest.approx(stored, abs=0.3)
        assert [(one.roi_name, "uneven" in one.reason) for one in opened.problems] == [("across", True)]


@pytest.mark.parametrize("degrees", [-20, 12])
def test_tilt_is_found_from_positions_whatever_the_tag_says(tmp_path, degrees):
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    sheared = replace(GRID, shape=(8, 30, 15), axes=np.array([[0, 0, 1], [0, cosine, sine], [1, 0, 0]]))

    def ramp(grid, indices):
        return grid.to_patient(indices) @ [40, 200, 100]

    voxels = ramp(sheared, np.moveaxis(np.indices(sheared.shape), 0, -1)).round().astype(np.int16)
    images = build.series(voxels, sheared, GantryDetectorTilt=0)
    opened = opened_with(tmp_path, images, [("GTV", block(rows=(10, 20), grid=sheared))])
    grid, mask = opened.scan.grid, only_mask(opened)
    assert np.allclose(grid.axes @ grid.axes.T, np.eye(3))
    assert (mask.sum(), grid.spacing[0]) == (240, pytest.approx(2.5 * cosine))
    assert np.abs(opened.scan.read()[mask] - ramp(grid, np.argwhere(mask))).max() < 1
    assert opened.rois[0].notes == (f"gantry tilt of {abs(degrees)}.0 degrees: slices resampled",)


@pytest.mark.parametrize(
    ("keyword", "values", "labels"),
    [
        ("EchoTime", [10, 80], ["te=10", "te=80"]),
        ("DiffusionBValue", [0, 800], ["b=0", "b=800"]),
        ("TemporalPositionIdentifier", [1, 2], ["time=1", "time=2"]),
        ("AcquisitionNumber", [4, 5], ["acquisition=4", "acquisition=5"]),
        ("StationName", ["same", "same"], ["repeat=1", "repeat=2"]),
    ],
)
def test_stacks_in_one_series_are_split_and_labelled(tmp_path, keyword, values, labels):
    stacks = [build.series(noise(seed=at), modality="MR", **{keyword: one}) for at, one in enumerate(values)]
    images = build.as_one_series(*stacks)
    build.save(tmp_path, images[::-1], build.rtstruct(images))
    opened = open_all(tmp_path)
    assert [one.case.identity["stack"] for one in opened] == labels
    assert [np.array_equal(one.scan.read(), noise(seed=at)) for at, one in enumerate(opened)] == [True, True]


def test_a_stack_that_is_shorter_than_its_sibling_is_not_taken_for_whole(tmp_path):
    images = build.as_one_series(*(build.series(modality="MR", EchoTime=time) for time in (10, 80)))
    build.save(tmp_path, images[:-1], build.rtstruct(images))
    whole, short = open_all(tmp_path)
    assert np.array_equal(whole.scan.read(), noise())
    with pytest.raises(CaseError, match="slices may be lost"):
        short.scan.read()


def test_what_varies_along_a_sound_volume_does_not_split_it(tmp_path):
    images = build.series()
    for at, image in enumerate(images):
        image.update(
            item(XRayTubeCurrent=100 + at, Exposure=at, AcquisitionNumber=at // 2, EchoTime=90 + at / 8)
        )
    assert np.array_equal(opened_with(tmp_path, [*images, images[2]]).scan.read(), noise())


@pytest.mark.parametrize("image_type", ["LOCALIZER", "REFORMATTED"])
def test_a_localizer_inside_a_series_is_passed_over(tmp_path, image_type):
    coronal = replace(GRID, shape=(1, 20, 20), axes=GRID.axes[[1, 0, 2]])
    images = build.as_one_series(
        build.series(), build.series(grid=coronal, ImageType=["DERIVED", "", image_type])
    )
    assert np.array_equal(opened_with(tmp_path, images, link="all").scan.read(), noise())
    assert [problem.failed for problem in index(tmp_path).problems] == [False]


def test_different_images_at_one_position_are_refused(tmp_path):
    images = build.series()
    opened = opened_with(tmp_path, build.as_one_series(images, build.series(noise(seed=1))[3:4]))
    with pytest.raises(CaseError, match="different images at one position"):
        opened.scan.read(opened.rois[0].box)


def test_real_series_with_several_stacks(data):
    (diffusion,), (functional,) = (
        index(data / "vendors" / name).inspect() for name in ("ge_dwi", "siemens_enhanced")
    )
    assert diffusion["stacks"] == "; ".join(["b=0", *(f"b=1000, repeat={count}" for count in range(1, 7))])
    assert functional["stacks"] == "time=1; time=2; time=3; time=4"


@pytest.mark.parametrize(("slopes", "kind"), [([1, 2, 3, -1] * 2, "i"), ([1, 0.25] * 4, "f")])
def test_each_slice_is_rescaled_by_its_own_values(tmp_path, slopes, kind):
    images = build.series()
    for at, (image, slope) in enumerate(zip(images, slopes, strict=True)):
        image.RescaleSlope, image.RescaleIntercept = slope, -1000 - at
    voxels = opened_with(tmp_path, images).scan.read()
    assert voxels.dtype.kind == kind
    assert np.array_equal(voxels.T, noise().T * slopes - 1000 - np.arange(8))


def test_unused_high_bits_are_ignored(tmp_path):
    values = noise() - 1000
    scan = opened_with(tmp_path, build.series(values & 0x0FFF | 0x5000, BitsStored=12)).scan
    assert np.array_equal(scan.read(), values)


@pytest.mark.parametrize(("vr", "value"), [("SS", -2000), ("US", 63536)])
def test_padding_is_left_out_of_the_roi(tmp_path, vr, value):
    voxels = noise()
    voxels[:, :3] = -2000
    images = build.series(voxels, RescaleSlope=1, RescaleIntercept=-1024)
    for image in images:
        image.add_new("PixelPaddingValue", vr, value)
    opened = opened_with(tmp_path, images)
    assert np.array_equal(only_mask(opened), block_mask() & (voxels != -2000))
    assert opened.rois[0].notes == ("20% of the ROI is padding, and is left out",)


def test_a_frame_s_attributes_come_before_shared_and_top_level_ones(tmp_path):
    images = build.series(RescaleSlope=9, RescaleIntercept=9, KVP=80, Manufacturer="SIEMENS")
    file = build.enhanced(images[::-1])
    shared = file.SharedFunctionalGroupsSequence[0]
    shared.PixelValueTransformationSequence = [item(RescaleSlope=1, RescaleIntercept=-1000)]
    shared.CTExposureSequence = [item(ExposureInmAs=100.0)]
    own = file.PerFrameFunctionalGroupsSequence[4]
    own.PixelValueTransformationSequence = [item(RescaleSlope=2, RescaleIntercept=0)]
    own.CTExposureSequence = [item(ExposureInmAs=180.0)]
    build.save(tmp_path, file, build.rtstruct(images))
    opened, truth = open_one(tmp_path), noise() - 1000
    truth[3] = 2 * noise()[3]
    assert np.array_equal(opened.scan.read(), truth)
    columns = opened.acquisition(opened.rois[0])
    assert (columns["acq_exposure_mas"], columns["acq_kvp"]) == (120, 80)


def test_a_multi_frame_image_gives_its_classic_twin_s_features(data):
    small = data / "seg/small"
    classic, enhanced = (
        radharm.extract(small / name, mask=small / "seg/label.seg").filter(like="original_")
        for name in ("image", "multiframe")
    )
    assert classic.shape == (1, 107)
    assert classic.equals(enhanced)


def test_nine_encodings_give_identical_pixels(data, tmp_path):
    folder = data / "vendors/transfer_syntaxes"
    truth = sitk.ReadImage(folder / "1.dcm")
    for path in folder.iterdir():  # They are mosaics, which here pass for plain slices.
        (tmp_path / "plain").mkdir(exist_ok=True)
        (tmp_path / "plain" / path.name).write_bytes(path.read_bytes().replace(b"ND\\MOSAIC", b"ND\\SINGLE"))
    inputs = [*(tmp_path / "plain").iterdir(), tmp_path / "plain"]
    assert len(inputs) == 10
    for path in inputs:
        scan = open_one(path, whole_mask(tmp_path, truth)).scan
        np.testing.assert_array_equal(scan.read(), sitk.GetArrayFromImage(truth), strict=True)


def test_lossy_data_is_marked(tmp_path):
    need_module("jpeg_ls")
    images = build.series(noise().astype(np.uint16), RescaleIntercept=0)
    images[3].compress(uid.JPEGLSNearLossless, jls_error=2)
    opened = opened_with(tmp_path, images, [("lossy", block()), ("sound", block([5]))])
    assert [roi.notes for roi in opened.rois] == [("lossy compression",), ()]
    assert np.abs(opened.scan.read() - noise()).max() == 2


def test_twelve_bit_jpeg_names_the_decoder_that_it_needs(tmp_path):
    if "pylibjpeg" in pydicom.pixels.get_decoder(uid.JPEGExtended12Bit).available_plugins:
        pytest.skip("the decoder is installed")
    images = build.series(BitsStored=12)
    images[3].file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    images[3].PixelData = encapsulate([b"\xff\xd8\xff\xd9"])
    with pytest.raises(CaseError, match=r"003\.dcm.*pylibjpeg-libjpeg"):
        opened_with(tmp_path, images).scan.read()


def test_only_the_slices_that_are_read_are_opened(tmp_path):
    images = build.series()
    paths = build.save(tmp_path, images, build.rtstruct(images))
    (case,) = index(tmp_path).cases
    paths[0].unlink()
    opened = open_case(case)
    first = opened.scan.read(opened.rois[0].box)
    paths[3].unlink()
    assert np.array_equal(opened.scan.read(opened.rois[0].box), first)
    with pytest.raises(CaseError, match=r"000\.dcm: the file cannot be read"):
        opened.scan.read()


def test_ct_that_has_lost_its_intercept_does_not_pass_for_hu(tmp_path):
    stored = noise().astype(np.uint16)
    opened = opened_with(tmp_path / "all", build.series(stored, Exposure=100), [("GTV", block())])
    assert opened.rois[0].notes == ("values are not HU but unscaled",)
    assert opened.acquisition(opened.rois[0])["acq_exposure_mas"] is None
    images = build.series(stored, RescaleIntercept=-1024)
    del images[3].RescaleIntercept
    opened = opened_with(tmp_path / "one", images, [("GTV", block())])
    assert "003.dcm lacks the RescaleIntercept" in reasons(opened)


@pytest.mark.parametrize("fault", ["tilt", "gap"])
def test_a_mask_drawn_on_simpleitk_s_stack_of_irregular_slices_is_refused(tmp_path, fault):
    images = build.series()
    if fault == "gap":
        del images[6]
    for at, image in enumerate(images if fault == "tilt" else []):
        image.ImagePositionPatient[1] += at
    mask = sitk.ReadImage(build.save(tmp_path / "scan", images)) < 0
    mask[3:9, 2:7, 1:4] = 1
    sitk.WriteImage(mask, tmp_path / "mask.nrrd")
    assert "as if they were upright" in reasons(open_one(tmp_path / "scan", tmp_path / "mask.nrrd"))
