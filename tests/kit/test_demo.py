import json

import pandas as pd
import pytest

import radharm
from radharm.errors import InputError
from radharm_daemon.demo.folder import staged
from tests.support import run_cli


def test_it_says_that_it_is_simulated_and_prints_the_effect_that_it_measured(demo):
    folder, done = demo
    assert "is simulated" in done.stdout
    assert [line.split()[1] for line in done.stdout.splitlines()[-2:]] == ["plan", "run"]
    assert "is simulated" in (folder / "report.html").read_text(encoding="utf-8")
    assert [line for line in done.stderr.splitlines() if not line.startswith("Compiling")] == []
    effect = json.loads((folder / "summary.json").read_text())["scanner_effect"]
    before, after = (effect[stage]["auc"]["mean"] for stage in ("before", "after"))
    assert [f"{before:.2f}", f"{after:.2f}"] in [line.split()[-2:] for line in done.stdout.splitlines()]
    assert before > 0.95
    assert after < 0.7


def test_it_leads_with_kernel_matching_scored_on_patients_left_out(demo):
    folder, done = demo
    summary = json.loads((folder / "matching/summary.json").read_text())
    (score,) = summary["image_correction"]["agreement"]
    assert score["left_out"] == "patients"
    assert score["median_fall_in_error"] > 10
    assert "is simulated" in summary["note"]
    assert done.stdout.index(f"{score['high_ccc']['after']} of 93") < done.stdout.index("AUC for telling")


def test_its_doses_are_matched_and_the_report_shows_each_scans_noise(demo):
    noise = pd.DataFrame(
        json.loads((demo[0] / "matching/summary.json").read_text())["image_correction"]["noise"]
    )
    assert noise["protocol"].value_counts().tolist() == [5, 5]
    assert noise["hu_before"].max() > 3 * noise["hu_before"].min()
    assert noise["hu_after"].max() < 1.3 * noise["hu_after"].min()
    assert "Noise of each scan" in (demo[0] / "matching/report.html").read_text(encoding="utf-8")


def test_the_filter_serves_a_patient_of_the_study(demo, tmp_path):
    model = demo[0] / "matching/model.rhm"
    run = radharm.run(demo[0] / "study/SIM-002", output=tmp_path, model=model, jobs=1)
    assert run.harmonized["status"].tolist() == ["ok"]
    assert run.harmonized["original_glcm_Contrast"][0] < run.raw["original_glcm_Contrast"][0] / 2


def test_the_planted_grade_survives(demo):
    table = radharm.read_table(demo[0] / "harmonized.csv")
    assert table["original_firstorder_Mean"].corr(table["grade"]) > 0.5


def test_the_command_line_reproduces_the_nodes_tables_from_the_files(demo):
    folder, _ = demo
    extracted, received = (
        radharm.extract(folder / "study", jobs=1),
        radharm.read_table(folder / "features.csv"),
    )
    assert set(received) == {*extracted, "grade"}
    pd.testing.assert_frame_equal(
        received.filter(like="original_"), extracted.filter(like="original_"), check_dtype=False, rtol=1e-14
    )
    harmonized = radharm.read_table(folder / "harmonized.csv").filter(like="original_")
    for model in (radharm.load_model(folder / "model.rhm"), radharm.fit(extracted, folder / "config.yaml")):
        pd.testing.assert_frame_equal(model.apply(extracted).filter(like="original_"), harmonized)


def test_it_keeps_the_users_files_and_leaves_nothing_else(demo):
    assert {path.name for path in demo[0].iterdir()} == {
        ".report-files",
        "feature_effects.csv",
        "figures",
        *("study", "clinical.csv", "config.yaml", "features.csv", "harmonized.csv", "model.rhm"),
        *("report.html", "summary.json", "notes.txt", ".radharm-demo.json"),
        *("pairs", "matching.yaml", "matching"),
    }


def test_it_refuses_to_replace_a_users_file(tmp_path):
    (tmp_path / "features.csv").write_text("mine")
    done = run_cli("demo", "-o", tmp_path)
    assert done.returncode == 2
    assert "features.csv, which is yours" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_second_run_replaces_the_demos_own_files_unless_they_were_changed(tmp_path):
    def write(text):
        with staged(tmp_path) as stage:
            (stage / "config.yaml").write_text(text)

    write("first")
    write("second")
    assert (tmp_path / "config.yaml").read_text() == "second"
    (tmp_path / "config.yaml").write_text("edited")
    with pytest.raises(InputError, match="you have changed"):
        write("third")
    assert (tmp_path / "config.yaml").read_text() == "edited"
