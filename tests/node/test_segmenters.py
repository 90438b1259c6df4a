"""A node with segmenters."""

import sys
from pathlib import Path

import radharm
from radharm_daemon.monitor.trends import trends
from tests.node.page import page_of
from tests.node.support import assert_same_rows, patients
from tests.segmenters import phantoms


def command(mode="labels"):
    program = Path(phantoms.__file__).with_name("program.py")
    return {"use": "command", "run": [sys.executable, str(program), "{image}", "{mask}", mode]}


def drift_warnings(bench):
    with page_of(bench) as page:
        page.get("/")
    (trend,) = trends(bench.database)
    assert all(point.height is not None for point in trend.points)
    return trend.warnings


def test_a_series_waits_until_it_is_quiet_and_a_later_drawing_supersedes_its_result(bench, tmp_path):
    *images, mask = patients(0)
    script = tmp_path / "mine.py"
    script.write_text("import sys, SimpleITK as s; s.WriteImage(s.ReadImage(sys.argv[1]) > 20, sys.argv[2])")
    step = {"use": "command", "run": [sys.executable, str(script), "{image}", "{mask}"]}
    bench.start(routes=[{"name": "ct", "segmenters": [step]}]).receive(images)
    assert bench.export().empty
    (reason,) = bench.reasons("waiting")
    assert "segmenters need the whole series" in reason
    bench.outwait()
    assert not bench.reasons("failed")
    assert bench.export()["roi_origin"].tolist() == ["command"]
    assert not bench.reasons("waiting")
    with page_of(bench) as page:
        assert "Made by the segmenter command" in page.get("/results/1").text
        assert page.get("/results/1/0.png").status_code == 200
    bench.receive([mask])
    bench.outwait()
    assert bench.export()[["roi_name", "roi_origin"]].to_numpy().tolist() == [["GTV", "drawn"]]
    assert len(set(bench.database.execute("SELECT case_id FROM results").fetchall())) == 1


def test_a_failing_program_costs_only_its_case(bench):
    bench.start(segmenters=[command("fail")]).receive(patients(0)[:-1] + patients(1))
    bench.outwait()
    assert bench.export()["patient_id"].tolist() == ["SIM-002"]
    (reason,) = bench.reasons("failed")
    assert "no weights" in reason


def test_a_weekly_phantom_shows_drift_that_is_small_beside_its_inserts_differences(bench, tmp_path):
    for week in range(6):
        phantoms.save(phantoms.phantom_series(week), tmp_path / "scans" / str(week))
    segmenters = [phantoms.template_step(tmp_path)]
    config = {
        "segmenters": segmenters,
        "features": ["*_firstorder_Me[ad]*"],
        "correctors": [{"use": "zscore"}],
    }
    result = radharm.run(tmp_path / "scans", config, output=tmp_path / "fit", jobs=1)
    bench.start(routes=[{"name": "qa", "segmenters": segmenters, "model": str(tmp_path / "fit/model.rhm")}])
    for week in range(6):
        bench.receive(phantoms.phantom_series(week))
    bench.outwait()
    bench.run(5)
    assert_same_rows(bench.export().sort_values(["study_uid", "roi_name"]), result.harmonized)
    assert not drift_warnings(bench)
    for week in range(6, 13):
        bench.receive(phantoms.phantom_series(week, inserts=[value + 8 for value in phantoms.MATERIALS]))
    bench.outwait()
    bench.run(5)
    assert "Drift" in drift_warnings(bench)[0]
