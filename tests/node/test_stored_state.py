"""State folders of each released format, written by a node that was killed while it took simulated patients.

Each holds patient 0's result, the one that it superseded, and its report for a PACS that was down;
patient 1's mask without images; and patient 2, acknowledged but not yet read. They are never regenerated.
The database is kept as SQL and the spool as its file names; the DICOM files are simulated here.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from pydicom import dcmread

import radharm
from radharm.io.cases import Header
from radharm_daemon.commands.retry import retry
from radharm_daemon.state import database as storage
from radharm_daemon.state.migrations import steps
from tests.node.bench import encoded
from tests.node.page import page_of
from tests.node.studies import NORTH, SOUTH, current_reports, of_patient, of_person
from tests.node.support import pacs, patients, sr_output

STATES = sorted(Path(__file__).parent.glob("state-v*"))
format_1_only = pytest.mark.parametrize("stored", STATES[:1], ids=["state-v1"], indirect=True)


@pytest.fixture(params=STATES, ids=lambda folder: folder.name)
def stored(request, bench):
    """The expected export, with the state laid out for the bench."""

    def write(name, dataset):
        (bench.state / name).parent.mkdir(parents=True, exist_ok=True)
        (bench.state / name).write_bytes(encoded(dataset))

    for name, dataset in zip((request.param / "incoming.txt").read_text().split(), patients(2), strict=True):
        write(f"incoming/{name}", dataset)
    datasets = {dataset.SOPInstanceUID: dataset for dataset in patients(0, 1)}
    with closing(sqlite3.connect(bench.state / "node.sqlite")) as database:
        database.executescript((request.param / "node.sql").read_text())
        for digest, uid in database.execute("SELECT digest, sop_uid FROM objects"):
            write(f"images/{digest[:2]}/{digest}.dcm", datasets[uid])
    return radharm.read_table(request.param / "expected.csv")


def test_stored_results_are_exported_as_they_were(stored, bench):
    radharm.write_table(bench.start(routes=[{"name": "ct"}]).export(history=True), bench.folder / "now.csv")
    now = radharm.read_table(bench.folder / "now.csv")
    pd.testing.assert_frame_equal(now[stored.columns], stored, check_exact=True)


def test_stored_results_show_on_the_page(stored, bench):
    with page_of(bench.start(routes=[{"name": "ct"}])) as client:
        home = client.get("/").raise_for_status().text
        assert ("SIM-001" in home, "2000-01-01" in home, "cannot be brought" in home) == (True, True, False)
        for row in stored.to_dict("records"):
            page = client.get(f"/results/{row['result_id']}").raise_for_status().text
            assert f"{row['original_glcm_Contrast']:.6g}" in page
            assert 'id="changed"' not in page
    assert bench.export()["study_date"].tolist() == ["2000-01-01"]


def test_a_node_finishes_the_work_that_was_stored(stored, bench):
    with pacs() as (port, reports):
        bench.start(routes=[{"name": "ct", "outputs": [sr_output(port)]}])
        bench.receive([dataset for dataset in patients(1) if dataset.Modality == "CT"])
        bench.outwait()
    everyone = ["SIM-001", "SIM-002", "SIM-003"]
    assert sorted(report.PatientID for report in reports) == everyone
    results = bench.export()
    assert results["patient_id"].tolist() == everyone
    assert set(results["status"]) == {"ok"}
    assert int(results["result_id"][0]) == int(stored["result_id"].iloc[-1])


def tables_of(state):
    """Each table's rows as dicts, read without radharm."""
    with closing(sqlite3.connect(state / "node.sqlite")) as database:
        database.row_factory = sqlite3.Row
        names = [row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: [dict(row) for row in database.execute(f"SELECT * FROM {name}")] for name in names}


def test_migration_keeps_every_stored_cell(stored, bench):
    before = tables_of(bench.state)
    with storage.open_database(bench.state) as database:
        assert database.execute("PRAGMA user_version").fetchone()[0] == steps.FORMAT
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        assert database.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    after = tables_of(bench.state)
    for name, rows in before.items():
        assert len(after[name]) == len(rows)
        for old, new in zip(rows, after[name], strict=True):
            assert old.items() <= new.items()
    owners = {(row["patient_id"], row["is_mask"]) for row in after["objects"]}
    assert owners == {("SIM-001", 0), ("SIM-001", 1), ("SIM-002", 1)}


@format_1_only
def test_a_migration_that_fails_leaves_the_earlier_format_whole(stored, bench, monkeypatch):
    before, statements = tables_of(bench.state), steps._statements
    monkeypatch.setattr(steps, "_statements", lambda step: [*statements(step), "NOT SQL"])
    with pytest.raises(radharm.InputError, match="cannot be opened"), storage.open_database(bench.state):
        pass
    assert tables_of(bench.state) == before


def test_a_stored_result_is_the_predecessor_after_a_corrected_id(stored, bench):
    with pacs() as (port, reports):
        bench.start(routes=[{"name": "ct", "outputs": [sr_output(port)]}]).outwait()
        bench.receive(of_patient(patients(0), "RIGHT"))
        bench.outwait()
    assert sorted(report.PatientID for report in reports) == ["RIGHT", "SIM-001", "SIM-003"]
    assert sorted(report.PatientID for report in current_reports(reports)) == ["RIGHT", "SIM-003"]
    assert bench.export()["patient_id"].tolist() == ["RIGHT", "SIM-003"]


@format_1_only
def test_stored_results_are_outdated_and_can_be_made_anew(stored, bench):
    bench.start(routes=[{"name": "ct"}]).outwait()
    assert retry(bench.config, outdated=True).cases == 1
    bench.outwait()
    assert retry(bench.config, outdated=True).cases == 0
    assert bench.export()["patient_id"].tolist() == ["SIM-001", "SIM-003"]


def test_stored_headers_get_the_tags_that_are_read_now(stored, bench):
    bench.start(routes=[{"name": "ct"}]).outwait()
    retry(bench.config, outdated=True)
    bench.outwait()
    query = "SELECT header FROM objects WHERE patient_id = 'SIM-001' AND current AND NOT is_mask"
    dates = [Header.from_json(row["header"]).study_date for row in bench.database.execute(query)]
    assert dates == ["2000-01-01"] * 8


@pytest.mark.parametrize("stored", STATES[:2], ids=["state-v1", "state-v2"], indirect=True)
def test_a_stored_patient_keeps_their_id_when_somebody_else_comes_under_it(stored, bench):
    for path in bench.state.glob("images/*/*.dcm"):
        dataset = dcmread(path)
        dataset.update(NORTH)
        dataset.save_as(path)
    bench.start(routes=[{"name": "ct"}]).receive(of_person(patients(3), SOUTH))
    bench.outwait()
    assert bench.export()["patient_id"].tolist() == ["SIM-001", "SIM-001 (SOUTH)", "SIM-003"]
