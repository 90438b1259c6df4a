"""Watched folders, scan by scan."""

import re
import shutil
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from pydicom import dcmread

import radharm
from radharm.simulation import Patient
from radharm_daemon.intake.associations import Associations, Unfinished
from radharm_daemon.intake.folders import watcher
from radharm_daemon.intake.folders.watcher import has_unwritten_part
from radharm_daemon.intake.wakeup import Wakeup
from tests.node.support import SMALL
from tests.support import unavailable


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def scan(bench, inbox, monkeypatch):
    """Scan with no events, as on a network share, often enough for files to settle."""
    bench.start({"watch": "inbox"})
    bench.clock.thread_time = time.thread_time
    monkeypatch.setattr(watcher, "time", bench.clock)
    with closing(Wakeup()) as wakeup:
        folders = watcher.Watcher(bench.config.node, bench.spool, wakeup)

        def scan(times=2):
            for _ in range(times):
                folders.scan(bench.database)
                bench.run(2)

        yield scan


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_ctime_ns) for path in folder.rglob("*") if path.is_file()
    }


def test_a_moved_in_folder_and_a_zip_are_taken_once_and_left_as_they_are(bench, scan, inbox, tmp_path):
    Patient(0, shape=SMALL).write(tmp_path / "outside" / "deep")
    (tmp_path / "outside").rename(inbox / "moved")
    with zipfile.ZipFile(inbox / "second.zip", "w") as archive:
        for path in Patient(1, shape=SMALL).write(tmp_path / "second"):
            archive.write(path, path.name)
    (inbox / "notes.txt").write_text("not DICOM")
    before = snapshot(inbox)
    scan()
    assert bench.export()["patient_id"].tolist() == ["SIM-001", "SIM-002"]
    arrivals = "SELECT max(arrived) FROM series"
    latest = bench.database.execute(arrivals).fetchone()[0]
    scan()
    assert bench.database.execute(arrivals).fetchone()[0] == latest
    assert snapshot(inbox) == before
    assert bench.status()["attention"] == []
    shutil.rmtree(inbox)
    scan()
    assert len(bench.export()) == 2
    assert "cannot be read" in bench.status()["attention"][0]["reason"]


@pytest.mark.parametrize("which", [4, -1], ids=["slice", "mask"])
@pytest.mark.parametrize("share", [0, 0.05, 0.2, 0.5, 0.9])
def test_a_half_written_file_gives_no_number_until_it_is_whole(bench, scan, inbox, which, share):
    patient = Patient(shape=SMALL)
    path = patient.write(inbox)[which]
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    scan()
    bench.outwait()
    assert bench.export().empty
    assert bench.status()["attention"]
    path.write_bytes(whole)
    scan()
    bench.outwait()
    assert bench.export(history=True)["roi_voxels"].tolist() == [patient.mask().sum()]
    assert bench.status()["attention"] == []


def test_a_file_that_keeps_growing_is_not_taken(bench, scan, inbox):
    path = Patient(shape=SMALL).write(inbox.parent / "source")[0]
    for size in range(1500, 3000, 300):
        (inbox / "growing").write_bytes(path.read_bytes()[:size])
        scan(1)
    assert bench.stored_files() == []


def test_files_that_a_node_cannot_use_are_named(bench, scan, inbox):
    (inbox / "scan.nii.gz").write_bytes(b"\x1f\x8b")
    (inbox / "broken.zip").write_bytes(b"PK")
    scan()
    reasons = {Path(item["title"]).name: item["reason"] for item in bench.status()["attention"]}
    assert "not DICOM" in reasons["scan.nii.gz"]
    assert "zip archive" in reasons["broken.zip"]


def test_a_watched_folder_must_not_hold_the_state(bench):
    bench.start({"watch": "."})
    with (
        pytest.raises(radharm.InputError, match="inside the watched"),
        watcher.watching(bench.config.node, None, None),
    ):
        pass


def unfinished(bench):
    return Associations(bench.spool).unfinished()


