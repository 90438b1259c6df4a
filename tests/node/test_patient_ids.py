"""Corrected patient IDs, and different patients who share UIDs."""

import pytest

from tests.node.studies import (
    blank,
    brighter,
    current_reports,
    extracted,
    of_patient,
    renamed,
    study,
    under_a_new_uid,
)
from tests.node.support import assert_same_rows, pacs, patients, sr_output


@pytest.fixture
def reports(bench):
    """What a PACS has got. `bench.routes_to_pacs` lead to it."""
    with pacs() as (port, received):
        bench.routes_to_pacs = [{"name": "all", "outputs": [sr_output(port)]}]
        yield received


def current_patients(reports):
    return sorted(report.PatientID for report in current_reports(reports))


@pytest.mark.parametrize("order", ["blank first", "blank last", "side by side"])
def test_a_blank_slice_in_common_is_no_correction(bench, reports, tmp_path, order):
    (edge, *images), mask = study()
    first = [blank(edge), *images, mask]
    second = of_patient([blank(edge), *map(brighter, images), mask], "OTHER")
    batches = {
        "blank first": [first, second[:1], second[1:]],
        "blank last": [first, second[1:], second[:1]],
        "side by side": [first[:1], second[:1], first[1:], second[1:]],
    }
    bench.start(routes=bench.routes_to_pacs)
    for batch in batches[order]:
        bench.receive(batch)
    bench.outwait()
    assert_same_rows(bench.export(), extracted(tmp_path, first + second))
    assert len(bench.export(history=True)) == 2
    assert len(bench.database.execute("SELECT 1 FROM objects WHERE current").fetchall()) == 18
    assert current_patients(reports) == ["OTHER", "SIM-001"]


def test_a_series_of_one_slice_can_be_corrected(bench, caplog):
    image = study()[0][4]
    bench.start().receive([image])
    bench.receive(of_patient([image], "RIGHT"))
    assert caplog.text.count("taken as corrected") == 1


def with_an_roi_at_each_end(mask):
    """Two masks, so that either half of the series gives a result."""
    low, high = renamed(mask, "Low"), under_a_new_uid(renamed(mask, "High"))
    del low.ROIContourSequence[0].ContourSequence[1:]
    del high.ROIContourSequence[0].ContourSequence[:-1]
    return [low, high]


@pytest.mark.parametrize("images_before_the_stall", [2, 4])
def test_a_correction_that_stalls_leaves_one_current_report(
    bench, reports, tmp_path, images_before_the_stall
):
    images, mask = study()
    objects = [*with_an_roi_at_each_end(mask), *images]
    corrected, stall = of_patient(objects, "RIGHT"), 2 + images_before_the_stall
    bench.start(routes=bench.routes_to_pacs)
    for batch in (objects, corrected[:stall], corrected[stall:]):
        bench.receive(batch)
        bench.outwait()
        assert len(current_reports(reports)) == 1
    assert current_patients(reports) == ["RIGHT"]
    assert_same_rows(bench.export(), extracted(tmp_path, corrected))
    assert bench.status()["attention"] == []


def test_a_correction_that_stalls_between_the_series_of_a_wide_row(bench, reports):
    early, late = patients(0), patients(0, seed=1)
    for name, series in (("Early", early), ("Late", late)):
        for dataset in series:
            dataset.SeriesDescription, dataset.StudyInstanceUID = name, "1.2.3"
    sequences = {name: {"match": {"SeriesDescription": name}} for name in ("Early", "Late")}
    bench.start(routes=bench.routes_to_pacs, wide=True, sequences=sequences)
    for batch in (early + late, of_patient(early, "RIGHT"), of_patient(late, "RIGHT")):
        bench.receive(batch)
        bench.outwait()
    assert current_patients(reports) == ["RIGHT"]
    assert bench.export()["patient_id"].tolist() == ["RIGHT"]
