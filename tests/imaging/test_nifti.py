"""NIfTI and Analyze files as nibabel writes them, and masks whose header misleads."""

import gzip
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import radharm
from radharm.errors import CaseError
from radharm.io.cases import index
from tests.imaging import build
from tests.imaging.build import GRID, block_mask, full_masks, noise, only_mask, open_one, reasons, save_image

MASK = block_mask().astype(np.uint8)
VOXEL_MM3 = np.prod(GRID.spacing)


def affine_of(grid):
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(grid.axes.T * grid.spacing).T[::-1], grid.origin])
    return np.diag([-1, -1, 1, 1]) @ affine


def shifted(affine, voxels):
    return affine @ nibabel.affines.from_matvec(np.eye(3), voxels)


SCANNER = affine_of(GRID)
TURNED = nibabel.affines.from_matvec(Rotation.from_euler("z", 9, degrees=True).as_matrix()) @ SCANNER
TILTED = SCANNER + np.outer([0, 2.5 * np.tan(np.radians(25)), 0, 0], [0, 0, 1, 0])


def save(path, voxels, sform=SCANNER, qform=None, kind=nibabel.Nifti1Image, **fields):
    image = kind(voxels.T, None)
    image.set_qform(sform if qform is None else qform, code=int(qform is not None))
    image.set_sform(sform, code=0 if sform is None else 2)
    for name, value in fields.items():
        image.header[name] = value
    image.to_filename(path)
    return path


def assert_block(opened):
    (roi,) = opened.rois
    assert np.array_equal(opened.scan.read(roi.box)[roi.mask], noise()[block_mask()])
    assert np.prod(opened.scan.grid.spacing) == pytest.approx(VOXEL_MM3, rel=1e-5)


@pytest.mark.parametrize(
    "registered", [shifted(SCANNER, (2, -1, 1)), shifted(SCANNER, (1.4, 0.3, 0)), TURNED]
)
@pytest.mark.parametrize(
    ("image", "mask"),
    [("sq", "s"), ("sq", "q"), ("sq", "sq"), ("s", "sq"), ("q", "sq"), ("s", "s"), ("q", "q")],
)
def test_a_mask_keeps_its_voxels_whichever_form_it_shares(tmp_path, registered, image, mask):
    forms = {"s": (registered, None), "q": (None, SCANNER), "sq": (registered, SCANNER)}
    opened = open_one(
        save(tmp_path / "image.nii.gz", noise(), *forms[image]),
        save(tmp_path / "mask.nii", MASK, *forms[mask]),
    )
    assert_block(opened)
    assert len(opened.rois[0].notes) == [image, mask].count("sq")


def test_a_cropped_mask_or_one_in_nrrd_finds_the_form_that_it_was_made_from(tmp_path):
    image = save(tmp_path / "image.nii", noise(), TURNED, SCANNER)
    assert_block(open_one(image, save_image(tmp_path / "mask.nrrd", MASK)))
    for form in (TURNED, SCANNER):
        assert_block(open_one(image, save(tmp_path / "mask.nii", MASK[1:, 2:, 3:], shifted(form, (3, 2, 1)))))


def test_forms_that_differ_are_refused_where_nothing_tells_which_is_meant(tmp_path):
    image = save(tmp_path / "image.nii", noise(), TURNED, SCANNER)
    finer = save(tmp_path / "mask.nii", MASK.repeat(2, axis=2), SCANNER @ np.diag([0.5, 1, 1, 1]))
    (contours,) = build.save(tmp_path / "rs", build.rtstruct(build.series()))
    for mask in (finer, contours):
        assert f"the sform and the qform of {image} differ" in reasons(open_one(image, mask))


@pytest.mark.parametrize("qform", [None, TILTED], ids=["sform", "both"])
def test_shear_changes_no_value_and_gives_the_true_volume_and_shape(tmp_path, qform):
    image, mask = save(tmp_path / "i.nii", noise(), TILTED, qform), save(tmp_path / "m.nii", MASK, TILTED)
    opened = open_one(image, mask)
    assert_block(opened)
    assert opened.rois[0].notes == ("shear of 25.0 degrees: slices shifted by whole voxels",)
    truth = nibabel.affines.apply_affine(TILTED, np.argwhere(MASK)[:, ::-1]) * (-1, -1, 1)
    found = opened.scan.grid.to_patient(np.argwhere(only_mask(opened)))
    assert np.abs(found - truth).max() <= GRID.spacing[1] / 2
    row = radharm.extract(image, mask=mask, jobs=1).iloc[0]
    assert row["original_shape_VoxelVolume"] == pytest.approx(MASK.sum() * VOXEL_MM3, rel=1e-5)
    assert row["original_firstorder_Mean"] == pytest.approx(noise()[block_mask()].mean())