@pytest.mark.parametrize("missing", [slice(-1024, None), slice(-1536, -512), slice(-40, None)], ids=str)
def test_a_copy_that_sets_the_length_and_stalls_gives_no_number(bench, scan, inbox, missing):
    path = Patient(shape=SMALL).write(inbox)[4]
    whole = path.read_bytes()
    stalled = bytearray(whole)
    stalled[missing] = bytes(len(whole[missing]))
    path.write_bytes(stalled)
    scan(10)
    assert bench.export().empty
    assert unfinished(bench) == {dcmread(path).SeriesInstanceUID: Unfinished.OPEN}
    path.write_bytes(whole)
    scan()
    bench.outwait()
    mean = "original_firstorder_Mean"
    assert bench.export(history=True)[mean].tolist() == radharm.extract(inbox, jobs=1)[mean].tolist()
    assert unfinished(bench) == {}


def test_a_file_with_an_unwritten_part_outwaits_the_quiet_time_and_is_named(bench, scan, inbox):
    path = Patient(shape=(8, 96, 96)).write(inbox)[4]
    whole = path.read_bytes()
    with path.open("wb") as copy:
        copy.truncate(len(whole))
        copy.write(whole[:4096])
    if not has_unwritten_part(str(path)):
        unavailable("this file system does not report holes")
    scan()
    bench.outwait()
    scan()
    assert bench.export().empty
    assert any("stalled" in item["reason"] for item in bench.status()["attention"])
    path.write_bytes(whole)
    scan()
    bench.outwait()
    assert (len(bench.export(history=True)), bench.status()["attention"]) == (1, [])


def test_a_finished_file_with_zeros_is_taken_after_the_quiet_time(bench, scan, inbox):
    path = Patient(shape=SMALL).write(inbox)[4]
    path.write_bytes(path.read_bytes()[:-512] + bytes(512))
    scan()
    bench.clock.sleep(bench.config.node.quiet_seconds)
    scan()
    assert (len(bench.export(history=True)), unfinished(bench)) == (1, {})


def two_patients_zipped(inbox, shape=SMALL, compression=zipfile.ZIP_STORED):
    """An archive, where the data of the first patient's fifth slice ends, and that slice's series."""
    path, written = inbox / "export.zip", []
    with zipfile.ZipFile(path, "w", compression) as archive:
        for number in (0, 1):
            for file in Patient(number, shape=shape).write(inbox.parent / str(number)):
                archive.write(file, f"{number}/{file.name}")
                written.append(file)
        return path, archive.infolist()[5].header_offset, dcmread(written[4]).SeriesInstanceUID


@pytest.mark.parametrize(
    ("shape", "compression"),
    [
        (SMALL, zipfile.ZIP_DEFLATED),
        (SMALL, zipfile.ZIP_BZIP2),
        (SMALL, zipfile.ZIP_LZMA),
        ((8, 192, 192), zipfile.ZIP_STORED),
    ],
)
def test_one_bad_member_of_a_zip_is_named_once_and_the_rest_is_taken(bench, scan, inbox, shape, compression):
    path, end, series_uid = two_patients_zipped(inbox, shape, compression)
    whole = path.read_bytes()
    path.write_bytes(whole[: end - 100] + b"damage" + whole[end - 94 :])
    scan()
    assert bench.export()["patient_id"].tolist() == ["SIM-002"]
    assert any(re.match("0/.*: it is damaged", item["reason"]) for item in bench.status()["attention"])
    assert unfinished(bench)[series_uid] == Unfinished.BROKEN
    arrivals = "SELECT max(arrived) FROM series"
    latest = bench.database.execute(arrivals).fetchone()[0]
    scan()
    assert bench.database.execute(arrivals).fetchone()[0] == latest
    path.write_bytes(whole)
    scan()
    bench.outwait()
    assert (len(bench.export(history=True)), bench.status()["attention"], unfinished(bench)) == (2, [], {})


def test_a_zip_that_is_copied_out_of_order_gives_numbers_only_from_whole_series(bench, scan, inbox):
    path, end, _ = two_patients_zipped(inbox)
    whole = path.read_bytes()
    for stage in (
        whole[:end].ljust(len(whole), b"\0"),
        whole[: end - 900] + bytes(9000) + whole[end + 8100 :],
    ):
        path.write_bytes(stage)
        scan()
        bench.outwait()
        assert "SIM-001" not in bench.export().to_csv()
    path.write_bytes(whole)
    scan()
    bench.outwait()
    assert (bench.status()["attention"], len(bench.export(history=True))) == ([], 2)
