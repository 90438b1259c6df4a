"""Several tables in one command: their names, their IDs and their differing columns."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import radharm
from radharm import InputError
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.io.tables import load_table

FEATURES = [f"original_glcm_F{number}" for number in range(4)]
BY_TABLE = {"correctors": [{"use": "combat", "batch": "source_table"}]}


def hospital(shift, rows=12):
    values = np.random.default_rng(shift).normal(shift, 1, (rows, len(FEATURES)))
    return pd.DataFrame(values, columns=FEATURES).assign(patient_id=[str(row + 1) for row in range(rows)])


def write(folder, *names):
    paths = [folder / name for name in names]
    for shift, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        radharm.write_table(hospital(shift), path)
    return paths


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["north.csv", "south.parquet"], ["north", "south"]),
        (["01.csv", "1.10.xlsx"], ["01", "1.10"]),
        (["a/f.csv", "b/F.csv"], ["f (a)", "F (b)"]),
        (["a/2024/f.csv", "b/2024/f.csv", "g.csv"], ["f (a, 2024)", "f (b, 2024)", "g"]),
        (["a/out/features.csv", "b/data.csv", "c_data.csv"], ["features (a, out)", "data (b)", "c_data"]),
    ],
)
def test_a_table_keeps_its_name_and_values_when_it_comes_alone(tmp_path, monkeypatch, files, names):
    paths = write(tmp_path, *files)
    radharm.fit(paths, BY_TABLE).save(tmp_path / "m.rhm")
    model = radharm.load_model(tmp_path / "m.rhm")
    together = model.apply(paths)
    assert list(together["source_table"].unique()) == names
    assert set(together["status"]) == {"ok"}
    assert together["patient_id"].tolist()[12] == "1"
    for path, name in zip(paths, names, strict=True):
        monkeypatch.chdir(path.parent)
        expected = together[together["source_table"] == name].reset_index(drop=True)
        pd.testing.assert_frame_equal(model.apply(path.name), expected, check_dtype=False)


def test_a_third_file_of_the_same_name_is_an_unseen_batch(tmp_path):
    *paths, third = write(tmp_path, "a/f.csv", "b/f.csv", "c/f.csv")
    model = radharm.fit(paths, BY_TABLE)
    assert set(model.adopt(third).apply(third)["status"]) == {"ok"}
    result = model.apply(third)
    assert set(result["source_table"]) == {"f (c)"}
    assert result[FEATURES].isna().all(axis=None)


@pytest.mark.parametrize("name", ["features.csv", "results/features.csv", "PyRadiomics_Output.xlsx"])
def test_a_name_that_any_hospital_may_use_never_gets_anothers_correction(tmp_path, name):
    *paths, new = write(tmp_path, f"north/{name}", "south.csv", f"west/{name}")
    model = radharm.fit(paths, BY_TABLE)
    assert model.apply(new)[FEATURES].isna().all(axis=None)
    assert set(model.adopt(new).apply([*paths, new])["status"]) == {"ok"}


@pytest.mark.parametrize("name", ["west/lung.csv", "west/LUNG.xlsx"])
def test_a_file_with_a_fitted_name_and_other_rows_is_a_new_hospital(tmp_path, caplog, name):
    *paths, new = write(tmp_path, "lung.csv", "south.csv", name)
    radharm.fit(paths, BY_TABLE).save(tmp_path / "m.rhm")
    model = radharm.load_model(tmp_path / "m.rhm")
    result = model.apply([paths[1], new])
    assert set(result["status"][:12]) == {"ok"}
    assert result[FEATURES][12:].isna().all(axis=None)
    assert "(west)' was not seen" in result["status"][12]
    assert "--source-table" in caplog.text
    extended = model.adopt(new)
    assert extended.apply(new)[FEATURES].mean(axis=None) == pytest.approx(0.5, abs=0.4)
    assert extended.apply(paths[0])[FEATURES].equals(model.apply(paths[0])[FEATURES])


def test_a_fitted_file_is_known_by_its_own_rows_or_by_the_users_word(tmp_path):
    north, south = write(tmp_path, "01.csv", "south.csv")
    model = radharm.fit([north, south], BY_TABLE)

    def is_corrected(table, path=north):
        radharm.write_table(table, path)
        return set(model.apply(path)["status"]) == {"ok"}

    assert is_corrected(hospital(0, rows=60))
    assert is_corrected(hospital(0)[::-1])
    assert not is_corrected(hospital(0).head(11))
    assert is_corrected(hospital(5).assign(source_table="01"))
    assert not is_corrected(hospital(1))
    assert not is_corrected(hospital(5), tmp_path / "1.csv")
    assert not is_corrected(pd.concat([hospital(5), hospital(0).head(1)]))
    assert set(model.apply({"01": north})["status"]) == {"ok"}


def test_a_file_with_a_fitted_name_is_not_joined_to_that_hospitals_patients(tmp_path):
    *paths, new = write(tmp_path, "a.csv", "b.csv", "west/a.csv")
    ids = pd.DataFrame({"source_table": np.repeat(["a", "b"], 12), "patient_id": 2 * list(range(1, 13))})
    ids.assign(scanner=ids["source_table"]).to_csv(tmp_path / "scanners.csv", index=False)
    join = {"table": tmp_path / "scanners.csv", "key": ["source_table", "patient_id"]}
    model = radharm.fit(paths, {"join": join, "correctors": {"use": "combat", "batch": "scanner"}})
    assert set(model.apply(paths[0])["status"]) == {"ok"}
    with pytest.raises(InputError, match=r"scanners\.csv"):
        model.apply(new)


def test_one_outcome_model_needs_no_brackets():
    assert radharm.load_config({"evaluate": {"models": "lasso"}}).evaluate.models == ["lasso"]


def test_tables_that_cannot_be_told_apart_are_refused(tmp_path):
    first, second = write(tmp_path, "a.csv", "a.tsv")
    with pytest.raises(InputError, match="same name"):
        radharm.fit([first, second], BY_TABLE)
    with pytest.raises(InputError, match="given 2 times"):
        radharm.fit([first, first], BY_TABLE)


def test_data_frames_are_applied_by_name_and_never_by_place():
    model = radharm.fit([hospital(0), hospital(3)], BY_TABLE)
    with pytest.raises(InputError, match="Give a dict"):
        model.apply([hospital(3), hospital(0)])
    assert model.apply({"table 2": hospital(3)})[FEATURES].mean(axis=None) == pytest.approx(1.5, abs=0.4)


@pytest.mark.parametrize(("shared", "subjects"), [(False, 24), (True, 12)])
def test_ids_that_restart_are_different_subjects_unless_shared(shared, subjects):
    config = radharm.load_config({"evaluate": {"batch": "source_table"}, "shared_ids": shared})
    tables = {"a": hospital(0), "b": hospital(1).rename(columns={"patient_id": "Subject"})}
    assert len(set(prepare_cohort(load_table(tables, config), config).subjects)) == subjects


def test_a_join_never_gives_one_patients_row_to_another_hospitals(tmp_path):
    paths, clinical = write(tmp_path, "a.csv", "b.csv"), tmp_path / "clinical.csv"
    pd.DataFrame({"source_table": ["a", "b"], "patient_id": 1, "age": [50, 70]}).to_csv(clinical, index=False)
    with pytest.raises(InputError, match=r"key: \[source_table, patient_id\]"):
        load_table(paths, radharm.load_config({"join": {"table": clinical}}))
    config = radharm.load_config({"join": {"table": clinical, "key": ["source_table", "patient_id"]}})
    assert load_table(paths, config)["age"].dropna().tolist() == [50, 70]
    assert load_table(paths[1], config)["age"].dropna().tolist() == [70]


def test_columns_are_matched_by_name_and_only_common_features_are_fitted(caplog, tmp_path):
    first = hospital(0).assign(scanner=7)
    second = hospital(1).drop(columns=FEATURES[0]).rename(columns=str.upper).iloc[:, ::-1].assign(scanner="X")
    model = radharm.fit({"a": first, "b": second}, BY_TABLE)
    assert model.features == FEATURES[1:]
    assert "b lacks 1 of the 4 features" in caplog.text
    radharm.write_table(model.apply({"a": first, "b": second}), tmp_path / "out.parquet")
    with pytest.raises(InputError, match=f"b: the table lacks .*{FEATURES[1]}"):
        model.apply({"a": first, "b": hospital(1).drop(columns=FEATURES[1])})
    with pytest.raises(InputError, match="no feature in common"):
        radharm.fit({"a": first, "b": hospital(1).add_prefix("wavelet-H_")}, BY_TABLE)


def test_a_steps_own_features_are_also_those_of_all_tables():
    step = {"use": "combat", "batch": "source_table", "features": "original_*"}
    tables = {"a": hospital(0), "b": hospital(1).drop(columns=FEATURES[0])}
    assert radharm.fit(tables, {"correctors": [step]}).features == FEATURES[1:]


def test_a_correctors_subject_pairs_tables_only_if_ids_are_shared():
    first = hospital(0, rows=24)
    tables = {"a": first, "b": first.nlargest(8, FEATURES[0])}
    renamed = {"a": first, "b": tables["b"].assign(patient_id=list("stuvwxyz"))}
    config = {"correctors": [{"use": "combat", "batch": "source_table", "subject": "patient_id"}]}

    def corrected(tables, **keys):
        return radharm.fit(tables, config | keys).apply(tables)[FEATURES[0]].to_numpy()

    np.testing.assert_allclose(corrected(tables), corrected(renamed))
    raw = pd.concat(tables)[FEATURES[0]].to_numpy()
    assert (
        np.abs(corrected(tables, shared_ids=True) - raw).mean() < np.abs(corrected(tables) - raw).mean() / 2
    )


def test_the_commands_take_several_tables(tmp_path, monkeypatch):
    from radharm.cli import build_app

    monkeypatch.chdir(tmp_path)
    write(tmp_path, "a.csv", "b.csv")
    (tmp_path / "c.yaml").write_text("correctors: [{use: combat, batch: source_table}]")
    for command in ("fit a.csv b.csv -c c.yaml -o m.rhm", "apply m.rhm a.csv b.csv -o out.csv"):
        assert CliRunner().invoke(build_app(), command).exit_code == 0
    assert radharm.read_table("out.csv")["source_table"].value_counts().to_dict() == {"a": 12, "b": 12}
    assert CliRunner().invoke(build_app(), "apply m.rhm a.csv b.csv -o b.csv").exit_code != 0
    radharm.write_table(hospital(7), "a.csv")
    for option, exit_code in [("", 1), ("--source-table a", 0)]:
        assert CliRunner().invoke(build_app(), f"apply m.rhm a.csv {option} -o o.csv").exit_code == exit_code


def test_apply_and_describe_say_how_to_name_a_fitted_hospitals_new_rows(tmp_path, monkeypatch):
    from radharm.cli import build_app

    monkeypatch.chdir(tmp_path)
    *fitted, _ = write(tmp_path, "north/features.csv", "south/features.csv", "new.csv")
    radharm.fit(fitted, BY_TABLE).save("m.rhm")
    for option in ("", "--source-table north"):
        done = CliRunner().invoke(build_app(), f"apply m.rhm new.csv {option} -o o.csv")
        assert "`--source-table` one of: 'features (north)', 'features (south)'" in done.output
    done = CliRunner().invoke(build_app(), "apply m.rhm new.csv --source-table 'features (north)' -o o.csv")
    assert (done.exit_code, "--source-table" in done.output) == (0, False)
    assert "source_table is the file's name" in CliRunner().invoke(build_app(), "describe m.rhm").output
