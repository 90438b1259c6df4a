"""A row depends on the voxels in and around its ROI, and not on how or with which others they are stored."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import PositronEmissionTomographyImageStorage
from scipy.ndimage import gaussian_filter

import radharm
from radharm.data.scan import Grid
from tests.imaging import build

SHAPE, SPACING = (10, 16, 18), (1.0, 1.5, 3.0)
#: Each modality's typical value and type.
VALUES = {"CT": (100, np.int16), "MR": (400, np.uint16), "PT": (3, np.float32)}
# pyradiomics names these planes by the array's axes, and its marching cubes are not symmetric.
IN_PLANES = [f"original_shape_Maximum2DDiameter{plane}" for plane in ("Slice", "Column", "Row")]
OF_THE_MESH = [
    f"original_shape_{name}" for name in ("MeshVolume", "SurfaceArea", "SurfaceVolumeRatio", "Sphericity")
]

seeds, modalities = st.integers(0, 2**16), st.sampled_from(list(VALUES))
suffixes = st.sampled_from([".nii", ".nrrd", ".mha"])
margins = st.lists(st.integers(0, 5), min_size=3, max_size=3)
orders = st.tuples(
    st.permutations(["LR", "PA", "SI"]), st.lists(st.integers(0, 1), min_size=3, max_size=3)
).map(lambda drawn: "".join(letters[end] for letters, end in zip(*drawn, strict=True)))


def scan_and_mask(seed, modality):
    """A textured image, and a ragged ROI that keeps clear of its edges."""
    random, (level, dtype) = np.random.default_rng(seed), VALUES[modality]
    voxels = level * np.exp(2 * gaussian_filter(random.normal(size=SHAPE), 1))
    mask = np.zeros(SHAPE, np.uint8)
    mask[3:7, 5:11, 7:12] = random.random((4, 6, 5)) < 0.8
    images = [sitk.GetImageFromArray(one) for one in (voxels.astype(dtype), mask)]
    for image in images:
        image.SetSpacing(SPACING)
    return images


def extract(folder, scans, suffix=".nrrd", params=None):
    """The features of (modality, image, mask) triples, from one run."""
    lines = ["ID,Image,Mask,modality"]
    for number, (modality, image, mask) in enumerate(scans):
        sitk.WriteImage(image, folder / f"image{number}{suffix}")
        sitk.WriteImage(mask, folder / f"mask{number}{suffix}")
        lines.append(f"p{number},image{number}{suffix},mask{number}{suffix},{modality}")
    (folder / "scans.csv").write_text("\n".join(lines))
    table = radharm.extract(folder / "scans.csv", params=params, jobs=1)
    assert table["status"].tolist() == ["ok"] * len(scans)
    return [row.dropna() for _, row in table.filter(regex="^original_").iterrows()]


def assert_same(actual, expected):
    assert len(expected) >= 100
    pd.testing.assert_series_equal(actual, expected, rtol=1e-9, atol=1e-12, check_names=False)


@settings(max_examples=20)
@given(seeds, modalities, orders, orders, suffixes)
def test_the_storage_order_of_image_and_mask_changes_nothing(
    tmp_path_factory, seed, modality, order, mask_order, suffix
):
    image, mask = scan_and_mask(seed, modality)
    turned = (modality, sitk.DICOMOrient(image, order), sitk.DICOMOrient(mask, mask_order))
    expected, actual = extract(tmp_path_factory.mktemp("order"), [(modality, image, mask), turned], suffix)
    assert sorted(actual[IN_PLANES]) == pytest.approx(sorted(expected[IN_PLANES]), rel=1e-9)
    assert_same(actual.drop(IN_PLANES + OF_THE_MESH), expected.drop(IN_PLANES + OF_THE_MESH))


@settings(max_examples=12)
@given(seeds, modalities, margins, margins, st.booleans(), suffixes)
def test_padding_changes_nothing(tmp_path_factory, seed, modality, before, after, pads_mask, suffix):
    image, mask = scan_and_mask(seed, modality)
    padded = sitk.ConstantPad(image, before, after, -2000 if modality == "CT" else 0)
    scans = [
        (modality, image, mask),
        (modality, padded, sitk.ConstantPad(mask, before, after) if pads_mask else mask),
    ]
    # MR's default, pyradiomics' `normalize`, is defined over every voxel of the file.
    params = "ct-25hu" if modality == "MR" else None
    expected, actual = extract(tmp_path_factory.mktemp("padding"), scans, suffix, params)
    assert_same(actual, expected)


@settings(max_examples=6)
@given(seeds, st.integers(1, 4), st.permutations(range(SHAPE[0])))
def test_dicom_s_padding_in_and_beside_an_roi_changes_nothing(tmp_path_factory, seed, width, order):
    voxels = build.noise(SHAPE, seed) + 1
    rows = []
    for extra in (0, width):
        grid = Grid((*SHAPE[:2], SHAPE[2] + extra), SPACING[::-1])
        padded = np.pad(voxels, [(0, 0), (0, 0), (0, extra)])
        images = build.series(padded, grid, "PT", Units="GML", RescaleSlope=0.005, RescaleIntercept=0)
        for image in images:
            image.SOPClassUID = PositronEmissionTomographyImageStorage
            image.add_new("PixelPaddingValue", "SS", 0)
        mask = np.zeros(grid.shape, bool)
        mask[3:7, 5:11, SHAPE[2] - 3 :] = True
        folder = tmp_path_factory.mktemp("dicom")
        build.save(folder, [images[at] for at in order] if extra else images, build.seg(images, mask, grid))
        rows.append(radharm.extract(folder, jobs=1).filter(regex="^original_").iloc[0])
    assert "original_pet_SUVpeak" in rows[0]
    assert_same(*rows)


@settings(max_examples=8)
@given(st.lists(st.tuples(seeds, modalities), min_size=2, max_size=4))
def test_the_other_scans_of_a_run_change_nothing(tmp_path_factory, drawn):
    scans = [(modality, *scan_and_mask(seed, modality)) for seed, modality in drawn]
    together = extract(tmp_path_factory.mktemp("together"), scans)
    for scan, row in zip(scans, together, strict=True):
        (alone,) = extract(tmp_path_factory.mktemp("alone"), [scan])
        pd.testing.assert_series_equal(row, alone, check_exact=True, check_names=False, check_like=True)
