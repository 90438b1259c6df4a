"""The rules for image correctors."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from radharm.data.modality import find_modality
from radharm.data.planes import Turn, cropped, standard_turn
from radharm.data.scan import Box, Roi, Scan
from radharm.errors import CaseError
from radharm.model.file.steps import store_step
from radharm.options.batch import label_columns_of
from radharm.plugin.image_correctors.batch_image_corrector import BatchImageCorrector
from radharm.plugin.image_correctors.image_corrector import ImageCorrector
from radharm.plugin.image_correctors.scans import Matched, OpenScan, Scans
from radharm.plugin.step import checked_options
from radharm.testing.declaration import expect, fresh, saved_and_loaded

_CHECKED_SCANS = 2
_OTHER_ORDERS = (Turn((1, 0, 2), (False, True, False)), Turn((2, 0, 1), (True, False, True)))
#: An ROI's mean and SD count as unchanged if they move by less than this share of its SD.
_SLIGHT = 0.1


def _columns(one: OpenScan) -> dict[Any, Any]:
    return one.row.table.to_dict("records")[0]


def _matched(corrector: ImageCorrector, one: OpenScan) -> Matched:
    return corrector.transform(one.scan, _columns(one), one.rois)


def _sample(scans: Scans) -> list[OpenScan]:
    return [scans.open(index) for index in range(min(len(scans), _CHECKED_SCANS))]


def _voxels(corrector: ImageCorrector, scans: Scans) -> list[np.ndarray]:
    return [np.array(_matched(corrector, one).scan.read()) for one in _sample(scans)]


def _expect_same_voxels(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for first, second in zip(actual, expected, strict=True):
        expect(first.shape == second.shape, f"the shape is {first.shape} instead of {second.shape}.")
        difference = np.abs(first.astype(float) - second).max()
        expect(difference <= 1e-6 * np.abs(second).max(), f"voxels differ by up to {difference:.3g}.")


def _with_source(scans: Scans, source: Callable[[Scan, Box], np.ndarray]) -> Scans:
    def opener(position: int) -> tuple[Scan, Sequence[Roi]]:
        one = scans.open(position)
        return replace(one.scan, source=partial(source, one.scan)), one.rois

    return Scans(scans.rows.table, opener)


def _mean_and_sd(corrector: ImageCorrector, one: OpenScan) -> np.ndarray:
    """Those of the scan's first ROI after the correction, or of the whole scan if it has none."""
    matched = _matched(corrector, one)
    roi = _first_roi(matched.scan, matched.rois)
    values = matched.scan.read(roi.box)[roi.mask].astype(float)
    return np.array([values.mean(), values.std()])


def _first_roi(scan: Scan, rois: Sequence[Roi]) -> Roi:
    return rois[0] if rois else Roi.from_mask("scan", np.ones(scan.grid.shape, dtype=bool))


def _expect_about_the_same(actual: np.ndarray, expected: np.ndarray) -> None:
    expect(
        np.abs(actual - expected).max() <= _SLIGHT * expected[1] + 1e-6 * abs(expected[0]),
        "the ROI has a mean and SD of {:.4g} and {:.4g} instead of {:.4g} and {:.4g}.".format(
            *actual, *expected
        ),
    )


def _stored_as(scans: Scans, turn: Turn) -> Scans:
    def opener(position: int) -> tuple[Scan, Sequence[Roi]]:
        one = scans.open(position)
        return turn.scan(one.scan), [turn.roi(roi, one.scan.grid) for roi in one.rois]

    return Scans(scans.rows.table, opener, scans.masked)


def _cut_through_roi(one: OpenScan) -> tuple[OpenScan, list[OpenScan]]:
    """A scan that ends in the middle of its ROI, and copies that go on with padding of two values."""
    turn = standard_turn(one.scan)
    scan, roi = turn.scan(one.scan), turn.roi(_first_roi(one.scan, one.rois), one.scan.grid)
    slices, rows, columns = scan.grid.shape
    end = (roi.box[2].start + roi.box[2].stop + 1) // 2
    beyond = np.broadcast_to(np.arange(columns) >= end, scan.grid.shape)
    half = replace(one, rois=[Roi.from_mask(roi.name, roi.full_mask(scan.grid) & ~beyond, (0, 0, 0))])
    modality, voxels = find_modality(scan.modality), scan.read().astype(float)
    padded = []
    for value in (0, -2000 if modality and modality.in_hounsfield_units else 2 * voxels.max()):
        source = np.where(beyond, value, voxels).__getitem__
        padded.append(
            replace(half, scan=replace(scan, source=source, padded=(scan.grid, beyond.__getitem__)))
        )
    return replace(half, scan=cropped(scan, (slice(0, slices), slice(0, rows), slice(0, end)))), padded