@pytest.mark.parametrize("seed", range(5))
def test_any_shear_keeps_each_voxel_once(tmp_path, seed):
    sheared = SCANNER.copy()
    sheared[:3, :3] += np.random.default_rng(seed).uniform(-0.2, 0.2, (3, 3))
    everything = save(tmp_path / "mask.nii", np.ones_like(MASK), sheared)
    opened = open_one(save(tmp_path / "image.nii", noise(), sheared), everything)
    assert np.array_equal(np.sort(opened.scan.read()[only_mask(opened)]), np.sort(noise(), axis=None))
    assert np.prod(opened.scan.grid.spacing) == pytest.approx(abs(np.linalg.det(sheared)), rel=1e-5)


def test_a_sheared_mask_fits_its_tilted_series(tmp_path):
    images = build.series()
    for at, image in enumerate(images):
        image.ImagePositionPatient = build.decimals((TILTED @ [0, 0, at, 1])[:3] * (-1, -1, 1))
    build.save(tmp_path / "ct", images)
    assert only_mask(open_one(tmp_path / "ct", save(tmp_path / "mask.nii", MASK, TILTED))).sum() == MASK.sum()


def test_an_sform_that_rounding_left_off_square_is_used_as_it_is(tmp_path):
    rounded = SCANNER + np.outer([4e-4, 0, 0, 0], [0, 1, 0, 0])
    opened = open_one(save(tmp_path / "i.nii", noise(), rounded), save(tmp_path / "m.nii", MASK, rounded))
    assert_block(opened)
    assert (opened.scan.grid.shape, opened.rois[0].notes) == (GRID.shape, ())


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        (nibabel.Nifti1Pair, ".hdr"),
        (nibabel.Nifti1Pair, ".img"),
        (nibabel.Nifti1Pair, ".img.gz"),
        (nibabel.Nifti2Pair, ".hdr"),
        (nibabel.Nifti2Image, ".nii"),
        (nibabel.Nifti2Image, ".nii.gz"),
    ],
)
def test_pairs_and_nifti_2(tmp_path, kind, suffix):
    image = save(tmp_path / f"p01{suffix}", noise(), kind=kind)
    opened = open_one(image, save(tmp_path / f"mask{suffix}", MASK, kind=kind))
    assert_block(opened)
    assert opened.case.identity["patient_id"] == "p01"
    assert opened.case.files == sorted(map(str, tmp_path.iterdir()))


def test_a_pair_is_one_image_and_needs_both_files(tmp_path):
    image, mask = save(tmp_path / "i.hdr", noise(), kind=nibabel.Nifti1Pair), save(tmp_path / "m.nii", MASK)
    data = image.with_suffix(".img")
    assert len(index([image, data], mask).cases) == 1
    data.write_bytes(data.read_bytes()[:-2])
    with pytest.raises(CaseError, match=r"i\.hdr.*truncated"):
        open_one(image, mask)
    data.unlink()
    with pytest.raises(CaseError, match=r"i\.hdr: the \.img file .* is missing"):
        open_one(image, mask)


def test_analyze_has_no_position_so_its_mask_must_have_its_voxels(tmp_path):
    image = tmp_path / "image.hdr"
    nibabel.AnalyzeImage(noise().T, SCANNER).to_filename(image)
    nibabel.AnalyzeImage(MASK.T, SCANNER).to_filename(tmp_path / "mask.hdr")
    assert_block(open_one(image, tmp_path / "mask.hdr"))
    assert_block(open_one(image, save(tmp_path / "mask.nii", MASK, nibabel.load(image).affine)))
    nibabel.AnalyzeImage(MASK[1:].T, SCANNER).to_filename(tmp_path / "mask.hdr")
    (contours,) = build.save(tmp_path / "rs", build.rtstruct(build.series()))
    for mask in (tmp_path / "mask.hdr", contours):
        assert "neither an sform nor a qform" in reasons(open_one(image, mask))


def test_one_volume_of_four_dimensions_big_endian_bytes_and_a_false_suffix(tmp_path):
    image = nibabel.Nifti1Image(noise()[None].T, SCANNER, nibabel.Nifti1Header(endianness=">"), dtype="int16")
    (tmp_path / "plain.nii.gz").write_bytes(image.to_bytes())
    (tmp_path / "packed.nii").write_bytes(gzip.compress(image.to_bytes()))
    for name in ("plain.nii.gz", "packed.nii"):
        opened = open_one(tmp_path / name, save(tmp_path / "mask.nii", MASK[None]))
        assert_block(opened)
        assert opened.scan.read().dtype == np.int16


