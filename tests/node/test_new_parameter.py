"""A scan parameter takes its reader and one line in the registry, and then shows everywhere."""

import json

import pytest
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.data.modality import CT
from radharm.data.parameters import PARAMETERS, Kind, ScanParameter
from radharm.io.dicom.header import text
from radharm.io.dicom.parameters.acquisition import COLUMN_READERS
from radharm.testing import example_table
from radharm_daemon.monitor.trends import trends
from tests.imaging import build
from tests.node.support import patients


@pytest.fixture(params=[Kind.SETTING, Kind.PER_SCAN])
def is_setting(request, monkeypatch):
    """Add `acq_gating`, as a setting or as a value of each scan."""
    read = COLUMN_READERS["CT"]

    def read_more(slices, b_values):
        return read(slices, b_values) | {"acq_gating": text(slices[0], "ScanOptions")}

    monkeypatch.setitem(COLUMN_READERS, "CT", read_more)
    line = ScanParameter("acq_gating", "gating signal", request.param, CT, names="cardiacsync")
    monkeypatch.setitem(PARAMETERS, "acq_gating", line)
    return request.param is Kind.SETTING


def scans():
    datasets = []
    for number, gating in ((0, "ECG"), (2, "PULSE")):
        for dataset in patients(number):
            if dataset.Modality == "CT":
                dataset.ScanOptions = gating
            datasets.append(dataset)
    return datasets


def test_inspect_lists_it(is_setting, tmp_path):
    build.save(tmp_path, scans())
    assert radharm.inspect(tmp_path)["acq_gating"].tolist() == ["ECG", "PULSE"]
    assert ("PULSE" in CliRunner().invoke(build_app(), ["inspect", str(tmp_path)]).output) == is_setting


@pytest.mark.parametrize("column", ["acq_gating", "Cardiac sync"])
def test_audit_ranks_it(is_setting, column):
    table = example_table()
    table[column] = ["ECG", "PULSE"] * (len(table) // 2)
    assert column in json.dumps(radharm.audit(table, {"evaluate": {"batch": "acq_kernel"}}).summary)


def test_a_model_marks_an_unseen_value(is_setting):
    table = example_table().assign(acq_gating="ECG")
    model = radharm.fit(table, {"correctors": {"use": "combat", "batch": "acq_kernel"}})
    status = radharm.apply(model, table.assign(acq_gating="PULSE"))["status"][0]
    assert status.startswith("extrapolated: acq_gating 'PULSE'" if is_setting else "ok")


def test_the_methods_text_states_it(is_setting, tmp_path):
    build.save(tmp_path / "scans", scans())
    radharm.run(tmp_path / "scans", output=tmp_path / "out", jobs=1)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Gating signal" in page.split('<section id="methods">')[1]


def test_the_node_tells_its_protocols_apart(is_setting, bench):
    bench.start().receive(scans())
    (machine,) = trends(bench.database)
    assert len(machine.protocols) == (2 if is_setting else 1)
