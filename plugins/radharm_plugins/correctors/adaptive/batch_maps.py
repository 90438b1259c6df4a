"""Choose and fit `adaptive`'s maps, for batches whose ROI sizes are alike enough to be compared."""

from dataclasses import dataclass, field

import numpy as np

from radharm_plugins.correctors.adaptive.case_mix import CaseMix
from radharm_plugins.correctors.adaptive.held_out_check import (
    HeldOutCheck,
    check_on_held_out_rows,
    check_on_held_out_subjects,
)
from radharm_plugins.correctors.adaptive.joint_maps import JointMaps, fit_joint_maps, p_values_within_subjects
from radharm_plugins.correctors.adaptive.normal_scores import NormalScores, fit_normal_scores
from radharm_plugins.correctors.adaptive.rank_tests import any_batch_effect, compare_batches, worth_correcting
from radharm_plugins.correctors.adaptive.separate_maps import SeparateMaps, fit_separate_maps
from radharm_plugins.correctors.statistics.batch_design import (
    are_linked,
    is_balanced,
    travelling_rows,
    without_outliers,
)
from radharm_plugins.correctors.statistics.sizes import changes_within_subjects, no_size

NO_EFFECT = "no sign of a batch effect"
NO_GAIN = "correcting did not help on held-out rows"
FEWEST_TRAVELLERS = 2
# Where this share of a feature's variance lies between batches, they have too few values in common for one
# map to normal scores to suit them all.
_FAR_APART = 0.5
# With this share of such features, the batch effect is huge, and all features get separate maps.
_MANY_FAR_APART = 0.25
# Separate maps are tried only if this share of the average feature's variance lies between batches. Below
# it, their errors can give the batch away more than its effect did.
_LARGE = 0.15


@dataclass
class BatchMaps:
    """A row passes through its batch's separate maps, and then its normal scores through the joint maps."""

    separate: SeparateMaps
    normal: NormalScores
    joint: JointMaps

    def apply(self, raw: np.ndarray, code: int) -> np.ndarray:
        """The mapped values of rows of the batch `code`."""
        return apply_joint(self.separate.apply(raw, code), self.normal, self.joint, code)


def apply_joint(values: np.ndarray, normal: NormalScores, joint: JointMaps, code: int) -> np.ndarray:
    """The values of rows of the batch `code` after its joint maps."""
    if not joint.moved[code].any():
        return values
    return np.where(joint.moved[code], normal.back(joint.move(normal.of(values), code), values), values)


def count_travellers(batch: np.ndarray, subject: np.ndarray) -> int:
    """How many subjects have rows in several batches; 0 if they are too few to learn from."""
    count = len(set(subject[travelling_rows(batch, subject)]))
    return count if count >= FEWEST_TRAVELLERS else 0


def compares_rois_with_themselves(batch: np.ndarray, mix: CaseMix, subject: np.ndarray) -> bool:
    """Whether the same ROIs link all batches, so that their sizes play no part."""
    is_paired = count_travellers(batch, subject) > 0 and are_linked(batch, subject)
    return is_paired and not changes_within_subjects(mix.term, mix.sizes, subject)