def corrects_the_scans_it_was_fitted_on(corrector: ImageCorrector, scans: Scans) -> None:
    """Each training scan gives finite voxels that fill its grid, and keeps its ROIs and its modality."""
    corrector.fit(scans)
    for one in scans:
        matched = _matched(corrector, one)
        voxels, grid = matched.scan.read(), matched.scan.grid
        expect(
            voxels.shape == tuple(grid.shape), f"voxels of shape {voxels.shape} on a grid of {grid.shape}."
        )
        expect(np.isfinite(voxels).all(), "voxels that are not finite.")
        expect(matched.scan.modality == one.scan.modality, f"the modality {matched.scan.modality!r}.")
        for roi in matched.rois:
            expect(voxels[roi.box].shape == roi.mask.shape, f"the ROI {roi.name!r} does not fit the grid.")
        others = [name for name in matched.acquisition if not name.startswith("acq_")]
        expect(not others, f"it changes the columns {others}, which are no scan parameters.")


def leaves_its_scans_unchanged(corrector: ImageCorrector, scans: Scans) -> None:
    """Neither `learn` nor `correct` writes to the voxels that it reads."""

    def read_only(scan: Scan, box: Box) -> np.ndarray:
        voxels = scan.read(box).view()
        voxels.flags.writeable = False
        return voxels

    protected = _with_source(scans, read_only)
    _voxels(corrector.fit(protected), protected)


