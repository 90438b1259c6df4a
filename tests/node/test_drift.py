"""Each machine against the model's calibration, by scan date."""

import dataclasses
from datetime import date, timedelta

import pytest
from typer.testing import CliRunner

from radharm.cli import build_app
from radharm.simulation import SCANNERS
from radharm_daemon.monitor.trends import trends
from radharm_daemon.state.database import insert
from tests.node.page import page_of
from tests.node.support import model_route, patients

# A fault that no header shows.
NOISY = dataclasses.replace(SCANNERS[0], noise_hu_at_100_mas=90)
UNSEEN = "not corrected: acq_kernel 'BONE' was not seen in the fit; `radharm adopt` can add it"


def scans(*numbers, protocol=SCANNERS[0], **tags):
    datasets = patients(*numbers, protocol=protocol)
    for dataset in datasets:
        dataset.update(tags)
    return datasets


def test_machines_of_one_make_are_judged_apart_and_from_their_first_scan(bench, cohort):
    bench.start(routes=[model_route(cohort)])
    bench.receive(scans(30, 31, 32, protocol=NOISY, StationName="CT2", StudyDate="20240301"))
    with page_of(bench) as client:
        assert client.get("/").text.count("Drift: the last 3 results") == 1
        assert "Check CT2 under route lung" in client.get("/").text

        assert "Simulated&#34; (2.25." in client.get("/results/1").text
        bench.receive(scans(20, 21, 22, DeviceSerialNumber="77", StudyDate="20230102"))
        # The images need not be there any more when the page is first opened.
        for file in bench.stored_files():
            file.unlink()
        assert client.get("/").text.count("Drift:") == 1
        assert "radharm_machines_drifting 1.0" in client.get("/metrics").text
    assert [one["machine"] for one in bench.status()["drift"]] == ["CT2"]
    printed = CliRunner().invoke(build_app(), ["status", "-c", str(bench.folder / "node.yaml")]).output
    assert "Check CT2 under route lung. Drift: the last 3 results" in printed
    found = [(one.machine, len(one.warnings), one.points[0].result["day"]) for one in trends(bench.database)]
    assert found == [("CT2", 1, "2024-03-01"), ("serial 77", 0, "2023-01-02")]


@pytest.fixture
def add(bench):
    """Add copies of a real result, one a day, with a given distance."""
    bench.start().receive(patients(0))
    original = dict(bench.database.execute("SELECT * FROM results").fetchone())
    with bench.database as database:
        database.execute("UPDATE results SET ended = 1")

    def add(first_day, count, drift, **values):
        with bench.database as database:
            for day in range(first_day, first_day + count):
                number = database.execute("SELECT max(id) + 1 FROM results").fetchone()[0]
                dated = (date(2024, 1, 1) + timedelta(day)).isoformat()
                own = {"id": number, "case_id": number, "study_date": dated, "drift": drift, **values}
                insert(database, "results", original | own)
        return trends(database)

    return add


def test_a_lasting_fault_stays_flagged_and_old_scans_sent_late_do_not_clear_it(add):
    assert add(100, 15, 0.7)[0].warnings == []
    flag = ["Drift: the last 10 results lie 3.0 SD from the calibration"]
    assert add(115, 400, 3.0)[0].warnings == flag
    assert add(0, 50, 0.7)[0].warnings == flag
    (mended,) = add(515, 10, 0.7)
    assert mended.warnings == []
    assert mended.history == ["Drifted earlier: 400 scans from 2024-04-25 to 2025-05-29"]
    (again,) = add(525, 10, 3.0)
    assert (again.warnings, again.history) == (flag, mended.history)


def test_other_scans_hide_no_flag(add):
    add(0, 1, None, protocol="BONE", status=UNSEEN)
    add(1, 4, 2.5, protocol="LUNG")
    add(5, 1, None, status="not corrected: age is missing")
    add(6, 1, 0.7, status="extrapolated: age is far outside the fitted range, 40 to 70")
    assert add(7, 400, 0.7)[0].warnings == [
        "Drift: the last 4 results of LUNG lie 2.5 SD from the calibration",
        "Outside the calibration: BONE (1 scan)",
    ]


def test_a_few_unusual_patients_are_no_drift(add):
    assert add(0, 3, 1.8)[0].warnings == []
    (trend,) = add(3, 20, 0.7)
    assert (trend.warnings, trend.history) == ([], [])


def test_no_machine_is_hidden_and_a_flagged_one_comes_first(add):
    add(0, 3, 2.5, machine="Z")
    for number in range(20):
        found = add(10, 1, 0.7, machine=f"CT{number}")
    assert (len(found), found[0].machine) == (21, "Z")
