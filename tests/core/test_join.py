import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radharm import InputError, load_config, read_table
from radharm.io.tables import load_table
from tests.support import run_cli

FEATURES = pd.DataFrame(
    {"patient_id": ["007", "p2", "p2", "p9"], "value": [1.0, 2, 3, 4]}, index=[5, 5, 1, 0]
)


def joined(tmp_path, text, table=FEATURES, **options):
    (tmp_path / "other.csv").write_text(text)
    return load_table(table, load_config({"join": {"table": tmp_path / "other.csv", **options}}))


def test_keeps_rows_and_reports_both_sides(tmp_path, caplog):
    table = joined(tmp_path, "Patient_ID,site\n P2 ,B\n7,X\n007,A\n")
    assert table[["patient_id", "value"]].equals(FEATURES)
    assert table["site"].fillna("").tolist() == ["A", "B", "B", ""]
    assert "get empty cells: p9" in caplog.text
    assert "1 unmatched ID without features: 7" in caplog.text


def test_duplicate_keys(tmp_path, caplog):
    assert len(joined(tmp_path, "patient_id,site\np2,B\np2,B\n")) == 4
    assert "duplicate keys, counted once: p2" in caplog.text
    with pytest.raises(InputError, match=r"other\.csv: duplicate keys with different values: P2"):
        joined(tmp_path, "patient_id,site\np2,B\nP2,C\n")


def test_empty_keys_match_nothing(tmp_path):
    table = joined(tmp_path, "patient_id,site\n,A\np2,B\n", pd.DataFrame({"patient_id": [None, "p2"]}))
    assert table["site"].isna().tolist() == [True, False]


def test_several_key_columns(tmp_path):
    table = joined(
        tmp_path, "id,n,site\np2,3,C\np2,2,B\n", key=["patient_id", "value"], table_key=["id", "n"]
    )
    assert table["site"].fillna("").tolist() == ["", "B", "C", ""]


def test_a_column_in_both_tables_must_agree(tmp_path):
    once = joined(tmp_path, "patient_id,site\np2,B\n")
    pd.testing.assert_frame_equal(joined(tmp_path, "patient_id,site\np2,B\n", once), once)
    with pytest.raises(InputError, match="'site' too, with other values"):
        joined(tmp_path, "patient_id,site\np2,C\n", once)


def test_no_match_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"no key matches.*007.*q1"):
        joined(tmp_path, "patient_id,site\nq1,A\n")


def test_row_numbers_are_not_taken_for_the_patients_ids(tmp_path, caplog):
    table = joined(tmp_path, ",PatientID,site\n0,1,A\n1,2,B\n2,3,C\n", pd.DataFrame({"patient_id": [1, 2]}))
    assert table["site"].tolist() == ["A", "B"]
    assert "its column PatientID" in caplog.text


def test_an_absent_key_points_to_the_patients_column(tmp_path):
    with pytest.raises(InputError, match=r"`key`.*'SubjectID'"):
        joined(tmp_path, "id,site\n1,A\n", pd.DataFrame({"SubjectID": [1], "patient_age": [50]}))


def test_a_pattern_that_fits_nothing_is_reported(caplog):
    load_table(FEATURES, load_config({"features": ["val*", "vlaue"], "exclude": "*_shpe_*"}))
    assert [message.split(": ")[1] for message in caplog.messages] == ["vlaue", "*_shpe_*"]


def test_missing_codes_and_letter_case():
    table = load_table(pd.DataFrame({"kvp": [0.0, 120]}), load_config({"missing": {"KVP": 0}}))
    np.testing.assert_array_equal(table["KVP"], [np.nan, 120])


@given(ours=st.lists(st.integers(0, 9), max_size=12), theirs=st.sets(st.integers(0, 9)))
def test_never_drops_or_multiplies_rows(tmp_path, ours, theirs):
    ours, theirs = [0, *ours], {0, *theirs}
    text = "patient_id,twice\n" + "".join(f"{key},{2 * key}\n" for key in theirs)
    table = joined(tmp_path, text, pd.DataFrame({"patient_id": ours}))
    np.testing.assert_array_equal(table["twice"], [2 * key if key in theirs else np.nan for key in ours])


@pytest.mark.parametrize(("pattern", "matched"), [("", 167), (", key_pattern: '^.{7}'", 204)])
def test_the_lung_cohort_as_its_authors_saved_it(data, tmp_path, pattern, matched):
    folder = data / "tables/lung_cohort"
    (tmp_path / "lung.yaml").write_text(f"""
features: T1_ED_*
join:
  - {{table: {folder}/acquisition.xlsx, key: SubjectID, table_key: clc{pattern}}}
  - {{table: {folder}/clinical.csv, key: SubjectID}}
correctors: [{{use: combat, batch: KernelResolution}}]
""")
    fitted = run_cli("fit", folder / "features.csv", "-c", "lung.yaml", "-o", "lung.rhm", cwd=tmp_path)
    assert fitted.returncode == 0, fitted.stderr
    assert f"{206 - matched} unmatched IDs of the feature table" in fitted.stderr
    applied = run_cli("apply", "lung.rhm", folder / "features.csv", "-o", "out.csv", cwd=tmp_path)
    assert applied.returncode == 1, applied.stderr
    table = read_table(tmp_path / "out.csv")
    assert table["SubjectID"].equals(pd.read_csv(folder / "features.csv")["SubjectID"])
    assert (table["status"] == "ok").sum() == matched
    assert table[table["status"] != "ok"].filter(like="T1_ED_").isna().all(axis=None)
    assert all(name in fitted.stderr for name in table["SubjectID"][table["status"] != "ok"])


def test_a_key_pattern_keeps_apart_people_who_share_an_id(tmp_path):
    people = pd.DataFrame({"patient_id": ["001", "001 (SOUTH)", "002L"], "series_uid": ["1.1", "1.2", "1.3"]})
    text, pattern = "patient_id,site\n001,A\n002,B\n", r"^\d{3}"
    assert joined(tmp_path, text, people, key_pattern=pattern)["site"].fillna("").tolist() == ["A", "", "B"]
    both = joined(tmp_path, text + "001R (SOUTH),C\n", people, key_pattern=pattern)
    assert both["site"].tolist() == ["A", "C", "B"]
    own_ids = joined(tmp_path, text, people[["patient_id"]], key_pattern=pattern)
    assert own_ids["site"].tolist() == ["A", "A", "B"]
