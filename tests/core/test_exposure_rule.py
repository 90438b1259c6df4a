"""Models that were fitted before a helical GE scan's exposure became the effective one."""

from pathlib import Path

import pandas as pd
import pytest

import radharm
from radharm.data.columns import EXPOSURE_PER_REVOLUTION, EXPOSURE_PER_TIME
from radharm.errors import InputError
from tests.correctors.tables import features, ladder

STORED = Path(__file__).parent / "models-v1-single"
CONFIG = {"correctors": [{"use": "exposure", "subject": "roi_name"}]}


def extracted_anew(table):
    """The same scans with a pitch of 1.6."""
    old = table["acq_exposure_mas"]
    return table.assign(
        acq_exposure_mas=old / 1.6,
        acq_exposure_source=EXPOSURE_PER_REVOLUTION,
        acq_tube_current_ma=old * 2,
        acq_exposure_time_ms=500,
    )


@pytest.mark.parametrize("name", ["exposure", "exposure-additive", "lrm"])
def test_a_stored_model_corrects_a_scan_as_it_did(name):
    model, table = radharm.load_model(STORED / f"{name}.rhm"), radharm.read_table(STORED / "input.csv")
    before, after = model.apply(table), model.apply(extracted_anew(table))
    pd.testing.assert_frame_equal(after[model.features], before[model.features])
    assert after["acq_exposure_mas"].equals(table["acq_exposure_mas"] / 1.6)


def test_a_new_model_keeps_the_rule_of_its_training_table(tmp_path):
    old = ladder()[0].assign(acq_exposure_source=EXPOSURE_PER_TIME)
    new = extracted_anew(old)
    radharm.fit(old, CONFIG).save(tmp_path / "old.rhm")
    model = radharm.load_model(tmp_path / "old.rhm")
    expected = features(model.apply(old))
    pd.testing.assert_frame_equal(features(model.apply(new)), expected)
    pd.testing.assert_frame_equal(features(radharm.fit(new, CONFIG).apply(new)), expected, rtol=1e-6)
    with pytest.raises(InputError, match="Keep its columns acq_tube_current_ma"):
        model.apply(new.drop(columns="acq_tube_current_ma"))


@pytest.mark.parametrize(("level", "status"), [("SS40", "ok"), ("SS100", "not corrected")])
def test_a_calibration_serves_its_own_iterative_level(level, status):
    table = ladder()[0]
    model = radharm.fit(table.assign(acq_iterative="SS40"), CONFIG)
    assert model.apply(table.assign(acq_iterative=level))["status"].str.startswith(status).all()


def test_a_scanner_that_states_no_iterative_level_is_named_and_can_be_adopted():
    model = radharm.fit(ladder()[0].assign(acq_iterative="SS40", acq_model="Optima"), CONFIG)
    other = ladder(seed=1)[0].assign(acq_iterative=None, acq_model="Force")
    refusal = model.apply(other)["status"][0]
    assert "Force" in refusal
    assert "was not calibrated" in refusal
    extended = model.adopt(other)
    assert set(extended.apply(other)["status"]) == {"ok"}
    assert extended.apply(other.assign(acq_model="Optima"))["status"].str.startswith("not corrected").all()
