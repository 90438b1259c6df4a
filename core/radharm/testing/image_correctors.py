"""The rules for image correctors."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from radharm.correction.batch_image_corrector import BatchImageCorrector
from radharm.correction.image_corrector import ImageCorrector
from radharm.correction.scans import Matched, OpenScan, Scans
from radharm.errors import CaseError
from radharm.model import file
from radharm.model.stored_steps import store_step
from radharm.options.batch import label_columns_of
from radharm.plugin.state import restore_state
from radharm.plugin.step import checked_options
from radharm.scan import Box, Roi, Scan
from radharm.testing.declaration import fresh
from radharm.testing.expect import expect

_CHECKED_SCANS = 2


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
    with tempfile.TemporaryDirectory() as folder:
        file.write(store_step(corrector), Path(folder, "check.rhm"))
        saved = file.read(Path(folder, "check.rhm"))
    restored = fresh(corrector)
    restore_state(restored, saved["state"], saved["state_versions"])
    _expect_same_voxels(_voxels(restored, scans), expected)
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
    image_fit_is_repeatable,
    correcting_changes_no_state,
    survives_saving_and_sending,
    keeps_no_patient_id,
    reads_no_further_than_it_says,
    refuses_a_scan_of_an_unseen_batch,
]
