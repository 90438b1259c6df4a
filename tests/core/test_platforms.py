"""What differs on Windows, macOS and network drives. Where this system lacks a trait, it is simulated."""

import os
import socket
import sys
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

import radharm
from radharm.errors import CaseError, InputError
from radharm.io import storage
from radharm.io.cases import DamagedFileError, read_header
from radharm.io.images.itk import write_image
from radharm.io.images.reading import ImageFile
from radharm.io.storage import Location
from radharm.runtime import system
from radharm.runtime.files import atomic, refuse_to_overwrite
from radharm.runtime.system import shell_word
from radharm_daemon.config import Dicom, Web
from radharm_daemon.intake.cstore.receiver import Receiver
from radharm_daemon.state.database import create_database, open_database
from radharm_daemon.state.spool import WATCHED, Spool, Upload
from radharm_daemon.web.server import _listen
from tests.imaging import build
from tests.support import link

VOXELS = np.arange(60, dtype=np.int16).reshape(3, 4, 5)


@pytest.fixture
def as_on_windows(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)


@pytest.mark.usefixtures("as_on_windows")
@pytest.mark.parametrize("name", ["Müller/a", "患者 Ł/Müller", "plain/Łódź"])
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".nii.gz"])
@pytest.mark.parametrize("compressed", [False, True])
def test_images_open_under_any_name(tmp_path, name, suffix, compressed):
    written, path = tmp_path / "written", tmp_path / f"{name}{suffix}"
    written.mkdir()
    path.parent.mkdir()
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), str(written / f"NAME{suffix}"), compressed)
    stem = Path(name).name
    for file in written.iterdir():
        path.with_name(file.name.replace("NAME", stem)).write_bytes(
            file.read_bytes().replace(b"NAME", stem.encode())
        )
    image = ImageFile.open(path)
    assert np.array_equal(image.read().layers[0], VOXELS)

    write_image(VOXELS + 1, image.grid, path.with_name("Kopie.ä.nii.gz"))
    assert np.array_equal(ImageFile.open(path.with_name("Kopie.ä.nii.gz")).read().layers[0], VOXELS + 1)


@pytest.mark.usefixtures("as_on_windows")
def test_a_missing_data_file_is_named_under_any_name(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), str(tmp_path / "a.mhd"))
    (tmp_path / "a.raw").unlink()
    with pytest.raises(CaseError, match=r"ä\.mhd: its header names no single data file"):
        ImageFile.open((tmp_path / "a.mhd").rename(tmp_path / "ä.mhd"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows names that are not Unicode")
def test_an_image_opens_under_a_name_that_is_not_utf8(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), str(tmp_path / "a.nrrd"))
    path = (tmp_path / "a.nrrd").rename(tmp_path / os.fsdecode(b"M\xfcller.nrrd"))
    assert np.array_equal(ImageFile.open(path).read().layers[0], VOXELS)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_dicom_and_tables_pass_through_any_folder(tmp_path, suffix):
    folder = tmp_path / "Müller 患者"
    images = build.series(build.noise().astype(np.uint16))
    build.compress_as_jpeg_ls(images[3])
    build.save(folder, images, build.rtstruct(images))
    table = radharm.extract(folder, jobs=1).assign(site="Łódź")
    radharm.write_table(table, folder / f"Größe{suffix}")
    read = radharm.read_table(folder / f"Größe{suffix}")
    assert list(read["site"]) == ["Łódź"]
    assert read["original_firstorder_Mean"][0] == pytest.approx(table["original_firstorder_Mean"][0])


@pytest.fixture
def inode_0(monkeypatch):
    real_stat = os.stat

    def stat(*arguments, **options):
        status = real_stat(*arguments, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**{**fields, "st_ino": 0})

    monkeypatch.setattr(os, "stat", stat)


@pytest.mark.usefixtures("inode_0")
def test_files_are_told_apart_without_inodes(tmp_path):
    files = [tmp_path / name / "image.dcm" for name in ("a", "b", "b/c")]
    for file in files:
        file.parent.mkdir()
        file.touch()
    assert sorted(storage.walk(tmp_path, pytest.fail)) == sorted(map(str, files))
    refuse_to_overwrite(files[0], files[1])
    with pytest.raises(InputError, match="also an input"):
        refuse_to_overwrite(files[0], tmp_path / "b/../a/image.dcm")


@pytest.mark.usefixtures("inode_0")
def test_a_loop_of_links_ends_without_inodes(tmp_path):
    (tmp_path / "image.dcm").touch()
    link(tmp_path / "loop", tmp_path)
    assert list(storage.walk(tmp_path, pytest.fail)) == [str(tmp_path / "image.dcm")]


def test_a_copy_that_keeps_size_and_time_is_a_change(tmp_path):
    path = tmp_path / "mask.nrrd"
    path.write_bytes(b"old")
    os.utime(path, (1e9, 1e9))
    before = system.file_state(path)
    time.sleep(0.05)
    path.write_bytes(b"new")
    os.utime(path, (1e9, 1e9))
    after = system.file_state(path)
    assert after[:2] == before[:2]
    assert after[2] > before[2]
    assert after[2] / 1e9 == pytest.approx(time.time(), abs=60)


def test_a_file_is_replaced_once_its_reader_has_left(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(b"old")
    with path.open("rb") as reader, atomic(path) as draft:
        draft.write_bytes(b"new")
        threading.Timer(0.2, reader.close).start()
    assert path.read_bytes() == b"new"


@pytest.mark.usefixtures("as_on_windows")
def test_a_file_that_stays_open_elsewhere_is_named_and_kept(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    path = tmp_path / "table.xlsx"
    path.write_bytes(b"old")
    monkeypatch.setattr(system, "SECONDS_TO_WAIT", 0.05)
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(InputError, match=r"table\.xlsx .* open in another program"), atomic(path) as draft:
        draft.write_bytes(b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_flushes_the_drives_cache(monkeypatch, is_supported):
    calls = []

    def fcntl(_, command):
        if not is_supported:
            raise OSError
        calls.append(command)

    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC="full"))
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("plain"))
    system.sync_file(3)
    assert calls == ["full" if is_supported else "plain"]


def test_sqlite_flushes_the_drives_cache(tmp_path):
    create_database(tmp_path)
    with open_database(tmp_path) as database:
        assert database.execute("PRAGMA fullfsync").fetchone()[0] == 1


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path, 0)
    spool.prepare()
    return spool


