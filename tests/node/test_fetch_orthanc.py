"""Fetching the sarcoma cohort from a real Orthanc."""

import pytest
from pydicom import dcmread

import radharm
from radharm_daemon.launch import launch
from radharm_daemon.outputs.export import export
from tests.node.bench import encoded
from tests.node.support import assert_same_rows, free_port, orthanc, patients, storescu, write_config
from tests.support import run_cli


@pytest.mark.usefixtures("with_orthanc")
def test_structure_sets_alone_and_a_list_of_ids_each_give_the_command_lines_rows(isolated, data, tmp_path):
    cohort, port = data / "sarcoma" / "ct", free_port()
    expected = radharm.extract(cohort, jobs=1)
    assert len(expected) == 12
    files = sorted(cohort.rglob("*.dcm"))
    masks = [path for path in files if dcmread(path, specific_tags=["Modality"]).Modality == "RTSTRUCT"]
    id_list = tmp_path / "list.csv"
    id_list.write_text("\n".join(["patient_id", *expected["patient_id"], "STS_*", "sts_002", "nobody"]))
    with orthanc(tmp_path, {"node": ["RADHARM", "127.0.0.1", port]}) as (orthanc_port, api):
        for path in files:
            api.post("/instances", content=path.read_bytes()).raise_for_status()
        keys = {
            "dicom": {"port": port},
            "pacs": {"host": "127.0.0.1", "port": orthanc_port, "ae_title": "ORTHANC"},
            "quiet_seconds": 1,
        }
        with (tmp_path / "log").open("w") as log:
            config = write_config(tmp_path, keys | {"state": "pushed"})
            with launch(config, log) as node:
                assert storescu(node.address.port, *masks).wait() == 0
                assert node.wait_until_idle()["attention"] == []
            assert_same_rows(export(config), expected)

            config = write_config(tmp_path, keys | {"state": "listed"})
            dry_run = run_cli("fetch", id_list, "-c", config, "--dry-run")
            assert (dry_run.stdout.count("RTSTRUCT"), (tmp_path / "listed").exists()) == (12, False)
            with launch(config, log) as node:
                assert node.address
                fetched = run_cli("fetch", id_list, "-c", config)
                assert node.wait_until_idle()["attention"] == []
                assert run_cli("fetch", id_list, "-c", config, "--dry-run").stdout.count("no, it") == 24
            assert_same_rows(export(config), expected)
    assert (fetched.returncode, "Fetched 24 series" in fetched.stdout) == (1, True)
    assert [line.split(":")[0] for line in fetched.stderr.splitlines()] == [
        "PatientID STS_*",
        "PatientID sts_002",
        "PatientID nobody",
    ]
    assert "STS_" not in (tmp_path / "log").read_text()


@pytest.mark.usefixtures("with_orthanc")
def test_an_orthanc_that_confirms_before_it_sends_is_asked_once(isolated, tmp_path):
    port, id_list = free_port(), tmp_path / "list.csv"
    id_list.write_text("patient_id\nSIM-001\nSIM-002\n")
    known = {"node": ["RADHARM", "127.0.0.1", port]}
    with orthanc(tmp_path, known, SynchronousCMove=False) as (orthanc_port, api):
        for dataset in patients(0, 1):
            api.post("/instances", content=encoded(dataset)).raise_for_status()
        pacs = {"host": "127.0.0.1", "port": orthanc_port, "ae_title": "ORTHANC"}
        config = write_config(tmp_path, {"dicom": {"port": port}, "pacs": pacs})
        with (tmp_path / "log").open("w") as log, launch(config, log) as node:
            assert node.address
            fetched = run_cli("fetch", id_list, "-c", config)
        assert (fetched.returncode, "Fetched 4 series" in fetched.stdout) == (0, True)
        assert len(api.get("/jobs").json()) == 4
