"""DICOM SR: its content, and its way to a PACS."""

import dataclasses
import re
import ssl
import subprocess

import pytest
from pydicom import dcmread
from pydicom.sr.codedict import codes
from pydicom.uid import ComprehensiveSRStorage
from pynetdicom import AE

import radharm
from radharm.simulation import SCANNERS
from radharm_daemon.commands.retry import retry
from radharm_daemon.launch import launch
from radharm_daemon.outputs.sr import report as reports
from radharm_daemon.outputs.sr.codes import IBSI, feature_code, feature_unit
from tests.node.support import (
    certificates,
    free_port,
    model_route,
    orthanc,
    pacs,
    patients,
    sr_output,
    write_config,
)
from tests.support import need_program

pytestmark = pytest.mark.filterwarnings("ignore:The string .* person name")


def groups(report):
    """For each tracking identifier, its numbers and comments by their concept's meaning."""
    found = {}
    for group in report.ContentSequence[-1].ContentSequence:
        items = {item.ConceptNameCodeSequence[0].CodeMeaning: item for item in group.ContentSequence}
        found[items["Tracking Identifier"].TextValue] = {
            name: item.MeasuredValueSequence[0].FloatingPointValue
            if item.ValueType == "NUM"
            else item.TextValue
            for name, item in items.items()
            if item.ValueType == "NUM" or name == "Comment"
        }
    return found


@pytest.mark.usefixtures("with_orthanc")
def test_orthanc_pushes_a_study_and_gets_a_report_that_dsrdump_reads(isolated, tmp_path, cohort):
    dsrdump, port, study = need_program("dsrdump"), free_port(), cohort / "study" / "SIM-002"
    with orthanc(tmp_path, {"node": ["RADHARM", "127.0.0.1", port]}) as (orthanc_port, api):
        route = model_route(cohort, outputs=[sr_output(orthanc_port, ae_title="ORTHANC")])
        dicom = {"port": port, "allowed_senders": ["ORTHANC"]}
        config = write_config(tmp_path, {"dicom": dicom}, routes=[route])
        with (tmp_path / "log").open("w") as log, launch(config, log) as node:
            for path in study.iterdir():
                stored = api.post("/instances", content=path.read_bytes()).json()
            assert node.address.port == port
            for _ in range(2):  # the second push brings the report back too
                api.post("/modalities/node/store", json=[stored["ParentStudy"]]).raise_for_status()
                status = node.wait_until_idle(timeout=120)
        assert (status["cases"]["done"], sum(status["cases"].values()), status["deliveries"]["sent"]) == (
            1,
            1,
            1,
        )
        query = {"Level": "Instance", "Query": {"Modality": "SR"}}
        (report,) = api.post("/tools/find", json=query).json()
        assert api.get(f"/instances/{report}/study").json()["ID"] == stored["ParentStudy"]
        (tmp_path / "report.dcm").write_bytes(api.get(f"/instances/{report}/file").content)
    assert "SIM-002" not in (tmp_path / "log").read_text()

    dump = subprocess.run(
        [dsrdump, "+Pl", "+Pt", "+U8", tmp_path / "report.dcm"], capture_output=True, text=True, check=True
    )
    assert "TID 1500" in dump.stdout
    assert not re.search("^[EF]:", dump.stderr, re.MULTILINE)
    raw = radharm.extract(study, jobs=1)
    texts = dump.stdout.split('"GTV (harmonized)"')
    for text, table, count in zip(
        texts, (raw, radharm.apply(cohort / "model.rhm", raw)), (107, 93), strict=True
    ):
        values = {name: float(value) for name, value in re.findall(r'NUM:\(.*?"(\w+)"\)="(.*?)"', text)}
        assert len(values) == count
        assert values == pytest.approx(
            {name: table[name.removeprefix("harmonized_")][0] for name in values}, rel=1e-9
        )
    assert texts[1].count('"Harmonized"') == 93
    assert dcmread(tmp_path / "report.dcm").PatientID == "SIM-002"


def test_reports_wait_for_the_pacs_across_restarts_and_only_the_current_one_goes(bench):
    port, datasets = free_port(), patients(0)
    keys = {"routes": [{"name": "ct", "outputs": [sr_output(port)]}], "features": ["*_Mean"]}
    bench.start(**keys).receive(datasets)
    assert "cannot be reached" in bench.status()["attention"][0]["reason"]
    datasets[-1].SpecificCharacterSet = "ISO_IR 100"
    datasets[-1].StructureSetROISequence[0].ROIName = "Läsion"
    bench.receive(datasets[-1:])
    bench.start(**keys)
    with pacs(port) as (_, received):
        bench.outwait()
        bench.outwait()
    mean = bench.export()["original_firstorder_Mean"][0]
    assert [groups(report) for report in received] == [{"Läsion (raw)": {"original_firstorder_Mean": mean}}]
    assert "PredecessorDocumentsSequence" in received[0]
    assert bench.status()["deliveries"] == {"sent": 1, "pending": 0, "failed": 0}


