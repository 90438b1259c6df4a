"""Corrected patient IDs, and different patients who share UIDs."""

import pytest

from tests.node.studies import blank, brighter, current_reports, extracted, of_patient, study
from tests.node.support import assert_same_rows, pacs, sr_output


@pytest.fixture
def reports(bench):
    """What a PACS has got. `bench.routes` lead to it."""
    with pacs() as (port, received):
        bench.routes = [{"name": "all", "outputs": [sr_output(port)]}]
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
    bench.start(routes=bench.routes)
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
