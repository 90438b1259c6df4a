"""What a verdict advises can be done, and what it calls missing is missing."""

import json

import numpy as np
import pytest

import radharm
from radharm.errors import Problem
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.recipe.calibration import SERVED_THE_FIT
from radharm.recipe.case import CaseResult
from radharm.recipe.recipe import Recipe
from radharm.testing import example_table
from radharm.workflows.run import RunJob
from tests.evaluation.cohorts import simulate


@pytest.mark.parametrize(
    ("column", "settings", "advised"),
    [
        ("extraction_settings", json.dumps({"binWidth": 25}), True),
        ("extraction_settings", json.dumps({"resampledPixelSpacing": None, "sigma": [1, 2, 3]}), True),
        ("extraction_settings", json.dumps({"resampledPixelSpacing": [1.0, 1.0, 0.0]}), True),
        ("extraction_settings", json.dumps({"resampledPixelSpacing": [0.5, 0.5, 0.5]}), False),
        ("extraction_settings", json.dumps({"new_spacing": 2.0}), False),
        ("diagnostics_Configuration_Settings", str({"resampledPixelSpacing": [1, 1, 1]}), False),
    ],
)
def test_resampling_is_advised_unless_it_was_done(column, settings, advised):
    table = simulate()
    table = table.assign(acq_slice_thickness_mm=np.where(table.pop("acq_kernel") == "SOFT", 1.25, 5))
    cohort = prepare_cohort(table.assign(**{column: settings}), radharm.load_config())
    assert cohort.voxel_size_drivers == (["acq_slice_thickness_mm"] if advised else [])


@pytest.mark.parametrize(
    "problem",
    [
        Problem("pair", SERVED_THE_FIT, "PHANTOM", "1.2.3", failed=False),
        Problem("ct", "no series of this patient fits sequence T2", "P1"),
    ],
)
def test_neither_a_pair_without_a_mask_nor_a_patient_with_a_row_is_missing(problem, tmp_path):
    table = example_table(patients=2).assign(patient_id="P1")
    run = RunJob(Recipe.from_config(radharm.load_config()), tmp_path).finish(
        table, CaseResult(problems=[problem])
    )
    assert run.summary["patients_without_rows"] == []
    assert "gave no row" not in (tmp_path / "report.html").read_text("utf-8")


def test_the_recommended_config_finds_its_files_from_the_output_folder(tmp_path):
    (tmp_path / "inputs").mkdir()
    table, files = simulate(), [tmp_path / "inputs" / name for name in ("sites.csv", "params.yaml")]
    table[["patient_id"]].assign(site=table.pop("acq_kernel")).to_csv(files[0], index=False)
    files[1].write_text("setting: {binWidth: 10}")
    config = {
        "join": {"table": files[0]},
        "extractor": {"params": str(files[1])},
        "evaluate": {"batch": "site", "methods": ["combat"], "repeats": 3},
    }
    radharm.compare(table, config, tmp_path / "out/compare", jobs=1)
    recommended = tmp_path / "out/compare/recommended.yaml"
    assert str(tmp_path) not in recommended.read_text("utf-8")
    assert radharm.load_config(recommended).extractor.options["params"].samefile(files[1])
    assert radharm.fit(table, recommended).steps[0].batches_ == ["SHARP", "SOFT"]
