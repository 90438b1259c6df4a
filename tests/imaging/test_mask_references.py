"""Masks for several series or phases: each contour or frame belongs to the image that it names."""

from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from radharm.simulation import Patient
from radharm.simulation.pet import PetScan
from tests.imaging import build
from tests.imaging.build import GRID, full_masks, item, only_mask, open_all, open_one, reasons

INHALE = np.s_[1:4, 1:5, 3:9]
EXHALE = {"beside": np.s_[1:4, 6:11, 3:9], "partly": np.s_[2:6, 3:8, 3:9], "below": np.s_[4:7, 1:5, 3:9]}
CARRIED = "mask carried from another series"


def filled(box):
    mask = np.zeros(GRID.shape, dtype=bool)
    mask[box] = True
    return mask


def phases(layout="series", by="TemporalPositionIdentifier", modality="CT"):
    """The files of two phases whose voxels are 1 and 2, and each phase's references to its slices."""
    first = build.series(np.full(GRID.shape, 1, np.int16), modality=modality, **{by: 1})
    second = build.series(np.full(GRID.shape, 2, np.int16), modality=modality, like=first[0], **{by: 2})
    files = first + second if layout == "series" else build.as_one_series(first, second)
    if layout != "enhanced":
        named = [item(ReferencedSOPInstanceUID=image.SOPInstanceUID) for image in files]
    else:
        files = [build.enhanced(files)]
        named = []
        for at, group in enumerate(files[0].PerFrameFunctionalGroupsSequence):
            group.FrameContentSequence = [item(TemporalPositionIndex=1 + at // 8)]
            named.append(item(ReferencedSOPInstanceUID=files[0].SOPInstanceUID, ReferencedFrameNumber=at + 1))
    return files, named[:8], named[8:]


def listing(files, keyword):
    by_series = {}
    for image in files:
        reference = item(ReferencedSOPInstanceUID=image.SOPInstanceUID)
        by_series.setdefault(image.SeriesInstanceUID, []).append(reference)
    return [item(SeriesInstanceUID=series, **{keyword: images}) for series, images in by_series.items()]


def structure_set(files, **rois):
    """It lists the `files`. Each ROI is a list of boxes, each with the references of its phase."""
    drawn = {
        name: [(named[at], at, box) for named, box in boxes for at in range(8)[box[0]]]
        for name, boxes in rois.items()
    }
    outlines = [
        (name, [build.rectangle(at, *((one.start, one.stop) for one in box[1:])) for _, at, box in parts])
        for name, parts in drawn.items()
    ]
    mask = build.rtstruct(files, outlines)
    study = mask.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    study.RTReferencedSeriesSequence = listing(files, "ContourImageSequence")
    for roi, parts in zip(reversed(mask.ROIContourSequence), drawn.values(), strict=True):
        for contour, (reference, _, _) in zip(roi.ContourSequence, parts, strict=True):
            contour.ContourImageSequence = [reference]
    return mask


def segmentation(files, GTV):
    mask = build.seg(files, filled(INHALE))
    mask.ReferencedSeriesSequence = listing(files, "ReferencedInstanceSequence")
    groups, planes = [], []
    for named, box in GTV:
        slices = range(8)[box[0]][::-1]
        own = build.seg(files, filled(box)).PerFrameFunctionalGroupsSequence
        for at, group in zip(slices, own, strict=True):
            group.DerivationImageSequence = [item(SourceImageSequence=[named[at]])]
            groups.append(group)
            planes.append(filled(box)[at])
    mask.PerFrameFunctionalGroupsSequence, mask.NumberOfFrames = groups, len(groups)
    mask.PixelData = np.packbits(planes, bitorder="little").tobytes()
    return mask


def by_phase(folder, **options):
    return {int(one.scan.read().max()): one for one in open_all(folder, **options)}


@pytest.mark.parametrize("write", [structure_set, segmentation])
@pytest.mark.parametrize("layout", ["series", "stacks", "enhanced"])
@pytest.mark.parametrize("moved", EXHALE)
def test_each_phase_gets_what_is_drawn_on_it(tmp_path, write, layout, moved):
    files, first, second = phases(layout)
    build.save(tmp_path, files, write(files, GTV=[(first, INHALE), (second, EXHALE[moved])]))
    opened = by_phase(tmp_path)
    assert np.array_equal(only_mask(opened[1]), filled(INHALE))
    assert np.array_equal(only_mask(opened[2]), filled(EXHALE[moved]))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("listed", [8, 16])
def test_an_roi_stays_on_its_series_also_if_only_its_contours_name_that(tmp_path, listed, syntax):
    files, first, second = phases()
    mask = structure_set(files[:listed], inhale=[(first, INHALE)], exhale=[(second, EXHALE["beside"])])
    mask.file_meta.TransferSyntaxUID = syntax
    build.save(tmp_path, files, mask)
    opened = by_phase(tmp_path)
    assert [list(full_masks(opened[phase])) for phase in (1, 2)] == [["inhale"], ["exhale"]]
    assert [(one.roi_name, one.failed) for one in opened[1].problems] == [("exhale", False)]


@pytest.mark.parametrize("write", [structure_set, segmentation])
@pytest.mark.parametrize("layout", ["series", "stacks"])
@pytest.mark.parametrize("listed", [8, 16])
def test_an_absent_phase_adds_nothing_to_the_present_one(tmp_path, write, layout, listed):
    files, first, second = phases(layout)
    build.save(tmp_path, files[:8], write(files[:listed], GTV=[(first, INHALE), (second, EXHALE["partly"])]))
    assert np.array_equal(only_mask(open_one(tmp_path)), filled(INHALE))


def test_a_contour_on_a_lost_slice_still_gets_the_roi_refused(tmp_path):
    files, first, second = phases()
    mask = structure_set(files, GTV=[(first, INHALE), (second, EXHALE["beside"])])
    build.save(tmp_path, files[:3], files[4:], mask)
    lost, whole = open_all(tmp_path)
    assert not lost.rois
    assert "missing" in reasons(lost)
    assert np.array_equal(only_mask(whole), filled(EXHALE["beside"]))


def test_an_roi_on_one_stack_is_carried_to_the_others_and_says_so(tmp_path):
    files, first, _ = phases("stacks")
    build.save(tmp_path, files, structure_set(files, GTV=[(first, INHALE)]))
    opened = by_phase(tmp_path)
    assert np.array_equal(only_mask(opened[2]), filled(INHALE))
    assert [opened[at].rois[0].notes for at in (1, 2)] == [(), ("mask carried from the stack time=1",)]


def test_a_third_phase_takes_neither_of_two_drawings(tmp_path):
    files, first, second = phases("stacks")
    third = build.series(np.full(GRID.shape, 3, np.int16), TemporalPositionIdentifier=3)
    mask = structure_set(files, GTV=[(first, INHALE), (second, EXHALE["beside"])])
    build.save(tmp_path, build.as_one_series(files, third), mask)
    opened = by_phase(tmp_path)[3]
    assert not opened.rois
    assert "drawn differently" in reasons(opened)


@pytest.mark.parametrize("by", ["EchoTime", "TemporalPositionIdentifier"])
def test_one_roi_whose_slices_name_different_stacks_stays_whole(tmp_path, by):
    files, first, second = phases("stacks", by, "MR")
    mixed = first[:3] + second[3:] if by == "EchoTime" else [(first, second)[at % 2][at] for at in range(8)]
    build.save(tmp_path, files, structure_set(files, GTV=[(mixed, np.s_[2:6, 2:7, 3:9])]))
    assert [np.array_equal(only_mask(one), build.block_mask()) for one in open_all(tmp_path)] == [True, True]


def test_an_roi_that_goes_on_in_another_phases_slab_is_not_cut_in_two(tmp_path):
    lower = build.series(AcquisitionNumber=1)
    later = replace(GRID, origin=tuple(GRID.to_patient(np.array([2, 0, 0]))))
    upper = build.series(grid=later, AcquisitionNumber=2)
    files = build.as_one_series(lower, upper)
    mask = build.rtstruct(files, [("GTV", build.block(range(6, 10)))], link="all")
    for contour, image in zip(mask.ROIContourSequence[0].ContourSequence, lower[6:] + upper[6:], strict=True):
        contour.ContourImageSequence = [item(ReferencedSOPInstanceUID=image.SOPInstanceUID)]
    build.save(tmp_path, files, mask)
    assert [(len(one.rois), one.problems[0].failed) for one in open_all(tmp_path)] == [(0, True)] * 2


def test_contours_that_name_no_image_are_noted_on_both_series(tmp_path):
    files, first, _ = phases()
    mask = structure_set(files, GTV=[(first, INHALE)])
    for contour in mask.ROIContourSequence[0].ContourSequence:
        del contour.ContourImageSequence
    build.save(tmp_path, files, mask)
    assert ["does not say which" in one.rois[0].notes[0] for one in open_all(tmp_path)] == [True, True]


def test_named_sequences_keep_their_own_drawing_and_take_the_others(tmp_path):
    files, first, second = phases(by="EchoTime", modality="MR")
    rois = {"GTV": [(first, INHALE), (second, EXHALE["beside"])], "node": [(first, EXHALE["below"])]}
    build.save(tmp_path, files, structure_set(files, **rois))
    opened = by_phase(tmp_path, sequences={f"T{at}": {"match": {"EchoTime": str(at)}} for at in (1, 2)})[2]
    masks = full_masks(opened)
    assert np.array_equal(masks["GTV"], filled(EXHALE["beside"]))
    assert np.array_equal(masks["node"], filled(EXHALE["below"]))
    assert opened.rois[1].notes == (CARRIED,)


def test_a_pet_that_the_mask_names_too_takes_the_rois_of_the_ct(tmp_path):
    patient = Patient(shape=(8, 32, 32))
    *ct, mask = patient.datasets()
    pet = PetScan(patient).datasets()[:-1]
    study = mask.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    study.RTReferencedSeriesSequence = listing(ct + pet, "ContourImageSequence")
    build.save(tmp_path, ct, pet, mask)
    assert {one.scan.modality: CARRIED in one.rois[0].notes for one in open_all(tmp_path)} == {
        "CT": False,
        "PT": True,
    }


def test_an_image_file_does_not_get_the_union_of_two_series(tmp_path):
    files, first, second = phases()
    rois = {"GTV": [(first, INHALE), (second, EXHALE["beside"])], "node": [(first, INHALE)]}
    (mask,) = build.save(tmp_path, structure_set(files, **rois))
    assert list(full_masks(open_one(build.save_image(tmp_path / "ct.nii", build.noise()), mask))) == ["node"]


def test_contours_copied_with_their_old_references_stay_on_the_series_that_the_mask_lists(tmp_path):
    files, first, _ = phases()
    build.save(tmp_path, files, structure_set(files[8:], GTV=[(first, INHALE)]))
    ((phase, opened),) = by_phase(tmp_path).items()
    assert (phase, opened.rois[0].notes) == (2, ())
    assert np.array_equal(only_mask(opened), filled(INHALE))
