"""Which columns are an ROI's size, in the names of each tool."""

import pytest

from radharm.toolkit import is_size, volume_columns


@pytest.mark.parametrize(
    ("feature", "volume", "other_size", "shape"),
    [
        ("wavelet-LLH_glcm_Idm", "original_shape_MeshVolume", "original_shape_VoxelVolume", "shape_Flatness"),
        ("original_glcm_Idm", "original_shape_Volume", "original_shape_SurfaceVolumeRatio", "vol_CSF"),
        ("log_s_2.0_stat_mean", "morph_volume", "morph_vol_approx", "morph_vol_dens_aabb"),
        ("GLCM_Contrast", "SHAPE_Volume(mL)", "SHAPE_Surface(mm2)", "SHAPE_Sphericity"),
        ("GLCM_Contrast", "MORPHOLOGICAL_Volume(IBSI:RNU0)[mm3]", "MORPHOLOGICAL_SurfaceArea", "roi_voxels"),
        (
            "T1_ED_GLCM_Energy",
            "T1_ED_Volumetric_Volume",
            "T1_ED_Volumetric_Pixels",
            "T1_ED_Morphologic_Flatness",
        ),
    ],
)
def test_each_tools_volume_is_found(feature, volume, other_size, shape):
    assert volume_columns([feature], [0, shape, other_size, volume, feature]) == {feature: volume}
    assert [is_size(name) for name in (volume, other_size, shape, feature)] == [True, True, False, False]


@pytest.mark.parametrize("name", ["Volume", "MeshVolume", "volume_ml", "GTV_volume_cc", "Tumor volume (cm3)"])
def test_a_plainly_named_volume_comes_after_a_tools_and_before_an_area(name):
    columns = ["original_shape_Maximum3DDiameter", "original_shape_SurfaceArea", name, "morph_volume"]
    assert is_size(name)
    for count in range(1, 5):
        assert volume_columns(["f"], columns[:count]) == {"f": columns[count - 1]}


def test_other_volumes_are_the_rois_only_if_named():
    columns = ["contrast_volume", "liver_volume_ml", "volume_ctdi"]
    assert volume_columns(["f"], columns) == {}
    assert volume_columns(["f"], columns, "liver_volume_ml") == {"f": "liver_volume_ml"}


def test_a_wide_table_has_a_volume_for_each_sequence():
    volumes = {f"{name}_original_glcm_Idm": f"{name}_original_shape_MeshVolume" for name in ("T1_post", "T1")}
    assert volume_columns([*volumes, "ADC_original_glcm_Idm"], volumes.values()) == volumes
    assert volume_columns(volumes, ["age"]) == {}
