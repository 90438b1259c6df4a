"""Phases, slabs and mosaics: series that hold more than one plain run of slices."""

from dataclasses import replace

import numpy as np
import pytest

import radharm
from radharm.io.cases import index
from radharm.options.imaging import ImagingOptions
from tests.imaging import build
from tests.imaging.build import GRID, block_mask, noise, only_mask, open_all, open_one, reasons


def phase(value, offset, **tags):
    grid = replace(GRID, origin=(-10, 20, 30 + offset * GRID.spacing[0]))
    return build.series(np.full(GRID.shape, value, np.int16), grid, **tags)


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("offset", [0.5, 0.3, -0.02])
@pytest.mark.parametrize("told_by", ["AcquisitionNumber", "TemporalPositionIdentifier", "order", "restart"])
def test_phases_offset_by_part_of_a_slice_are_never_blended(tmp_path, modality, offset, told_by):
    tags = [{told_by: number} if told_by[0].isupper() else {} for number in (1, 2)]
    first, second = (
        phase(50, 0, modality=modality, **tags[0]),
        phase(150, offset, modality=modality, **tags[1]),
    )
    images = build.as_one_series(first, second)
    for count, image in enumerate(second if told_by == "restart" else [], start=1):
        image.InstanceNumber = count
    build.save(tmp_path, images, build.rtstruct(first))
    opened = open_all(tmp_path)
    assert sorted(np.unique(one.scan.read()).tolist() for one in opened) == [[50], [150]]
    (drawn_on,) = (one for one in opened if one.scan.read().max() == 50)
    assert np.array_equal(only_mask(drawn_on), block_mask())


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("renumbered", [False, True])
def test_untagged_phases_stay_apart_among_copies_and_when_numbered_by_position(tmp_path, copies, renumbered):
    first, second = phase(50, 0, AcquisitionTime="101500"), phase(150, 0.5, AcquisitionTime="101540.25")
    images = build.as_one_series(*zip(first, second, strict=True) if renumbered else (first, second))
    build.save(tmp_path, images * copies, build.rtstruct(first))
    assert [np.unique(one.scan.read()).tolist() for one in open_all(tmp_path)] == [[50], [150]]


@pytest.mark.parametrize("tagged", [True, False])
def test_odd_and_even_mr_slices_acquired_in_turn_are_one_volume(tmp_path, tagged):
    images = build.series(modality="MR")
    for at, image in enumerate(images if tagged else []):
        image.AcquisitionNumber, image.AcquisitionTime = 1 + at % 2, f"10{at % 2}000"
    build.save(tmp_path, build.as_one_series(images[::2], images[1::2]), build.rtstruct(images))
    assert np.array_equal(open_one(tmp_path).scan.read(), noise())


@pytest.mark.parametrize(
    ("spans", "rounding"),
    [
        ([(0, 5), (4, 16)], 0),
        ([(4, 16), (0, 5)], 0.01),
        ([(0, 6), (4, 16)], 0),
        ([(0, 4), (3, 9), (8, 16)], 0),
    ],
)
def test_slabs_that_share_slices_are_one_volume_with_the_earlier_slab_s(tmp_path, spans, rounding):
    grid = replace(GRID, shape=(16, 12, 15))
    slabs, truth = [], np.zeros(grid.shape, np.int16)
    for number, (start, stop) in reversed(list(enumerate(spans))):
        moved = replace(grid, origin=(-10, 20, 30 + number * rounding))
        slabs.insert(0, build.series(noise(grid.shape, number), moved, AcquisitionNumber=number)[start:stop])
        truth[start:stop] = noise(grid.shape, number)[start:stop]
    images = build.as_one_series(*slabs)
    build.save(tmp_path, images, build.rtstruct(images, link="all"))
    opened = open_one(tmp_path)
    assert np.array_equal(opened.scan.read(), truth)
    assert np.array_equal(only_mask(opened), block_mask(grid.shape))
    assert "slabs joined" in opened.rois[0].notes[0]


@pytest.mark.parametrize(
    ("first_agent", "second_time", "values"),
    [
        ("NONE", "120005", [[50], [150]]),
        ("Omnipaque", "120040", [[50], [150]]),
        ("Omnipaque", "120005", [[50, 150]]),
    ],
)
def test_slabs_are_joined_only_within_one_contrast_phase(tmp_path, first_agent, second_time, values):
    grid, slabs = replace(GRID, shape=(16, 12, 15)), []
    for value, agent, time in [(50, first_agent, "120000"), (150, "Omnipaque", second_time)]:
        tags = {"AcquisitionNumber": value, "ContrastBolusAgent": agent, "AcquisitionTime": time}
        slabs.append(build.series(np.full(grid.shape, value, np.int16), grid, **tags))
    images = build.as_one_series(slabs[0][:10], slabs[1][6:])
    build.save(tmp_path, images, build.rtstruct(images))
    stacks = [volume.stack for volume in index(tmp_path).series[0].volumes]
    assert [sorted({one[0].tags["AcquisitionNumber"] for one in stack.slices}) for stack in stacks] == values


def test_a_mosaic_is_refused(data, tmp_path):
    mask = build.save_image(tmp_path / "mask.nrrd", block_mask())
    catalog = index(data / "vendors/transfer_syntaxes/1.dcm", mask)
    assert not catalog.cases
    assert [(one.failed, "mosaic" in one.reason) for one in catalog.problems] == [(True, True)]


def test_a_mosaic_beside_the_series_with_the_mask_is_no_failure(tmp_path):
    images = build.series(modality="MR")
    mosaic = build.series(modality="MR", like=images[0], ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])
    build.save(tmp_path, images, mosaic, build.rtstruct(images))
    assert [problem.failed for problem in index(tmp_path).problems] == [False]
    build.save(tmp_path, build.rtstruct(mosaic))
    assert ["mosaic" in one.reason for one in index(tmp_path).problems if one.failed] == [True]


PHASES = {name: {"match": {"SeriesDescription": f"*{name}*"}} for name in ("arterial", "venous")}


def test_ct_phases_are_named_and_share_a_mask(tmp_path):
    arterial = phase(150, 0, SeriesDescription="Liver arterial")
    venous = phase(90, 0, like=arterial[0], SeriesDescription="Liver venous")
    build.save(tmp_path, arterial, venous, build.rtstruct(arterial))
    (row,) = radharm.extract(tmp_path, {"sequences": PHASES, "wide": True}, jobs=1).to_dict("records")
    assert (row["arterial_original_firstorder_Mean"], row["venous_original_firstorder_Mean"]) == (150, 90)
    assert row["venous_series_description"] == "Liver venous"


def test_a_ct_study_that_fits_no_rule_says_so(tmp_path):
    images = build.series()
    build.save(tmp_path, images, build.rtstruct(images))
    catalog = index(tmp_path, options=ImagingOptions(sequences=PHASES))
    assert (len(catalog.cases), catalog.waiting) == (1, [])
    assert "fits any of the named sequences" in reasons(catalog)
