"""The commands and the node give the same numbers."""

import pandas as pd
import pytest

import radharm
from tests.images.conftest import _plugins  # noqa: F401
from tests.node.support import assert_same_rows, patients

MEAN = "original_firstorder_Mean"


@pytest.fixture
def scans(cohort):
    return [cohort / "study" / f"SIM-00{number}" for number in (1, 2, 3, 4)]


def test_through_image_and_feature_correctors(bench, scans, tmp_path):
    correctors = [{"use": "level", "batch": "acq_kernel"}, "zscore"]
    run = radharm.run(scans, {"correctors": correctors}, output=tmp_path / "run", jobs=1)
    assert not run.matched[MEAN].equals(run.raw[MEAN])

    extracted = radharm.extract(scans, model=run.model, jobs=1)
    pd.testing.assert_frame_equal(run.model.apply(extracted), run.harmonized, check_exact=True)

    radharm.match(scans, model=run.model, output=tmp_path / "matched", jobs=1)
    from_files = radharm.extract(tmp_path / "matched" / "manifest.csv", jobs=1)
    assert from_files[MEAN].tolist() == pytest.approx(run.matched[MEAN].tolist(), rel=1e-6)  # float32 files

    bench.start(routes=[{"name": "ct", "model": str(tmp_path / "run" / "model.rhm")}])
    bench.receive(patients(0, 1, 2, 3))
    bench.outwait()
    assert_same_rows(bench.export(raw=True), run.raw)
    assert_same_rows(bench.export(), run.harmonized)


def test_augmented_rows_get_the_joins_of_the_model(bench, cohort, scans, tmp_path):
    sites = pd.DataFrame({"patient_id": [f"SIM-{n:03d}" for n in range(1, 13)], "site": ["A", "B"] * 6})
    radharm.write_table(sites, tmp_path / "sites.csv")
    fitting = {"join": {"table": tmp_path / "sites.csv"}, "correctors": {"use": "combat", "batch": "site"}}
    model = tmp_path / "model.rhm"
    radharm.fit(cohort / "raw.csv", fitting).save(model)
    dafit = {"use": "dafit", "copies": 1, "side_study": str(cohort / "raw.csv"), "condition": "acq_kernel"}

    radharm.run(scans[0], {"augmenters": [dafit]}, model=model, output=tmp_path / "run", jobs=1)
    augmented = radharm.read_table(tmp_path / "run" / "augmented.csv")
    assert augmented["site"].tolist() == ["A", "A"]

    bench.start(routes=[{"name": "ct", "model": str(model), "augmenters": [dafit]}]).receive(patients(0))
    bench.outwait()
    assert bench.export()[MEAN].tolist() == augmented[MEAN].tolist()
