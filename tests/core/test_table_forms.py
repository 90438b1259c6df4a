"""Tables as other tools and people write them give the clean result, or a message that names the cause."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

import radharm
from radharm import InputError, read_table
from radharm.io.cases.manifest import is_manifest, read_manifest
from tests.support import need_module

CLEAN = "ID,site,f1,f2\nP1,A,1.5,10.25\nP2,B,2.5,20.75\nP3,A,5.75,31.5\n"
ROWS = [["P1", "A", 1.5, 10.25], ["P2", "B", 2.5, 20.75], ["P3", "A", 5.75, 31.5]]
EXPECTED = pd.DataFrame(ROWS, columns=["ID", "site", "f1", "f2"])


def read_text(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", gzip.compress(CLEAN.encode())),
        ("t.TSV.GZ", gzip.compress(CLEAN.replace(",", "\t").encode())),
        ("t.txt", CLEAN.replace(",", " ")),
        ("t.txt", CLEAN.replace(",", "   ").replace("\n", " \r\n  ")),
        ("t.csv", CLEAN.replace("2.5", "(2.5+0j)").replace("31.5", "(31.5-0j)")),
        ("t.csv", ",,Texture,\n" + CLEAN),
        ("t.csv", CLEAN + "Mean,all,3.25,20.8\nSD,,2.22,10.6\n"),
        ("t.csv", CLEAN + "SD,,2.22,10.6\n"),
        ("t.csv", CLEAN + "Min,,1.5,10.25\nMax,,5.75,31.5\n"),
        ("t.csv", CLEAN + "Total,,,\n"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_reads_as_the_clean_file(tmp_path, name, content):
    pd.testing.assert_frame_equal(read_text(tmp_path, content, name), EXPECTED)


@pytest.mark.parametrize("name", ["SD", "Sum", "Mean", "total", "STD", "Max", "Median"])
def test_a_last_patient_named_like_a_statistic_is_kept(tmp_path, name):
    assert read_text(tmp_path, CLEAN + f"{name},B,3.5,12.5\n")["ID"][3] == name
    assert read_text(tmp_path, f"ID,f1,f2\nP1,1.5,3.5\nP2,2.5,9.5\n{name},7.5,1.5\n")["ID"][2] == name


def test_a_patient_named_sd_before_a_total_or_with_an_empty_cell(tmp_path):
    assert read_text(tmp_path, CLEAN + "SD,B,3.5,12.5\nTotal,,13.25,75\n")["ID"].tolist()[-1] == "SD"
    assert read_text(tmp_path, CLEAN + "SD,,3.5,12.5\n")["ID"][3] == "SD"
    assert len(read_text(tmp_path, "ID,sex,dead\nP1,0,1\nP2,1,0\nSD,1,1\n")) == 3


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_row_names_from_r(tmp_path, separator):
    text = '"ID","site","f1"\n"1","P1","Site A",1.5\n"2","P2","Site B",2.5\n'.replace(",", separator)
    table = read_text(tmp_path, text, "table.txt")
    assert table.iloc[1].to_dict() == {"column_1": 2, "ID": "P2", "site": "Site B", "f1": 2.5}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("ID,site,f1,f2", "ID,site,GLCM,\n,,Contrast,Entropy"), "two or more rows"),
        (CLEAN.replace("ID,site,f1,f2", "who,where,GLCM,Shape\nID,site,Contrast,Area"), "two or more rows"),
        (CLEAN.replace("ID,site,f1,f2", "ID,site,GLCM,GLCM\n,,Contrast,Entropy"), "two or more rows"),
        ("ID,GLCM,,,\n,a,b,c,d\nP1,1,2,3,4\nP2,1,2,3,5\n", "two or more rows"),
        ("ID,f1\nP1,1,5\nP2,2,5\n", "has 2 cells, the rows 3"),
        (CLEAN.replace(",", " ").replace("2.5", ""), "row 3 has 3 cells"),
    ],
)
def test_an_ambiguous_form_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, content)


@pytest.mark.parametrize("content", [CLEAN.encode(), gzip.compress(CLEAN.encode(), mtime=0)[:-12]])
def test_a_damaged_gzip_file_is_named(tmp_path, content):
    with pytest.raises(InputError, match=r"t\.csv\.gz"):
        read_text(tmp_path, content, "t.csv.gz")


def test_own_table_of_thousands_of_features(tmp_path):
    names = [f"T2_wavelet-LLH_glszm_LargeAreaHighGrayLevelEmphasis{number}" for number in range(3348)]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2, len(names))), columns=names)
    radharm.write_table(table, tmp_path / "wide.csv")
    assert read_table(tmp_path / "wide.csv").equals(table)


def test_a_hidden_sheet_is_passed_over(tmp_path):
    book = Workbook()
    for row in [list(EXPECTED), ["old", "A", 0, 0]]:
        book.active.append(row)
    sheet = book.create_sheet("data")
    for row in [list(EXPECTED), *ROWS]:
        sheet.append(row)
    book.active.sheet_state = "hidden"
    book.active = 1
    book.save(tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.xlsx"), EXPECTED)


def test_excel_97_workbook(tmp_path):
    book = need_module("xlwt").Workbook()
    sheet = book.add_sheet("data")
    for row, cells in enumerate([list(EXPECTED), *ROWS]):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    book.save(tmp_path / "t.xls")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.xls"), EXPECTED)


def test_open_document_sheet(tmp_path):
    def cell(value):
        if isinstance(value, float):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'

    rows = [
        f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in [list(EXPECTED), *ROWS]
    ]
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{"".join(rows)}</table:table>')
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.ods"), EXPECTED)


def test_slicers_table_gives_a_row_for_each_segment(tmp_path):
    text = (
        "Image type,Feature Class,Feature Name,Tumour,Node\n"
        "diagnostics,Versions,PyRadiomics,v3.0.1,v3.0.1\noriginal,shape,Sphericity,0.75,0.5\n"
    )
    assert read_text(tmp_path, text.replace(",", "\t"), "t.tsv").to_dict("list") == {
        "roi_name": ["Tumour", "Node"],
        "diagnostics_Versions_PyRadiomics": ["v3.0.1", "v3.0.1"],
        "original_shape_Sphericity": [0.75, 0.5],
    }


def test_other_tables_with_features_in_rows_are_named(tmp_path):
    (tmp_path / "t.csv").write_text("name,P1,P2\noriginal_glcm_Contrast,1.5,2\noriginal_glcm_Idm,1,2\n")
    with pytest.raises(InputError, match=r"t\.csv: .*a row for each feature"):
        radharm.fit(tmp_path / "t.csv", {"correctors": "zscore"})


@pytest.mark.parametrize(
    "name",
    [
        "SubjectID",
        "subject_id",
        "Patient-ID",
        "PatID",
        "participant_id",
        "CaseID",
        "MRN",
        "USUBJID",
        "Patient No.",
    ],
)
def test_a_manifests_patient_column(tmp_path, name):
    path = tmp_path / "cases.csv.gz"
    path.write_bytes(gzip.compress(f"ID,{name},Image\n1,1.10,a.nii\n2,1.10,b.nii\n".encode()))
    assert is_manifest(path)
    assert [listing.columns["patient_id"] for listing in read_manifest(path)[0]] == ["1.10", "1.10"]


def test_a_name_or_a_case_control_flag_is_no_patient_id(tmp_path):
    rows = "".join(f"Doe{number},{number % 2},{number}.nii\n" for number in range(6))
    (tmp_path / "cases.csv").write_text("PatientName,Case,Image\n" + rows)
    assert "patient_id" not in read_manifest(tmp_path / "cases.csv")[0][0].columns


def test_a_manifest_keeps_a_version_as_written(tmp_path):
    (tmp_path / "cases.csv").write_text("Image,software,acq_slice_thickness_mm\na.nii,5.10,2.50\n")
    columns = read_manifest(tmp_path / "cases.csv")[0][0].columns
    assert (columns["software"], columns["acq_slice_thickness_mm"]) == ("5.10", 2.5)


def read_rows(tmp_path, rows, merged=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    return read_table(tmp_path / "t.xlsx")


def test_a_workbooks_numbers_do_not_tell_what_a_typed_comma_means(tmp_path):
    with pytest.raises(InputError, match=r"'4,123'.*decimal or thousands"):
        read_rows(tmp_path, [["ID", "f1", "f2"], ["P1", 4.5, 1.25], ["P2", "4,123", "n/a"]])


@pytest.mark.parametrize(("other", "value"), [("2,5", 4.123), ("2.5", 4123)])
def test_typed_cells_tell_their_own_mark_and_leave_stored_numbers_alone(tmp_path, other, value):
    table = read_rows(tmp_path, [["ID", "f1", "f2"], ["P1", 3.125, 1.25], ["P2", "4,123", other]])
    assert table[["f1", "f2"]].to_numpy().tolist() == [[3.125, 1.25], [value, 2.5]]


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    rows = [["ID", "site", "age"], ["P1", "A", 61.5], ["P2"], ["P3", "B"], ["P4"], ["P5"]]
    table = read_rows(tmp_path, [[], *([None, *row] for row in rows)], merged=["C3:C4", "C5:C6", "D3:D4"])
    assert table["site"].fillna("").tolist() == ["A", "A", "B", "B", ""]
    assert table["age"].fillna(0).tolist() == [61.5, 61.5, 0, 0, 0]


def test_a_decomposed_label_is_the_same_batch():
    table = pd.DataFrame({"original_glcm_A": np.arange(20.0), "original_glcm_B": np.arange(20.0) % 7})
    sites = ["Z\u00fcrich"] * 5 + ["Zu\u0308rich"] * 5 + ["Bern"] * 10
    model = radharm.fit(table.assign(site=sites), {"correctors": {"use": "combat", "batch": "site"}})
    assert model.steps[0].batches_ == ["Bern", "Z\u00fcrich"]
    assert set(model.apply(table.assign(site="ZU\u0308RICH"))["status"]) == {"ok"}


@pytest.mark.parametrize("form", ["DataFrame", "e.csv", "e.xlsx", "e.parquet"])
def test_numbered_columns_can_be_features(tmp_path, form):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 16))).assign(site=["A", "B"] * 6)
    if form != "DataFrame":
        radharm.write_table(table, tmp_path / form)
    source = table if form == "DataFrame" else tmp_path / form
    model = radharm.fit(source, {"features": "[0-9]*", "correctors": {"use": "combat", "batch": "site"}})
    assert model.features == [str(number) for number in range(16)]
    assert set(model.apply(source)["status"]) == {"ok"}


def test_a_record_that_is_merged_whole_over_two_rows_counts_once(tmp_path):
    rows = [["ID", "site", "f1"], ["P1", "A", 1.5], [], ["P2", "B", 2.5], ["P3", "B", 3.5]]
    table = read_rows(tmp_path, rows, merged=["A2:A3", "B2:B3", "C2:C3"])
    assert table["f1"].tolist() == [1.5, 2.5, 3.5]
