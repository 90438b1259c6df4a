"""`native` against pyradiomics on real CT and MR."""

import numpy as np
import pytest
import SimpleITK as sitk

import radharm
from radharm.config import load_config
from radharm.io.cases import index, open_case
from radharm_plugins.extractors.native import Native
from tests.extractors.combinations import CLASSES, random_params
from tests.extractors.oracle import differences, mask_image, native, real_case, reference
from tests.support import need_module

CT = [f"STS_{number:03}_CT" for number in (2, 3, 4, 5, 8, 12, 19, 24, 25, 32, 42, 43)]
MR = [f"STS_{number:03}_MR" for number in (2, 8, 25)]
INTERPOLATORS = [
    "NearestNeighbor",
    "Linear",
    "BSpline",
    "Gaussian",
    "HammingWindowedSinc",
    "LanczosWindowedSinc",
]
SETTINGS = [
    {"binWidth": 3.3},
    {"binCount": 64},
    {"normalize": True, "normalizeScale": 100, "binWidth": 15},
    {"normalize": True, "removeOutliers": 1, "binCount": 16},
    {"resampledPixelSpacing": [1, 1, 1]},
    {"resampledPixelSpacing": [2, 1.5, 0], "padDistance": 0},
    {"resampledPixelSpacing": [0, 0, 0]},
    {"resampledPixelSpacing": [2, 2, 2], "interpolator": None},
    {"resampledPixelSpacing": [2, 2, 2], "interpolator": 2},
    *({"resampledPixelSpacing": [3, 3, 3], "interpolator": f"sitk{name}"} for name in INTERPOLATORS),
    {"resegmentRange": [900, 30]},
    {"resegmentRange": [0.5], "resegmentMode": "relative", "resegmentShape": True},
    {"resegmentRange": [-1, 1], "resegmentMode": "sigma"},
    {"voxelArrayShift": 1000},
    {"distances": [1, 2, 4]},
    {"distances": [3]},
    *({"weightingNorm": norm} for norm in ("euclidean", "manhattan", "infinity", "no_weighting")),
    *({"force2D": True, "force2Ddimension": axis} for axis in range(3)),
    {"symmetricalGLCM": False},
    {"gldm_a": 2},
    {"correctMask": True, "geometryTolerance": 1e-6},
]
IMAGE_TYPES = [
    {"Wavelet": {}},
    {"Wavelet": {"wavelet": "haar", "level": 2, "force2D": True, "binWidth": 10}},
    {"Wavelet": {"wavelet": "sym8", "start_level": 2, "binWidth": 500}},
    {"LoG": {"sigma": [0.5, 2, 5.0]}},
    {"Square": {}, "SquareRoot": {}, "Logarithm": {}, "Exponential": {}},
    {"Gradient": {}},
    {"Gradient": {"gradientUseSpacing": False}},
]


@pytest.fixture(params=["STS_002_CT", "STS_002_MR"])
def case(request, data):
    """One side of a tumour, since pyradiomics is slow."""
    image, mask = real_case(data, request.param)
    return image, mask & (np.arange(mask.shape[2]) < np.nonzero(mask)[2].min() + 14)


def assert_agree(image, mask, params=None):
    assert differences(native(image, mask, params), reference(image, mask, params)) == {}


@pytest.mark.parametrize("name", ["phantom", *CT, *MR])
def test_default_features(data, name):
    found = native(*real_case(data, name))
    assert len(found) == 107
    assert differences(found, reference(*real_case(data, name))) == {}


@pytest.mark.parametrize(
    ("folder", "roi", "preset", "setting"),
    [
        ("lung1", "GTV-1", None, {}),
        ("sarcoma/ct/STS_002", "*", "ct-1mm-50hu", {"binWidth": 50, "resampledPixelSpacing": [1, 1, 1]}),
        ("sarcoma/mr/STS_002", "*", None, {"binWidth": 15, "normalize": True, "normalizeScale": 100}),
    ],
)
def test_dicom_gives_what_pyradiomics_gives_on_the_series_as_simpleitk_reads_it(
    data, folder, roi, preset, setting
):
    opened = open_case(index([data / folder], None, load_config(None)).cases[0], [roi])
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(data / folder / "image")))
    expected = reference(image, opened.rois[0].full_mask(opened.scan.grid), {"setting": setting})
    assert differences(Native(params=preset).extract(opened.scan, opened.rois[0]), expected) == {}


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
def test_each_setting(case, setting):
    assert_agree(*case, {"setting": setting, "featureClass": dict.fromkeys(CLASSES)})


