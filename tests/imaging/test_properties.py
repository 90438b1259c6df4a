"""What must hold for any naming, encoding and damage. MR features depend on every slice of the image."""

import copy
import subprocess
from contextlib import suppress

import numpy as np
import pydicom
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydicom import uid

import radharm
from radharm.errors import CaseError, InputError
from radharm.io.cases import DamagedFileError, index, open_case, read_header
from radharm.io.dicom.pixels import codec
from radharm.io.dicom.pixels.frames import read_frames
from tests.imaging import build
from tests.support import need_program

SYNTAXES = [
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
]
IMAGES = build.series(build.noise((8, 32, 32)), modality="MR", EchoTime=80)
MASKS = {"rtstruct": build.rtstruct(IMAGES), "seg": build.seg(IMAGES, build.block_mask())}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def encoded(dataset, syntax):
    dataset = copy.deepcopy(dataset)
    if not syntax.is_compressed:
        dataset.file_meta.TransferSyntaxUID = syntax
    elif dataset.Modality == "MR" and syntax == uid.JPEGLSLossless:
        build.compress_as_jpeg_ls(dataset)
    elif dataset.Modality == "MR":
        dataset.compress(syntax, generate_instance_uid=False)
    return dataset


def extract(folder):
    problems = []
    try:
        return radharm.extract(folder, jobs=1, on_problem=problems.append), problems
    except InputError:
        return None, problems


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    folder = tmp_path_factory.mktemp("truth")
    build.save(folder, IMAGES, MASKS["rtstruct"])
    return extract(folder)[0]


@settings(max_examples=15)
@given(
    order=st.permutations(range(9)),
    copies=st.lists(st.integers(0, 8), max_size=4),
    syntaxes=st.lists(st.sampled_from(SYNTAXES), min_size=13, max_size=13),
    kind=st.sampled_from(list(MASKS)),
)
def test_names_order_copies_and_encodings_change_nothing(
    tmp_path_factory, truth, order, copies, syntaxes, kind
):
    folder, datasets = tmp_path_factory.mktemp("study"), [*IMAGES, MASKS[kind]]
    for count, (at, syntax) in enumerate(zip([*order, *copies], syntaxes, strict=False)):
        build.save(folder / f"part {count % 3}", encoded(datasets[at], syntax))
    table, problems = extract(folder)
    assert not problems
    assert table.equals(truth)


@pytest.mark.parametrize("command", [["dcmconv", "+tb"], ["dcmconv", "+ti", "-e"], ["dcmcjpeg", "+e1"]])
def test_dcmtk_s_encodings_change_nothing(tmp_path, truth, command):
    paths = build.save(tmp_path, IMAGES, MASKS["rtstruct"])
    for path in paths:
        subprocess.run([need_program(command[0]), *command[1:], path, path], check=True)
    assert extract(tmp_path)[0].equals(truth)


@settings(max_examples=60)
@given(
    at=st.sampled_from([0, 3, 7, 8]),
    kept=st.floats(0, 0.999),
    syntax=st.sampled_from(SYNTAXES),
    kind=st.sampled_from(list(MASKS)),
)
@example(at=7, kept=0, syntax=uid.ExplicitVRLittleEndian, kind="seg")
@example(at=0, kept=0.1, syntax=uid.ExplicitVRLittleEndian, kind="rtstruct")
def test_a_truncated_file_is_named_and_never_yields_a_number(tmp_path_factory, at, kept, syntax, kind):
    folder, datasets = tmp_path_factory.mktemp("study"), [*IMAGES, MASKS[kind]]
    datasets[at] = encoded(datasets[at], syntax)
    path = build.save(folder, datasets)[at]
    data = path.read_bytes()
    path.write_bytes(data[: min(int(kept * len(data)), len(data) - 2)])
    table, problems = extract(folder)
    assert table is None
    assert any(problem.failed and path.name in str(problem) for problem in problems)


@pytest.mark.parametrize("kind", ["image", *MASKS])
@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_no_shortened_file_passes_for_sound(tmp_path, kind, undefined_lengths):
    dataset = copy.deepcopy(MASKS.get(kind, IMAGES[0]))
    for element in dataset.iterall():
        element.is_undefined_length = undefined_lengths and element.VR == "SQ"
    (path,) = build.save(tmp_path, dataset)
    data = path.read_bytes()
    assert read_header(path).kind == kind
    for length in range(132, len(data), 7):
        path.write_bytes(data[:length])
        with pytest.raises(DamagedFileError, match=path.name):
            read_header(path)


@settings(max_examples=80)
@given(at=st.sampled_from([0, 3, 8]), seed=st.integers(0, 10**6), kind=st.sampled_from(list(MASKS)))
def test_a_corrupted_header_gives_the_right_voxels_or_a_reason(tmp_path_factory, at, seed, kind):
    folder, random = tmp_path_factory.mktemp("study"), np.random.default_rng(seed)
    path = build.save(folder, IMAGES, MASKS[kind])[at]
    data = bytearray(path.read_bytes())
    header_length = len(data) - len(pydicom.dcmread(path).get("PixelData", b""))
    start = random.integers(header_length - 32)
    data[start : start + 32] = bytes(32) if seed % 2 else random.bytes(32)
    path.write_bytes(data)
    catalog = index(folder)
    assert catalog.inspect()
    for case in catalog.cases:
        with suppress(CaseError):
            opened = open_case(case)
            for roi in opened.rois:
                assert np.array_equal(opened.scan.read(), build.noise((8, 32, 32)))
                assert np.array_equal(roi.full_mask(opened.scan.grid), build.block_mask((8, 32, 32)))


def test_a_damaged_copy_does_not_spoil_a_sound_slice(tmp_path, truth):
    *_, path = build.save(tmp_path, IMAGES, MASKS["seg"], IMAGES[3])
    path.write_bytes(path.read_bytes()[:-100])
    table, problems = extract(tmp_path)
    assert table.equals(truth)
    assert [problem.source for problem in problems] == [str(path)]


@pytest.mark.parametrize("name", ["4.dcm", "5.dcm", "7.dcm"], ids=["RLE", "JPEG", "JPEG-LS"])
def test_a_compressed_frame_with_a_hole_is_refused(data, tmp_path, name):
    content = bytearray((data / "vendors/transfer_syntaxes" / name).read_bytes())
    content[-20_000:-19_488] = bytes(512)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CaseError, match=f"{name}.*corrupted"):
        read_frames(read_header(tmp_path / name), [0])


def test_a_codec_that_aborts_costs_one_file(data, tmp_path):
    sound = read_header(data / "vendors/transfer_syntaxes/5.dcm")
    content = bytearray((data / "vendors/transfer_syntaxes/5.dcm").read_bytes())
    content[content.index(b"\xff\xc3", sound.offset) + 4] = 99
    (tmp_path / "precision.dcm").write_bytes(content)
    with pytest.raises(CaseError, match=r"precision\.dcm"):
        read_frames(read_header(tmp_path / "precision.dcm"), [0])
    assert read_frames(sound, [0])[0].sum() == 38_036_663


def test_a_codec_that_takes_too_long_costs_one_file(data, monkeypatch):
    header = read_header(data / "vendors/transfer_syntaxes/5.dcm")
    with monkeypatch.context() as patch:
        patch.setattr(codec, "MAX_SECONDS", 1e-5)
        with pytest.raises(CaseError, match=r"5\.dcm.*took over"):
            # A sound frame may now and then win the race against the watchdog.
            read_frames(header, [0] * 200)
    assert read_frames(header, [0])[0].sum() == 38_036_663
