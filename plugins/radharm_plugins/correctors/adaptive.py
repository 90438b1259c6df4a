"""The batch corrector that corrects features together, and only as far as held-out rows bear it out."""

from dataclasses import field
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from radharm import Rows
from radharm.toolkit import SubjectCorrector, is_constant, term_matrix
from radharm_plugins.correctors import new_batches
from radharm_plugins.correctors.batch_design import (
    are_linked,
    filled,
    group_means,
    is_balanced,
    travelling_rows,
    without_outliers,
)
from radharm_plugins.correctors.case_mix import CaseMix, share_beyond_size
from radharm_plugins.correctors.held_out_check import HeldOutCheck, check_on_held_out_rows
from radharm_plugins.correctors.joint_maps import (
    JointMaps,
    centre_for_stretch,
    fit_joint_maps,
    p_values_within_subjects,
)
from radharm_plugins.correctors.new_batches import NewBatch, Population
from radharm_plugins.correctors.normal_scores import NormalScores, fit_normal_scores
from radharm_plugins.correctors.paired_check import check_on_held_out_subjects
from radharm_plugins.correctors.rank_tests import (
    any_batch_effect,
    compare_batches,
    worth_correcting,
)
from radharm_plugins.correctors.separate_maps import SeparateMaps, fit_separate_maps
from radharm_plugins.correctors.sizes import (
    WIDE_GAP,
    SizeTerm,
    changes_within_subjects,
    keep_size,
    no_size,
    size_groups,
)

_NO_EFFECT = "no sign of a batch effect"
_NO_GAIN = "correcting did not help on held-out rows"
# Where this share of a feature's variance lies between batches, they have too few values in common for one
# map to normal scores to suit them all.
_FAR_APART = 0.5
# With this share of such features, the batch effect is huge, and all features get separate maps.
_MANY_FAR_APART = 0.25
# Separate maps are tried only if this share of the average feature's variance lies between batches. Below
# it, their errors can give the batch away more than its effect did.
_LARGE = 0.15
_FEWEST_TRAVELLERS = 2


