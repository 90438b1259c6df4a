"""`plan` for tables."""

import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.data.columns import feature_columns
from radharm.planning.tables import find_tables
from tests.support import data_folder


def cohort(names, shift=2.0):
    """80 patients at two sites. Those in the south are older, and more often ill."""
    random, south = np.random.default_rng(0), np.arange(80) % 2
    table = pd.DataFrame({"PatientID": [f"P{n:02}" for n in range(80)], "Centre": np.where(south, "S", "N")})
    table["AgeAtScan"] = random.normal(50 + 12 * south, 8)
    table["diagnosis"] = (random.random(80) < 0.2 + 0.6 * south).astype(int)
    values = random.normal(10, 1, (80, len(names))) + shift * south[:, None]
    return table.join(pd.DataFrame(values, columns=names))


def planned(folder, **tables):
    for name, table in tables.items():
        radharm.write_table(table, folder / f"{name}.csv")
    return radharm.plan(folder)


@pytest.mark.parametrize("form", ["{}", "f{}", "emb_{}", "lh_part{}_thickness", "original_glcm_A{}", "x[{}]"])
def test_features_are_found_and_the_outcome_is_not_used(tmp_path, form):
    names = [form.format(number) for number in range(12)]
    table = cohort(names)
    plan = planned(tmp_path, features=table)
    config = plan.config
    assert feature_columns(table.columns, config.get("features"), config["exclude"]) == names
    assert config["correctors"] == [{"use": "adaptive", "batch": ["Centre"], "covariates": ["AgeAtScan"]}]
    assert config["evaluate"] == {"batch": ["Centre"], "subject": "PatientID"}
    assert "# target: diagnosis" in plan.to_yaml()
    assert "diagnosis (" in next(line for line in plan.found if "confounded" in line)


NAMES = [f"e{number}" for number in range(10)]


def test_no_correction_where_nothing_differs_or_no_site_is_named(tmp_path):
    assert "correctors" not in planned(tmp_path, features=cohort(NAMES, shift=0)).config
    assert "correctors" not in planned(tmp_path, features=cohort(NAMES).drop(columns="Centre")).config


def test_a_table_for_each_site_is_stacked(tmp_path):
    parts = {site: part.drop(columns="Centre") for site, part in cohort(NAMES).groupby("Centre")}
    assert planned(tmp_path, **parts).config["correctors"][0]["batch"] == ["source_table"]


def test_a_subfolder_for_each_site_is_stacked(tmp_path):
    for site, part in cohort(NAMES).groupby("Centre"):
        radharm.write_table(part.drop(columns="Centre"), tmp_path / site / "features.csv")
    plan = radharm.plan(tmp_path)
    harmonized = radharm.fit(plan.tables, plan.config).apply(plan.tables)
    assert harmonized["status"].tolist() == ["ok"] * 80
    assert harmonized.groupby("source_table")["e0"].mean().diff().abs().max() < 1


def test_scanners_are_joined_and_patients_of_a_tiny_site_are_named(tmp_path):
    table = cohort(NAMES)
    sites = pd.DataFrame({"case": table["PatientID"] + "L", "site": table.pop("Centre")})
    sites.loc[3, "site"] = "<b>"
    plan = planned(tmp_path, features=table, sites=sites)
    harmonized = radharm.fit(plan.tables, plan.config).apply(plan.tables)
    assert list(plan.lost) == list(harmonized.loc[harmonized["e0"].isna(), "PatientID"]) == ["P03"]
    assert "&lt;b&gt;" in plan._repr_html_()


def test_one_empty_age_costs_neither_its_row_nor_the_covariate(tmp_path):
    table = cohort(NAMES).assign(acq_revolution_time_s=0.5)
    table.loc[7, "AgeAtScan"] = None
    plan = planned(tmp_path, features=table)
    assert plan.config["correctors"][0]["covariates"] == ["AgeAtScan"]
    assert plan.lost == {}
    assert "Likely outcomes: diagnosis" in plan.found


def test_german_column_names(tmp_path):
    table = cohort(NAMES).rename(columns={"Centre": "Zentrum", "AgeAtScan": "Alter"})
    step = planned(tmp_path, features=table).config["correctors"][0]
    assert (step["batch"], step["covariates"]) == (["Zentrum"], ["Alter"])


@pytest.mark.parametrize(("factor", "corrected"), [(50, False), (1, True)])
def test_unlike_structures_do_not_share_a_correction(tmp_path, factor, corrected):
    table = cohort(NAMES)
    other = table.assign(ROI="Lung", **{name: factor * table[name] for name in NAMES})
    plan = planned(tmp_path, features=pd.concat([table.assign(ROI="GTV"), other]))
    assert ("correctors" in plan.config) == corrected


def test_each_modality_of_a_wide_table_gets_its_own_batch(tmp_path):
    ct, pet = ([f"{kind}_original_glcm_A{number}" for number in range(6)] for kind in ("CT", "PET"))
    table = cohort(ct).rename(columns={"Centre": "CT_acq_kernel"}).drop(columns="AgeAtScan")
    table["PET_acq_model"] = ["A", "A", "B", "B"] * 20
    table[pet] = (
        np.random.default_rng(1).normal(10, 1, (80, 6)) + 3 * (table[["PET_acq_model"]] == "B").values
    )
    table.loc[:3, ["PET_acq_model", *pet]] = None
    plan = planned(tmp_path, features=table)
    harmonized = radharm.fit(plan.tables, plan.config).apply(plan.tables)
    assert plan.lost == {}
    for batch, features in (("CT_acq_kernel", ct), ("PET_acq_model", pet)):
        assert harmonized.groupby(batch)[features].mean().diff().abs().max().max() < 0.7


def test_a_manifest_is_no_feature_table(tmp_path):
    radharm.write_table(cohort(NAMES).assign(Image="a.nii", Mask="b.nii"), tmp_path / "manifest.csv")
    assert find_tables([tmp_path / "manifest.csv"]) == []


def test_a_table_without_features_is_refused(tmp_path):
    with pytest.raises(radharm.InputError, match=r"clinical\.csv"):
        planned(tmp_path, clinical=cohort([]))


def test_the_named_commands_need_no_edit_on_the_lung_cohort(tmp_path, monkeypatch):
    folder = data_folder() / "tables/lung_cohort"
    monkeypatch.chdir(tmp_path)
    printed = CliRunner().invoke(build_app(), ["plan", str(folder), "-o", "study.yaml"]).stdout
    fit, apply, _ = (shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  radharm "))
    for arguments in (fit, apply):
        CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert (radharm.read_table("results/harmonized.csv")["status"] == "ok").sum() >= 204


def test_help_leads_with_plan_and_run_and_lists_every_command():
    app = build_app()
    listing = CliRunner().invoke(app, ["--help"]).stdout.partition("Start here:")[2]
    names = [line.split()[0] for line in listing.splitlines() if line[:2] == "  " and line[2] != " "]
    assert names[:2] == ["plan", "run"]
    assert set(names) == {"plugins", *(command.callback.__name__ for command in app.registered_commands)}