@pytest.mark.parametrize(("code", "mm"), [(1, 1000), (3, 0.001), (2 | 8, 1)], ids=["m", "um", "mm"])
def test_units_become_millimetres_also_where_the_mask_lost_them(tmp_path, code, mm):
    form = np.diag([1 / mm] * 3 + [1]) @ SCANNER
    image = save(tmp_path / "image.nii", noise(), form, xyzt_units=code)
    assert_block(open_one(image, save(tmp_path / "own.nii", MASK, form, xyzt_units=code)))
    assert_block(open_one(image, save(tmp_path / "bare.nii", MASK, form)))
    assert_block(open_one(image, save_image(tmp_path / "mask.nrrd", MASK)))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_scaled_voxels_and_oblique_geometry_equal_itk_s(tmp_path, dtype):
    image = nibabel.Nifti1Image(noise().T.astype(dtype), TURNED)
    image.header.set_slope_inter(0.37, -1024.5)
    image.to_filename(tmp_path / "image.nii")
    scan = open_one(tmp_path / "image.nii", save(tmp_path / "mask.nii", MASK, TURNED)).scan
    truth = sitk.ReadImage(tmp_path / "image.nii")
    np.testing.assert_array_equal(scan.read(), sitk.GetArrayFromImage(truth), strict=True)
    assert (scan.grid.spacing[::-1], scan.grid.origin) == (truth.GetSpacing(), truth.GetOrigin())
    assert np.allclose(scan.grid.axes[::-1].T.ravel(), truth.GetDirection(), atol=1e-7)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_labels_that_a_scale_factor_rounded_are_whole(tmp_path, dtype):
    labels = np.random.default_rng(0).choice([0.0, 1, 2, 7], GRID.shape)
    nibabel.Nifti1Image(labels.T, SCANNER, dtype=dtype).to_filename(tmp_path / "mask.nii")
    assert not np.array_equal(nibabel.load(tmp_path / "mask.nii").get_fdata(), labels.T)
    image = save(tmp_path / "image.nii", noise())
    masks = full_masks(open_one(image, tmp_path / "mask.nii"))
    assert list(masks) == ["label_1", "label_2", "label_7"]
    assert all(np.array_equal(mask, labels == int(name[-1])) for name, mask in masks.items())
    nibabel.Nifti1Image(labels.T / 7, SCANNER, dtype=dtype).to_filename(tmp_path / "mask.nii")
    with pytest.raises(CaseError, match="not whole numbers"):
        open_one(image, tmp_path / "mask.nii")


@pytest.mark.parametrize("spacing", [GRID.spacing, (1.0, 1.0, 1.0), (1.2, 1.0, 1.0)])
@pytest.mark.parametrize("writer", ["itk", "itk, transposed", "nibabel", "nibabel, no affine"])
def test_a_mask_saved_from_an_array_is_never_misplaced_on_an_image_at_the_origin(tmp_path, spacing, writer):
    grid = replace(GRID, origin=(0.0, 0.0, 0.0), spacing=spacing)
    build.save(tmp_path / "ct", build.series(grid=grid))
    mask = tmp_path / "mask.nii"
    if writer.startswith("itk"):
        sitk.WriteImage(sitk.GetImageFromArray(MASK if writer == "itk" else MASK.T), mask)
    else:
        nibabel.Nifti1Image(MASK.T, np.eye(4) if writer == "nibabel" else None).to_filename(mask)
    for image in (tmp_path / "ct", save_image(tmp_path / "image.nrrd", noise(), grid)):
        opened = open_one(image, mask)
        if spacing == (1, 1, 1) and writer in ("itk", "nibabel, no affine"):
            assert np.array_equal(only_mask(opened), MASK)
        else:
            assert f"{mask} has the image's size but not its position" in reasons(opened)


@pytest.mark.parametrize("mask_origin", [(1.0, 1.0, -5.0), (0.0, 0.0, 0.0)])
def test_an_image_saved_from_an_array_is_refused(tmp_path, mask_origin):
    sitk.WriteImage(sitk.GetImageFromArray(noise()), tmp_path / "image.nii")
    mask = save_image(tmp_path / "mask.nii", MASK, replace(GRID, origin=mask_origin))
    assert "image.nii has the mask's size but not" in reasons(open_one(tmp_path / "image.nii", mask))
    moved = save_image(tmp_path / "mask.nii", MASK, replace(GRID, origin=(1.0, 0, 0), spacing=(1, 1, 1)))
    assert np.array_equal(only_mask(open_one(tmp_path / "image.nii", moved)), np.roll(MASK, 1, axis=2))


@pytest.mark.parametrize("kind", ["rtstruct", "seg"])
def test_a_mask_in_another_frame_of_reference_is_refused_unless_vouched_for(tmp_path, kind):
    images = build.series()
    mask = build.rtstruct(images) if kind == "rtstruct" else build.seg(images, block_mask())
    for image in images:
        image.FrameOfReferenceUID = "1.2.3"
    *_, path = build.save(tmp_path, images, mask)
    for given in (None, path):
        opened = open_one(tmp_path, given)
        assert (list(opened.rois), opened.problems[0].failed) == ([], True)
        assert f"{path} lies in another frame of reference" in reasons(opened)
    opened = open_one(tmp_path, ignore_frame_of_reference=True)
    assert_block(opened)
    assert opened.rois[0].notes == ("the mask states another frame of reference",)


def test_the_frame_of_reference_that_early_rt_utils_made_up_is_noted(tmp_path):
    images = build.series()
    contours = build.block(rows=(2.5, 6.5), columns=(3.5, 8.5))
    mask = build.rtstruct(images, [("GTV", contours)], ManufacturerModelName="rt-utils")
    mask.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.3"
    build.save(tmp_path, images, mask)
    opened = open_one(tmp_path)
    assert_block(opened)
    assert opened.rois[0].notes == ("the mask states another frame of reference",)
