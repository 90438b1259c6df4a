import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

import radharm
from radharm.errors import Problem
from radharm.evidence.run import evaluate_run
from radharm.workflows.run import write_run_report
from tests.browser import browser
from tests.evaluation.cohorts import simulate

HOSTILE = "<img src=x onerror=alert(1)> $\\frac{$ 核 \x01"
COMBAT = [{"use": "combat", "batch": "acq_kernel"}]


@pytest.fixture(scope="module")
def page():
    with browser() as opened:
        yield opened


def report_run(folder, raw, correctors=(), model=None, problems=(), pictures=None, note="", **more):
    config = radharm.load_config({"correctors": list(correctors), **more.pop("config", {})})
    model = model or (radharm.fit(raw, config) if correctors else None)
    findings = evaluate_run(raw, config, problems, model=model, harmonized=model and model.apply(raw), **more)
    summary, _ = write_run_report(folder, findings, pictures or {}, note)
    assert json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail) == summary
    return summary


def open_report(page, folder):
    """Load a report, check what holds for all of them, and return its text."""
    page.requested.clear()
    address = (folder / "report.html").as_uri()
    page.goto(address)
    assert page.errors == []
    assert [url for url in page.requested if not url.startswith("data:")] == [address]
    assert page.evaluate("[...document.querySelectorAll('section:not(#overview)')].map(part => part.id)") == [
        "verdict",
        "plots",
        "tables",
        "methods",
    ]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("document.documentElement.scrollHeight") < 4500
    assert f"radharm {radharm.__version__}" in page.inner_text("#methods")
    assert (
        page.inner_text("h1").split()[:3]
        == json.loads((folder / "summary.json").read_text())["verdict"].split()[:3]
    )
    return page.inner_text("main")


@pytest.mark.parametrize("features", [100, 1200])
def test_audit_reads_the_same_with_few_and_many_features(page, tmp_path, features):
    radharm.audit(simulate(80, features), {"correctors": COMBAT, "evaluate": {"target": "grade"}}, tmp_path)
    assert f"{features:,} features" in open_report(page, tmp_path)
    assert page.locator("details:has-text('Every feature') tbody tr").count() == features
    assert (tmp_path / "report.html").stat().st_size < 1_500_000


@pytest.mark.parametrize(
    "outcome", [{"target": "grade"}, {"survival": {"time": HOSTILE, "event": "event"}, "models": ["cox"]}]
)
def test_compare_shows_users_text_as_text(page, tmp_path, outcome):
    table = simulate(80).rename(columns={"days": HOSTILE}).replace({"SOFT": HOSTILE})
    radharm.compare(table, {"evaluate": {"methods": "combat", "repeats": 3, **outcome}}, tmp_path, jobs=1)
    assert "<img src=x onerror=alert(1)>" in open_report(page, tmp_path)
    assert "recommended" in page.locator("tr.highlight").first.inner_text()


def test_run_shows_outlines_problems_and_the_effect(page, tmp_path):
    png = io.BytesIO()
    Image.new("RGB", (8, 8)).save(png, "PNG")
    raw = simulate(40, scanner=2).replace({"SOFT": HOSTILE}).assign(roi_name=HOSTILE)
    problems = [Problem("bad\udcff.dcm", HOSTILE)]
    node = {"node": {"state": "private-folder"}}
    summary = report_run(
        tmp_path, raw, COMBAT, problems=problems, pictures={3: png.getvalue()}, note="Simulated.", config=node
    )
    assert summary["scanner_effect"]["before"]["auc"]["mean"] > 0.95
    assert summary["scanner_effect"]["change"] == "removed"
    text = open_report(page, tmp_path)
    assert "Simulated." in text
    assert "1 series or ROI could not be measured" in text
    assert page.inner_text(".gallery figcaption").startswith("P3 · <img")
    assert "private-folder" not in page.content()


@pytest.mark.parametrize("rows", [[], [0], range(0, 40, 2)], ids=["no rows", "one row", "one batch"])
def test_run_says_when_there_is_nothing_to_measure(tmp_path, rows):
    summary = report_run(tmp_path, simulate(40).iloc[list(rows)])
    assert summary["scanner_effect"] is None
    assert "was not measured" in summary["verdict"]


def test_run_without_correctors_shows_the_effect_as_it_stands(tmp_path):
    effect = report_run(tmp_path, simulate(40, scanner=2))["scanner_effect"]
    assert (effect["batch"], effect["after"]) == ("acq_kernel", None)
    assert effect["before"]["features_affected"] > 15


@pytest.mark.parametrize(("rows", "checked"), [(10, False), (12, True)])
def test_run_gives_an_after_figure_only_where_rows_can_be_held_out(tmp_path, rows, checked):
    summary = report_run(tmp_path, simulate(rows, scanner=3), COMBAT)
    assert (summary["scanner_effect"]["after"] is not None) == checked
    assert ("could not be checked" in summary["verdict"]) != checked


def test_run_warns_when_a_chain_makes_an_unseen_batch_detectable(tmp_path):
    raw = simulate(14, scanner=0, seed=2)
    raw[raw.columns[5:25]] = np.random.default_rng(0).random((14, 20)) < 0.3
    summary = report_run(tmp_path, raw, [{**COMBAT[0], "mean_only": True}])
    effect = summary["scanner_effect"]
    assert effect["before"]["auc"]["low"] < 0.5 < effect["after"]["auc"]["low"]
    assert summary["verdict"].startswith("Do not use combat")


def test_run_scores_a_frozen_model_as_it_is(tmp_path):
    model = radharm.fit(simulate(scanner=0), {"correctors": COMBAT})
    raw = simulate(60, scanner=2)
    raw.loc[0, "acq_kernel"] = "BONE"
    summary = report_run(tmp_path, raw, COMBAT, model, frozen=True)
    assert summary["scanner_effect"]["change"] == "unchanged"
    assert "harmonized 59" in summary["verdict"]


def test_constant_and_empty_features_do_not_stop_a_report(tmp_path):
    raw = simulate(40, 3).assign(original_glcm_F0=0.1, original_glcm_F1=np.nan, original_glcm_F2=np.inf)
    assert report_run(tmp_path, raw)["scanner_effect"]["before"]["features_tested"] == 0


def test_a_large_gallery_is_sampled_and_kept_whole_in_an_archive(tmp_path):
    raw = simulate(1000, 5).assign(acq_kernel="SOFT", roi_name="../GTV")
    report_run(tmp_path, raw, pictures={row: b"%d" % row for row in range(1000)})
    html = (tmp_path / "report.html").read_text("utf-8")
    assert html.count("data:image/png") == 300
    assert "300 of 1,000" in html
    with zipfile.ZipFile(tmp_path / "outlines.zip") as archive:
        assert len(archive.namelist()) == 1000
        assert archive.read("001000_P999_GTV.png") == b"999"
    report_run(tmp_path, raw, pictures={0: b"0"})
    assert not (tmp_path / "outlines.zip").exists()