@dataclass
class MapFit:
    """One fit of `BatchMaps` for the features that are `wanted`. `run` notes which it leaves alone."""

    values: np.ndarray
    batch: np.ndarray
    mix: CaseMix
    subject: np.ndarray
    wanted: np.ndarray
    reference: int | None
    fdr: float
    no_effect: np.ndarray = field(init=False)
    no_gain: np.ndarray = field(init=False)
    check: HeldOutCheck | None = field(init=False, default=None)

    def run(self) -> tuple[BatchMaps, np.ndarray]:
        """The maps, and the rows' normal scores before the joint ones."""
        self.no_effect, self.no_gain, separate, linear = np.zeros((4, len(self.wanted)), dtype=bool)
        values, batch = self.values, self.batch
        is_paired = count_travellers(batch, self.subject) > 0
        if not batch.any():
            # One batch is its own reference. Nothing is moved until others are adopted.
            self.wanted = np.zeros_like(self.wanted)
        elif not is_paired:
            self.subject = np.unique(np.column_stack([self.subject, batch]), axis=0, return_inverse=True)[1]
            separate = self._choose_forms()
        else:
            if compares_rois_with_themselves(batch, self.mix, self.subject):
                self.mix = CaseMix(self.mix.covariates, self.mix.sizes[:, :0], no_size())
            balanced = is_balanced(batch, self.subject)
            if balanced and self._is_huge(compare_batches(values, batch, self.mix.for_ranks())[1]):
                # The batches have the same subjects, so their quantiles compare like with like.
                separate = self._choose_forms()
            linear = self._check_within_subjects(separate)
            separate = separate & ~linear & self._corrected
        separate_maps = fit_separate_maps(values, batch, self.mix.for_scales(), separate, self.reference)
        mapped = separate_maps.apply_to_all(values, batch)
        normal = fit_normal_scores(mapped, is_paired, np.where(linear, np.inf, np.nan))
        scores = without_outliers(normal.of(mapped), batch)
        joint = self._fit_joint(
            scores, self.mix.for_scales() if is_paired else self.mix.for_scores(), separate
        )
        return BatchMaps(separate_maps, normal, joint), scores

    @property
    def _corrected(self) -> np.ndarray:
        return self.wanted & ~self.no_effect & ~self.no_gain

    def _choose_forms(self) -> np.ndarray:
        """Note what is not worth correcting, and return a mask of the features for separate maps."""
        values, batch, tested = self.values, self.batch, self.wanted
        p_values, share_between = compare_batches(values, batch, self.mix.for_ranks())
        self.no_effect[tested] = ~worth_correcting(p_values[tested], values[:, tested], batch, self.fdr)
        far_apart = self._corrected & (share_between > _FAR_APART)
        others = self._corrected & ~far_apart
        if self._is_huge(share_between):
            return self._corrected
        if others.any():
            by_chance = batch.max() / len(batch)
            is_large = share_between[tested].mean() - by_chance > _LARGE
            self.check = check_on_held_out_rows(values[:, others], batch, self.mix, self.subject, is_large)
        if self.check and self.check.separate:
            return self._corrected
        if self.check and self.check.strength == 0:
            self.no_gain |= others
        return far_apart

    def _check_within_subjects(self, separate: np.ndarray) -> np.ndarray:
        """Note what is not worth correcting, and return a mask of the features to map linearly."""
        tested, design = self._corrected, (self.batch, self.mix.for_scales(), self.subject)
        linear, part = np.zeros(len(tested), dtype=bool), self.values[:, tested]
        if not separate.any():
            scores = without_outliers(fit_normal_scores(part, smooth=True).of(part), self.batch)
            if not any_batch_effect(p_values_within_subjects(scores, *design), self.fdr):
                self.no_effect |= tested
                return linear
        linear[tested], self.no_gain[tested] = check_on_held_out_subjects(part, *design, separate[tested])
        return linear

    def _is_huge(self, share_between: np.ndarray) -> bool:
        far_apart = share_between[self._corrected] > _FAR_APART
        return bool(far_apart.sum() > _MANY_FAR_APART * len(far_apart))

    def _fit_joint(self, scores: np.ndarray, covariates: np.ndarray, separate: np.ndarray) -> JointMaps:
        batch, reference = self.batch, self.reference
        centres, log_spreads = np.zeros((2, batch.max() + 1, scores.shape[1]))
        moved = np.tile(self._corrected & ~separate, (len(centres), 1))
        if moved.any():
            # The features without an effect take part, so that the prior is not that of the largest effects.
            used = moved[0] | self.no_effect
            centres[:, used], log_spreads[:, used] = fit_joint_maps(
                scores[:, used], batch, covariates, self.subject, self.mix.size_terms
            )
        if reference is None:
            target = np.bincount(batch) @ centres / len(batch)
        else:
            target, log_spreads = centres[reference].copy(), log_spreads - log_spreads[reference]
            moved[reference] = False
        strength = self.check.strength if self.check else 1
        return JointMaps(target + strength * (centres - target), strength * log_spreads, target, moved)
