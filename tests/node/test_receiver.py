"""The receiver over real sockets. After each mishap it must still serve."""

import copy
import io
import logging
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import dcmread, uid
from pydicom.filereader import read_partial
from pynetdicom.sop_class import Verification

from radharm.simulation import Patient
from radharm_daemon.config import Dicom
from radharm_daemon.intake.associations import Associations, Transfer, Unfinished
from radharm_daemon.intake.cstore.messages import file_start
from radharm_daemon.intake.cstore.receiver import MAX_SILENT_CONNECTIONS, Receiver
from radharm_daemon.state.spool import Origin, Spool
from tests.node.bench import encoded
from tests.node.support import SMALL, associate, certificates, eventually, orthanc, send
from tests.support import need_program

LABEL_MAP_SEGMENTATION = "1.2.840.10008.5.1.4.1.1.66.7"
SIEMENS_NON_IMAGE = "1.3.12.2.1107.5.9.1"
STUDY_ROOT_FIND = "1.2.840.10008.5.1.4.1.2.2.1"


@pytest.fixture
def images():
    return Patient(shape=SMALL).datasets()[:-1]


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path, 0)
    spool.prepare()
    return spool


@pytest.fixture
def listen(spool):
    with ExitStack() as stack:

        def start(**options):
            receiver = Receiver(Dicom(port=0, **options), spool, lambda status: None)
            threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(receiver.shutdown)
            return receiver.server_address[1]

        yield start


def private_object(image):
    """An object as Siemens scanners send them beside a series."""
    dataset = copy.deepcopy(image)
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = SIEMENS_NON_IMAGE
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    del dataset[0x00200032:]
    return dataset


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def test_objects_are_stored_as_sent_with_their_sender(listen, spool, images):
    assert send(listen(), images, ae_title="CT 1/+..") == [0] * 8
    assert [dcmread(path) for path in spool.arrivals()] == images
    assert Origin.of(spool.arrivals()[0]) == Origin("CT 1/+..", "127.0.0.1")


@given(st.lists(st.from_regex(r"[1-9](\.[1-9][0-9]{0,8}){1,5}", fullmatch=True), min_size=2, max_size=2))
def test_pydicom_reads_the_file_meta_information(uids):
    start = file_start(*(text.encode() for text in (*uids, uid.ExplicitVRLittleEndian)))
    meta = read_partial(io.BytesIO(start)).file_meta
    assert [meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID] == uids
    assert meta.FileMetaInformationGroupLength == len(start) - 144


def replace_sync(monkeypatch, sync):
    monkeypatch.setattr(os, "fsync", sync)
    if sys.platform == "darwin":
        monkeypatch.setattr("fcntl.fcntl", lambda number, _: sync(number))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no call that syncs a folder")
def test_success_is_answered_only_after_file_and_folder_are_synced(listen, spool, images, monkeypatch):
    synced = []
    port = listen()
    replace_sync(monkeypatch, lambda number: synced.append((os.fstat(number), spool.backlog())))
    assert send(port, images[:1]) == [0]
    _marker, (markers, visible_first), (file, visible_before), (folder, visible_after) = synced
    assert (markers.st_ino, visible_first) == (Associations(spool).folder.stat().st_ino, 0)
    stored = spool.arrivals()[0].stat()
    assert (file.st_ino, file.st_size, visible_before) == (stored.st_ino, stored.st_size, 0)
    assert (folder.st_ino, visible_after) == (spool.incoming.stat().st_ino, 1)