@pytest.mark.parametrize("image_types", IMAGE_TYPES, ids=str)
def test_each_image_type(case, image_types):
    assert_agree(*case, {"imageType": image_types})


@pytest.mark.parametrize("seed", range(12))
def test_random_combinations(case, seed):
    assert_agree(*case, random_params(np.random.default_rng(seed)))


@pytest.mark.parametrize("spacing", [None, [0.7, 1.3, 5]])
def test_one_slice_with_shape_2d(case, spacing):
    image, mask = case
    mask = mask & (np.arange(len(mask)) == mask.sum(axis=(1, 2)).argmax())[:, None, None]
    params = {"setting": {"force2D": True, "resampledPixelSpacing": spacing}}
    assert "original_shape2D_Perimeter" in native(image, mask, params)
    assert_agree(image, mask, params)


def test_selected_features_come_in_the_order_given(case):
    features = {
        "glcm": ["MCC", "Homogeneity1", "Contrast"],
        "shape": ["Compactness1", "Compactness2", "SphericalDisproportion"],
        "firstorder": ["StandardDeviation"],
        "ngtdm": [],
    }
    assert_agree(*case, {"featureClass": features})


@pytest.mark.parametrize("spacing", [None, [2, 2, 2]])
@pytest.mark.parametrize(
    "change",
    [
        lambda labels: labels[7:-3, 5:, 1:],
        lambda labels: labels[::-1, ::-1, :],
        lambda labels: sitk.Shrink(labels[:114, :90, :], (3, 3, 1)),
    ],
    ids=["cropped", "flipped", "coarser"],
)
def test_a_mask_file_on_another_grid(case, tmp_path, change, spacing):
    image, mask = case
    files = [tmp_path / "image.nrrd", tmp_path / "mask.nrrd"]
    for content, file in zip((image, change(mask_image(mask, image))), files, strict=True):
        sitk.WriteImage(content, file)
    params = {"setting": {"correctMask": True, "resampledPixelSpacing": spacing}}
    expected = reference(*map(sitk.ReadImage, files), params)
    for name in ("native", "pyradiomics"):
        table = radharm.extract(
            files[0], {"extractor": {"use": name, "params": params}}, mask=files[1], jobs=1
        )
        assert differences(table.iloc[0][list(expected)].to_dict(), expected) == {}


@pytest.mark.parametrize("name", ["native", "pyradiomics"])
@pytest.mark.parametrize(("image_slices", "mask_slices"), [(1, 1), (3, 9)])
def test_spacing_keeps_the_scans_slices_and_not_the_masks(tmp_path, name, image_slices, mask_slices):
    need_module("radiomics")
    image = sitk.GetImageFromArray(np.random.default_rng(0).normal(40, 30, (image_slices, 24, 24)))
    image.SetSpacing((0.7, 0.7, 3))
    sitk.WriteImage(image, tmp_path / "image.nrrd")
    rows = []
    for slices, thickness in ((image_slices, 3), (mask_slices, 1)):
        mask = sitk.GetImageFromArray(np.pad(np.ones((slices, 12, 12), np.uint8), ((0, 0), (6, 6), (6, 6))))
        mask.SetSpacing((0.7, 0.7, thickness))
        mask.SetOrigin((0, 0, -1 if slices > image_slices else 0))
        sitk.WriteImage(mask, tmp_path / "mask.nrrd")
        config = {"extractor": {"use": name, "spacing": [1, 1, 0]}}
        table = radharm.extract(tmp_path / "image.nrrd", config, mask=tmp_path / "mask.nrrd", jobs=1)
        rows.append(table.filter(like="original_").iloc[0].to_dict())
    assert differences(*rows) == {}
