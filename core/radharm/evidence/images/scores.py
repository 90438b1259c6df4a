"""Scoring image correctors on pairs, with fits that have not seen the ROIs that they are scored on.

Several patients with pairs are split into up to three groups, and each is scored with a fit on the others.
One patient or phantom has its ROIs split in two, and each half is scored with a fit on a slab clear of it.
If nothing can be left out, the scores come from the fit on all scans, and the report says so.

To bound the time, a batch is scored on at most 200 ROIs of 30 patients, and a fit takes about 40 scans.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import SEQUENCE, features_if_any
from radharm.data.planes import cropped
from radharm.data.scan import Box, Grid, Roi, Scan
from radharm.errors import CaseError
from radharm.evidence.images.pairs import Pair, columns_of_scan, corrected_like, sets_noise
from radharm.evidence.images.results import LeftOut, PairAgreement
from radharm.model.images import ImageChain
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.registry import describe_failure
from radharm.recipe.case import measure
from radharm.recipe.extraction import Extraction

#: The voxels between a slab and the nearest ROI that is left out.
_GAP = 2
#: The least share of the scan that is worth fitting on.
_MIN_SHARE = 0.15
_INDEX_TOLERANCE = 0.01


@dataclass(frozen=True)
class Slab:
    """The part of a patient that a grid holds from `start` up to `stop` along one axis."""

    grid: Grid
    axis: int
    start: int
    stop: int

    @property
    def share(self) -> float:
        return (self.stop - self.start) / self.grid.shape[self.axis]

    def crop(self, scan: Scan) -> Scan:
        """Keep the voxels of a scan that lie wholly in the slab. The scan may have another grid."""
        faces = np.tile((np.array(self.grid.shape) - 1) / 2, (2, 1))
        faces[:, self.axis] = self.start - 0.5, self.stop - 0.5
        axis = int(np.abs(scan.grid.axes @ self.grid.axes[self.axis]).argmax())
        low, high = sorted(scan.grid.to_index(self.grid.to_patient(faces))[:, axis])
        start = max(math.ceil(low + 0.5 - _INDEX_TOLERANCE), 0)
        stop = min(math.floor(high + 0.5 + _INDEX_TOLERANCE), scan.grid.shape[axis])
        if stop <= start:
            raise CaseError("a scan has no voxels clear of the ROIs")

        z, y, x = (
            slice(start, stop) if other == axis else slice(0, size)
            for other, size in enumerate(scan.grid.shape)
        )
        return cropped(scan, (z, y, x))


def split_rois(grid: Grid, boxes: Sequence[Box]) -> list[tuple[list[int], Slab]]:
    """Split ROIs into two groups, along the axis that leaves most of the scan to fit on.

    Returns:
        The positions of each group's boxes, with a slab that lies clear of them. One ROI makes one group.

    Raises:
        CaseError: The ROIs leave too little of the scan.
    """
    candidates = []
    for axis in range(3):
        order = np.argsort([box[axis].start + box[axis].stop for box in boxes], kind="stable")
        groups = [group.tolist() for group in np.array_split(order, min(2, len(boxes)))]
        slabs = [_larger_side(grid, axis, [boxes[position] for position in group]) for group in groups]
        candidates.append(list(zip(groups, slabs, strict=True)))
    best = max(candidates, key=_least_share)
    if _least_share(best) < _MIN_SHARE:
        raise CaseError("the ROIs cover too much of the only pair")
    return best


def _larger_side(grid: Grid, axis: int, boxes: Sequence[Box]) -> Slab:
    below = Slab(grid, axis, 0, min(box[axis].start for box in boxes) - _GAP)
    above = Slab(grid, axis, max(box[axis].stop for box in boxes) + _GAP, grid.shape[axis])
    return max(below, above, key=lambda slab: slab.share)


def _least_share(folds: Sequence[tuple[list[int], Slab]]) -> float:
    return min(slab.share for _, slab in folds)


_MAX_FOLDS = 3
#: A fit for scoring takes at most about so many scans, those of patients with pairs first.
_MAX_TRAINING_SCANS = 40

Features = dict[str, float]
#: Pairs, with the image correctors that they are scored with.
Fold = tuple[ImageChain, list[Pair]]


@dataclass
class PairScorer:
    """Scores the batches of one run. They share fits and the features of their references.

    Attributes:
        chain: The run's image correctors.
        scans: The run's scans.
        labels: Each scan's batch.
        config: The run's config.
        frozen: True if `chain` was fitted beforehand. It is then scored as it is.
    """

    chain: ImageChain
    scans: Scans
    labels: list[str]
    config: Config
    frozen: bool
    _fits: dict[object, ImageChain] = field(default_factory=dict)
    _reference_features: dict[tuple[int, int], Features] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._extraction = Extraction.from_config(self.config)

    def score(self, names: tuple[str, str], pairs: list[Pair]) -> PairAgreement:
        """Score one batch against its reference, leaving out patients if that can be done, or else ROIs."""
        if self.frozen:
            return self._agreement(names, [(self.chain, pairs)], "unknown")
        try:
            partners = self._patients_with_both_batches(pairs[0])
            if len(partners) > 1:
                return self._agreement(names, list(self._without_patients(pairs, partners)), "patients")
            return self._agreement(names, list(self._without_rois(pairs)), "rois")
        except Exception as error:  # A third party's corrector may fail in any way on part of the scans.
            agreement = self._agreement(names, [(self.chain, pairs)], "nothing")
            return replace(agreement, why_not_left_out=describe_failure(error))

    def _patients_with_both_batches(self, pair: Pair) -> set[str]:
        """Find the patients whose scans could make such a pair. A phantom without ROIs counts."""
        labels, patients = np.array(self.labels), self.scans.patients
        in_batch, in_reference = (labels == labels[scan] for scan in (pair.changed, pair.reference))
        several_scans = pd.Series(patients).duplicated(keep=False).to_numpy()
        return set(patients[in_batch & several_scans]) & set(patients[in_reference])

    def _without_patients(self, pairs: list[Pair], partners: set[str]) -> Iterator[Fold]:
        patients = sorted({pair.patient for pair in pairs})
        for fold in range(min(_MAX_FOLDS, len(patients))):
            left_out = frozenset(patients[fold::_MAX_FOLDS])
            training = self._training_scans(partners - left_out, left_out)
            key = tuple(training.rows.positions)
            if key not in self._fits:
                self._fits[key] = ImageChain.fit(self.config.image_correctors, training)
            yield self._fits[key], [pair for pair in pairs if pair.patient in left_out]

    def _without_rois(self, pairs: list[Pair]) -> Iterator[Fold]:
        for pair in pairs:
            one = self.scans.open(pair.changed)
            boxes = [one.rois[position].box for position, _ in pair.rois]
            grid = one.scan.grid
            for group, slab in split_rois(grid, boxes):
                key = (pair.patient, grid.shape, grid.origin, grid.spacing, slab.axis, slab.start, slab.stop)
                if key not in self._fits:
                    training = _cropped(self._training_scans({pair.patient}), pair.patient, slab)
                    self._fits[key] = ImageChain.fit(self.config.image_correctors, training)
                yield self._fits[key], [replace(pair, rois=[pair.rois[position] for position in group])]

    def _training_scans(self, preferred: set[str], left_out: frozenset[str] = frozenset()) -> Scans:
        """Choose whole patients, the preferred ones first, until there are enough scans."""
        patients = self.scans.patients
        chosen = np.zeros(len(patients), dtype=bool)
        for patient in [*sorted(preferred), *sorted(set(patients) - preferred - left_out)]:
            if chosen.sum() >= _MAX_TRAINING_SCANS:
                break
            chosen |= patients == patient
        return self.scans.where(chosen)

    def _agreement(self, names: tuple[str, str], folds: list[Fold], left_out: LeftOut) -> PairAgreement:
        measured, patients = [], set()
        for chain, pairs in folds:
            for pair in pairs:
                for features_by_stage in self._measure_pair(chain, pair):
                    measured.append(features_by_stage)
                    patients.add(pair.patient)
        if not measured:
            raise CaseError("no paired ROI could be measured after matching")
        tables = [pd.DataFrame(stage) for stage in zip(*measured, strict=True)]
        features = self._chosen_features(list(tables[0]))
        stages = (table.reindex(columns=features).to_numpy(float) for table in tables)
        return PairAgreement(*names, left_out, "", len(patients), features, *stages)

    def _chosen_features(self, extracted: list[str]) -> list[str]:
        """Apply the config's choice. One that names the columns of a wide table fits none of these."""
        return features_if_any(extracted, self.config.features or ["*"], self.config.exclude) or extracted

    def _measure_pair(self, chain: ImageChain, pair: Pair) -> Iterator[tuple[Features, ...]]:
        """Give each ROI's features before and after, and then the reference's, if it can be measured."""
        one, reference = self.scans.open(pair.changed), self.scans.open(pair.reference)
        sequence = one.row.labels(SEQUENCE)[0] if SEQUENCE in one.row else ""
        extractor = self._extraction.sequence_extractors.get(sequence, self._extraction.extractor)
        try:
            matched_reference = chain.correct(reference.scan, columns_of_scan(reference))
            corrected = corrected_like(chain, one, matched_reference.scan)
        except CaseError:
            if not sets_noise(chain, one):
                raise
            return  # A scan's noise may be beyond the level that a fit on other patients learned.
        for position, reference_position in pair.rois:
            with suppress(CaseError):
                roi, key = one.rois[position], (pair.reference, reference_position)
                moved = corrected.follow(roi)
                reference_roi = reference.rois[reference_position]
                if key not in self._reference_features:
                    self._reference_features[key] = measure(extractor, reference.scan, reference_roi)
                target = matched_target = self._reference_features[key]
                if matched_reference.scan is not reference.scan:
                    reference_roi = matched_reference.follow(reference_roi)
                    matched_target = measure(extractor, matched_reference.scan, reference_roi)
                before, after = measure(extractor, one.scan, roi), measure(extractor, corrected.scan, moved)
                yield before, after, target, matched_target


def _cropped(scans: Scans, patient: str, slab: Slab) -> Scans:
    """Crop one patient's scans to a slab. They lose their ROIs."""

    def opener(position: int) -> tuple[Scan, Sequence[Roi]]:
        one = scans.open(position)
        if scans.patients[position] == patient:
            return slab.crop(one.scan), ()
        return one.scan, one.rois

    return Scans(scans.rows.table, opener, scans.masked)
