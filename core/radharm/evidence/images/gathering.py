"""Gathering the evidence on a run's image correctors: their curves, pictures, and scores on pairs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from radharm.config import Config
from radharm.data.scan import Box, Grid, Roi, Scan
from radharm.errors import CaseError
from radharm.evidence.images.pairs import MAX_PAIRS, MAX_PATIENTS, Pair, batch_labels, find_pairs, match
from radharm.evidence.images.results import ImageEvidence, RoiView
from radharm.evidence.images.scores import PairScorer
from radharm.model.images import ImageChain
from radharm.plugin.image_correctors.scans import OpenScan, Scans
from radharm.plugin.registry import describe_failure

_MAX_SCORED_BATCHES = 12
_MAX_VIEWS = 4
#: So many scans of a batch are tried for one that is changed and has an ROI.
_MAX_TRIED_SCANS = 4

PairsByBatch = dict[tuple[str, str], list[Pair]]


def evaluate_images(chain: ImageChain, scans: Scans, config: Config, frozen: bool) -> ImageEvidence:
    """Show what image correctors do, and score them where there are pairs. What fails becomes a remark.

    Unless `frozen`, the config's image correctors are fitted again without the ROIs that are scored.
    """
    evidence = ImageEvidence([step.name for step in chain.steps], frozen)
    for step in chain.steps:
        with _failure_as_remark(evidence, f"The curves of {step.name} could not be drawn"):
            evidence.curves.extend((step.name, curve) for curve in step.curves())

    has_rois = scans.masked.any()
    if not has_rois:
        scans = with_central_rois(scans)
    labels = batch_labels(chain, scans)
    pairs_by_batch: PairsByBatch = {}
    with _failure_as_remark(evidence, "The search for pairs failed"):
        pairs_by_batch = find_pairs(chain, scans, labels)
    if has_rois:
        _add_scores(evidence, PairScorer(chain, scans, labels, config, frozen), pairs_by_batch)
    _add_views(evidence, chain, scans, labels, pairs_by_batch)
    return evidence


def _add_scores(evidence: ImageEvidence, scorer: PairScorer, pairs_by_batch: PairsByBatch) -> None:
    for names, pairs in list(pairs_by_batch.items())[:_MAX_SCORED_BATCHES]:
        with _failure_as_remark(evidence, f"{names[0]} could not be scored against {names[1]}"):
            evidence.agreement.append(scorer.score(names, pairs))
    if len(pairs_by_batch) > _MAX_SCORED_BATCHES:
        evidence.remarks.append(f"Only the first {_MAX_SCORED_BATCHES} batches with pairs were scored.")
    if any(one.patients == MAX_PATIENTS or one.pairs == MAX_PAIRS for one in evidence.agreement):
        evidence.remarks.append(f"At most {MAX_PAIRS} paired ROIs of {MAX_PATIENTS} patients are scored.")


def _add_views(
    evidence: ImageEvidence, chain: ImageChain, scans: Scans, labels: list[str], pairs_by_batch: PairsByBatch
) -> None:
    """View one ROI of each batch, those with pairs first."""
    paired = set()
    for (batch, _), pairs in pairs_by_batch.items():
        paired |= {labels[pairs[0].changed], labels[pairs[0].reference]}
        if len(evidence.views) < _MAX_VIEWS:
            with _failure_as_remark(evidence, f"No ROI of {batch} could be drawn"):
                evidence.views.append(_paired_view(chain, scans, batch, pairs[0]))
    for batch in sorted(set(labels) - paired):
        if len(evidence.views) < _MAX_VIEWS:
            positions = [position for position, label in enumerate(labels) if label == batch]
            with _failure_as_remark(evidence, f"No ROI of {batch or 'the scans'} could be drawn"):
                evidence.views.extend(_unpaired_views(chain, scans, batch, positions))


def _paired_view(chain: ImageChain, scans: Scans, batch: str, pair: Pair) -> RoiView:
    one = scans.open(pair.changed)
    largest = max((one.rois[position] for position, _ in pair.rois), key=lambda roi: roi.voxel_count)
    return view_roi(chain, batch, one, largest, match(chain, scans.open(pair.reference)).scan)


def _unpaired_views(chain: ImageChain, scans: Scans, batch: str, positions: list[int]) -> list[RoiView]:
    """View the first of a batch's scans that can be shown; none if the batch is left as it is."""
    for position in positions[:_MAX_TRIED_SCANS]:
        with suppress(CaseError):
            one = scans.open(position)
            if one.rois and match(chain, one).scan is not one.scan:
                return [view_roi(chain, batch, one, one.rois[0], None)]
    return []


@contextmanager
def _failure_as_remark(evidence: ImageEvidence, what: str) -> Iterator[None]:
    """The tables and the model are already written, so a fault in the evidence must not end the run."""
    try:
        yield
    except Exception as error:
        evidence.remarks.append(f"{what}: {describe_failure(error)}")


_MARGIN_SHARE = 0.3
_MIN_MARGIN_MM = 8


def view_roi(chain: ImageChain, batch: str, one: OpenScan, roi: Roi, reference: Scan | None) -> RoiView:
    """Show the ROI's largest slice, on the pixels of the corrected scan."""
    matched = match(chain, one, [roi])
    grid, moved = matched.scan.grid, matched.rois[0]
    largest = int(np.count_nonzero(moved.mask, axis=(1, 2)).argmax())
    number = moved.box[0].start + largest
    box = (slice(number, number + 1), _widened(moved, grid, 1), _widened(moved, grid, 2))
    inside = np.zeros(grid.shape[1:], dtype=bool)
    inside[moved.box[1:]] = moved.mask[largest]
    return RoiView(
        batch=batch,
        roi=f"{one.row.labels('patient_id')[0]}, {roi.name}",
        inside=inside[box[1:]],
        aspect=grid.spacing[1] / grid.spacing[2],
        before=_nearest_voxels(one.scan, grid, box),
        after=matched.scan.read(box)[0].astype(float),
        reference=None if reference is None else _nearest_voxels(reference, grid, box),
    )


def with_central_rois(scans: Scans) -> Scans:
    """Give each scan its central third as an ROI, so that a calibration without masks can be shown."""

    def opener(position: int) -> tuple[Scan, list[Roi]]:
        scan = scans.open(position).scan
        z, y, x = (slice(size // 3, size - size // 3) for size in scan.grid.shape)
        mask = np.ones([part.stop - part.start for part in (z, y, x)], dtype=bool)
        return scan, [Roi("the middle of the scan", (z, y, x), mask)]

    return Scans(scans.rows.table, opener)


def _widened(roi: Roi, grid: Grid, axis: int) -> slice:
    part = roi.box[axis]
    margin = round(max(_MARGIN_SHARE * (part.stop - part.start), _MIN_MARGIN_MM / grid.spacing[axis]))
    return slice(max(part.start - margin, 0), min(part.stop + margin, grid.shape[axis]))


def _nearest_voxels(scan: Scan, grid: Grid, box: Box) -> np.ndarray:
    """Read a scan at the pixels of one slice of another grid. Interpolation would smooth its texture."""
    pixels = np.moveaxis(np.mgrid[box], 0, -1)[0]
    indices = np.floor(scan.grid.to_index(grid.to_patient(pixels)) + 0.501).astype(int)
    indices = indices.clip(0, np.array(scan.grid.shape) - 1)
    low, high = indices.min(axis=(0, 1)), indices.max(axis=(0, 1)) + 1
    z, y, x = map(slice, low.tolist(), high.tolist())
    return scan.read((z, y, x))[tuple(np.moveaxis(indices - low, -1, 0))].astype(float)
