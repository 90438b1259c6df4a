"""A model file is all that a colleague needs, and holds nothing of the machine that made it."""

import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.model.file import archive as file
from radharm.model.rules import check_extractor_rule, extractor_rule, rules_of, with_rules_of
from radharm.testing import example_dicom, example_scan, example_table
from radharm_plugins.extractors.native import Native

PARAMS = {
    "setting": {"binWidth": 10},
    "imageType": {"Original": {}, "Square": {"binWidth": 5}},
    "featureClass": {"firstorder": ["Mean", "Entropy"], "glcm": ["Contrast"]},
}
RULES = {
    "rois": "Tumour",
    "roi_names": {"Tumour": "GTV"},
    "tags": "StationName",
    "sequences": {"CT": {"match": {"Modality": "CT"}, "extractor": {"params": "params.yaml"}}},
    "wide": True,
}


def text_of(model_file):
    with zipfile.ZipFile(model_file) as archive:
        return b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"").decode("latin-1")


def edited(model_file, **changes):
    document = file.read(model_file) | changes
    file.write(document, model_file)
    return radharm.load_model(model_file)


def fit_in(folder):
    folder.mkdir()
    table = example_table()
    table["patient_id"] = [f"SECRET{number}" for number in range(len(table))]
    table[["patient_id"]].assign(site=table["acq_kernel"]).to_csv(folder / "sites.csv", index=False)
    table.to_csv(folder / "features.csv", index=False)
    pd.concat([table.assign(scan="first"), table.assign(scan="second")]).to_csv(folder / "retest.csv")
    (folder / "params.yaml").write_text(yaml.safe_dump(PARAMS))
    retest = {"side_study": "retest.csv", "subject": "patient_id", "condition": "scan"}
    combat = {"use": "combat", "batch": "site", "fit_on": {"patient_id": table["patient_id"].tolist()[2:]}}
    config = {
        "join": {"table": "sites.csv"},
        "extractor": {"params": "params.yaml"},
        "correctors": [{"use": "stability_filter", **retest}, combat],
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    model = radharm.fit(folder / "features.csv", folder / "config.yaml")
    model.save(folder / "model.rhm")
    return model


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    fit_in(tmp_path / "home")
    return tmp_path / "home"


def test_the_same_fit_elsewhere_gives_the_same_bytes_without_folder_or_id(home, tmp_path):
    fit_in(tmp_path / "elsewhere")
    assert (home / "model.rhm").read_bytes() == (tmp_path / "elsewhere/model.rhm").read_bytes()
    assert tmp_path.name not in text_of(home / "model.rhm")
    assert "SECRET" not in text_of(home / "model.rhm")
    assert radharm.load_model(home / "model.rhm").rules == {"extractor": {"use": "native", "params": PARAMS}}


@pytest.mark.parametrize("place", ["input", "model", "work"])
def test_apply_finds_the_joined_table_or_says_what_to_bring(home, tmp_path, place):
    expected = radharm.apply(home / "model.rhm", home / "features.csv")
    for folder, name in (("input", "features.csv"), ("model", "model.rhm")):
        (tmp_path / folder).mkdir()
        shutil.copy(home / name, tmp_path / folder)
    arguments = tmp_path / "model/model.rhm", tmp_path / "input/features.csv"
    with pytest.raises(radharm.InputError, match=r"'site', and the fit joined sites\.csv by patient_id"):
        radharm.apply(*arguments)
    shutil.copy(home / "sites.csv", tmp_path / place)
    pd.testing.assert_frame_equal(radharm.apply(*arguments), expected)


def test_two_different_tables_of_the_name_are_not_chosen_between(home):
    table = shutil.copy(home / "features.csv", home.parent)
    Path("sites.csv").write_text("patient_id,site\nSECRET0,SOFT\n")
    with pytest.raises(radharm.InputError, match="different tables"):
        radharm.apply(home / "model.rhm", table)


def test_a_model_file_cannot_point_to_another_folder_or_set_other_keys(home, tmp_path):
    (tmp_path / "private").mkdir()
    table = (home / "sites.csv").rename(tmp_path / "private/sites.csv")
    reading = file.read(home / "model.rhm")["reading"]
    for path in (str(table), "../private/sites.csv"):
        reading["join"][0]["table"] = path
        with pytest.raises(radharm.InputError, match="missing here"):
            edited(home / "model.rhm", reading=reading).apply(home / "features.csv")

    extractor = {"use": "native", "params": str(home / "params.yaml")}
    for rules in ({"extractor": extractor}, {"sequences": {"CT": {"extractor": extractor}}}):
        with pytest.raises(radharm.InputError, match="cannot set its params"):
            with_rules_of(edited(home / "model.rhm", rules=rules), radharm.load_config())
    others = {"segmenters": [{"use": "command", "run": ["true"]}], "ignore_frame_of_reference": True}
    assert with_rules_of(edited(home / "model.rhm", rules=others), radharm.load_config()).to_data() == {}


def test_an_extractor_with_free_text_options_must_come_from_a_config():
    stated = json.dumps({"extractor": "theirs", "program": "/opt/tool"})
    rule = extractor_rule(None, pd.DataFrame({"extraction_settings": [stated]}))
    assert "tool" not in str(rule)
    with pytest.raises(radharm.InputError, match="'theirs', and a model cannot set its program"):
        check_extractor_rule(rule)


@pytest.mark.parametrize(
    "params",
    [
        PARAMS,
        {"setting": {"binCount": 16}},
        {
            "imageType": {"LoG": {"sigma": [1.5, 2.0]}, "Wavelet": {"level": 2}},
            "featureClass": {"shape": ["VoxelVolume"], "firstorder": ["Mean"]},
        },
    ],
)
def test_the_extractor_is_worked_out_from_a_table(params):
    example, original = example_scan(), Native(params=params)
    features = original.extract(example.scan, example.roi)
    table = pd.DataFrame([{**features, "extraction_settings": json.dumps(original.settings("CT"))}])
    derived = Native(params=extractor_rule(None, table)["params"])
    assert derived.settings("CT") == original.settings("CT")
    assert derived.extract(example.scan, example.roi) == pytest.approx(features, nan_ok=True)


def test_the_extractor_is_worked_out_from_a_table_of_pyradiomics():
    row = {
        "diagnostics_Configuration_Settings": "{'binWidth': 5, 'normalize': False, 'label': 1}",
        "diagnostics_Configuration_EnabledImageTypes": "{'Original': {}, 'LoG': {'sigma': [3.0]}}",
        "log-sigma-3-0-mm-3D_glcm_Contrast": 1.0,
    }
    assert extractor_rule(None, pd.DataFrame([row]))["params"] == {
        "setting": {"binWidth": 5, "normalize": False},
        "imageType": {"LoG": {"sigma": [3.0]}},
        "featureClass": {"glcm": ["Contrast"]},
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    example_dicom(folder / "scans", patients=3)
    (folder / "params.yaml").write_text(yaml.safe_dump(PARAMS))
    (folder / "config.yaml").write_text(yaml.safe_dump({**RULES, "correctors": ["zscore"]}))
    result = radharm.run(folder / "scans", folder / "config.yaml", output=folder / "fit", jobs=1)
    (folder / "params.yaml").unlink()
    return folder, result


def test_a_model_alone_measures_scans_as_its_fit_did(study, tmp_path):
    folder, fitted = study
    model = folder / "fit/model.rhm"
    again = radharm.run(folder / "scans", model=model, output=tmp_path, jobs=1)
    assert "CT_square_glcm_Contrast" in again.harmonized
    pd.testing.assert_frame_equal(again.harmonized, fitted.harmonized)
    pd.testing.assert_frame_equal(radharm.extract(folder / "scans", model=model, jobs=1), fitted.raw)


def test_a_model_without_rules_says_why_features_are_absent(study, tmp_path):
    model = edited(Path(shutil.copy(study[0] / "fit/model.rhm", tmp_path)), rules={})
    with pytest.raises(radharm.InputError, match="not measured as the model's were"):
        radharm.run(study[0] / "scans/SIM-001", model=model, output=tmp_path, jobs=1)


def test_a_config_overrides_key_by_key(study):
    own = {"rois": "Liver", "tags": "KVP", "sequences": {"CT": {"match": {"SeriesDescription": "Thorax"}}}}
    config = with_rules_of(study[1].model, radharm.load_config(own))
    assert (config.rois, config.tags, config.wide) == (["Liver"], ["StationName", "KVP"], True)
    assert config.sequences["CT"].match == {"SeriesDescription": ["Thorax"]}
    assert config.sequences["CT"].extractor.options == {"params": PARAMS}


def test_the_inserts_of_a_phantom_are_no_rule_for_patients():
    step = {"use": "exposure", "exposure": "acq_exposure_mas", "subject": "roi_name"}
    config = radharm.load_config({"rois": "insert*", "tags": "KVP", "correctors": step})
    assert rules_of(example_table(), config) == {"tags": ["KVP"]}


def test_describe_says_what_to_bring(home):
    result = CliRunner().invoke(build_app(), ["describe", str(home / "model.rhm")])
    assert result.exit_code == 0
    for expected in ("batches of site", "the columns: site", "sites.csv by patient_id", "binWidth: 10"):
        assert expected in result.output
