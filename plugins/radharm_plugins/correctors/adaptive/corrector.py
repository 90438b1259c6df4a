"""The batch corrector that corrects features together, and only as far as held-out rows bear it out."""

from dataclasses import field
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from radharm import Rows
from radharm.toolkit import SubjectCorrector, blurred_quantiles, is_constant, term_matrix
from radharm_plugins.correctors.adaptive import new_batches
from radharm_plugins.correctors.adaptive.batch_maps import (
    FEWEST_TRAVELLERS,
    NO_EFFECT,
    NO_GAIN,
    BatchMaps,
    MapFit,
    apply_joint,
    compares_rois_with_themselves,
    count_travellers,
)
from radharm_plugins.correctors.adaptive.case_mix import CaseMix
from radharm_plugins.correctors.adaptive.held_out_check import HeldOutCheck
from radharm_plugins.correctors.adaptive.joint_maps import JointMaps, centre_for_stretch, share_to_stretch
from radharm_plugins.correctors.adaptive.new_batches import NewBatch, Population
from radharm_plugins.correctors.adaptive.normal_scores import NormalScores, fit_normal_scores
from radharm_plugins.correctors.adaptive.separate_maps import SeparateMaps
from radharm_plugins.correctors.adaptive.size_gaps import GroupMaps, fit_across_gaps
from radharm_plugins.correctors.statistics.batch_design import filled, group_means, without_outliers
from radharm_plugins.correctors.statistics.scales import padded_range
from radharm_plugins.correctors.statistics.sizes import (
    WIDE_GAP,
    KeepSize,
    SizeTerm,
    keep_size,
    no_size,
    size_groups,
)


