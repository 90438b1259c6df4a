"""`match --spacing`, and `match` without masks."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.data.scan import Grid, Scan
from radharm.errors import CaseError
from radharm.io.images.nifti import write_slabs
from radharm.io.resampling import cubic_grid, resampled_voxels
from radharm.testing import example_dicom
from radharm.toolkit import write_image

TILTED = Grid(
    (12, 40, 30), (3.0, 0.6, 0.8), (5.0, -7.0, 20.0), np.array([[0, 0.6, 0.8], [0, 0.8, -0.6], [1, 0, 0]])
)


def places(image):
    """Each voxel's x, y and z, as ITK has them."""
    geometry = image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    return sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry))


def test_values_and_masks_stay_at_their_place_in_the_patient(tmp_path):
    points = TILTED.to_patient(np.moveaxis(np.indices(TILTED.shape), 0, -1))
    centre = points.mean(axis=(0, 1, 2))
    squares = ((points - centre - 1) ** 2).sum(axis=-1)
    write_image(squares, TILTED, tmp_path / "scan.nii.gz")
    write_image((squares < 64).astype(np.uint8), TILTED, tmp_path / "ball.nii.gz")
    arguments = [tmp_path / "scan.nii.gz", "--mask", tmp_path / "ball.nii.gz", "-o", tmp_path / "out"]
    result = CliRunner().invoke(build_app(), ["match", *map(str, arguments), "--spacing", "1", "-j", "1"])
    assert result.exit_code == 0, result.output

    (row,) = radharm.read_table(tmp_path / "out/manifest.csv").itertuples()
    image, mask = (sitk.ReadImage(tmp_path / "out" / name) for name in (row.Image, row.Mask))
    assert image.GetSpacing() == mask.GetSpacing() == (1, 1, 1)
    assert image.GetSize() == mask.GetSize() == (24, 24, 36)
    expected = ((places(image) - centre - 1) ** 2).sum(axis=-1)
    assert sitk.GetArrayFromImage(image)[1:-1] == pytest.approx(expected[1:-1], abs=0.01)
    inside = places(mask)[sitk.GetArrayFromImage(mask) > 0]
    assert len(inside) == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.05)
    assert inside.mean(axis=0) == pytest.approx(centre + 1, abs=0.3)


@pytest.mark.parametrize("padding", [-3024, np.nan])
def test_padding_does_not_spread(padding):
    voxels = np.full((1, 20, 20), -1000.0)
    voxels[..., :5] = padding
    scan = Scan.from_array(voxels, (2, 1, 1), "CT")
    values = resampled_voxels(scan, cubic_grid(scan.grid, 0.5))
    np.testing.assert_array_equal(values[..., :10], padding)
    np.testing.assert_allclose(values[..., 10:], -1000, atol=0.01)


def test_scans_without_masks_are_matched_and_then_resampled(tmp_path):
    scans = example_dicom(tmp_path / "scans")
    config = {"rois": "GTV", "correctors": {"use": "kernel_match", "batch": "acq_kernel"}}
    model = radharm.run(scans, config, output=tmp_path / "results", jobs=1).model
    for mask in scans.rglob("rtstruct.dcm"):
        mask.unlink()
    matched = radharm.match(scans, model=model, output=tmp_path / "a", jobs=1)
    both = radharm.match(scans, model=model, output=tmp_path / "b", spacing=2, jobs=1)
    later = radharm.match(tmp_path / "a" / matched["Image"][1], output=tmp_path / "c", spacing=2, jobs=1)
    assert both["Mask"].isna().all()
    assert list(both["status"]) == ["ok", "ok"]
    first, second = (
        sitk.GetArrayFromImage(sitk.ReadImage(path))
        for path in (tmp_path / "b" / both["Image"][1], tmp_path / "c" / later["Image"][0])
    )
    np.testing.assert_allclose(first, second, atol=0.01)


@pytest.mark.parametrize("spacing", [None, 0, -1, np.nan, np.inf])
def test_match_needs_a_model_or_a_usable_spacing(tmp_path, spacing):
    with pytest.raises(radharm.InputError, match="spacing"):
        radharm.match(tmp_path, output=tmp_path / "out", spacing=spacing)


def test_slabs_are_written_in_a_type_that_holds_them_all(tmp_path):
    grid, path = replace(TILTED, shape=(40, 4, 3)), tmp_path / "scan.nii.gz"
    voxels = np.arange(480.0).reshape(grid.shape)
    voxels[20] += 0.5
    write_slabs(lambda box: voxels[box].astype(float if box[0].start == 16 else np.int16), grid, path)
    write_image(voxels, grid, tmp_path / "whole.nrrd")
    image = sitk.ReadImage(path)
    assert image.GetPixelID() == sitk.sitkFloat32
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), voxels)
    assert places(image) == pytest.approx(places(sitk.ReadImage(tmp_path / "whole.nrrd")), abs=1e-4)


def test_a_damaged_slice_leaves_no_file(tmp_path):
    def read(box):
        if box[0].start:
            raise CaseError("damaged")
        return np.zeros((16, 4, 3))

    with pytest.raises(CaseError, match="damaged"):
        write_slabs(read, replace(TILTED, shape=(40, 4, 3)), tmp_path / "scan.nii.gz")
    assert not list(tmp_path.iterdir())