def same_voxels_in_any_box(corrector: ImageCorrector, scans: Scans) -> None:
    """A voxel's value does not depend on the box that it is read in. Give a filter its margin."""
    corrector.fit(scans)
    for one, whole in zip(_sample(scans), _voxels(corrector, scans), strict=True):
        z, y, x = (slice(size // 3, size // 2 + 1) for size in whole.shape)
        for box in ((z, y, x), (slice(0, 1), slice(0, y.stop), slice(x.start, None))):
            _expect_same_voxels([_matched(corrector, one).scan.read(box)], [whole[box]])


def same_voxels_in_any_storage_order(corrector: ImageCorrector, scans: Scans) -> None:
    """The same voxels at the same places give one result, whichever way the file orders its axes."""
    expected, sample = _voxels(fresh(corrector).fit(scans), scans), _sample(scans)
    for turn in _OTHER_ORDERS:
        turned = _stored_as(scans, turn)
        _expect_same_voxels(
            [turn.back.array(one) for one in _voxels(corrector.fit(turned), turned)], expected
        )
        for one, other in zip(sample, _sample(turned), strict=True):
            _expect_about_the_same(_mean_and_sd(corrector, other), _mean_and_sd(corrector, one))


def padding_stays_out_of_an_roi(corrector: ImageCorrector, scans: Scans) -> None:
    """Padding counts as the image's edge. Use `filtered_scan`, or leave out `scan.padding()`."""
    corrector.fit(scans)
    for one in _sample(scans):
        cut, padded = _cut_through_roi(one)
        for other in padded:
            with suppress(CaseError):
                _expect_about_the_same(_mean_and_sd(corrector, other), _mean_and_sd(corrector, cut))


def same_result_beside_other_scans(corrector: ImageCorrector, scans: Scans) -> None:
    """A result depends neither on which scans came first in the fit, nor on whether they were rounded."""
    sample = _sample(scans)
    in_order = fresh(corrector).fit(scans)
    corrector.fit(scans.where(np.arange(len(scans))[::-1]))
    for one in sample:
        _expect_about_the_same(_mean_and_sd(corrector, one), _mean_and_sd(in_order, one))

    # Values are scaled so that rounding keeps the training scans' detail, and would ruin the others'.
    scale = max(1000 / (float(np.ptp(sample[0].scan.read().astype(float))) or 1), 1)
    rounded = _with_source(scans, lambda scan, box: np.rint(scale * scan.read(box)))
    whole = fresh(corrector).fit(rounded)
    fractional = corrector.fit(_with_source(rounded, lambda scan, box: scan.read(box) + 1e-6))
    for one in _sample(_with_source(scans, lambda scan, box: scale / 1000 * scan.read(box))):
        with suppress(CaseError):
            _expect_about_the_same(_mean_and_sd(whole, one), _mean_and_sd(fractional, one))


def image_fit_is_repeatable(corrector: ImageCorrector, scans: Scans) -> None:
    """The same scans give the same fit, whatever was fitted before."""
    expected = _voxels(fresh(corrector).fit(scans), scans)
    corrector.fit(_with_source(scans, lambda scan, box: 1.1 * scan.read(box)))
    _expect_same_voxels(_voxels(corrector.fit(scans), scans), expected)


def correcting_changes_no_state(corrector: ImageCorrector, scans: Scans) -> None:
    """A fitted corrector is frozen: earlier scans have no effect on later ones."""
    expected = _voxels(corrector.fit(scans), scans)
    _voxels(corrector, _with_source(scans, lambda scan, box: 1.1 * scan.read(box)))
    _expect_same_voxels(_voxels(corrector, scans), expected)


def survives_saving_and_sending(corrector: ImageCorrector, scans: Scans) -> None:
    """A model file holds all that was learned, and a fitted corrector can be sent to workers."""
    expected = _voxels(corrector.fit(scans), scans)
    _expect_same_voxels(_voxels(saved_and_loaded(corrector), scans), expected)
    _expect_same_voxels(_voxels(cloudpickle.loads(cloudpickle.dumps(corrector)), scans), expected)


def keeps_no_patient_id(corrector: ImageCorrector, scans: Scans) -> None:
    """A model file is passed around, so the state names no patient."""
    state = repr(store_step(corrector.fit(scans))["state"])
    # A short ID, such as 7, may be any other text's part.
    named = sorted({patient for patient in scans.patients if len(patient) > 4 and patient in state})
    expect(not named, f"the state has {named[:3]}.")


def reads_no_further_than_it_says(corrector: ImageCorrector, scans: Scans) -> None:
    """A corrected slice needs no slice beyond `slice_reach_mm`, since a node does not wait for those."""
    reach = corrector.fit(scans).slice_reach_mm()
    if math.isinf(reach):
        return
    spans: list[slice] = []

    def noted(scan: Scan, box: Box) -> np.ndarray:
        spans.append(box[0])
        return scan.read(box)

    for one in _sample(_with_source(scans, noted)):
        spans.clear()
        corrected = _matched(corrector, one).scan
        middle = corrected.grid.shape[0] // 2
        corrected.read((slice(middle, middle + 1), slice(None), slice(None)))
        centre = one.scan.grid.to_index(corrected.grid.to_patient(np.array([middle, 0, 0])))[0]
        spacing = one.scan.grid.spacing[0]
        for span in spans:
            furthest = max(centre - span.start, span.stop - 1 - centre) * spacing
            allowed = reach + corrected.grid.spacing[0] / 2
            expect(furthest <= allowed, f"it reads a slice {furthest:g} mm away, and states {reach:g} mm.")


def refuses_a_scan_of_an_unseen_batch(corrector: ImageCorrector, scans: Scans) -> None:
    """A scan of a batch that the fit did not see is refused. If you override `check_rows`, call `super()`."""
    if not isinstance(corrector, BatchImageCorrector):
        return
    corrector.fit(scans)
    one = scans.open(0)
    for name in label_columns_of(checked_options(corrector)["batch"]):
        try:
            corrector.transform(one.scan, {**_columns(one), name: "never seen"})
        except CaseError:
            continue
        raise AssertionError(f"a scan with an unseen {name} was corrected.")


RULES = [
    corrects_the_scans_it_was_fitted_on,
    leaves_its_scans_unchanged,
    same_voxels_in_any_box,
    same_voxels_in_any_storage_order,
    padding_stays_out_of_an_roi,
    same_result_beside_other_scans,
    image_fit_is_repeatable,
    correcting_changes_no_state,
    survives_saving_and_sending,
    keeps_no_patient_id,
    reads_no_further_than_it_says,
    refuses_a_scan_of_an_unseen_batch,
]
