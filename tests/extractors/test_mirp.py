"""The adapter over MIRP."""

import logging
import re

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm import CaseError, InputError, Roi, Scan
from radharm.data.feature_names import is_feature_name
from radharm.testing import example_scan
from radharm_plugins.extractors.mirp import Mirp, _mirp_objects, _quietly
from radharm_plugins.extractors.native import Native
from tests.support import REPOSITORY, need_module


@pytest.fixture(autouse=True)
def _mirp():
    need_module("mirp")


def ibsi_tag(name):
    """Turn one of MIRP's names into the tag of IBSI's table, as `cm_energy_3D_comb`."""
    name = re.sub(r"_(fbs_w[\d.]+|fbn_n\d+)$", "", name)
    name = re.sub(r"_d1(_a0\.0)?_3d", "_3d", name)
    return name.replace("3d_v_mrg", "3D_comb").replace("_3d", "_3D")


@pytest.mark.parametrize("configuration", ["c", "d"])
def test_the_ct_phantom_from_dicom_meets_ibsi_s_tolerances(configuration, data):
    config = REPOSITORY / f"configs/ibsi-{configuration}.yaml"
    (row,) = radharm.extract(data / "ibsi/ct_phantom/dicom", config).to_dict("records")
    values = {ibsi_tag(name): value for name, value in row.items()}
    table = pd.read_csv(
        data / f"ibsi/reference_values/ibsi_1_chest_config_{configuration}.csv", sep=";"
    ).dropna()
    table = table[~table["tag"].str.endswith(("_img", "_roi"))]
    assert len(table) == 210
    missed = []
    for expected, tolerance, tag in table.itertuples(index=False):
        if values.get(tag) != pytest.approx(expected, abs=tolerance, rel=1e-9):
            missed.append((tag, values.get(tag), expected, tolerance))
    assert missed == []


def test_features_are_named_as_features_and_the_log_is_left_alone(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    example = example_scan()
    params = {"new_spacing": 2, "filter_kernels": "laplacian_of_gaussian", "laplacian_of_gaussian_sigma": 2}
    features = Mirp(params=params).extract(example.scan, example.roi)
    assert {"morph_volume", "ivh_i90", "log_s_2.0_stat_mean"} < features.keys()
    assert all(map(is_feature_name, features))
    assert (logging.getLogger().handlers, capsys.readouterr().out) == ([], "")


def test_mirp_s_global_peak_is_suvpeak():
    voxels = np.random.default_rng(0).gamma(2, 2, (9, 10, 11))
    scan = Scan.from_array(voxels, (3.27, 4.0, 5.0), "PT")
    roi = Roi.from_mask("GTV", np.ones((4, 4, 4)), (0, 3, 3))
    peak = Mirp(params={"base_feature_families": "local_intensity"}).extract(scan, roi)["loc_peak_glob"]
    assert Native().extract(scan, roi)["original_pet_SUVpeak"] == pytest.approx(peak)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"new_spacings": 2}, "new_spacing"),
        ({"setting": {"binWidth": 25}}, "no setting of MIRP"),
        ({"pet_suv_conversion": "none"}, "no effect"),
        ({"base_feature_families": "colour"}, "MIRP refuses"),
        ("ct-25hu", "no such file"),
    ],
)
def test_wrong_settings_are_refused_before_the_work(params, message):
    with pytest.raises(InputError, match=message):
        Mirp(params=params).prepare()


@pytest.mark.parametrize(
    ("params", "message"),
    [({"new_spacing": [[2], [3]]}, "2 rows"), ({"resegmentation_intensity_range": [5000, 6000]}, "empty")],
)
def test_an_roi_gives_one_row_or_a_reason(params, message):
    example = example_scan()
    with pytest.raises(CaseError, match=message):
        Mirp(params={**params, "base_feature_families": "statistics"}).extract(example.scan, example.roi)


def test_moran_and_geary_equal_mirp_s_exact_sums():
    voxels = np.random.default_rng(0).normal(size=(5, 6, 7)).cumsum(axis=1)
    scan, roi = Scan.from_array(voxels, (3.0, 1.0, 2.0)), Roi.from_mask("", voxels > -0.5)
    image, mask = _mirp_objects(scan, roi)
    with _quietly():
        (table,) = need_module("mirp").extract_features(
            image=image, mask=mask, base_feature_families="morphology"
        )
    features = Mirp(params={"base_feature_families": "morphology"}).extract(scan, roi)
    for name in ("morph_moran_i", "morph_geary_c"):
        assert features[name] == pytest.approx(table[name].item())


@pytest.mark.parametrize("end", ["null", ".nan"])
def test_a_file_s_range_may_be_open(end, tmp_path):
    (tmp_path / "mirp.yaml").write_text(
        f"base_feature_families: statistics\nresegmentation_intensity_range: [10, {end}]"
    )
    voxels = np.arange(64.0).reshape(4, 4, 4)
    features = Mirp(params=tmp_path / "mirp.yaml").extract(Scan.from_array(voxels), Roi.from_mask("", voxels))
    assert (features["stat_min"], features["stat_max"]) == (10, 63)
