from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import radharm
from radharm.errors import CaseError, InputError
from radharm.io import limits
from radharm.io.cases import index, open_case
from tests.imaging import build
from tests.imaging.build import GRID, block_mask, full_masks, noise, only_mask, open_one, reasons, save_image

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"]
OBLIQUE = replace(GRID, axes=GRID.axes @ Rotation.from_euler("xz", [20, 35], degrees=True).as_matrix())


@pytest.fixture
def image(tmp_path):
    return save_image(tmp_path / "image.nii.gz", noise())


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_files_keep_their_voxels_type_and_geometry(tmp_path, suffix, dtype):
    image = save_image(tmp_path / f"p01{suffix}", noise().astype(dtype), OBLIQUE)
    opened = open_one(image, save_image(tmp_path / f"mask{suffix}", block_mask(), OBLIQUE), modality="MR")
    np.testing.assert_array_equal(opened.scan.read(), noise().astype(dtype), strict=True)
    assert np.array_equal(only_mask(opened), block_mask())
    assert np.allclose(opened.scan.grid.to_patient(np.eye(3)), OBLIQUE.to_patient(np.eye(3)), atol=1e-4)
    assert (opened.case.identity["patient_id"], opened.scan.modality, opened.rois[0].notes) == (
        "p01",
        "MR",
        (),
    )
    assert opened.case.files == sorted(map(str, tmp_path.iterdir()))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.998])
def test_a_truncated_image_file_is_refused(tmp_path, suffix, kept):
    image = save_image(tmp_path / f"image{suffix}", noise())
    data = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    data.write_bytes(data.read_bytes()[: int(kept * data.stat().st_size)])
    with pytest.raises(CaseError, match=image.name):
        open_one(image, save_image(tmp_path / "mask.nii", block_mask()))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_compressed_image_file_is_refused(tmp_path, suffix, damage):
    image = tmp_path / f"image{suffix}"
    sitk.WriteImage(sitk.ReadImage(save_image(image, noise())), image, useCompression=True)
    data = image.read_bytes()
    image.write_bytes(data[:-300] if damage == "cut" else data[:-300] + bytes(20) + data[-280:])
    with pytest.raises(CaseError, match=image.name):
        open_one(image, save_image(tmp_path / "mask.nii", block_mask()))


def test_nan_in_an_roi_is_refused_although_itk_reads_it_as_zero(tmp_path):
    voxels, labels = noise().astype(np.float32), block_mask().astype(np.uint8)
    voxels[3, 3, 4] = voxels[0, 0, 0] = np.nan
    labels[7, :3, :3] = 2
    opened = open_one(save_image(tmp_path / "map.nii.gz", voxels), save_image(tmp_path / "mask.nii", labels))
    assert [roi.name for roi in opened.rois] == ["label_2"]
    assert "1 of the ROI's 120 voxels are NaN" in reasons(opened)


def test_a_single_plane_is_a_volume_of_one_slice(tmp_path):
    for name, plane in [("image", noise()[3]), ("mask", block_mask()[3].astype(np.uint8))]:
        sitk.WriteImage(sitk.GetImageFromArray(plane), tmp_path / f"{name}.nrrd")
    assert np.array_equal(
        only_mask(open_one(tmp_path / "image.nrrd", tmp_path / "mask.nrrd")), block_mask()[3:4]
    )


def test_a_time_series_is_refused(tmp_path, image):
    sitk.WriteImage(sitk.JoinSeries([sitk.ReadImage(image)] * 3), image)
    with pytest.raises(CaseError, match="3 volumes"):
        open_one(image, save_image(tmp_path / "mask.nii", block_mask()))


def test_each_label_is_an_roi(tmp_path, image):
    labels = np.random.default_rng(0).choice([0, *range(5, 3000, 10)], GRID.shape).astype(np.float32)
    mask = save_image(tmp_path / "labels.nii", labels)
    masks = full_masks(open_one(image, mask))
    assert list(masks) == [f"label_{value:.0f}" for value in np.unique(labels[labels > 0])]
    assert all(np.array_equal(found, labels == int(name[6:])) for name, found in masks.items())
    assert list(full_masks(open_one(image, mask, ["15"]))) == ["label_15"]
    (case,) = index(image, mask).cases
    assert [roi.name for roi in open_case(case, label=25).rois] == ["label_25"]
    with pytest.raises(CaseError, match="no label 1; its labels are 5, 15"):
        open_case(case, label=1)


def test_slicer_s_overlapping_layers_keep_their_names(tmp_path, image):
    layers = np.stack([block_mask(), np.roll(block_mask(), 1, axis=1)], axis=-1).astype(np.uint8)
    names = {
        "Segment0_Name": "tumour",
        "Segment0_Layer": "0",
        "Segment1_Name": "oedema",
        "Segment1_Layer": "1",
    }
    masks = full_masks(open_one(image, save_image(tmp_path / "case.seg.nrrd", layers, **names)))
    assert list(masks) == ["tumour", "oedema"]
    assert np.array_equal(np.stack(list(masks.values()), axis=-1), layers)


