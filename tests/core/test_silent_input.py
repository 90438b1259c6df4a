"""Input that must not pass without a word, or end up in a model file."""

import pandas as pd
import pytest

import radharm
from radharm.model.document import to_document
from radharm.testing import example_scans, example_table
from radharm_plugins.image_correctors.kernel_match import KernelMatch


def test_a_group_label_that_no_row_has_is_in_the_summary(tmp_path):
    batch = {"column": "acq_kernel", "groups": {"smooth": ["soft", "B31"], "hard": "SHARP"}}
    model = radharm.fit(example_table(), {"correctors": {"use": "combat", "batch": batch}})
    model.save(tmp_path / "model.rhm")
    lines = radharm.load_model(tmp_path / "model.rhm").describe().splitlines()
    assert "  labels in `groups` that no row of the first fit had: 'B31'" in lines


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx"])
def test_an_upper_header_row_is_not_dropped_in_silence(tmp_path, caplog, name):
    rows = pd.DataFrame([["", "T1", "", "T2", ""], ["id", "a", "b", "c", "d"], ["P1", 1.5, 2.5, 3.5, 4.5]])
    write = rows.to_csv if name.endswith("csv") else rows.to_excel
    write(tmp_path / name, header=False, index=False)
    assert list(radharm.read_table(tmp_path / name)) == ["id", "a", "b", "c", "d"]
    assert "left out the row above the column names" in caplog.text


def test_a_model_that_does_not_read_source_table_holds_no_file_names(tmp_path):
    files = []
    for number, (_, rows) in enumerate(example_table().groupby("patient_id")):
        files.append(tmp_path / f"Doe_{number}.csv")
        radharm.write_table(rows, files[-1])
    model = radharm.fit(files, {"correctors": {"use": "combat", "batch": "acq_kernel"}})
    extended = model.adopt({"Doe_new": example_table().assign(acq_kernel="BONE")})
    assert "Doe_" not in str(to_document(extended))


def test_only_cannot_choose_by_an_id_that_the_model_file_would_lose():
    scans = example_scans(patients=1)
    step = KernelMatch(batch="acq_kernel", only={"patient_id": scans.patients[0]})
    with pytest.raises(radharm.InputError, match="`only` cannot choose by patient_id"):
        step.fit(scans)