def test_arrivals_keep_their_order_on_a_coarse_clock(spool, monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)
    for number in range(8):
        upload = Upload(spool, WATCHED)
        upload.write(bytes([number]))
        upload.commit()
    assert [path.read_bytes()[0] for path in spool.arrivals()] == list(range(8))


def test_neither_port_can_be_shared(spool):
    with Receiver(Dicom(host="127.0.0.1", port=0), spool, print).socket as dicom, _listen(Web(port=0)) as web:
        for listener in (dicom, web):
            host, port = listener.getsockname()
            with pytest.raises(OSError, match=r"in use|100(48|13)"):
                Receiver(Dicom(host=host, port=port), spool, print)
            with pytest.raises(InputError, match="Cannot show the status page"):
                _listen(Web(port=port))
            if sys.platform == "win32":
                assert listener.getsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE)


@pytest.mark.parametrize("method", ["ZIP_DEFLATED", "ZIP_BZIP2", "ZIP_LZMA", "ZIP_ZSTANDARD"])
def test_a_damaged_zip_is_named_whatever_its_compression(tmp_path, method):
    path = tmp_path / "damaged.zip"
    # Zstandard came with Python 3.14.
    with zipfile.ZipFile(path, "w", getattr(zipfile, method, zipfile.ZIP_DEFLATED)) as archive:
        archive.writestr("a.dcm", bytes(range(256)) * 40)
    content = bytearray(path.read_bytes())
    start = content.index(b"a.dcm") + len("a.dcm")
    content[start + 4 : start + 24] = b"\xff" * 20
    path.write_bytes(content)
    with pytest.raises(radharm.InputError, match=r"damaged\.zip"):
        radharm.load_model(path)
    with pytest.raises(DamagedFileError, match=r"a\.dcm"):
        read_header(Location(str(path), "a.dcm"))


@pytest.mark.parametrize(
    ("windows", "path", "word"),
    [
        (True, r"C:\scans", r"C:\scans"),
        (True, r"C:\my scans", r'"C:\my scans"'),
        (False, "/my scans", "'/my scans'"),
    ],
)
def test_a_path_in_a_printed_command_is_quoted_as_the_system_expects(monkeypatch, windows, path, word):
    monkeypatch.setattr("radharm.runtime.system.WINDOWS", windows)
    assert shell_word(path) == word