class Adaptive(SubjectCorrector):
    """Match batches without breaking the features' relations, and leave alone what does not differ.

    Each batch gets one increasing map for each feature, learned as if all batches had the same mix of
    covariates. Applying it reads no covariate and no subject, so the outcome may be a covariate.

    The fit has four steps:

    1. Select the features. Rank tests of location and spread find those that differ between batches, at a
       false discovery rate of `fdr` (default 0.25; 1 selects all). Features with a rank correlation of 0.7
       or more with one of those are corrected too. If no feature differs at the stricter rate of `fdr`
       squared, nothing is corrected.
    2. Move the batches jointly. Each batch's normal scores are shifted and stretched. The amounts are
       shrunk for all features together, by the features' covariance.
    3. Check on held-out rows. The correction is fitted on each half of the rows and tried on the other. It
       is scaled down, as far as none, unless it makes the batches there more alike. Batches of fewer than 8
       rows take no part in this check.
    4. Match quantiles where the effect is large. A feature with over half of its variance between batches
       gets a map of its own, which moves nine smoothed quantiles of each batch to the batches' average. All
       features get such maps if a quarter of them are that far apart, or if the effect is large and these
       maps do better in the check.

    If two rows have the same value at least 4% of the time, all batches are mapped onto the same set of
    values. If at least two subjects were scanned in several batches, step 2 compares each `subject` with
    itself. Step 3 then holds out subjects: a feature whose scans come little closer is mapped on a linear
    scale if that does better, and is left alone if nothing helps. No value is moved further beyond the
    training range than that range is wide.

    With `keep_size`, a batch with hardly any volumes, or with volumes in another unit, is an error. A batch
    that is adopted from only its smallest or largest ROIs counts as hardly overlapping the others in size.

    Args:
        subject: The columns that name the patient or phantom insert. Where subjects were scanned in
            several batches, the batch effects are estimated within subjects.
        fdr: The share of corrected features that may differ between batches by chance alone. 1 corrects all.
        keep_size: Keep what follows from the ROI's volume, and leave size itself as it is. By default, that
            is done if the table has a volume. It may name that column. Turn it off for sites that outline
            differently.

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
    starts_from_one_batch = True

    fdr: Annotated[float, Field(gt=0, le=1)] = 0.25
    keep_size: KeepSize = None

    state_version = 3
    #: A row passes through its batch's separate maps, and then its normal scores through the joint maps.
    #: No feature of a batch has both.
    separate_: SeparateMaps = field(init=False)
    #: Where sizes lie far apart, a row first passes through the maps among the batches of its own size.
    group_maps_: list[GroupMaps] = field(init=False)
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
        state.update(size_=no_size(), size_scores_=None, limits_=None, group_maps_=[])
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
        self.size_ = keep_size(self, values, rows, self.batches_, self.keep_size)
        mix = CaseMix(self.covariate_matrix(rows), filled(self.size_.of(rows), batch), self.size_)
        batches = [values[batch == code] for code in range(len(self.batches_))]
        has_values = np.array([~np.isnan(part).all(axis=0) for part in batches])
        self.leave_unlearnable(has_values, np.array([is_constant(part) for part in batches]))
        del batches
        self.travellers_, self.adopted_maps_ = count_travellers(batch, subject), []
        self.limits_ = _limits(values)
        groups = size_groups(mix.sizes * self.size_.sds, batch, WIDE_GAP)
        if compares_rois_with_themselves(batch, mix, subject):
            groups[:], self.size_.groups = 0, []

        fit = MapFit(values, batch, mix, subject, ~self.untouched, self.reference_position(), self.fdr)
        if groups.any():
            self.group_maps_, maps, scores = fit_across_gaps(fit, groups)
        else:
            self.group_maps_, (maps, scores) = [], fit.run()
            self.leave_alone(fit.no_effect, NO_EFFECT)
            self.leave_alone(fit.no_gain, NO_GAIN)
        self.separate_, self.normal_, self.joint_, self.check_ = (
            maps.separate,
            maps.normal,
            maps.joint,
            fit.check,
        )

        smooth = bool(self.travellers_ or groups.any())
        self.size_scores_ = fit_normal_scores(mix.sizes, smooth) if self.size_.columns else None
        self.population_ = None if self._only_scored else self._describe(fit, mix, maps, scores, groups.any())
        self.joint_.centres[~has_values] = np.nan

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        for code in set(rows.batch.tolist()) - {self.reference_position()}:
            members = np.flatnonzero(rows.batch == code)
            values.T[:, members] = self._correct_batch(values.T[:, members].T, code).T
        return values

    def adoption_obstacle(self) -> str | None:
        if self.joint_ is None:
            return "a model file of format 1 does not hold how the features move together"
        return super().adoption_obstacle()

    def learn_new_batches(self, values: np.ndarray, rows: Rows, new: range) -> list[float]:
        assert self.normal_ is not None
        assert self.joint_ is not None
        assert self.population_ is not None
        # A feature in which the old batches agreed may differ in a new one. Theirs have no map, and stay.
        for name, reason in list(self.left_alone_.items()):
            if reason in (NO_EFFECT, NO_GAIN):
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
                self.size_.check(self.features_, values, rows, {code: self.batches_[code]}, new=True)
                scores, subjects = self.normal_.of(values[own]), len(set(subject[own]))
                estimate = new_batches.estimate_from_rows(population, scores, covariates[own], subjects)
                if self.size_.columns:
                    estimate.log_spread *= self._share_to_stretch(covariates[own])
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
        count, fitted = len(self.features_), len(self.separate_.sources)
        separate = self.separate_.has_map(count)
        joint = self.joint_.moved[:fitted].any(axis=0) if self.joint_ else np.zeros(count, dtype=bool)
        for group in self.group_maps_:
            separate |= group.maps.separate.has_map(count)
            joint |= group.maps.joint.moved.any(axis=0)
        matched = f"matched: {(joint & ~separate).sum()} features jointly, {separate.sum()} one by one"
        lines = [*super().findings(), matched] if fitted > 1 else super().findings()
        lines += self.size_.findings("only what can be told from size is corrected between them")
        if self.travellers_:
            lines.append(f"estimated within the {self.travellers_} subjects who are in several batches")
        elif self.subject:
            lines.append("estimated between subjects, since fewer than two of them are in several batches")
        if self.check_ and joint.any():
            lines.append(f"held-out rows bore out {self.check_.strength:.0%} of the joint correction")
        return lines

    def _describe(
        self, fit: MapFit, mix: CaseMix, maps: BatchMaps, scores: np.ndarray, gap: np.bool_
    ) -> Population:
        """Summarize the training rows for the batches that are adopted later."""
        batch = fit.batch
        harmonized = np.where(maps.joint.moved[batch], maps.joint.move(scores, batch), scores)
        if self.group_maps_ or maps.separate.has_map(len(self.features_)).any():
            scores = without_outliers(maps.normal.of(fit.values), batch)
        covariates = np.hstack([mix.covariates, self._size_design(mix.sizes)])
        return new_batches.describe_population(scores, harmonized, batch, covariates, bool(gap))

    def _share_to_stretch(self, covariates: np.ndarray) -> np.ndarray:
        assert self.population_ is not None
        sizes = covariates.copy()
        sizes[:, : -len(self.size_.columns) * (1 + self.size_.curved)] = np.nan
        of_size = new_batches.covariate_effects(self.population_, sizes)
        return share_to_stretch(self.population_.centre_covariance.units, of_size)

    def _size_design(self, sizes: np.ndarray) -> np.ndarray:
        return self.size_.design(self.size_scores_.of(sizes)) if self.size_scores_ else sizes

    def _correct_batch(self, raw: np.ndarray, code: int) -> np.ndarray:
        fitted_batches = len(self.separate_.sources)
        mapped = raw
        for group in self.group_maps_:
            if code in group.codes:
                mapped = group.maps.apply(raw, group.codes.index(code))
        if code < fitted_batches:
            mapped = self.separate_.apply(mapped, code)
        else:
            mapped = self.adopted_maps_[code - fitted_batches].apply(raw, 1)
        if self.normal_ and self.joint_:
            mapped = apply_joint(mapped, self.normal_, self.joint_, code)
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
        if len(travellers) < FEWEST_TRAVELLERS:
            return None
        corrected = values.copy()
        for other in set(batch[known].tolist()) - {self.reference_position()}:
            corrected[batch == other] = self._correct_batch(values[batch == other], other)
        scores = self.normal_.of(corrected) - new_batches.covariate_effects(self.population_, covariates)
        here, there = (group_means(scores[rows], subject[rows])[travellers] for rows in (own, known))
        return new_batches.estimate_from_travellers(self.population_, here - there)


def _limits(values: np.ndarray) -> np.ndarray:
    """Each feature's range, widened by itself at both ends. A feature that is never negative stays so."""
    (low, high), lowest = padded_range(values), np.fmin.reduce(values)
    floor = np.select([lowest > 0, lowest == 0], [blurred_quantiles(values, 0) / 100, 0], -np.inf)
    return np.array([np.fmax(2 * low - high, floor), 2 * high - low])
