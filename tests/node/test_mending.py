"""A faulty mask, and the mended one that follows it under a new UID."""

import copy
import re

import pytest
from typer.testing import CliRunner

from radharm.cli import build_app
from radharm_daemon.commands.dismiss import dismiss
from tests.node.studies import extracted, study, under_a_new_uid
from tests.node.support import assert_same_rows


def misplace(mask):
    for contour in mask.ROIContourSequence[0].ContourSequence:
        contour.ContourData = [value + 900 * (at % 3 == 0) for at, value in enumerate(contour.ContourData)]


def empty(mask):
    del mask.ROIContourSequence[0].ContourSequence


def without_rois(mask):
    mask.StructureSetROISequence, mask.ROIContourSequence = [], []


def with_second_roi(mask, name):
    mask = copy.deepcopy(mask)
    roi, contours = copy.deepcopy(mask.StructureSetROISequence[0]), copy.deepcopy(mask.ROIContourSequence[0])
    roi.ROIName, roi.ROINumber, contours.ReferencedROINumber = name, 9, 9
    mask.StructureSetROISequence.append(roi)
    mask.ROIContourSequence.append(contours)
    return mask


@pytest.mark.parametrize("spoil", [misplace, empty, without_rois])
def test_the_mended_roi_keeps_its_name_and_the_one_step_left_is_offered(bench, tmp_path, spoil):
    images, mask = study()
    faulty = under_a_new_uid(mask)
    spoil(faulty)
    bench.start().receive([*images, faulty])
    bench.receive([mask])
    bench.outwait()
    expected = extracted(tmp_path, [*images, mask])
    assert_same_rows(bench.export(), expected)
    [item] = bench.status()["attention"]
    assert re.findall("`(.*?)`", item["next_step"]) == [f"radharm dismiss --mask {faulty.SOPInstanceUID}"]
    assert not re.search("Send|Draw", item["next_step"])
    dismiss(bench.config, masks=[faulty.SOPInstanceUID])
    bench.outwait()
    assert_same_rows(bench.export(), expected)
    assert bench.status()["attention"] == []


def test_status_lists_an_empty_roi_once_and_gives_the_next_step(bench):
    images, mask = study()
    empty(mask)
    bench.start().receive([*images, mask])
    bench.outwait()
    printed = CliRunner().invoke(build_app(), ["status", "-c", str(bench.folder / "node.yaml")]).stdout
    assert printed.count(mask.PatientID) == 1
    assert "Next, for case 1: Draw the ROI" in printed


def test_a_mask_that_has_other_sound_rois_is_not_called_spare(bench):
    images, mask = study()
    first = under_a_new_uid(with_second_roi(mask, "Node"))
    empty(first)
    bench.start().receive([*images, first, mask])
    bench.outwait()
    assert (sorted(bench.export()["roi_name"]), bench.status()["attention"]) == (["GTV", "Node"], [])


def test_an_empty_roi_does_not_rename_its_namesake_in_the_same_file(tmp_path):
    images, mask = study()
    mask = with_second_roi(mask, "GTV")
    empty(mask)
    assert extracted(tmp_path, [*images, mask])["roi_name"].tolist() == ["GTV"]


def test_an_roi_that_the_extractor_refuses_does_not_rename_a_sound_one(tmp_path):
    images, mask = study()
    small = under_a_new_uid(mask)
    del small.ROIContourSequence[0].ContourSequence[1:]
    config = {"extractor": {"params": {"setting": {"minimumROIDimensions": 3}}}}
    assert extracted(tmp_path, [*images, mask, small], config)["roi_name"].tolist() == ["GTV"]
