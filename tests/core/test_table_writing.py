import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from radharm import read_table, write_table
from radharm.runtime.files import atomic

FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "'=1+1", "#N/A"]
SUFFIXES = [".csv", ".tsv", ".xlsx", ".parquet"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_formulas_read_back_unchanged(tmp_path, suffix):
    table = pd.DataFrame({"roi_name": FORMULAS, "=A1": -1.5, "status_er": "-"})
    write_table(table, tmp_path / f"out{suffix}")
    pd.testing.assert_frame_equal(read_table(tmp_path / f"out{suffix}"), table)


def test_a_spreadsheet_finds_no_formula(tmp_path):
    table = pd.DataFrame({"roi_name": FORMULAS, "=A1": 1})
    write_table(table, tmp_path / "out.csv")
    write_table(table, tmp_path / "out.xlsx")
    with (tmp_path / "out.csv").open() as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell[0] in "=+-@"]
    assert {cell.data_type for row in load_workbook(tmp_path / "out.xlsx").active for cell in row} == {
        "s",
        "n",
    }


names = st.text("ab 0é,;\t\n\"'=+-@", min_size=1, max_size=8).filter(lambda name: name == name.strip())


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(rows=st.lists(st.tuples(names, st.floats(-1e300, 1e300) | st.just(np.nan)), min_size=1, max_size=6))
def test_round_trip(tmp_path, suffix, rows):
    table = pd.DataFrame(rows, columns=["roi_name", "value"]).assign(patient_id="007")
    write_table(table, tmp_path / f"out{suffix}")
    back = read_table(tmp_path / f"out{suffix}")
    assert back[["roi_name", "patient_id"]].equals(table[["roi_name", "patient_id"]])
    # A worksheet holds 16 digits.
    np.testing.assert_allclose(back["value"], table["value"], rtol=1e-15 if suffix == ".xlsx" else 0)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with atomic(tmp_path / "out.csv") as draft:
            draft.write_text("half")
            raise OSError("disk full")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_next_write_removes_the_draft_of_a_killed_one(tmp_path):
    killed, of_another_file = atomic(tmp_path / "out.csv"), atomic(tmp_path / "other.csv")
    killed.__enter__().write_text("patient data")
    with of_another_file as draft:
        draft.write_text("other")
        write_table(pd.DataFrame({"value": [1.5]}), tmp_path / "out.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.csv", "out.csv"]
