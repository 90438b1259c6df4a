import os
import shutil
import zipfile

import numpy as np
import pytest

from radharm.errors import CaseError, InputError
from radharm.io import limits
from radharm.io.cases import index, search
from tests.imaging import build
from tests.imaging.build import block_mask, noise, only_mask, open_one, reasons


@pytest.fixture
def folder(tmp_path):
    images = build.series()
    build.save(tmp_path / "study", images, build.rtstruct(images))
    return tmp_path / "study"


def assert_whole(path):
    opened = open_one(path)
    assert np.array_equal(opened.scan.read(), noise())
    assert np.array_equal(only_mask(opened), block_mask())
    assert not index(path).problems


def test_files_are_recognised_by_content_at_any_depth(tmp_path):
    images = build.series()
    for at, dataset in enumerate([*images, build.rtstruct(images)]):
        path = tmp_path.joinpath(*["deeper"] * at, ["IM", "scan.txt", "1.2.3"][at % 3])
        path.parent.mkdir(exist_ok=True)
        if at % 2:
            dataset.save_as(path, enforce_file_format=True)
        else:
            del dataset.file_meta
            dataset.save_as(path, implicit_vr=at % 4 == 0, little_endian=True)
    assert_whole(tmp_path)


def test_clutter_is_passed_over(folder, data):
    shutil.copy(data / "vendors/philips_ct_modulated/S2010/DIRFILE", folder / "DICOMDIR")
    for name, content in {
        "notes.txt": b"x",
        ".lock": b"",
        "._003.dcm": b"\0\5",
        "a.bin": b"\x08\0" * 99,
    }.items():
        (folder / name).write_bytes(content)
    if os.name == "posix":
        (folder / "loop").symlink_to(folder)
        os.mkfifo(folder / "pipe")
    assert_whole(folder)


def test_what_should_be_dicom_and_is_not_is_named(folder):
    (folder / "broken.dcm").write_text("not found")
    assert "broken.dcm: the file is empty or not DICOM" in reasons(index(folder))
    assert np.array_equal(open_one(folder).scan.read(), noise())
    with pytest.raises(InputError, match="nowhere"):
        index(folder / "nowhere")


def test_archives_are_read_in_place(folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "export/all", "zip", folder)
    assert_whole(tmp_path / "export")
    assert_whole([archive, folder])
    assert index(archive).cases[0].files == [archive]


def test_a_flipped_bit_in_an_archive_is_caught_by_its_checksum(tmp_path):
    voxels = noise((8, 200, 200))
    images = build.series(voxels)
    paths = build.save(tmp_path / "study", images, build.rtstruct(images))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.name)
    data = bytearray((tmp_path / "all.zip").read_bytes())
    data[data.index(voxels[3, 190].tobytes())] ^= 1
    (tmp_path / "all.zip").write_bytes(data)
    with pytest.raises(CaseError, match=r"all\.zip/003\.dcm.*CRC"):
        open_one(tmp_path / "all.zip").scan.read()


@pytest.mark.parametrize("limit", ["MAX_ARCHIVE_MEMBERS", "MAX_ARCHIVE_BYTES", "MAX_UNPACKED_FILE_BYTES"])
def test_an_archive_past_a_limit_is_refused(folder, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 5)
    catalog = index(shutil.make_archive(tmp_path / "all", "zip", folder))
    assert not catalog.cases
    assert "the limit is 5" in reasons(catalog)


def test_broken_and_nested_archives_are_named(folder, tmp_path):
    shutil.make_archive(tmp_path / "outer/inner", "zip", folder)
    outer = shutil.make_archive(tmp_path / "outer", "zip", tmp_path / "outer")
    assert "an archive inside an archive" in reasons(index(outer))
    os.truncate(outer, 30)
    assert "outer.zip: the zip archive cannot be read" in reasons(index(outer))


def test_workers_find_what_one_process_does(folder, monkeypatch):
    monkeypatch.setattr(search, "MOST_FILES_WITHOUT_WORKERS", 2)
    monkeypatch.setattr(search, "_FILES_PER_TASK", 3)
    assert index(folder, jobs=2).cases[0].headers == index(folder).cases[0].headers


def test_other_archives_are_not_passed_over_in_silence(folder):
    shutil.make_archive(folder.parent / "second", "gztar", folder)
    assert "1 packed file(s) other than zip" in reasons(index(folder.parent))


def test_a_fault_of_every_slice_is_said_once(tmp_path):
    build.save(tmp_path, build.series(noise((20, 4, 4)), PixelSpacing=None))
    assert reasons(index(tmp_path)) == (
        f"{tmp_path / '000.dcm'}: PixelSpacing is missing or not valid; so it is with 19 files beside it"
    )


def test_series_of_one_number_in_one_folder_are_told_apart(tmp_path):
    build.save(tmp_path, build.series(SeriesNumber=3), build.series(SeriesNumber=3, PatientID="P2"))
    assert [problem.source for problem in index(tmp_path).problems] == [
        f"{tmp_path} (CT series 3, with {name})" for name in ("000.dcm", "008.dcm")
    ]
