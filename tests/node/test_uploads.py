"""STOW-RS, and what the node makes of uploads."""

import copy
import errno
import io
import shutil
import socket
import threading
import tracemalloc
import zipfile
from contextlib import closing
from xml.etree import ElementTree

import pytest
from pydicom import Dataset, dcmwrite, uid

import radharm
from radharm.io import limits
from radharm.io.storage import Location
from radharm.simulation import Patient
from radharm_daemon.intake import wakeup
from radharm_daemon.intake.associations import Associations, Unfinished
from radharm_daemon.intake.cstore.receiver import Receiver
from radharm_daemon.intake.identity import identify_file
from radharm_daemon.state.spool import Upload
from tests.node.bench import encoded
from tests.node.page import page_of
from tests.node.stow import MULTIPART, STUDIES, WRITABLE, multipart, stow, zipped
from tests.node.studies import as_mr, extracted, study
from tests.node.support import PROVENANCE, assert_same_rows, eventually, model_route, patients, send

ZIP = {"Content-Type": "application/zip"}


def summary(answer):
    """The status, the stored UIDs, and each failure's UID and code."""
    module = Dataset.from_json(answer.json())
    failures = [*module.get("FailedSOPSequence", []), *module.get("OtherFailuresSequence", [])]
    return (
        answer.status_code,
        [item.ReferencedSOPInstanceUID for item in module.get("ReferencedSOPSequence", [])],
        [(item.get("ReferencedSOPInstanceUID"), item.FailureReason) for item in failures],
    )


def uids(datasets):
    return [dataset.SOPInstanceUID for dataset in datasets]


def unfinished(bench):
    return Associations(bench.spool).unfinished()


def test_each_kind_of_body_is_on_disk_when_answered_and_gives_the_command_lines_rows(bench):
    first, second, third = patients(0), patients(1), patients(2)
    routes = [{"name": "uploaded", "sender": "UPLOAD"}, {"name": "pushed", "sender": "SCANNER"}]
    with page_of(bench.start(WRITABLE, routes=routes)) as client:
        assert summary(stow(client, first)) == (200, uids(first), [])
        assert [path.read_bytes() for path in bench.spool.arrivals()] == list(map(encoded, first))
        files = {f"a/{number}": encoded(one) for number, one in enumerate(second)} | {"a/._0": b"Mac"}
        assert summary(client.post(STUDIES, content=zipped(files), headers=ZIP)) == (200, uids(second), [])
        for one in third:
            client.post(STUDIES, content=encoded(one), headers={"Content-Type": "application/dicom"})
        assert f"received_total {7 + 3 * len(first)}.0" in client.get("/metrics").text
    assert (unfinished(bench), list(bench.spool.partial.iterdir())) == ({}, [])
    bench.outwait()
    assert set(bench.export()["route"]) == {"uploaded"}
    assert_same_rows(bench.export(), extracted(bench.folder, [*first, *second, *third]))


def test_an_upload_gives_the_numbers_that_c_store_gives(bench, cohort):
    datasets = patients(0, 1)
    bench.start(
        WRITABLE, routes=[model_route(cohort, name=name, sender=name) for name in ("UPLOAD", "SCANNER")]
    )
    receiver = Receiver(bench.config.node.dicom, bench.spool, lambda status: None)
    threading.Thread(target=receiver.serve_forever, args=[0.01], daemon=True).start()
    with page_of(bench) as client:
        assert stow(client, datasets).status_code == 200
    bench.outwait()
    uploaded = bench.export()
    assert set(send(receiver.server_address[1], datasets)) == {0}
    receiver.shutdown()
    eventually(lambda: not unfinished(bench))
    bench.outwait()
    assert (set(uploaded["route"]), list(uploaded["status"])) == ({"UPLOAD"}, ["ok", "ok"])
    assert_same_rows(bench.export(route="SCANNER"), uploaded.drop(columns=PROVENANCE))


def test_a_body_may_have_a_preamble_and_come_in_any_pieces(bench):
    images, _ = study()
    body = b"ignored\r\n" + b"".join(multipart(images[:2])) + b"ignored too"
    with page_of(bench.start(WRITABLE)) as client:
        pieces = (body[start : start + 37] for start in range(0, len(body), 37))
        assert client.post(STUDIES, content=pieces, headers=MULTIPART).status_code == 200
    assert [path.read_bytes() for path in bench.spool.arrivals()] == list(map(encoded, images[:2]))


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian, None]
)
def test_uids_are_found_in_any_encoding(syntax):
    mask, file = study()[1], io.BytesIO()
    if syntax:
        mask.file_meta.TransferSyntaxUID = syntax
        dcmwrite(file, mask, enforce_file_format=True)
    else:
        dcmwrite(file, Dataset(dict(mask.items())), implicit_vr=True, little_endian=True)
    expected = (mask.SOPClassUID, mask.SOPInstanceUID, mask.StudyInstanceUID, mask.SeriesInstanceUID)
    assert identify_file(file.getvalue()) == expected


