"""Columns and options go by their declared roles, not by their place or name."""

import json
import pickle

import pytest
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.data.columns import ColumnRole, ColumnRoles
from radharm.recipe.case import CaseResult
from radharm.recipe.cohort import ResumeCache
from radharm.recipe.table import to_table, widen
from radharm_daemon.state.migrations.format_1 import roles_of_format_1

WIDE = radharm.load_config({"wide": True})


def extracted(features, variants=(None,)):
    result = CaseResult()
    for sequence in ("T1", "T2"):
        for variant in variants:
            description = {"patient_id": "A", "study_uid": "1", "series_uid": sequence, "roi_name": "GTV"}
            description |= {"roi_voxels": 9, "sequence": sequence, "acq_te_ms": 80.0}
            description |= {"extraction_settings": "{}", "status": "ok"}
            description |= {"augmentation": variant, "source_row": f"row-{sequence}"}
            result.add_row(description, features)
    return result


def wide_table(result):
    return widen(to_table(result.rows, result.roles), result.roles, WIDE)


def test_features_of_any_name_survive_the_cache_and_the_wide_table(tmp_path):
    cache = ResumeCache(tmp_path, "fingerprint")
    cache.put(tmp_path / "case.json", extracted({"age": 1.0, "acq_score": 2.0}))
    table, roles = wide_table(cache.get(tmp_path / "case.json"))
    assert roles.features == ["T1_age", "T1_acq_score", "T2_age", "T2_acq_score"]
    assert roles.select(table.columns, ColumnRole.ACQUISITION) == ["T1_acq_te_ms", "T2_acq_te_ms"]
    assert to_table(table.to_dict("records"), roles).columns.tolist() == table.columns.tolist()


def test_the_place_of_status_does_not_matter():
    table = to_table([{"volume": 1.0, "status": "ok", "acq_kvp": 120, "site": "A"}], ColumnRoles(["volume"]))
    assert table.columns.tolist()[-4:] == ["site", "acq_kvp", "status", "volume"]


def test_simulated_rows_stay_marked_in_a_wide_table():
    table, _ = wide_table(extracted({"volume": 1.0}, variants=(None, "noise")))
    assert table["augmentation"].fillna("").tolist() == ["", "noise"]
    assert table["source_row"].nunique() == 1


def test_rows_of_format_1_get_the_roles_that_extraction_gave_them():
    result = extracted({"volume": 1.0, "mean": float("nan")})
    assert roles_of_format_1(result.rows) == result.roles
    table, roles = wide_table(result)
    stored = json.loads(json.dumps(table.astype({"T2_roi_voxels": float}).to_dict("records")))
    assert roles_of_format_1(stored) == roles


def test_the_config_knows_its_labels_and_features():
    batch = ["software", {"column": "dose", "edges": 2}]
    step = {"use": "combat", "batch": batch, "covariates": "age", "features": "tex_*", "exclude": "tex_id"}
    config = radharm.load_config({"correctors": [step], "evaluate": {"subject": "mouse"}})
    assert config.label_columns() == {"software", "mouse"}
    assert config.named_columns() >= {"software", "dose", "age", "mouse"}
    assert (config.feature_patterns(), config.excluded_patterns()) == ([["tex_*"]], ["tex_id"])


def test_a_correctors_text_keeps_its_spelling_and_its_numbers_stay_numbers(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "correctors:\n- {use: combat, batch: sw, reference: 5.10, fit_on: {sw: [5.10, 5.1]}}\n"
        "- {use: exposure, subject: insert, reference: 2.50}\n"
    )
    config = pickle.loads(pickle.dumps(radharm.load_config(tmp_path / "c.yaml")))
    combat, exposure = (step.options for step in config.correctors)
    assert (combat["reference"], combat["fit_on"]) == ("5.10", {"sw": ["5.10", "5.1"]})
    assert (exposure["reference"], type(exposure["reference"])) == (2.5, float)


@pytest.mark.parametrize(
    ("correctors", "message"),
    [
        ([{"use": "zscore"}, {"use": "svd", "bacth": "a"}], r"correctors.bacth \(svd\): unknown key"),
        ({"use": "combat", "batch": "a", "eb": 3}, r"\(combat\)"),
        (["combat"], r"\(combat\): the key 'batch' is required"),
        ([{"use": "combt"}], r"correctors.use: "),
    ],
)
def test_an_error_in_a_step_names_its_plugin(correctors, message):
    with pytest.raises(radharm.InputError, match=message):
        radharm.load_config({"correctors": correctors})


@pytest.mark.parametrize("command", ["run", "apply", "plugins new"])
def test_help_shows_no_python_types(command):
    text = CliRunner().invoke(build_app(), [*command.split(), "--help"]).output
    arguments = text.partition("Arguments:")[2].partition("Options:")[0]
    assert arguments.strip()
    assert "<" not in arguments