class Adaptive(SubjectCorrector):
    """Match batches without breaking the features' relations, and leave alone what does not differ.

    Each batch gets one increasing map for each feature, learned as if all batches had the same mix of
    covariates. Applying it reads no covariate and no subject, so the outcome may be a covariate.

    Args:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.
        covariates: Columns whose effect is biology and is kept.
        categorical: The covariates whose numbers are labels.
        reference: The batch that stays as it is and that the others are moved to.
        subject: The columns that name the patient or phantom insert. Where subjects were scanned in
            several batches, the batch effects are estimated within subjects.
        fdr: The share of corrected features that may differ between batches by chance alone. 1 corrects all.
        keep_size: Keep what follows from the ROI's volume, and leave size itself as it is. Turn it off for
            sites that outline differently.
        min_batch_size: A batch with fewer rows is left out of the fit, and is not corrected.
        features: Patterns of the columns to correct. By default, those named like features.
        exclude: Patterns of columns to leave as they are.
        fit_on: Learn only from the rows with these labels, such as `{group: control}`.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.adaptive import Adaptive
        >>> adaptive = Adaptive(batch="acq_kernel", covariates="grade").fit(example_table())
        >>> set(adaptive.transform(example_table())["status"])
        {'ok'}
    """

    name = "adaptive"
    methods_summary = (
        "Features that differ between batches in rank tests of location and spread are converted to normal "
        "scores, by one map for all batches. Each batch's scores are shifted and scaled, by amounts that are "
        "shrunk with the features' covariance and reduced as far as held-out rows do not support them, and "
        "are converted back. Features with a very large batch effect are matched by quantiles instead."
    )

    fdr: Annotated[float, Field(gt=0, le=1)] = 0.25
    keep_size: bool = True

    state_version = 3
    #: A row passes through its batch's separate maps, and then its normal scores through the joint maps.
    #: No feature of a batch has both.
    separate_: SeparateMaps = field(init=False)
    #: The separate maps of each adopted batch.
    adopted_maps_: list[SeparateMaps] = field(init=False)
    #: These three are None in a model of radharm 0.1, which has separate maps only.
    normal_: NormalScores | None = field(init=False)
    joint_: JointMaps | None = field(init=False)
    population_: Population | None = field(init=False)
    #: None if the fit could not check itself.
    check_: HeldOutCheck | None = field(init=False)
    #: How many subjects of the fit had rows in several batches.
    travellers_: int = field(init=False)
    #: For each feature, the lowest and highest value that a row is moved to. None in earlier models.
    limits_: np.ndarray | None = field(init=False)
    size_: SizeTerm = field(init=False)
    #: The map from `size_` to the scores that `population_` has slopes for. None without a volume.
    size_scores_: NormalScores | None = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state.update(size_=no_size(), size_scores_=None, limits_=None)
        if version == 2:
            return state
        sources = state.pop("sources_")
        smooth = np.flatnonzero(np.isfinite(sources).any(axis=(0, 1)))
        state["separate_"] = {
            "smooth": smooth,
            "knee": state.pop("knee_")[smooth],
            "sources": sources[:, :, smooth],
            "target": state.pop("target_")[:, smooth],
            "tied": state.pop("tied_"),
        }
        state.update(
            adopted_maps_=[], normal_=None, joint_=None, population_=None, check_=None, travellers_=0
        )
        return state

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        batch, subject = rows.batch, self.subject_codes(rows)
        self.size_ = keep_size(self, rows, self.batches_) if self.keep_size else no_size()
        mix = whole_mix = CaseMix(self.covariate_matrix(rows), filled(self.size_.of(rows), batch), self.size_)
        batches = [values[batch == code] for code in range(len(self.batches_))]
        has_values = np.array([~np.isnan(part).all(axis=0) for part in batches])
        self.leave_unlearnable(has_values, np.array([is_constant(part) for part in batches]))
        del batches
        self.travellers_ = len(set(subject[travelling_rows(batch, subject)]))
        self.adopted_maps_, self.check_ = [], None
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        self.limits_ = np.array([2 * low - high, 2 * high - low])
        if self.travellers_ < _FEWEST_TRAVELLERS:
            self.travellers_ = 0
            subject = np.unique(np.column_stack([subject, batch]), axis=0, return_inverse=True)[1]
        elif are_linked(batch, subject) and not changes_within_subjects(self.size_, mix.sizes, subject):
            # Each ROI is compared with itself, whatever its size.
            mix = CaseMix(mix.covariates, mix.sizes[:, :0], no_size())
            self.size_.groups = []
        groups = size_groups(mix.sizes * mix.term.sds, batch, WIDE_GAP)
        smooth = bool(self.travellers_ or groups.any())

        separate = np.zeros(values.shape[1], dtype=bool)
        if not smooth:
            separate = self._choose_forms(values, batch, mix, subject)
        elif is_balanced(batch, subject) and self._is_huge(compare_batches(values, batch, mix.covariates)[1]):
            # The batches have the same subjects, so their quantiles compare like with like.
            separate = self._choose_forms(values, batch, mix, subject)
        linear = np.zeros(values.shape[1], dtype=bool)
        if self.travellers_:
            linear = self._check_within_subjects(values, batch, mix, subject, separate)
            separate &= ~linear & ~self.untouched
        self.separate_ = fit_separate_maps(
            values, batch, mix.for_scales(), separate, self.reference_position()
        )
        mapped = self.separate_.apply_to_all(values, batch)
        self.normal_ = fit_normal_scores(mapped, smooth, linear)
        covariates = mix.for_scales() if smooth else mix.for_scores()
        scores = without_outliers(self.normal_.of(mapped), batch)

        self.joint_ = self._fit_joint(scores, batch, covariates, subject, separate, mix.size_terms)
        for upper in (groups >= group for group in range(1, groups.max() + 1)):
            self._doubt_step(share_beyond_size(scores, batch, mix, upper[batch]), upper, batch)
        harmonized = np.where(self.joint_.moved[batch], self.joint_.move(scores, batch), scores)
        self.joint_.centres[~has_values] = np.nan
        raw_scores = without_outliers(self.normal_.of(values), batch) if separate.any() else scores
        self.size_scores_ = fit_normal_scores(whole_mix.sizes, smooth) if self.size_.columns else None
        covariates = np.hstack([mix.covariates, self._size_design(whole_mix.sizes)])
        self.population_ = new_batches.describe_population(
            raw_scores, harmonized, batch, covariates, bool(groups.any())
        )

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        for code in set(rows.batch.tolist()) - {self.reference_position()}:
            members = np.flatnonzero(rows.batch == code)
            values.T[:, members] = self._correct_batch(values.T[:, members].T, code).T
        return values

    def adoption_obstacle(self) -> str | None:
        if self.population_ is None:
            return "a model file of format 1 does not hold how the features move together"
        return super().adoption_obstacle()

    def learn_new_batches(self, values: np.ndarray, rows: Rows, new: range) -> list[float]:
        assert self.normal_ is not None
        assert self.joint_ is not None
        assert self.population_ is not None
        # A feature in which the old batches agreed may differ in a new one. Theirs have no map, and stay.
        for name, reason in list(self.left_alone_.items()):
            if reason in (_NO_EFFECT, _NO_GAIN):
                del self.left_alone_[name]
        covariates, subject = self._known_covariates(rows), self.subject_codes(rows)
        population, shifts_left = self.population_, []
        for code in new:
            own = rows.batch == code
            estimate = self._estimate_from_travellers(
                values, rows.batch, covariates, subject, code, new.start
            )
            far = np.zeros(values.shape[1], dtype=bool)
            if estimate is None:
                scores, subjects = self.normal_.of(values[own]), len(set(subject[own]))
                estimate = new_batches.estimate_from_rows(population, scores, covariates[own], subjects)
                if beyond := self.size_.beyond(rows.where(own)):
                    estimate = new_batches.doubt_extrapolation(
                        population, estimate, covariates[own], beyond, bool(self.size_.columns)
                    )
                if beyond == 1:
                    self.size_.adopted_apart.append(self.batches_[code])
                else:
                    far = new_batches.far_features(population, self.normal_, estimate, subjects)
                    far &= ~self.untouched
            maps = new_batches.maps_of_far_features(
                population, self.normal_, values[own], covariates[own], far
            )
            self.adopted_maps_.append(maps)
            # The joint maps' target is not quite the harmonized rows' mean, which a new batch is moved to.
            centre = estimate.centre + (self.joint_.target - population.mean) * np.exp(estimate.log_spread)
            of_mix = new_batches.covariate_effects(population, covariates[own]).mean(axis=0)
            centre = centre_for_stretch(centre, estimate.log_spread, of_mix)
            self.joint_.add(centre, estimate.log_spread, ~self.untouched & ~maps.has_map(len(far)))
            errors = estimate.error[~self.untouched]
            shifts_left.append(float(np.sqrt((errors**2).sum() / max(len(errors), 1))))
        return shifts_left

    def findings(self) -> list[str]:
        separate = int(self.separate_.has_map(len(self.features_)).sum())
        joint = int(self.joint_.moved[: len(self.separate_.sources)].any(axis=0).sum()) if self.joint_ else 0
        lines = [*super().findings(), f"matched: {joint} features jointly, {separate} one by one"]
        lines += self.size_.findings("only what can be told from size is corrected between them")
        if self.travellers_:
            lines.append(f"estimated within the {self.travellers_} subjects who are in several batches")
        elif self.subject:
            lines.append("estimated between subjects, since fewer than two of them are in several batches")
        if self.check_ and joint:
            lines.append(f"held-out rows bore out {self.check_.strength:.0%} of the joint correction")
        return lines

    def _choose_forms(
        self, values: np.ndarray, batch: np.ndarray, mix: CaseMix, subject: np.ndarray
    ) -> np.ndarray:
        """Leave alone what is not worth correcting, and return a mask of the features for separate maps."""
        tested = np.flatnonzero(~self.untouched)
        p_values, share_between = compare_batches(values, batch, mix.for_ranks())
        chosen = worth_correcting(p_values[tested], values[:, tested], batch, self.fdr)
        self.leave_alone(tested[~chosen], _NO_EFFECT)
        far_apart = ~self.untouched & (share_between > _FAR_APART)
        others = ~self.untouched & ~far_apart
        if self._is_huge(share_between):
            return ~self.untouched
        if others.any():
            by_chance = batch.max() / len(batch)
            is_large = share_between[tested].mean() - by_chance > _LARGE
            self.check_ = check_on_held_out_rows(values[:, others], batch, mix, subject, is_large)
        if self.check_ and self.check_.separate:
            return ~self.untouched
        if self.check_ and self.check_.strength == 0:
            self.leave_alone(others, _NO_GAIN)
        return far_apart

    def _check_within_subjects(
        self, values: np.ndarray, batch: np.ndarray, mix: CaseMix, subject: np.ndarray, separate: np.ndarray
    ) -> np.ndarray:
        """Leave alone what is not worth correcting, and return a mask of the features to map linearly."""
        tested, covariates = ~self.untouched, mix.for_scales()
        linear, part = np.zeros(len(tested), dtype=bool), values[:, tested]
        if not separate.any():
            scores = without_outliers(fit_normal_scores(part, smooth=True).of(part), batch)
            if not any_batch_effect(p_values_within_subjects(scores, batch, covariates, subject), self.fdr):
                self.leave_alone(tested, _NO_EFFECT)
                return linear
        linear[tested], fails = check_on_held_out_subjects(part, batch, covariates, subject, separate[tested])
        self.leave_alone(np.flatnonzero(tested)[fails], _NO_GAIN)
        return linear

    def _is_huge(self, share_between: np.ndarray) -> bool:
        far_apart = share_between[~self.untouched] > _FAR_APART
        return bool(far_apart.sum() > _MANY_FAR_APART * len(far_apart))

    def _fit_joint(
        self,
        scores: np.ndarray,
        batch: np.ndarray,
        covariates: np.ndarray,
        subject: np.ndarray,
        separate: np.ndarray,
        size_terms: int,
    ) -> JointMaps:
        shape = (len(self.batches_), scores.shape[1])
        centres, log_spreads = np.zeros(shape), np.zeros(shape)
        moved = np.tile(~self.untouched & ~separate, (len(self.batches_), 1))
        if moved.any():
            # The features without an effect take part, so that the prior is not that of the largest effects.
            alike = np.array([self.left_alone_.get(name) == _NO_EFFECT for name in self.features_])
            used = moved[0] | alike
            centres[:, used], log_spreads[:, used] = fit_joint_maps(
                scores[:, used], batch, covariates, subject, size_terms
            )
        reference = self.reference_position()
        if reference is None:
            target = np.bincount(batch) @ centres / len(batch)
        else:
            target, log_spreads = centres[reference].copy(), log_spreads - log_spreads[reference]
            moved[reference] = False
        strength = self.check_.strength if self.check_ else 1
        return JointMaps(target + strength * (centres - target), strength * log_spreads, target, moved)

    def _doubt_step(self, share: np.ndarray, upper: np.ndarray, batch: np.ndarray) -> None:
        """Correct only `share` of each feature's step between the batches `upper` and the others."""
        assert self.joint_ is not None
        joint, side, reference = self.joint_, upper[batch].astype(int), self.reference_position()
        offsets = upper - (side.mean() if reference is None else float(upper[reference]))
        for estimates, kept in ((joint.centres, share), (joint.log_spreads, 0)):
            estimates -= np.outer(offsets, (1 - kept) * np.diff(group_means(estimates[batch], side), axis=0))

    def _size_design(self, sizes: np.ndarray) -> np.ndarray:
        return self.size_.design(self.size_scores_.of(sizes)) if self.size_scores_ else sizes

    def _correct_batch(self, raw: np.ndarray, code: int) -> np.ndarray:
        fitted_batches = len(self.separate_.sources)
        if code < fitted_batches:
            mapped = self.separate_.apply(raw, code)
        else:
            mapped = self.adopted_maps_[code - fitted_batches].apply(raw, 1)
        if self.normal_ and self.joint_ and self.joint_.moved[code].any():
            scores = self.joint_.move(self.normal_.of(mapped), code)
            mapped = np.where(self.joint_.moved[code], self.normal_.back(scores, mapped), mapped)
        if self.limits_ is None:
            return mapped
        # On a logarithmic scale, a modest shift can throw an outlier far beyond all other values.
        return np.clip(mapped, np.fmin(self.limits_[0], raw), np.fmax(self.limits_[1], raw))

    def _known_covariates(self, rows: Rows) -> np.ndarray:
        """The covariates' design matrix for rows to adopt, with NaN where a row does not give a term."""
        columns = [np.empty((len(rows), 0))]
        for term in self.terms_:
            cells = rows.cells(term.column) if term.column in rows else [None] * len(rows)
            # Rows of their own, so that a missing covariate refuses none of those to adopt.
            own = Rows(pd.DataFrame({term.column: cells}))
            matrix = term_matrix(own, term)
            columns.append(np.where(own.refused[:, None], np.nan, matrix))
        return np.hstack([*columns, self._size_design(self.size_.of(rows))])

    def _estimate_from_travellers(
        self,
        values: np.ndarray,
        batch: np.ndarray,
        covariates: np.ndarray,
        subject: np.ndarray,
        code: int,
        known_batches: int,
    ) -> NewBatch | None:
        """Estimate the batch `code` from its subjects who also have rows of known batches, if enough do."""
        assert self.normal_ is not None
        assert self.population_ is not None
        own, known = batch == code, batch < known_batches
        travellers = np.intersect1d(subject[own], subject[known])
        if len(travellers) < _FEWEST_TRAVELLERS:
            return None
        corrected = values.copy()
        for other in set(batch[known].tolist()) - {self.reference_position()}:
            corrected[batch == other] = self._correct_batch(values[batch == other], other)
        scores = self.normal_.of(corrected) - new_batches.covariate_effects(self.population_, covariates)
        here, there = (group_means(scores[rows], subject[rows])[travellers] for rows in (own, known))
        return new_batches.estimate_from_travellers(self.population_, here - there)
