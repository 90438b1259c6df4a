"""A real Dask cluster on loopback, started as users start one."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import radharm
from radharm.simulation import write_study
from radharm.testing import example_dicom
from tests.support import need_module


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


@pytest.fixture
def cluster(tmp_path):
    need_module("distributed")
    processes, file = [], tmp_path / "scheduler.json"

    def start(*arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", file]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "2", "--no-nanny")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_table_is_identical_though_a_worker_is_killed_midway(cluster, tmp_path):
    address, workers = cluster
    write_study(tmp_path / "study", patients=40)
    expected = radharm.extract(tmp_path / "study", jobs=1)
    with need_module("distributed").Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(radharm.extract, tmp_path / "study", scheduler=address, cache=tmp_path / "cache")
        finished = wait_for(lambda: len(list(tmp_path.glob("cache/*"))) or run.done())
        workers[0].kill()
        pd.testing.assert_frame_equal(run.result(), expected, check_exact=True)
    assert finished < 40

    config = {"evaluate": {"batch": "acq_kernel", "methods": ["combat"], "repeats": 2}}
    assert (
        radharm.compare(expected, config, scheduler=address).summary
        == radharm.compare(expected, config, jobs=1).summary
    )


def test_image_correctors_give_the_same_rows_and_files_on_a_cluster(cluster, tmp_path):
    address, scans = cluster[0], example_dicom(tmp_path / "scans", patients=2)
    correctors = [{"use": "kernel_match", "batch": "acq_kernel"}, {"use": "thickness_match", "reference": 6}]
    local = radharm.run(scans, {"correctors": correctors}, output=tmp_path / "local", jobs=1)
    assert (local.matched["roi_voxels"] < local.raw["roi_voxels"]).all()
    remote = radharm.run(scans, model=local.model, output=tmp_path / "remote", scheduler=address)
    pd.testing.assert_frame_equal(remote.harmonized, local.harmonized, check_exact=True)
    written = radharm.match(scans, model=local.model, output=tmp_path / "here", jobs=1)
    radharm.match(scans, model=local.model, output=tmp_path / "there", scheduler=address)
    for name in written["Image"]:
        assert (tmp_path / "there" / name).read_bytes() == (tmp_path / "here" / name).read_bytes()
