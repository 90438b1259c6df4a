"""`radharm serve` as a real process."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

import radharm
from benchmarks.node_faults import fault_run
from radharm.simulation import Patient
from radharm_daemon.commands.retry import retry
from radharm_daemon.launch import launch
from radharm_daemon.monitor.overview import status
from radharm_daemon.outputs.export import export
from tests.node.support import SMALL, assert_same_rows, eventually, patients, send, storescu, write_config
from tests.support import REPOSITORY, assert_private, need_program, run_cli, run_cli_process


def health(node):
    return httpx.get(f"{node.address.url}healthz", trust_env=False, timeout=60)


def changes(config):
    return [(change["scans"], change["verdict"]) for change in status(config)["changes"]]


def test_pushed_and_watched_patients_give_the_command_lines_numbers(data, tmp_path):
    cts = sorted((data / "sarcoma" / "ct").iterdir())
    pushed, copied = [*cts[:6], data / "sarcoma" / "mr"], cts[6:]
    expected = radharm.extract([*pushed, *copied], jobs=1)
    combat = {"correctors": [{"use": "combat", "batch": ["acq_kernel"]}]}
    ct = radharm.extract(cts, jobs=1)
    radharm.fit(ct, combat).save(tmp_path / "ct.rhm")
    routes = [
        {"name": "ct", "match": {"Modality": "CT"}, "model": "ct.rhm"},
        {"name": "mr", "match": {"Modality": "MR"}},
    ]
    config = write_config(
        tmp_path, {"watch": ["inbox"], "quiet_seconds": 1, "scan_seconds": 600, "workers": 2}, routes=routes
    )
    with (tmp_path / "log").open("w") as log, launch(config, log) as node:
        assert storescu(node.address.port, *pushed).wait() == 0
        for folder in copied:
            shutil.copytree(folder, tmp_path / "inbox" / folder.name)
        node.wait_for(lambda: status(config)["cases"]["done"] == 15)
        node.wait_until_idle()
        # Four scans follow a change of software. Exports mark it until the node has judged it on all four.
        node.wait_for(lambda: changes(config) == [(4, "absorbed")])
        assert_same_rows(export(config, raw=True), expected)

        second = run_cli_process("serve", "-c", config)
        assert (second.returncode, "Another node" in second.stderr) == (2, True)
        assert status(config)["notices"] == []
        radharm.fit(ct, combat).save(tmp_path / "ct.rhm")
        shown = run_cli("status", "-c", config).stdout
        assert "15 done" in shown
        link = f"{node.address.url}?token={node.token}"
        assert f"Status page: {link}\n" in shown
        assert httpx.get(node.address.url, trust_env=False, timeout=60).status_code == 401
        assert "STS_" in httpx.get(link, trust_env=False, timeout=60).text
        assert node.token not in (tmp_path / "log").read_text() + json.dumps(status(config))
        assert f"has changed since it started: {tmp_path / 'ct.rhm'}\n" in shown
        assert (
            "radharm_instances_refused_total 0"
            in httpx.get(f"{node.address.url}metrics", trust_env=False).text
        )
        state = [tmp_path / "state", *(tmp_path / "state").rglob("*")]
        assert_private(*state)
        children = psutil.Process(node.process.pid).children()
        node.process.send_signal(signal.SIGTERM)
        # Windows has no SIGTERM, so there the node is killed.
        assert node.process.wait(60) == 0 or psutil.WINDOWS
    eventually(lambda: not any(map(runs, children)))
    assert "STS_" not in (tmp_path / "log").read_text()

    assert json.loads(run_cli("status", "--json", "-c", config).stdout)["node"] is None
    assert run_cli("export", "--route", "ct", "-c", config, "-o", tmp_path / "ct.parquet").returncode == 0
    radharm.write_table(radharm.apply(tmp_path / "ct.rhm", ct), tmp_path / "applied.parquet")
    assert_same_rows(*(radharm.read_table(tmp_path / name) for name in ("ct.parquet", "applied.parquet")))


def runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_worker_that_crashes_hangs_or_swells_fails_one_case(tmp_path, monkeypatch):
    installed = tmp_path / "site" / "faulty-1.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[radharm]\nfaulty = tests.node.faulty_plugin\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(installed.parent), str(REPOSITORY)]))
    limits = {"attempts": 2, "case_timeout_seconds": 6, "worker_memory_mb": 600, "workers": 2}
    faulty = {"use": "faulty", "cured": "cured"}
    config = write_config(tmp_path, limits, extractor=faulty, routes=[{"name": "ct", "outputs": [faulty]}])
    stuck = ["failed", "failed", "failed", "retrying"]
    with launch(config) as node:
        for number, name in enumerate(["hang", "crash", "swell", "sound"]):
            *images, mask = patients(number)
            mask.StructureSetROISequence[0].ROIName = name
            assert send(node.address.port, [*images, mask]) == [0] * 9
        node.wait_for(lambda: sorted(item["state"] for item in status(config)["attention"]) == stuck)
        now = status(config)
        reasons = {item["patient_id"]: item["reason"] for item in now["attention"]}
        assert all("the package faulty 1" in reason for reason in reasons.values())
        assert "no such bucket" in reasons.pop("SIM-004")
        assert (now["cases"]["done"], now["cases"]["failed"]) == (1, 3)
        assert "no answer in 6 s" in reasons["SIM-001"]
        assert "crashed" in reasons["SIM-002"]
        assert all(reason.endswith("in 2 attempts") for reason in reasons.values())
        assert "`worker_memory_mb`" in reasons["SIM-003"]
        (tmp_path / "cured").touch()
        assert "Queued 3 cases" in run_cli("retry", "-c", config).stdout
        assert node.wait_until_idle()["cases"]["done"] == 4
        assert retry(config).cases == 0


def test_a_full_disk_refuses_and_recovers(isolated, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run([need_program("mount"), "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    config = write_config(tmp_path, {"state": "disk/state"})
    with launch(config) as node:
        port = node.address.port
        assert send(port, patients(0)) == [0] * 9
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(17 * 2**20))
        assert send(port, patients(1)) == [0xA700] * 9
        assert "nearly full" in status(config)["notices"][0]
        node.wait_for(lambda: "cannot be written" in health(node).text or status(config)["cases"]["done"])
        assert health(node).status_code == 503
        (disk / "filler").unlink()
        assert send(port, patients(1)) == [0] * 9
        node.wait_until_idle()
        node.wait_for(lambda: health(node).status_code == 200)
    assert export(config, history=True)["patient_id"].tolist() == ["SIM-001", "SIM-002"]


def test_with_no_config_it_listens_on_loopback_and_explains_busy_ports(isolated, tmp_path):
    with socket.create_server(("127.0.0.1", 11112)):
        refused = run_cli_process("serve", cwd=tmp_path)
    assert refused.returncode == 2
    assert "127.0.0.1:11112: Address already in use" in refused.stderr
    command = [sys.executable, "-m", "radharm", "serve"]
    with (
        socket.create_server(("127.0.0.1", 8080)),
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            assert "Port 8080 is in use" in process.stderr.readline()
            assert "RADHARM on 127.0.0.1:11112" in process.stderr.readline()
            assert {one.laddr.ip for one in psutil.net_connections() if one.status == "LISTEN"} == {
                "127.0.0.1"
            }
            assert send(11112, patients(0)) == [0] * 9
            eventually(lambda: status({"node": {"state": tmp_path / "radharm-state"}})["idle"])
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert "Wrote 1 row " in run_cli("export", "-o", "out.csv", cwd=tmp_path).stdout


def test_the_shipped_config_runs(isolated, tmp_path):
    config = Path(shutil.copy(REPOSITORY / "configs" / "node.yaml", tmp_path))
    Patient(shape=SMALL).write(tmp_path / "inbox")
    with launch(config) as node:
        assert send(node.address.port, patients(1)) == [0] * 9
        node.wait_for(lambda: status(config)["cases"]["done"] == 2)
    assert export(config)["route"].tolist() == ["ct", "ct"]


def test_random_kills_lose_and_double_nothing(tmp_path):
    run = fault_run(tmp_path, kills=3, seed=1)
    assert run.acknowledged >= 36
    assert (run.lost, run.doubled, run.wrong) == (0, 0, 0)
