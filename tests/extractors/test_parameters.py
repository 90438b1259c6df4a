"""The option `params`, and what the extractors tell the pipeline about it."""

import json
import pickle
import re

import pytest

from radharm.config import load_config
from radharm.errors import InputError
from radharm.plugin.step import build
from radharm_plugins.extractors.base import PRESETS
from radharm_plugins.extractors.native import Native
from radharm_plugins.extractors.pyradiomics import Pyradiomics

SPELLED_OUT = """\
# Every default, as pyradiomics' example files have them.
setting:
  binWidth: 25.0
  label: 1
  interpolator: 'sitkBSpline' # a comment
  resampledPixelSpacing:
  weightingNorm:
  normalize: False
  normalizeScale: 100
  distances: [1]
  padDistance: 10
  geometryTolerance: 1e-4
  correctMask: true
imageType:
  Original: {}
  LoG:
    sigma: [1, 3.0]
featureClass:
  shape:
  firstorder: []
  glcm:
    - 'Contrast'
"""


def test_the_default_depends_on_the_modality():
    extractor = Native()
    assert extractor.settings("CT") == extractor.settings("") == {"setting": {"binWidth": 25}}
    assert extractor.settings("MR") == {"setting": {"binWidth": 15, "normalize": True, "normalizeScale": 100}}
    assert extractor.is_local("CT")
    assert not extractor.is_local("MR")
    assert extractor.wanted_mask_label() is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_defaults_has_the_default_settings_on_every_modality(tmp_path, encoding):
    (tmp_path / "ct.yaml").write_text(SPELLED_OUT, encoding, newline="\r\n")
    for kind in (Native, Pyradiomics):
        extractor = pickle.loads(pickle.dumps(kind(params=tmp_path / "ct.yaml")))
        assert json.dumps(extractor.settings("MR")) == json.dumps(Native().settings("CT"))
        assert extractor.wanted_mask_label() == 1


def test_a_config_takes_presets_paths_and_mappings(tmp_path):
    (tmp_path / "ct.yaml").write_text("setting: {binWidth: 50, resampledPixelSpacing: [1.0, 1.0, 1.0]}")
    for params in ("ct-1mm-50hu", "ct.yaml", "{setting: {binWidth: 50, resampledPixelSpacing: [1, 1, 1]}}"):
        (tmp_path / "config.yaml").write_text(f"extractor: {{use: native, params: {params}}}")
        extractor = build("extractor", load_config(tmp_path / "config.yaml").extractor)
        assert extractor.settings("CT") == {"setting": {"binWidth": 50, "resampledPixelSpacing": [1, 1, 1]}}


@pytest.mark.parametrize(
    "params",
    [
        *PRESETS,
        {
            "setting": {
                "binCount": 32,
                "resegmentRange": [3, -3],
                "resegmentMode": "sigma",
                "distances": [2, 1],
            }
        },
        {"setting": {"binCount": 32}, "imageType": {"Original": {}, "Wavelet": {"binCount": None}}},
        {"setting": {"force2D": True}, "imageType": {"Wavelet": {"force2D": False, "wavelet": "haar"}}},
    ],
)
def test_settings_can_be_passed_back_as_params(params):
    settings = json.loads(json.dumps(Native(params=params).settings("CT")))
    assert Native(params=settings).settings("CT") == settings


def test_settings_differ_whenever_values_do():
    changes = [
        {},
        {"setting": {"binWidth": 10}},
        {"setting": {"binCount": 25}},
        {"setting": {"voxelArrayShift": 1}},
        {"setting": {"preCrop": True}},
        {"setting": {"resampledPixelSpacing": [1, 1, 1]}},
        {"setting": {"resampledPixelSpacing": [1, 1, 1], "interpolator": "sitkLinear"}},
        {"setting": {"resampledPixelSpacing": [1, 1, 1], "padDistance": 10}},
        {"imageType": {"Original": {"binWidth": 10}}},
        {"imageType": {"Wavelet": {"wavelet": "db2"}}},
    ]
    assert len({json.dumps(Native(params=params).settings("CT")) for params in changes}) == len(changes)


@pytest.mark.parametrize(
    ("params", "local"),
    [
        ({"setting": {"resegmentRange": [0, 100], "distances": [3]}}, True),
        ({"setting": {"resampledPixelSpacing": [1, 1, 1]}}, False),
        ({"imageType": {"Original": {}, "Square": {}}}, False),
    ],
)
def test_is_local(params, local):
    assert Native(params=params).is_local("MR") == local


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("- binWidth", "expected `name: value`"),
        ("setting: {binWidth: 25", "not valid YAML"),
        ("binWidth: 25", "'binWidth' is unknown"),
        ("setting: {binwidth: 25}", "nearest is 'binWidth'"),
        ("setting: {binWidth: 0}", "binWidth is 0"),
        ("setting: {binWidth: .inf}", "binWidth is inf"),
        ("setting: {binWidth: true}", "binWidth is True"),
        ("setting: {binCount: 1000000}", "65000"),
        ("setting: {distances: [100]}", "distances is [100]"),
        ("setting: {distances: 1}", "distances is 1"),
        ("setting: {resampledPixelSpacing: [1, 1]}", "three sizes"),
        ("setting: {interpolator: cubic}", "sitkBSpline"),
        ("setting: {resegmentRange: [1, 2, 3]}", "resegmentRange"),
        ("setting: {label_channel: 1}", "label_channel"),
        ("imageType: {Wavelet: {wavelet: coif0}}", "coif0"),
        ("imageType: {Wavelet: {normalize: true}}", "Wavelet: normalize cannot differ"),
        ("imageType: {log: {}}", "nearest is 'LoG'"),
        ("imageType: {LBP3D: {}}", "lacks LBP3D. The `pyradiomics` plugin"),
        ("setting: {lbp2DRadius: 2}", "lacks lbp2DRadius. The `pyradiomics` plugin"),
        ("featureClass: {glcm: [Contrst]}", "nearest is 'Contrast'"),
        ("featureClass: {glcm: Contrast}", "expected a list"),
        ("featureClass: {shape2D: }", "no feature to compute"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=f"bad.yaml.*{re.escape(message)}"):
        Native(params=tmp_path / "bad.yaml")


def test_a_missing_file_lists_the_presets():
    with pytest.raises(InputError, match=r"ct-25: .*ct-25hu"):
        Native(params="ct-25")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"imageType": {"LoG": {}}}, "no sigma"),
        ({"featureClass": {"glcm": ["Id", "Homogeneity1"]}}, "Homogeneity1"),
        ({"featureClass": {"shape2D": None, "glcm": None}}, "needs force2D"),
    ],
)
def test_what_gives_no_column_in_pyradiomics_is_pointed_out(caplog, params, message):
    Native(params=params)
    assert message in caplog.text