def test_each_refused_object_is_named_and_only_its_series_waits(bench):
    (large, *images), mask = study(0)
    other = study(1)[1]
    large.PixelData = bytes(5 * 2**20)
    with page_of(bench.start({**WRITABLE, "dicom": {"max_object_mb": 1}})) as client:
        answer = stow(client, [large, b"text", *images, other, mask], f"{STUDIES}/{mask.StudyInstanceUID}")
        failures = [(large.SOPInstanceUID, 0xC001), (other.SOPInstanceUID, 0xC002), (None, 0xC000)]
        assert summary(answer) == (202, uids([*images, mask]), failures)
        assert unfinished(bench) == {large.SeriesInstanceUID: Unfinished.BROKEN}
        answer = stow(client, [large], Accept="application/dicom+xml")
    assert (answer.status_code, answer.headers["content-type"]) == (409, "application/dicom+xml")
    item = ElementTree.fromstring(answer.content).find("*[@tag='00081198']/{*}Item")
    assert [one[0].text for one in item][:3] == [large.SOPClassUID, large.SOPInstanceUID, "49153"]


def test_a_full_disk_refuses_each_object_by_name(bench, monkeypatch):
    images, _ = study()
    with page_of(bench.start(WRITABLE)) as client:
        usage = shutil.disk_usage(bench.state)._replace(free=100)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        assert summary(stow(client, images)) == (503, [], [(one, 0xA700) for one in uids(images)])
        assert client.post(STUDIES, content=zipped({"a": b"b"}), headers=ZIP).status_code == 503
    assert (bench.spool.backlog(), list(bench.spool.partial.iterdir())) == (0, [])


def test_only_synced_files_are_acknowledged_and_one_that_fails_to_sync_is_refused(bench, monkeypatch):
    images, _ = study()
    sync, synced = Upload.sync, []

    def fail_for_one(upload):
        sync(upload)
        if upload.path.read_bytes() == encoded(images[2]):
            raise OSError(errno.EIO, "Input/output error")
        synced.append(upload.path.read_bytes())

    monkeypatch.setattr(Upload, "sync", fail_for_one)
    with page_of(bench.start(WRITABLE)) as client:
        answer = summary(stow(client, images))
    sound = images[:2] + images[3:]
    assert answer == (202, uids(sound), [(images[2].SOPInstanceUID, 0xA700)])
    assert [path.read_bytes() for path in bench.spool.arrivals()] == list(map(encoded, sound))
    assert (set(synced), list(bench.spool.partial.iterdir())) == (set(map(encoded, sound)), [])
    assert unfinished(bench) == {images[0].SeriesInstanceUID: Unfinished.BROKEN}


def test_endless_uploads_hold_the_main_loop_up_briefly_and_a_workers_answer_not_at_all(bench, monkeypatch):
    monkeypatch.setattr(wakeup, "time", bench.clock)

    def waited(answer):
        def sleep(seconds):
            bench.clock.sleep(seconds)
            signal.note_upload()
            return answer

        began = bench.clock.now
        signal.wait_for_a_lull(sleep)
        return round(bench.clock.now - began, 2)

    with closing(wakeup.Wakeup()) as signal:
        assert waited(None) == 0
        signal.note_upload()
        assert (waited(None), waited("a result")) == (wakeup.LONGEST_WAIT_SECONDS, wakeup.LULL_SECONDS)


def test_requests_that_store_nothing(bench):
    with page_of(bench.start(WRITABLE)) as client:
        for headers, body, status in (
            ({"Content-Type": 'multipart/related; type="application/dicom+json"; boundary=a'}, b"", 415),
            ({"Content-Type": "multipart/form-data; boundary=a"}, b"", 415),
            ({**MULTIPART, "Content-Encoding": "gzip"}, b"", 415),
            ({"Content-Type": "multipart/related"}, b"no boundary", 400),
            (MULTIPART, b"no parts", 400),
            (MULTIPART, b"".join(multipart([])), 400),
            (MULTIPART, b"".join(multipart([b""])), 409),
            (ZIP, b"no archive", 409),
        ):
            assert client.post(STUDIES, content=body, headers=headers).status_code == status, (headers, body)
    assert bench.spool.backlog() == 0