def test_waiting_reports_reach_their_pacs_when_the_outputs_are_edited(bench):
    def start(*ports):
        bench.start(features=["*_Mean"], routes=[{"name": "ct", "outputs": list(map(sr_output, ports))}])

    with pacs() as (up, first), pacs() as (added, third):
        down = free_port()
        start(up, down)
        bench.receive(patients(0))
        start(down, added, up)
        with pacs(down) as (_, second):
            bench.outwait()
    assert (len(first), len(second), len(third)) == (1, 1, 0)
    assert bench.status()["deliveries"] == {"sent": 2, "pending": 0, "failed": 0}


def test_waiting_reports_follow_a_corrected_address(bench):
    with pacs() as (up, first), pacs() as (meant, second):
        for ports, datasets in (((free_port(), up), patients(0)), ((up, meant), [])):
            bench.start(features=["*_Mean"], routes=[{"name": "ct", "outputs": list(map(sr_output, ports))}])
            bench.receive(datasets)
    assert [report.SOPInstanceUID for report in second] == [first[0].SOPInstanceUID]
    assert bench.status()["deliveries"] == {"sent": 2, "pending": 0, "failed": 0}


def test_an_uncorrected_roi_is_reported_raw_with_the_reason_over_tls(bench, cohort, tmp_path):
    tls = certificates(tmp_path / "tls")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls["ca"])
    context.load_cert_chain(tls["certificate"], tls["key"])
    context.verify_mode = ssl.CERT_REQUIRED
    datasets = patients(0, protocol=dataclasses.replace(SCANNERS[0], kernel="BONE"))
    for dataset in datasets:
        dataset.SpecificCharacterSet, dataset.PatientName = "ISO_IR 100", "Müller^Zoë"
        del dataset.AccessionNumber, dataset.PatientSex
    with pacs(ssl_context=context) as (port, received):
        bench.start(routes=[model_route(cohort, outputs=[sr_output(port, tls=tls)])]).receive(datasets)
    assert list(groups(received[0])) == ["GTV (raw)"]
    assert re.search("not corrected: .*BONE", groups(received[0])["GTV (raw)"]["Comment"])
    assert received[0].PatientName == "Müller^Zoë"


def test_a_refused_report_fails_and_retry_sends_the_same_one(bench):
    with pacs(status=0xA900) as (port, refused):
        bench.start(features=["*_Mean"], routes=[{"name": "ct", "outputs": [sr_output(port)]}]).receive(
            patients(0)
        )
        bench.outwait()
    assert [(item["state"], "0xA900" in item["reason"]) for item in bench.status()["attention"]] == [
        ("failed", True)
    ]
    with pacs(port) as (_, received):
        assert retry(bench.config).deliveries == 1
        bench.run(1)
    assert received == refused


def test_a_report_is_built_once_however_often_it_is_tried(bench, monkeypatch):
    port, built, build = free_port(), [], reports.measurement_report
    monkeypatch.setattr(reports, "measurement_report", lambda *given: built.append(given) or build(*given))
    bench.start(features=["*_Mean"], routes=[{"name": "ct", "outputs": [sr_output(port)]}])
    bench.receive(patients(0))
    assert built == []
    with pacs(port, status=0xA700) as (_, refused):
        bench.outwait()
        bench.outwait()
    with pacs(port) as (_, received):
        bench.outwait()
        bench.outwait()
    assert (len(built), len(refused) > 1, len(received)) == (1, True, 1)


def test_a_rejected_association_says_why(bench):
    entity = AE("ARCHIVE")
    entity.require_called_aet = True
    entity.add_supported_context(ComprehensiveSRStorage)
    server = entity.start_server(("127.0.0.1", 0), False)
    bench.start(
        features=["*_Mean"], routes=[{"name": "ct", "outputs": [sr_output(server.server_address[1])]}]
    )
    bench.receive(patients(0))
    server.shutdown()
    assert "from RADHARM: Called AE title not recognised" in bench.status()["attention"][0]["reason"]


def test_codes_are_those_of_the_dicom_standard(cohort):
    standard = {code.value: code.meaning for code in map(codes.IBSI.__getattr__, codes.IBSI.dir())}
    used = [code for names in IBSI.values() for code in names.values()]
    assert len(set(used)) == len(used)
    for kind, words in {
        "glcm": "GLCM",
        "glrlm": "Run",
        "glszm": "Zone",
        "gldm": "ependence|NGLDM|count",
        "ngtdm": "NGTDM",
    }.items():
        assert all(re.search(words, standard[code]) for code in IBSI[kind].values())
    features = [name for name in radharm.read_table(cohort / "raw.csv") if name.startswith("original_")]
    assert sum(feature_code(name).scheme_designator == "IBSI" for name in features) == 99
    assert feature_code("wavelet-LLH_glcm_Contrast").scheme_designator == "99RADHARM"
    names = ("MeshVolume", "SurfaceArea", "SurfaceVolumeRatio", "Maximum3DDiameter", "Sphericity")
    assert [feature_unit(f"original_shape_{name}").value for name in names] == [
        "mm3",
        "mm2",
        "/mm",
        "mm",
        "1",
    ]
