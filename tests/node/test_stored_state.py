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

import radharm
from tests.node.bench import encoded
from tests.node.page import page_of
from tests.node.support import pacs, patients, sr_output

STATES = sorted(Path(__file__).parent.glob("state-v*"))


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
