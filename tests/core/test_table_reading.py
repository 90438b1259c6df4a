import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from radharm import InputError, read_table
from radharm.io import limits

CLEAN = "patient_id,site,age,f1,f2\n007,A,61,1.5,1234.25\n010,B,47,-0.125,\n100,A,70,2e-09,3\n"
EXPECTED = pd.DataFrame(
    {
        "patient_id": ["007", "010", "100"],
        "site": ["A", "B", "A"],
        "age": [61, 47, 70],
        "f1": [1.5, -0.125, 2e-9],
        "f2": [1234.25, np.nan, 3],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,25", "1.234,25"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "separator line": "sep=;\n" + GERMAN,
    "title": "Lung study, second export\n\n" + CLEAN,
    "title padded by a spreadsheet": "Lung study;;;;\nExported;2024-01-31;;;\n;;;;\n" + GERMAN,
    "title after a byte-order mark": "\ufeffLung study\n" + CLEAN,
    "empty rows": CLEAN.replace("\n010", "\n\n,,,,\n  \n010") + ",,,,\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "pasted header": CLEAN.replace("100,", CLEAN.splitlines()[0] + "\n100,"),
    "units row": CLEAN.replace("\n007", "\n,,years,HU,mm\n007"),
    "units row of dashes": CLEAN.replace("\n007", "\n,,-,-,-\n007"),
    "minus as brackets": CLEAN.replace("-0.125", "(0.125)"),
    "trailing minus": CLEAN.replace("-0.125", "0.125-"),
    "total rows": CLEAN + "Total,,178,1.375,1237.25\nMean,,59.3,0.46,618.6\n",
    "full-width digits": CLEAN.replace("1.5", "\uff11\uff0e\uff15"),
    "thousands spaces": GERMAN.replace("1234,25", "1\u202f234,25"),
    "typographic minus": CLEAN.replace("-0.125", "\u22120.125"),
    **{
        f"missing as {mark}": CLEAN.replace("125,", f"125,{mark}")
        for mark in ["#NAME?", "#DIV/0!", "NA", "-"]
    },
}


def read_text(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(tmp_path / name)


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_reads_as_the_clean_file(tmp_path, text):
    pd.testing.assert_frame_equal(read_text(tmp_path, text), EXPECTED, check_exact=True)


def test_workbook_with_a_cover_sheet_a_title_and_error_cells(tmp_path):
    book = Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    for row in [["Lung study"], [], list(EXPECTED), ["007", "A ", 61, 1.5, 1234.25], []]:
        sheet.append(row)
    sheet.append(["010", "B", "47", -0.125, "#DIV/0!"])
    sheet.append([100, "A", 70, 2e-9, 3])
    book.save(tmp_path / "table.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.xlsx"), EXPECTED, check_exact=True)


def test_identifiers_stay_as_written(tmp_path):
    table = read_text(tmp_path, "SubjectID,code,roi_name,long\n1.10,01,NA,12345678901234567\n1E5,2,1,\n")
    assert table.iloc[0].tolist() == ["1.10", "01", "NA", "12345678901234567"]
    assert table["SubjectID"][1] == "1E5"


def test_inverse_difference_is_no_identifier(tmp_path):
    table = read_text(tmp_path, "ID,original_glcm_Id,texture_ID\n5,1,0.25\n")
    assert table.iloc[0].tolist() == ["5", 1, 0.25]


def test_three_decimals_follow_the_rest_of_the_table(tmp_path):
    assert read_text(tmp_path, "a;b\n1,250;0,5\n")["a"][0] == 1.25
    assert read_text(tmp_path, "a;b\n1.250;0,5\n")["a"][0] == 1250
    assert read_text(tmp_path, 'a,b\n"1,250",0.5\n')["a"][0] == 1250
    assert read_text(tmp_path, "a,b\n1.250,5\n")["a"][0] == 1.25
    with pytest.raises(InputError, match=r"'days' holds '1\.250'"):
        read_text(tmp_path, "days;event\n1.250;1\n980;0\n")


def test_unnamed_first_column_is_kept(tmp_path):
    assert read_text(tmp_path, ",site\nP1,A\nP2,B\n").to_dict("list") == {
        "column_1": ["P1", "P2"],
        "site": ["A", "B"],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a;b\n1,250;3\n", "decimal or thousands"),
        ("a,b,a\n1,2,3\n", "more than one column is named 'a'"),
        (CLEAN + "200,B,5", "row 5 has 3 cells"),
        (CLEAN.partition("\n")[2], "should name the columns"),
        ("site,x\nZürich,1\n".encode("cp1252"), "UTF-8"),
        (("site,x\n" + "Bern,1\n" * 5000 + "Zürich,1\n").encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_bad_text_names_the_file_and_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"table\.csv: .*{cause}"):
        read_text(tmp_path, content)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.pkl"])
def test_other_content_names_the_file(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_text(tmp_path, CLEAN, name)


def test_limits(tmp_path, monkeypatch):
    book = Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "far apart"
    book.save(tmp_path / "sparse.xlsx")
    with pytest.raises(InputError, match="over the limit"):
        read_table(tmp_path / "sparse.xlsx")
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        read_text(tmp_path, CLEAN)
