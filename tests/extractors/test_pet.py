"""Features of PET: pyradiomics' on the same SUV image, and the class `pet`."""

import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import radharm
from radharm import Roi, Scan
from radharm.cli import build_app
from radharm.io.cases import index, open_case
from radharm_plugins.extractors.native import Native
from radharm_plugins.extractors.pyradiomics import Pyradiomics
from tests.extractors.oracle import reference
from tests.support import need_module

PEAK, VOLUME, GLYCOLYSIS = (
    f"original_pet_{name}" for name in ("SUVpeak", "MetabolicVolume", "TotalLesionGlycolysis")
)


def sarcoma_reference(data):
    """The series is stored in SUV, so ITK reads the same image without radharm."""
    folder = data / "sarcoma/pet/STS_002"
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder / "image")))
    reader.SetOutputPixelType(sitk.sitkFloat64)
    image = reader.Execute()
    opened = open_case(index(folder).cases[0])
    mask = opened.rois[0].full_mask(opened.scan.grid)
    return image, mask, reference(image, mask, {"setting": {"binWidth": 0.25}})


def test_the_command_line_gives_pyradiomics_values_from_dicom_and_from_nifti(data, tmp_path):
    image, mask, expected = sarcoma_reference(data)
    labels = sitk.GetImageFromArray(mask.astype(np.uint8))
    labels.CopyInformation(image)
    sitk.WriteImage(image, tmp_path / "suv.nii")
    sitk.WriteImage(labels, tmp_path / "mask.nii")
    (tmp_path / "list.csv").write_text("Image,Mask,modality\nsuv.nii,mask.nii,PET\n")
    for number, source in enumerate([data / "sarcoma/pet/STS_002", tmp_path / "list.csv"]):
        table = tmp_path / f"{number}.csv"
        assert CliRunner().invoke(build_app(), ["extract", str(source), "-o", str(table)]).exit_code == 0
        (row,) = radharm.read_table(table).to_dict("records")
        assert len(expected) == 107
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-6)
        assert row["modality"] == "PT"
        assert row[VOLUME] == pytest.approx(expected["original_shape_VoxelVolume"] / 1000)
        assert row[GLYCOLYSIS] == pytest.approx(row[VOLUME] * expected["original_firstorder_Mean"])


@pytest.mark.parametrize("spacing", [(4, 4, 4), (3.27, 5.47, 5.47), (2, 1.65, 1.65)])
def test_the_peak_is_the_best_sphere_that_a_plain_search_finds(spacing):
    voxels = np.random.default_rng(0).gamma(2, 2, (7, 9, 9))
    voxels[0, 0, 1] = 300
    mask = np.zeros(voxels.shape, bool)
    mask[:3, 1:5, 1:4] = True
    centres = np.indices(voxels.shape).reshape(3, -1).T * spacing
    spheres = [np.linalg.norm(centres - centre, axis=1) < 6.2035 for centre in centres[mask.ravel()]]
    features = Native().extract(Scan.from_array(voxels, spacing, "PT"), Roi.from_mask("GTV", mask))
    assert features[PEAK] == pytest.approx(max(voxels.ravel()[sphere].mean() for sphere in spheres))


@pytest.mark.parametrize("extractor", [Native, Pyradiomics])
def test_a_threshold_narrows_the_metabolic_volume_and_resampling_does_not(extractor):
    need_module("radiomics")
    voxels = np.ones((8, 8, 8))
    voxels[2:5, 2:5, 2:5] = 10
    mask = np.pad(np.ones((6, 6, 6)), 1)
    setting = {"resegmentRange": [0.41], "resegmentMode": "relative", "resampledPixelSpacing": [3, 3, 3]}
    params = {"setting": setting, "featureClass": {"pet": None}}
    features = extractor(params=params).extract(
        Scan.from_array(voxels, (5, 5, 5), "PT"), Roi.from_mask("", mask)
    )
    assert features == pytest.approx({PEAK: 10, VOLUME: 27 / 8, GLYCOLYSIS: 270 / 8})


def test_the_class_is_only_for_suv_and_its_peak_reads_beyond_the_roi():
    voxels = np.arange(64.0).reshape(4, 4, 4)
    assert PEAK not in Native().extract(Scan.from_array(voxels, modality="CT"), Roi.from_mask("", voxels > 9))
    assert not Native().is_local("PT")
    assert Native(params={"featureClass": {"firstorder": None}}).is_local("PT")
