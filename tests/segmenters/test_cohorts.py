"""Segmenters in `extract`, `run` and models."""

import sys
from pathlib import Path

import numpy as np
import pytest

import radharm
from radharm import Roi, Segmenter
from radharm.model.description import full_description
from radharm.recipe.case import extract_case
from radharm.recipe.cohort import CohortRunner
from radharm.recipe.extraction import Extraction
from radharm.testing import ContractError, check_plugin, example_dicom, example_scan
from radharm.toolkit import write_image
from radharm_plugins.segmenters.threshold import Threshold
from tests.segmenters import phantoms

COMMAND = {
    "use": "command",
    "run": [sys.executable, str(Path(__file__).with_name("program.py")), "{image}", "{mask}"],
}


class Faulty(Segmenter):
    """Fails in its own way."""

    name = "faulty"
    how: str

    def segment(self, scan, rois):
        if self.how == "exit":
            sys.exit(3)
        mask = {"small": np.ones((2, 2, 2)), "large": np.ones((99, 99, 99))}[self.how]
        yield Roi.from_mask("x", mask)


def test_one_drawing_gives_an_exposure_model_that_notes_drawn_rois(tmp_path):
    for number, exposure in enumerate([50, 100, 200, 400]):
        phantoms.save(phantoms.phantom_series(number, exposure), tmp_path / "scans" / str(number))
    config = {
        "segmenters": [phantoms.template_step(tmp_path)],
        "features": ["*_firstorder_Variance"],
        "correctors": [{"use": "exposure", "subject": "roi_name", "reference": 200}],
    }
    result = radharm.run(tmp_path / "scans", config, output=tmp_path / "out", jobs=1)
    assert not result.problems
    assert result.raw["roi_origin"].tolist() == ["template"] * 24
    means = result.raw.groupby("roi_name")["original_firstorder_Mean"].mean()
    np.testing.assert_allclose(means, phantoms.MATERIALS, atol=4)
    before, after = (
        table.groupby("acq_exposure_mas")["original_firstorder_Variance"].median()
        for table in (result.raw, result.harmonized)
    )
    assert np.ptp(after) < np.ptp(before) / 4
    assert "by template" in (tmp_path / "out/report.html").read_text("utf-8")

    model = radharm.load_model(tmp_path / "out/model.rhm")
    assert result.harmonized["notes"].isna().all()
    drawn = model.apply(result.raw.drop(columns="roi_origin"))
    assert drawn["notes"].str.contains(r"another origin \(template; here drawn\)").all()
    assert set(drawn["status"]) == {"ok"}

    assert "the model does not hold template" in full_description(model)
    with pytest.raises(radharm.InputError, match=r"no mask was found.*a config with `segmenters`"):
        radharm.run(tmp_path / "scans", model=model, output=tmp_path / "alone", jobs=1)


def test_image_files_need_no_mask_and_a_refused_one_costs_only_itself(tmp_path):
    files = [tmp_path / "phantom.nii.gz", tmp_path / "patient.nii.gz"]
    for scan, file in zip([phantoms.cylinder(seed=1), example_scan().scan], files, strict=True):
        write_image(scan.read(), scan.grid, file)
    steps = [phantoms.template_step(tmp_path), {"use": "threshold", "share": 0.5}]
    problems = []
    config = {"segmenters": steps, "modality": "CT", "rois": "label_6"}
    table = radharm.extract(files, config, jobs=1, on_problem=problems.append)
    assert table[["roi_name", "roi_origin"]].to_numpy().tolist() == [
        ["label_6", "template"],
        ["label_6_50%", "threshold"],
    ]
    assert [problem.patient_id for problem in problems] == ["patient"]


def test_a_drawn_mask_wins_unless_both_are_asked_for_and_an_edited_script_empties_the_cache(tmp_path):
    scans = example_dicom(tmp_path / "scans", patients=1)
    assert radharm.extract(scans, {"segmenters": [COMMAND]})["roi_origin"].tolist() == ["drawn"]
    script = tmp_path / "mine.py"
    (tmp_path / "c.yaml").write_text(
        f"segmenters: {{use: command, run: ['{sys.executable}', mine.py, '{{image}}', '{{mask}}'], "
        "labels: {1: GTV}, beside_drawn: true}"
    )
    sizes = []
    for level in (20, 40):
        script.write_text(
            f"import sys, SimpleITK as s; s.WriteImage(s.ReadImage(sys.argv[1]) > {level}, sys.argv[2])"
        )
        table = radharm.extract(scans, tmp_path / "c.yaml", cache=tmp_path / "cache")
        assert table["roi_name"].tolist() == ["GTV", "GTV (command)"]
        sizes.append(table["roi_voxels"][1])
    assert sizes[0] > sizes[1]


def test_segmented_series_get_their_sequence(tmp_path):
    phantoms.save(phantoms.phantom_series(0), tmp_path / "scan")
    config = {
        "segmenters": phantoms.template_step(tmp_path),
        "sequences": {"CT": {"match": {"Modality": "CT"}}},
    }
    assert "CT_original_firstorder_Mean" in radharm.extract(tmp_path / "scan", {**config, "wide": True})


@pytest.mark.parametrize(
    ("how", "reason"),
    [("small", "another grid"), ("large", "another grid"), ("exit", "SystemExit"), ("typo", "KeyError")],
)
def test_a_faulty_plugin_gives_a_reason_and_leaves_the_drawn_roi(tmp_path, how, reason):
    config = radharm.load_config()
    (case,) = CohortRunner(jobs=1).find(example_dicom(tmp_path, patients=1), config).cases
    segmenter = Faulty(how=how, beside_drawn=True)
    result = extract_case(case, Extraction(Extraction.from_config(config).extractor, segmenters=[segmenter]))
    assert [row["roi_name"] for row in result.rows] == ["GTV"]
    assert reason in result.problems[0].reason


def test_the_contract_passes_threshold_and_fails_another_grid():
    check_plugin(Threshold(share=0.4))
    with pytest.raises(ContractError, match="another grid"):
        check_plugin(Faulty(how="small"))


def test_a_threshold_keeps_only_voxels_of_its_roi_and_names_a_level_that_none_reaches():
    suv = np.array([[[20.0, 2.5, 10.0, 2.4]]])
    scan, roi = radharm.Scan.from_array(suv), Roi.from_mask("GTV", suv < 15)
    (kept,) = Threshold(level=2.5).segment(scan, [roi])
    assert kept.full_mask(scan.grid).ravel().tolist() == [False, True, True, False]
    with pytest.raises(radharm.CaseError, match="its maximum is 10"):
        list(Threshold(level=11).segment(scan, [roi]))


def test_a_requested_roi_is_lacking_only_if_it_is_neither_drawn_nor_segmented(tmp_path):
    config, problems = {"segmenters": [{**COMMAND, "beside_drawn": True}]}, []
    folder = example_dicom(tmp_path / "scan", patients=1)
    table = radharm.extract(folder, config, rois=["GTV", "2", "node"], jobs=1, on_problem=problems.append)
    assert table["roi_name"].tolist() == ["GTV", "label_2"]
    assert [(problem.roi_name, problem.failed) for problem in problems] == [("node", False)]