@pytest.mark.parametrize("ending", ["short body", "hang up", "silence"])
def test_a_series_whose_upload_broke_off_waits_until_it_is_sent_again(bench, ending):
    images, mask = study()
    body = b"".join(multipart([mask, *as_mr(images)]))
    timeout = 0.5 if ending == "silence" else 60
    with page_of(bench.start({**WRITABLE, "dicom": {"timeout_seconds": timeout}})) as client:
        if ending == "short body":
            answer = client.post(STUDIES, content=body[:-500], headers=MULTIPART)
            assert summary(answer) == (202, uids([mask, *images[:-1]]), [(None, 0xC000)])
        else:
            headers = {"Host": "localhost", "Content-Length": len(body), **MULTIPART, **client.headers}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            with socket.create_connection(("127.0.0.1", client.base_url.port)) as sender:
                sender.sendall(f"POST {STUDIES} HTTP/1.1\r\n{lines}\r\n".encode() + body[:-500])
                if ending == "silence":
                    assert sender.recv(12) == b"HTTP/1.1 202"
        eventually(lambda: list(unfinished(bench).values()) == [Unfinished.BROKEN] * 2)
        assert bench.spool.backlog() == len(images)
        bench.outwait()
        assert (bench.status()["cases"]["done"], list(bench.spool.partial.iterdir())) == (0, [])
        assert client.post(STUDIES, content=body, headers=MULTIPART).status_code == 200
    bench.outwait()
    assert_same_rows(bench.export(), extracted(bench.folder, [mask, *images]))


def test_a_zip_past_a_limit_is_refused_and_a_damaged_member_is_named(bench, monkeypatch, caplog):
    images, _ = study()
    files = {f"Doe/{number}": encoded(one) for number, one in enumerate(images)}
    archive = bytearray(zipped(files, zipfile.ZIP_STORED))
    archive[len(files["Doe/0"])] ^= 1
    with page_of(bench.start(WRITABLE)) as client:
        answer = client.post(STUDIES, content=bytes(archive), headers=ZIP)
        assert summary(answer) == (202, uids(images[1:]), [(None, 0xC000)])
        assert ("Doe/0" in answer.text, "Doe" in caplog.text) == (True, False)
        assert unfinished(bench) == {images[0].SeriesInstanceUID: Unfinished.BROKEN}
        monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 1000)
        answer = client.post(STUDIES, content=zipped(files), headers=ZIP)
    assert (summary(answer), "the limit is 1,000" in answer.text) == ((409, [], [(None, 0xC000)]), True)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_of_another_compression_is_read_in_any_order_and_stored_whole(bench, method):
    content = encoded(Patient(shape=(4, 256, 256)).datasets()[0])
    (bench.folder / "a.zip").write_bytes(archive := zipped({"image": content}, method))
    with Location(str(bench.folder / "a.zip"), "image").open()[0] as stream:
        for start in (100_000, 7, len(content) - 5):
            stream.seek(start)
            assert stream.read(900) == content[start : start + 900]
    with page_of(bench.start(WRITABLE)) as client:
        assert client.post(STUDIES, content=archive, headers=ZIP).status_code == 200
    assert [path.read_bytes() for path in bench.spool.arrivals()] == [content]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_is_not_unpacked_beyond_the_size_that_it_declares(tmp_path, method):
    path = tmp_path / "understated.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("image", bytes(2**24))
        archive.getinfo("image").file_size = 1000
    tracemalloc.start()
    try:
        with pytest.raises(zipfile.BadZipFile):
            Location(str(path), "image").open_whole()
        with pytest.raises(radharm.InputError, match="damaged"):
            radharm.load_model(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_sender_of_one_object_a_request_resumes_a_series_after_a_refusal(bench):
    images, mask = study()
    large = copy.deepcopy(as_mr(images)[-1])
    large.PixelData = bytes(2**21)
    with page_of(bench.start({**WRITABLE, "dicom": {"max_object_mb": 1}})) as client:
        assert [stow(client, [one]).status_code for one in (mask, *images[:-1], large)] == [200] * 8 + [409]
        bench.outwait()
        assert "broke off" in bench.reasons("waiting")[0]
        stow(client, images[-1:])
    bench.outwait()
    assert_same_rows(bench.export(), extracted(bench.folder, [mask, *images]))