@pytest.mark.parametrize(
    ("voxels", "cause"), [(block_mask() * 0.7, "not whole numbers"), (noise() * 0, "empty")]
)
def test_masks_that_are_no_label_maps_are_refused(tmp_path, image, voxels, cause):
    with pytest.raises(CaseError, match=f"mask.nii.*{cause}"):
        open_one(image, save_image(tmp_path / "mask.nii", voxels))


def test_a_mask_on_another_grid_is_resampled_as_simpleitk_does(tmp_path, image):
    own = np.random.default_rng(0).random((6, 6, 6)) < 0.8
    mask = save_image(
        tmp_path / "mask.nrrd", own, replace(OBLIQUE, spacing=(0.9, 0.7, 0.5), origin=(-6.1, 24, 37))
    )
    opened = open_one(image, mask)
    assert np.array_equal(only_mask(opened), build.itk_mask(mask, opened))
    assert "resampled" in opened.rois[0].notes[0]
    grid, drawn = opened.rois[0].drawn
    assert np.array_equal(drawn.full_mask(grid), own)


def test_a_mask_that_lies_elsewhere_is_refused(tmp_path, image):
    mask = save_image(tmp_path / "mask.nii", block_mask(), replace(GRID, origin=(0, 0, 1)))
    assert f"100% of the ROI lies outside the image: {mask} is for another" in reasons(open_one(image, mask))


def test_masks_and_images_of_either_kind_combine(data):
    phantom = data / "ibsi/ct_phantom"
    values = []
    for image in ("dicom/image", "phantom.nii.gz"):
        for mask in ("dicom/mask/DCM_RS_00060.dcm", "mask.nii.gz"):
            opened = open_one(phantom / image, phantom / mask)
            (roi,) = opened.rois
            values.append(np.sort(opened.scan.read(roi.box)[roi.mask]).tolist())
    assert len(values[0]) == 125_256
    assert values == values[:1] * 4


def test_too_many_voxels_or_labels_are_refused(tmp_path, image, monkeypatch):
    huge = tmp_path / "huge.mha"
    huge.write_text("NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n")
    with pytest.raises(CaseError, match=r"huge\.mha spans 9000 x 9000 x 9000.*limit"):
        open_one(huge, save_image(tmp_path / "mask.nii", block_mask()))
    monkeypatch.setattr(limits, "MAX_LABELS", 100)
    with pytest.raises(CaseError, match="labels; the limit is 100"):
        open_one(image, image)


