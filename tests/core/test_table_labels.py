"""Cells and headers that look like something else."""

import pytest

import radharm
from radharm.io.tables import load_table
from radharm.testing import example_table


def read(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    return radharm.read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(("name", "count"), [("site", 1), ("sw", 10), ("sw", 1)])
def test_new_rows_of_the_version_5_10_keep_their_batch_through_read_table(tmp_path, name, count):
    table = example_table()
    table[name] = table["acq_kernel"].map({"SOFT": "5.1", "SHARP": "5.10"})
    model = radharm.fit(table, {"correctors": [{"use": "combat", "batch": name}]})
    new = table[table[name] == "5.10"].head(count)
    result = model.apply(read(tmp_path, new.to_csv(index=False)))
    assert result[model.features].to_numpy() == pytest.approx(model.apply(new)[model.features].to_numpy())


@pytest.mark.parametrize("versions", [["5.10"], ["5.10", "6.2"], ["6.25", "5.10", "5.10"], ["5.10", "5.1"]])
def test_the_version_5_10_never_gets_the_correction_of_5_1(tmp_path, versions):
    table = example_table()
    table["sw"] = table["acq_kernel"].map({"SOFT": "5.1", "SHARP": "6.2"})
    model = radharm.fit(table, {"correctors": [{"use": "combat", "batch": "sw"}]})
    new = read(tmp_path, table.head(len(versions)).assign(sw=versions).to_csv(index=False))
    is_new = [version == "5.10" for version in versions]
    for result in (model.apply(new), model.apply([new, table])[: len(new)], model.steps[0].transform(new)):
        assert result[is_new][model.features].isna().all(axis=None)
        assert result["status"][is_new].str.contains("5.10' was not seen").all()
        assert result[model.features[0]].count() == versions.count("6.2")


def test_a_column_named_like_a_version_keeps_its_spelling_and_a_measurement_does_not(tmp_path):
    table = read(tmp_path, "id,SoftwareVersions,psa\na,5.10,4.10\nb,6.2,6.2\n")
    assert table["SoftwareVersions"].tolist() == ["5.10", "6.2"]
    assert table["psa"].tolist() == [4.1, 6.2]


def test_constant_measurements_are_harmonized_though_they_end_in_zero(tmp_path):
    table = example_table()[["acq_kernel", "age", "original_glcm_Contrast", "original_glrlm_RunEntropy"]]
    table.columns = ["kernel", "psa", "contrast", "entropy"]
    step = {"use": "combat", "batch": "kernel", "covariates": "psa"}
    model = radharm.fit(table, {"features": ["contrast", "entropy"], "correctors": [step]})
    padded = model.apply(read(tmp_path, "kernel,psa,contrast,entropy\n" + 2 * "SOFT,60.50,4.10,5.20\n"))
    plain = model.apply(read(tmp_path, "kernel,psa,contrast,entropy\n" + 2 * "SOFT,60.5,4.1,5.2\n"))
    assert padded[[*model.features, "status"]].equals(plain[[*model.features, "status"]])


@pytest.mark.parametrize(
    ("cell", "value"),
    [("(2+1e-17j)", 2), ("(0.93+2.1e-09j)", 0.93), ("0j", 0), ("3+0j", 3), ("(1.5e-03-0j)", 0.0015)],
)
def test_complex_cells_with_a_rounding_error_for_an_imaginary_part_are_real(tmp_path, cell, value):
    assert read(tmp_path, f"id,x\na,1.25\nb,{cell}\n")["x"].tolist() == [1.25, value]


def test_a_real_imaginary_part_is_not_dropped(tmp_path):
    assert read(tmp_path, "id,x\na,1.25\nb,(2+1e-03j)\n")["x"].tolist() == ["1.25", "(2+1e-03j)"]


def test_feature_names_over_two_rows_are_not_taken_for_units(tmp_path):
    with pytest.raises(radharm.InputError, match="two or more rows"):
        read(tmp_path, "id,site,glcm,firstorder\n,,Contrast,Mean\na,A,1.5,2.5\nb,B,2.5,3.5\n")


def test_a_missing_joined_table_is_named_as_the_cause_without_its_path(tmp_path):
    config = radharm.load_config({"join": {"table": tmp_path / "clinic.csv"}})
    with pytest.raises(radharm.InputError, match="its file is missing") as caught:
        load_table(example_table(), config, discreet=True)
    assert "clinic" not in str(caught.value)


def test_columns_left_out_on_purpose_are_counted(caplog):
    table = example_table().assign(**{f"other_{number}": 1.0 for number in range(30)})
    load_table(table, radharm.load_config({"features": "original_*"}))
    assert "and 22 more" in caplog.text
