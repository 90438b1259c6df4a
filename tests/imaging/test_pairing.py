import copy
import pickle
import shutil

import pytest
from pydicom import uid

from radharm.errors import InputError
from radharm.io.cases import Header, assemble, index, open_case, read_header
from tests.imaging import build
from tests.imaging.build import block, open_one, reasons


@pytest.mark.parametrize("link", ["all", "series", "instances", "contours"])
def test_references_pick_one_of_two_series_in_a_frame_of_reference(tmp_path, link):
    first = build.series()
    second = build.series(like=first[0])
    build.save(tmp_path, first, second, build.rtstruct(second, link=link))
    catalog = index(tmp_path)
    assert [case.identity["series_uid"] for case in catalog.cases] == [second[0].SeriesInstanceUID]
    assert [(problem.series_uid, problem.failed) for problem in catalog.problems] == [
        (first[0].SeriesInstanceUID, False)
    ]


def test_a_frame_of_reference_links_only_where_it_is_unique(tmp_path):
    images = build.series()
    build.save(tmp_path, images, build.rtstruct(images, link="frame"))
    assert open_one(tmp_path).rois[0].notes == ("mask paired by frame of reference",)
    build.save(tmp_path, build.series(like=images[0]))
    catalog = index(tmp_path)
    assert not catalog.cases
    assert "several series share its frame of reference" in reasons(catalog)


def test_a_frame_of_reference_never_links_across_studies(tmp_path):
    images = build.series()
    build.save(tmp_path, images, build.rtstruct(images, link="frame", StudyInstanceUID=uid.generate_uid()))
    catalog = index(tmp_path)
    assert not catalog.cases
    assert "nor any other in its study" in reasons(catalog)


@pytest.mark.parametrize("link", ["all", "series", "instances", "frame"])
def test_a_mask_never_goes_to_another_patient(tmp_path, link):
    images = build.series()
    *_, mask = build.save(tmp_path, images, build.rtstruct(images, link=link, PatientID="P2"))
    for catalog in (index(tmp_path), index(tmp_path, mask)):
        assert not catalog.cases
        assert any(problem.failed and problem.source == str(mask) for problem in catalog.problems)
        assert "Secret" not in reasons(catalog) + str(catalog.inspect())


def test_patients_whose_uids_collide_keep_their_own_masks(tmp_path):
    images = build.series()
    twin = copy.deepcopy([*images, build.rtstruct(images, [("other", block([3]))])])
    for dataset in twin:
        dataset.PatientID = "P2"
    build.save(tmp_path, images, build.rtstruct(images), twin)
    found = [(case.identity["patient_id"], open_case(case).rois[0].name) for case in index(tmp_path).cases]
    assert found == [("P1", "GTV"), ("P2", "other")]


def test_two_masks_give_rows_that_can_be_told_apart(tmp_path):
    images = build.series()
    first = build.rtstruct(images, [("GTV", block()), ("node", block([1]))], StructureSetLabel="reader A")
    second = build.rtstruct(images, [("GTV", block([2]))], StructureSetLabel="reader B")
    second.SOPInstanceUID = first.SOPInstanceUID
    build.save(tmp_path, images, first, second)
    found = {roi.name: roi.voxel_count for roi in open_one(tmp_path).rois}
    assert found == {"GTV [reader A]": 120, "node": 30, "GTV [reader B]": 30}


def test_a_copy_of_a_mask_in_another_encoding_is_the_same_mask(tmp_path):
    images = build.series()
    mask = build.rtstruct(images)
    build.save(tmp_path, images, mask)
    mask.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    build.save(tmp_path, mask)
    assert [roi.name for roi in open_one(tmp_path).rois] == ["GTV"]


def test_a_given_mask_replaces_those_in_the_folder(tmp_path):
    images = build.series()
    build.save(tmp_path / "scan", images, build.rtstruct(images, [("old", block())]))
    (mask,) = build.save(tmp_path / "new", build.seg(images, build.block_mask()))
    assert [roi.name for roi in open_one(tmp_path / "scan", mask).rois] == ["GTV"]
    assert [roi.name for roi in open_one(tmp_path / "scan", mask.parent).rois] == ["GTV"]
    with pytest.raises(InputError, match="folder with 2 RTSTRUCT or SEG files"):
        index(tmp_path / "scan", tmp_path)
    with pytest.raises(InputError, match="is not a mask"):
        index(tmp_path / "scan", tmp_path / "scan/000.dcm")


def test_one_label_map_is_refused_for_several_patients(tmp_path):
    build.save(tmp_path / "scans", build.series(), build.series(PatientID="P2"))
    with pytest.raises(InputError, match="2 patients"):
        index(tmp_path / "scans", build.save_image(tmp_path / "mask.nii", build.block_mask()))


def test_a_mask_that_cannot_be_read_does_not_cost_the_other(tmp_path):
    images = build.series()
    *_, path = build.save(
        tmp_path, images, build.rtstruct(images), build.rtstruct(images, [("CTV", block())])
    )
    path.write_bytes(path.read_bytes()[:-40])
    opened = open_one(tmp_path)
    assert [roi.name for roi in opened.rois] == ["GTV"]
    assert f"{path}: the file is truncated" in reasons(opened)


def test_each_modality_of_a_patient_gets_its_own_mask(data):
    catalog = index([data / f"sarcoma/{modality}/STS_002" for modality in ("ct", "mr", "pet")])
    assert sorted((case.identity["modality"], len(case.masks)) for case in catalog.cases) == [
        ("CT", 1),
        ("MR", 1),
        ("PT", 1),
    ]
    assert not catalog.problems


def test_a_receiver_can_tell_what_is_awaited(tmp_path):
    images = build.series()
    *slices, mask = map(read_header, build.save(tmp_path, images, build.rtstruct(images, link="all")))
    for headers, reason in [(slices, "no mask"), ([mask], images[0].SeriesInstanceUID)]:
        (waiting,) = assemble(headers).waiting
        assert (waiting.failed, waiting.series_uid) == (True, headers[0].series_uid)
        assert reason in waiting.reason
    (early,), (late,) = assemble([mask, *slices[:5]]).cases, assemble([mask, *slices]).cases
    assert (early.arrival.absent, early.arrival.complete, late.arrival.complete) == (3, False, True)
    assert early.key == late.key


def test_headers_survive_json_and_cases_survive_pickling(data, tmp_path):
    shutil.copytree(data / "seg/small", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("nrrd"))
    paths = [
        *tmp_path.glob("*/*"),
        data / "vendors/siemens_enhanced/6_1.dcm",
        data / "lung1/mask_rtstruct/1-1.dcm",
    ]
    headers = [read_header(path, keywords=["StationName"]) for path in paths]
    assert [Header.from_json(header.to_json()) for header in headers] == headers
    case = pickle.loads(pickle.dumps(assemble(headers).cases[0]))
    assert open_case(case).rois[0].voxel_count == 322
    assert case.files == sorted(map(str, [*tmp_path.glob("image/*"), tmp_path / "seg/label.seg"]))