def test_a_manifest_as_pyradiomics_takes_it(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        save_image(tmp_path / name / "image.nrrd", noise(seed=ord(name)))
        save_image(tmp_path / name / "mask.nrrd", (block_mask() * (1 + (noise() > 1000))).astype(np.uint8))
    images = build.series()
    build.save(tmp_path / "c", images, build.rtstruct(images))
    (tmp_path / "list.csv").write_text(
        "ID,Image,Mask,Label,acq_kernel,status\n"
        "007,a/image.nrrd,a/mask.nrrd,2,B30f,alive\n"
        "008,b\\image.nrrd,b\\mask.nrrd,,B70f,dead\n"
        "009,c,,,,alive\n"
        "010,lost.nrrd,a/mask.nrrd,1,B30f,alive\n"
    )
    problems = []
    table = radharm.extract(tmp_path / "list.csv", jobs=1, on_problem=problems.append)
    assert table[["patient_id", "roi_name", "acq_kernel", "manifest_status"]].fillna(
        ""
    ).to_numpy().tolist() == [
        ["007", "label_2", "B30f", "alive"],
        ["008", "label_1", "B70f", "dead"],
        ["008", "label_2", "B70f", "dead"],
        ["009", "GTV", "", "alive"],
    ]
    inside = block_mask() & (noise() > 1000)
    assert table["original_firstorder_Mean"][0] == pytest.approx(noise(seed=ord("a"))[inside].mean())
    (problem,) = problems
    assert (problem.patient_id, "row 4" in problem.source, "lost.nrrd" in problem.reason) == (
        "010",
        True,
        True,
    )


def test_a_table_without_images_is_no_manifest(tmp_path):
    (tmp_path / "features.csv").write_text("id,age\n1,60\n")
    with pytest.raises(InputError, match="needs the columns Image and Mask"):
        index(tmp_path / "features.csv")


def test_a_mask_saved_without_its_position_is_refused_although_it_lands_in_the_image(tmp_path):
    image = save_image(tmp_path / "image.nii", noise(), replace(GRID, origin=(-2.0, -3.0, -2.5)))
    mask = save_image(tmp_path / "mask.nii", block_mask(), replace(GRID, origin=(0.0, 0.0, 0.0)))
    assert f"{mask} has the image's size but not its position" in reasons(open_one(image, mask))
    flipped = sitk.DICOMOrient(sitk.ReadImage(mask), "RAS")
    sitk.WriteImage(sitk.Cast(flipped, sitk.sitkInt16), image)
    assert np.array_equal(only_mask(open_one(image, mask)), sitk.GetArrayFromImage(flipped))


def test_a_swapped_image_and_mask_are_refused(tmp_path, image):
    with pytest.raises(CaseError, match="swapped"):
        open_one(save_image(tmp_path / "mask.nii", block_mask()), image)


def test_a_manifest_s_quoted_paths_are_read_and_a_mistaken_modality_is_a_failure(tmp_path, image):
    save_image(tmp_path / "mask.nii", block_mask())
    rows = ["Image\tMask\tModality", *(f"image.nii.gz\tmask.nii\t{name}" for name in ("SPECT", "T1"))]
    (tmp_path / "list.tsv").write_text("\n".join([*rows, f'"""{image}"""\tmask.nii\tCT']))
    catalog = index(tmp_path / "list.tsv")
    assert [case.image for case in catalog.cases] == [image]
    assert [problem.failed for problem in catalog.problems] == [False, True]


def saved_in_units(path, voxels, line, mm_per_unit):
    spacing, origin = np.divide(GRID.spacing, mm_per_unit[::-1]), np.divide(GRID.origin, mm_per_unit)
    build.save_image(path, voxels, replace(GRID, spacing=tuple(spacing), origin=tuple(origin)))
    before = b"encoding:" if path.suffix == ".nrrd" else b"DimSize"
    path.write_bytes(path.read_bytes().replace(before, f"{line}\n".encode() + before, 1))
    return path


@pytest.mark.parametrize(
    ("suffix", "line", "mm_per_unit"),
    [
        (".nrrd", 'space units: "cm" "cm" "cm"', [10] * 3),
        (".nrrd", 'space units: "microns" "mm" "m"', [0.001, 1, 1000]),
        (".nrrd", 'space units: "" "" ""', [1] * 3),
        (".mha", "DistanceUnits = um", [0.001] * 3),
    ],
)
def test_a_headers_units_become_millimetres(tmp_path, suffix, line, mm_per_unit):
    image = saved_in_units(tmp_path / f"image{suffix}", build.noise(), line, mm_per_unit)
    masks = [
        build.save_image(tmp_path / "mm.nii", build.block_mask()),
        saved_in_units(tmp_path / f"same{suffix}", build.block_mask(), line, mm_per_unit),
        saved_in_units(tmp_path / "dropped.nrrd", build.block_mask(), "# no units", mm_per_unit),
    ]
    for mask in masks:
        opened = open_one(image, mask)
        assert np.allclose([opened.scan.grid.spacing, opened.scan.grid.origin], [GRID.spacing, GRID.origin])
        assert np.array_equal(build.only_mask(opened), build.block_mask())
    table = radharm.extract(image, mask=masks[2], jobs=1)
    assert table["original_shape_VoxelVolume"].item() == pytest.approx(120 * np.prod(GRID.spacing))


def test_an_unknown_space_unit_is_refused(tmp_path):
    image = saved_in_units(tmp_path / "image.nrrd", build.noise(), 'space units: "ft" "ft" "ft"', [1] * 3)
    with pytest.raises(CaseError, match="no known lengths"):
        open_one(image, image)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_a_2d_mask_lies_on_a_single_slice_at_any_height(tmp_path, suffix):
    voxels = np.arange(400.0).reshape(1, 20, 20)
    image = sitk.GetImageFromArray(voxels)
    image.SetOrigin((-30, 12, -250))
    image.SetSpacing((0.7, 0.7, 3))
    sitk.WriteImage(image, tmp_path / "slice.nrrd")
    sitk.WriteImage((image < 100)[:, :, 0], tmp_path / f"mask{suffix}")
    table = radharm.extract(tmp_path / "slice.nrrd", mask=tmp_path / f"mask{suffix}", jobs=1)
    assert table[["roi_voxels", "original_firstorder_Mean"]].to_numpy().tolist() == [[100, 49.5]]


def test_inspect_states_the_spacing_that_extraction_does_in_any_storage_order(tmp_path):
    grid = replace(GRID, spacing=(0.8, 0.8, 5.0), axes=np.eye(3))
    image = save_image(tmp_path / "image.nii.gz", noise(), grid)
    mask = save_image(tmp_path / "mask.nii.gz", block_mask(), grid)
    (row,) = index(image, mask).inspect()
    opened = open_one(image, mask)
    assert (row["acq_pixel_spacing_mm"], row["acq_slice_spacing_mm"]) == (0.8, 5.0)
    assert opened.acquisition(opened.rois[0]).items() <= row.items()
