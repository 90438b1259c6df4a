"""Input that must not pass without a word, or end up in a model file."""

import pandas as pd
import pytest

import radharm
from radharm.model.document import to_document
from radharm.testing import example_table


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