def test_a_failed_sync_is_refused_and_leaves_nothing(listen, spool, images, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    port = listen()
    with monkeypatch.context() as patch:
        replace_sync(patch, fail)
        assert send(port, images[:2]) == [0xA700] * 2
    assert (spool.backlog(), list(spool.partial.iterdir())) == (0, [])
    assert send(port, images[:1]) == [0]


def test_dcmtk_echo(listen):
    assert subprocess.run([need_program("echoscu"), "127.0.0.1", str(listen())], check=False).returncode == 0


def test_explicit_vr_is_preferred_and_label_maps_are_accepted(listen):
    offered = [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]
    assoc = associate(
        listen(), [uid.CTImageStorage, LABEL_MAP_SEGMENTATION, STUDY_ROOT_FIND], syntaxes=offered
    )
    assert [context.transfer_syntax for context in assoc.accepted_contexts] == [
        [uid.ExplicitVRLittleEndian]
    ] * 2
    assoc.release()


def test_one_association_per_instance(listen, spool, images):
    port = listen(max_associations=1)
    assert [send(port, [image]) for image in images * 3] == [[0]] * 24
    assert spool.backlog() == 24


def test_bare_health_checks_take_no_slot(listen, images):
    port = listen(max_associations=1)
    for _ in range(100):
        connect(port).close()
    assert send(port, images[:1]) == [0]
    with ExitStack() as stack:
        silent = [stack.enter_context(connect(port)) for _ in range(MAX_SILENT_CONNECTIONS + 20)]
        assert send(port, images[:1]) == [0]
        assert silent[0].recv(1) == b""


@pytest.mark.parametrize(
    "noise",
    [b"GET / HTTP/1.0\r\n\r\n", b"\x01\x00\xff\xff\xff\xff", b"\x01\x00\x00\x00\x00\x04junk", b"\x01"],
)
def test_what_is_not_dicom_is_dropped(listen, images, noise):
    port, threads = listen(max_associations=1), set(threading.enumerate())
    with connect(port) as stranger:
        stranger.sendall(noise)
    assert send(port, images[:1]) == [0]
    eventually(lambda: set(threading.enumerate()) <= threads, 30)


@settings(suppress_health_check=list(HealthCheck), max_examples=15)
@given(
    body=st.binary(max_size=40).map(lambda tail: b"\0\0\0" + bytes([len(tail) + 2, 1, 3]) + tail)
    | st.binary(min_size=1, max_size=12)
)
def test_a_malformed_message_ends_only_its_association(listen, spool, images, body):
    port = listen.port = getattr(listen, "port", None) or listen(max_associations=1)
    assoc = associate(port, [uid.CTImageStorage])
    assoc.dul.socket.send(b"\x04\0" + len(body).to_bytes(4) + body)
    eventually(lambda: assoc.is_aborted, 30)
    assert send(port, images[:1]) == [0]


def test_answers_fit_the_senders_largest_pdu(listen, spool, images):
    assoc = associate(listen(), [uid.CTImageStorage], max_pdu=32)
    assert [assoc.send_c_store(image).Status for image in images[:2]] == [0, 0]
    assoc.release()
    assert assoc.is_released


def test_a_stalled_sender_loses_its_slot_and_leaves_nothing(listen, spool, images):
    port = listen(max_associations=1, timeout_seconds=2)
    stalled = associate(port, [uid.CTImageStorage], max_pdu=0)
    stalled.dimse_timeout = 60
    deliver, sent = stalled.dul.socket.send, []

    def stall(data):
        sent.append(data)
        if len(sent) <= 2:
            deliver(data if len(sent) == 1 else data[:100])

    stalled.dul.socket.send = stall
    assert "Status" not in stalled.send_c_store(images[0])
    assert eventually(lambda: send(port, images[1:2])) == [0]
    eventually(lambda: not list(spool.partial.iterdir()))
    assert [dcmread(path) for path in spool.arrivals()] == images[1:2]


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_uid_never_becomes_a_path(listen, spool, images, tmp_path):
    images[0].SOPInstanceUID = "../../escaped"
    assert send(listen(), images[:2]) == [0x0117, 0]
    broken = Associations(spool).broken_marker(images[1].SeriesInstanceUID)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {broken, *spool.arrivals()}
    assert not list(tmp_path.parent.glob("escaped*"))


def test_limits_on_size_and_associations(listen, spool, images):
    port = listen(max_object_mb=0.01, max_associations=1)
    images[0].PixelData = bytes(20_000)
    assert send(port, images[:2]) == [0xC001, 0]
    holder = associate(port, [Verification])
    assert associate(port, [Verification]).is_rejected
    assert holder.send_c_echo().Status == 0
    holder.release()
    assert send(port, images[2:3]) == [0]


def test_only_allowed_senders_get_in(listen, images):
    port = listen(
        allowed_senders=[
            "PACS",
            {"ae_title": "CT", "host": "127.0.0.0/8"},
            {"ae_title": "FAR", "host": "192.0.2.7"},
        ]
    )
    answers = {title: send(port, images[:1], ae_title=title) for title in ("PACS", "CT", "FAR", "OTHER")}
    assert answers == {"PACS": [0], "CT": [0], "FAR": None, "OTHER": None}


def test_tls_needs_a_client_certificate_and_outlasts_silent_clients(listen, spool, images, tmp_path):
    ours, strangers = certificates(tmp_path / "ours"), certificates(tmp_path / "strangers")
    port = listen(tls=ours, max_associations=1)

    def client(identity):
        context = ssl.create_default_context(cafile=ours["ca"])
        if identity:
            context.load_cert_chain(identity["certificate"], identity["key"])
        return context, "127.0.0.1"

    with connect(port), connect(port) as halfway:
        halfway.sendall(b"\x16\x03\x01")
        assert send(port, images[:1]) is None
        assert send(port, images[:1], tls_args=client(None)) is None
        assert send(port, images[:1], tls_args=client(strangers)) is None
        assert send(port, images, tls_args=client(ours)) == [0] * 8
    assert spool.backlog() == 8


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
)
def test_a_series_is_unfinished_until_its_association_is_released(listen, spool, images, syntax):
    associations = Associations(spool)
    assoc = associate(listen(), [uid.CTImageStorage], syntaxes=syntax)
    assert assoc.send_c_store(images[0]).Status == 0
    assert associations.unfinished() == {images[0].SeriesInstanceUID: Unfinished.OPEN}
    assoc.release()
    eventually(lambda: not associations.unfinished(), 30)


