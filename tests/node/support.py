"""Senders, configs and peers for the node's tests and benchmarks."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pandas as pd
import yaml
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, evt

from radharm.simulation import Patient
from radharm_daemon import network as sending
from tests.support import REPOSITORY, need_module, need_program, unavailable

SMALL = (8, 32, 32)
PROVENANCE = ["route", "result_id", "config_id"]
NO_DELAY = {**os.environ, "TCP_NODELAY": "1"}


def write_config(folder, node=None, **keys):
    """A config whose node takes free ports and keeps its state in `folder`."""
    node = {"state": "state", "dicom": {"port": 0}, "web": {"port": 0}, **(node or {})}
    path = folder / "node.yaml"
    path.write_text(yaml.safe_dump({"node": node, **keys}, sort_keys=False))
    return path


def eventually(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def associate(port, classes, ae_title="SCANNER", syntaxes=ExplicitVRLittleEndian, **options):
    entity = AE(ae_title)
    for sop_class in classes:
        entity.add_requested_context(sop_class, syntaxes)
    return sending.associate(entity, "127.0.0.1", port, **options)


def send(port, datasets, **options):
    """C-STORE over one association. Return each status, or None if the association was refused."""
    assoc = associate(port, {dataset.SOPClassUID for dataset in datasets}, **options)
    if not assoc.is_established:
        return None
    statuses = [assoc.send_c_store(dataset).get("Status") for dataset in datasets]
    assoc.release()
    return statuses


def storescu(port, *paths, called="RADHARM"):
    """DCMTK's sender, started and not awaited."""
    command = [
        need_program("storescu"),
        "-aec",
        called,
        "+sd",
        "+r",
        "127.0.0.1",
        str(port),
        *map(str, paths),
    ]
    return subprocess.Popen(command, env=NO_DELAY)


@contextmanager
def pacs(port=0, status=0x0000, **options):
    """A storage peer on loopback. Yields its port and the list of what it gets."""
    received = []

    def store(event):
        received.append(event.dataset)
        return status

    entity = AE("PACS")
    entity.supported_contexts = [
        one for one in AllStoragePresentationContexts if ".88." in one.abstract_syntax
    ]
    server = entity.start_server(
        ("127.0.0.1", port), False, evt_handlers=[(evt.EVT_C_STORE, store)], **options
    )
    try:
        yield server.server_address[1], received
    finally:
        server.shutdown()


def assert_same_rows(exported, expected):
    """Equal cell for cell, whatever the order of rows and columns."""
    tables = [exported.drop(columns=PROVENANCE), expected]
    keys = [name for name in ("patient_id", "series_uid", "roi_name", "augmentation") if name in expected]
    ours, theirs = (table.sort_values(keys).reset_index(drop=True).astype(object) for table in tables)
    ours, theirs = (table.where(table.notna(), None) for table in (ours, theirs))
    pd.testing.assert_frame_equal(ours, theirs, check_like=True, check_exact=True)


def is_isolated():
    """Whether this process was started by `run_isolated`."""
    outer = os.environ.get("RADHARM_OUTER_NETWORK")
    return outer is not None and outer != _network()


def _network():
    return str(Path("/proc/self/ns/net").readlink())


def run_isolated(*arguments):
    """Run Python with mounts of its own, and a network that has only loopback."""
    unshare = [need_program("unshare"), "--map-root-user", "--net", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode:
        unavailable("this system does not allow namespaces")
    start = f'{need_program("ip")} link set lo up && exec "$@"'
    command = [*unshare, "sh", "-c", start, "sh", sys.executable, *arguments]
    environment = {**os.environ, "RADHARM_OUTER_NETWORK": _network()}
    return subprocess.run(command, cwd=REPOSITORY, env=environment, check=False).returncode


@contextmanager
def orthanc(folder, modalities=None, **more_settings):
    """Debian's Orthanc, syncing to disk. Yields its DICOM port and a client for its REST API."""
    assert is_isolated(), "Orthanc listens on every interface"
    dicom_port, http_port = free_port(), free_port()
    settings = {
        "StorageDirectory": str(folder / "orthanc"),
        "IndexDirectory": str(folder / "orthanc"),
        "DicomPort": dicom_port,
        "HttpPort": http_port,
        "DicomAet": "ORTHANC",
        "SyncStorageArea": True,
        "AuthenticationEnabled": False,
        "DicomModalities": modalities or {},
        **more_settings,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    command = [need_program("Orthanc"), f"--logfile={folder / 'orthanc.log'}", folder / "orthanc.json"]
    client = httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=120, trust_env=False)

    def answers():
        try:
            return client.get("/system").is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command, env=NO_DELAY) as process, client:
        try:
            eventually(answers)
            yield dicom_port, client
        finally:
            process.kill()


def certificates(folder):
    """The `tls` keys for a new authority, with one certificate for 127.0.0.1."""
    authority = need_module("trustme").CA()
    own = authority.issue_cert("127.0.0.1")
    folder.mkdir()
    blobs = {"ca": authority.cert_pem, "certificate": own.cert_chain_pems[0], "key": own.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / f"{name}.pem")
    return {name: str(folder / f"{name}.pem") for name in blobs}


def patients(*numbers, **options):
    """The images and masks of small simulated patients."""
    return [dataset for number in numbers for dataset in Patient(number, shape=SMALL, **options).datasets()]


def model_route(cohort, **keys):
    return {"name": "lung", "match": {"Modality": "CT"}, "model": str(cohort / "model.rhm"), **keys}


def sr_output(port, **keys):
    return {"use": "dicom_sr", "host": "127.0.0.1", "port": port, "ae_title": "PACS", **keys}
