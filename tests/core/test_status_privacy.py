"""A row's status is exported and sent to a PACS, so it holds no other row's data, no ID and no path."""

import numpy as np
import pandas as pd
import pytest

import radharm

FEATURES = [f"original_glcm_F{number}" for number in range(3)]
IDS = [f"SECRET{number}" for number in range(20)]


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(20, 3))
    return pd.DataFrame(values, columns=FEATURES).assign(patient_id=IDS, site=["A", "B"] * 10)


@pytest.fixture
def config(tmp_path):
    pd.DataFrame({"patient_id": IDS, "age": range(41, 61)}).to_csv(tmp_path / "clinical.csv", index=False)
    step = {"use": "combat", "batch": "site", "covariates": "age"}
    return {"join": {"table": tmp_path / "clinical.csv"}, "correctors": step}


@pytest.mark.parametrize("with_config", [True, False])
def test_a_patient_who_is_not_in_the_joined_table(table, config, with_config, caplog):
    model = radharm.fit(table, config)
    with config["join"]["table"].open("a") as file:
        file.write("SECRET1,99\nSECRET2,43\n")
    new = table[:3].assign(patient_id=["SECRET-NEW", "SECRET1", "SECRET2"])
    for rows in (new[:1], new):
        statuses = model.apply(rows, config if with_config else None)["status"].tolist()
        assert (
            statuses == ["not corrected: age is missing", "not corrected: age is missing", "ok"][: len(rows)]
        )
    assert "unmatched" in caplog.text
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize("content", ["", "patient_id;age\nSECRET1;1.250\n", "SECRET1,A\nSECRET2,B\n"])
def test_an_error_about_the_joined_table_keeps_its_details_in_the_cause(table, config, content):
    model = radharm.fit(table, config)
    config["join"]["table"].write_text(content)
    with pytest.raises(radharm.InputError, match="join 1") as raised:
        model.apply(table[:1], {"join": {**config["join"], "table_key": "patient_id"}})
    assert "SECRET" not in str(raised.value)
    assert "clinical" not in str(raised.value)
    assert "clinical.csv" in str(raised.value.__cause__)


@pytest.mark.parametrize(
    ("column", "label", "named"),
    [
        ("scanner_id", "SECRET", "its scanner_id"),
        ("folder", "/data/SECRET", "its folder"),
        ("folder", "C:\\SECRET", "its folder"),
        ("kernel", "Br40d\\3", "kernel 'Br40d\\\\3'"),
    ],
)
def test_an_unseen_label_is_not_quoted_if_it_is_an_id_or_a_path(table, column, label, named):
    model = radharm.fit(
        table.rename(columns={"site": column}), {"correctors": {"use": "combat", "batch": column}}
    )
    status = model.apply(table[:1].assign(**{column: label}))["status"][0]
    assert status == f"not corrected: {named} was not seen in the fit; `radharm adopt` can add it"


def test_a_wild_covariate_does_not_show_other_patients_values(table, config):
    status = radharm.fit(table, config).apply(table[:1].assign(age=999))["status"][0]
    assert status == "extrapolated: age is far outside the fitted range"
