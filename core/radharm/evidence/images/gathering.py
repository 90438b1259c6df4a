"""Gathering the evidence on a run's image correctors: their curves, pictures, and scores on pairs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from radharm.config import Config
from radharm.errors import CaseError
from radharm.evidence.cohort.heldout import describe_failure
from radharm.evidence.images.findings import ImageFindings, RoiView
from radharm.evidence.images.pairs import MAX_PAIRS, MAX_PATIENTS, Pair, batch_labels, find_pairs, match
from radharm.evidence.images.scores import PairScorer
from radharm.evidence.images.views import view_roi, with_central_rois
from radharm.model.images import ImageChain
from radharm.plugin.image_correctors.scans import Scans

_MAX_SCORED_BATCHES = 12
_MAX_VIEWS = 4
#: So many scans of a batch are tried for one that is changed and has an ROI.
_MAX_TRIED_SCANS = 4

PairsByBatch = dict[tuple[str, str], list[Pair]]


def evaluate_images(chain: ImageChain, scans: Scans, config: Config, frozen: bool) -> ImageFindings:
    """Show what image correctors do, and score them where there are pairs. What fails becomes a remark.

    Args:
        chain: The fitted image correctors.
        scans: The run's scans, as acquired.
        config: The run's config.
        frozen: True if `chain` was fitted beforehand. Otherwise the config's image correctors are fitted
            again without the ROIs that are scored.
    """
    findings = ImageFindings([step.name for step in chain.steps], frozen)
    for step in chain.steps:
        with _failure_as_remark(findings, f"The curves of {step.name} could not be drawn"):
            findings.curves.extend((step.name, curve) for curve in step.curves())

    has_rois = scans.masked.any()
    if not has_rois:
        scans = with_central_rois(scans)
    labels = batch_labels(chain, scans)
    pairs_by_batch: PairsByBatch = {}
    with _failure_as_remark(findings, "The search for pairs failed"):
        pairs_by_batch = find_pairs(chain, scans, labels)
    if has_rois:
        _add_scores(findings, PairScorer(chain, scans, labels, config, frozen), pairs_by_batch)
    _add_views(findings, chain, scans, labels, pairs_by_batch)
    return findings


def _add_scores(findings: ImageFindings, scorer: PairScorer, pairs_by_batch: PairsByBatch) -> None:
    for names, pairs in list(pairs_by_batch.items())[:_MAX_SCORED_BATCHES]:
        with _failure_as_remark(findings, f"{names[0]} could not be scored against {names[1]}"):
            findings.agreement.append(scorer.score(names, pairs))
    if len(pairs_by_batch) > _MAX_SCORED_BATCHES:
        findings.remarks.append(f"Only the first {_MAX_SCORED_BATCHES} batches with pairs were scored.")
    if any(one.patients == MAX_PATIENTS or one.pairs == MAX_PAIRS for one in findings.agreement):
        findings.remarks.append(f"At most {MAX_PAIRS} paired ROIs of {MAX_PATIENTS} patients are scored.")


def _add_views(
    findings: ImageFindings, chain: ImageChain, scans: Scans, labels: list[str], pairs_by_batch: PairsByBatch
) -> None:
    """View one ROI of each batch, those with pairs first."""
    paired = set()
    for (batch, _), pairs in pairs_by_batch.items():
        paired.add(labels[pairs[0].changed])
        if len(findings.views) < _MAX_VIEWS:
            with _failure_as_remark(findings, f"No ROI of {batch} could be drawn"):
                findings.views.append(_paired_view(chain, scans, batch, pairs[0]))
    for batch in sorted(set(labels) - paired):
        if len(findings.views) < _MAX_VIEWS:
            positions = [position for position, label in enumerate(labels) if label == batch]
            with _failure_as_remark(findings, f"No ROI of {batch or 'the scans'} could be drawn"):
                findings.views.extend(_unpaired_views(chain, scans, batch, positions))


def _paired_view(chain: ImageChain, scans: Scans, batch: str, pair: Pair) -> RoiView:
    one = scans.open(pair.changed)
    largest = max((one.rois[position] for position, _ in pair.rois), key=lambda roi: roi.voxel_count)
    return view_roi(chain, batch, one, largest, scans.open(pair.reference).scan)


def _unpaired_views(chain: ImageChain, scans: Scans, batch: str, positions: list[int]) -> list[RoiView]:
    """View the first of a batch's scans that can be shown; none if the batch is left as it is."""
    for position in positions[:_MAX_TRIED_SCANS]:
        with suppress(CaseError):
            one = scans.open(position)
            if one.rois and match(chain, one).scan is not one.scan:
                return [view_roi(chain, batch, one, one.rois[0], None)]
    return []


@contextmanager
def _failure_as_remark(findings: ImageFindings, what: str) -> Iterator[None]:
    """The tables and the model are already written, so a fault in the evidence must not end the run."""
    try:
        yield
    except Exception as error:
        findings.remarks.append(f"{what}: {describe_failure(error)}")