def test_a_series_that_dcmtk_aborts_is_broken_off_until_it_is_sent_again(listen, spool, images, tmp_path):
    port, associations = listen(), Associations(spool)
    images[0].save_as(tmp_path / "image.dcm", enforce_file_format=True)
    command = [need_program("storescu"), "127.0.0.1", str(port), tmp_path / "image.dcm"]
    subprocess.run([*command, "--abort"], check=True)
    eventually(lambda: associations.unfinished() == {images[0].SeriesInstanceUID: Unfinished.BROKEN}, 30)
    subprocess.run(command, check=True)
    eventually(lambda: not associations.unfinished(), 30)


def test_a_lost_connection_is_not_made_good_by_one_that_ran_beside_it(listen, spool, images):
    port, associations = listen(), Associations(spool)
    lost, beside = (associate(port, [uid.CTImageStorage]) for _ in range(2))
    assert [lost.send_c_store(images[0]).Status, beside.send_c_store(images[1]).Status] == [0, 0]
    lost.dul.socket.close()
    eventually(associations.broken_marker(images[0].SeriesInstanceUID).exists, 30)
    beside.release()
    eventually(lambda: associations.unfinished() == {images[0].SeriesInstanceUID: Unfinished.BROKEN}, 30)


def test_a_refused_object_leaves_its_series_broken_off(listen, spool, images):
    images[1].PixelData = bytes(20_000)
    assert send(listen(max_object_mb=0.01), images[:3]) == [0, 0xC001, 0]
    broken = {images[0].SeriesInstanceUID: Unfinished.BROKEN}
    eventually(lambda: Associations(spool).unfinished() == broken, 30)


def test_what_was_open_when_a_node_was_killed_is_broken_off(listen, spool):
    killed = Associations(spool)
    killed.recover()
    Transfer(killed).add_series("../1.2.3")
    listen()
    associations = Associations(spool)
    assert associations.unfinished() == {"../1.2.3": Unfinished.BROKEN}
    associations.forget("../1.2.3")
    assert associations.unfinished() == {}


@pytest.mark.usefixtures("with_orthanc")
def test_orthanc_gets_past_an_object_of_a_private_class(isolated, listen, spool, images, tmp_path, caplog):
    caplog.set_level(logging.INFO, "radharm_daemon")
    images.insert(1, private_object(images[0]))
    with orthanc(tmp_path, {"node": ["RADHARM", "127.0.0.1", listen()]}) as (_, api):
        stored = [api.post("/instances", content=encoded(image)).json()["ID"] for image in images]
        answer = api.post("/modalities/node/store", json=stored).raise_for_status().json()
    assert (answer["InstancesCount"], answer["FailedInstancesCount"]) == (9, 0)
    assert spool.backlog() == 9
    assert f"private SOP class {SIEMENS_NON_IMAGE} from ORTHANC" in caplog.text


def test_an_object_of_a_private_class_is_skipped_and_harms_no_case(bench):
    datasets = Patient(shape=SMALL).datasets()
    inside, apart = private_object(datasets[0]), private_object(datasets[0])
    apart.SeriesInstanceUID = uid.generate_uid()
    bench.start(features=["*_Mean"]).receive([inside, apart, *datasets])
    assert (len(bench.export()), bench.status()["attention"]) == (1, [])
    assert ["a private object" in reason for reason in bench.reasons("skipped")] == [True]
