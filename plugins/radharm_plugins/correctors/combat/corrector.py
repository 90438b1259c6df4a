"""ComBat: empirical Bayes estimates of each batch's location and scale."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from radharm import InputError, Rows
from radharm.toolkit import (
    LinearMap,
    SubjectCorrector,
    Sums,
    column_blocks,
    design_matrix,
    is_constant,
    is_size,
    listed,
    predict,
    rename_keys,
)
from radharm_plugins.citations import COMBAT
from radharm_plugins.correctors.combat.empirical_bayes import (
    BatchEffects,
    Moments,
    Prior,
    estimate_batch_effects,
    estimate_new_batch,
    moments_of,
)
from radharm_plugins.correctors.combat.within_subjects import new_batch_moments, subject_moments
from radharm_plugins.correctors.statistics.batch_design import less_group_means
from radharm_plugins.correctors.statistics.sizes import (
    SizeTerm,
    keep_size,
    no_size,
    refuse_without_volume,
    varying_volumes,
)

# A ratio of batches' SDs that is more often due to one wild value than to a scanner.
_UNEVEN = 100
_ONE_SIZE = (
    "Each fitted batch has ROIs of one size, so the effect of size cannot be told from that of the batch. "
    "Set `keep_size: false` if the difference in size is the scanners'."
)


class ComBat(SubjectCorrector):
    """Match each batch's mean and variance, as Bioconductor's sva does.

    The model is `y = alpha + X beta + gamma[batch] + delta[batch] * error`, and the result is
    `(y - alpha - X beta - gamma) / delta + alpha + X beta`. New rows need their covariates too,
    so the outcome must not be one. `adopt` estimates a new batch as ComBatFamily does.

    Args:
        subject: The columns that name who was scanned. Batches are then compared within subjects.
        parametric: Normal and inverse gamma priors; otherwise the other features serve as the prior.
        mean_only: Leave the variances as they are.
        shrinkage: Whether to use priors at all.
        keep_size: Take the ROI's volume, or the column named, as a covariate too, and leave size as it is.

    Attributes:
        alpha_: Each feature's grand mean, or its mean in the reference batch.
        pooled_sd_: Each feature's residual SD.
        beta_: The covariates' effects: columns of the design matrix by features.
        gamma_star_: The batches' locations, batches by features, in units of `pooled_sd_`.
        delta_star_: The batches' variances, as sva gives them, in units of `pooled_sd_` squared.
        scale_: With `shift_`, the same estimates as one linear map for each batch and feature.
            A model of radharm 0.1 has only this map and `beta_`; the other four are None.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.combat import ComBat
        >>> combat = ComBat(batch="acq_kernel", covariates="age", reference="SOFT").fit(example_table())
        >>> combat.batches_, combat.gamma_star_.shape
        (['SHARP', 'SOFT'], (2, 8))
        >>> set(combat.transform(example_table())["status"])
        {'ok'}
    """

    name = "combat"
    citations = COMBAT
    corrects_with_covariates = True
    starts_from_one_batch = True

    parametric: bool = True
    mean_only: bool = False
    shrinkage: bool = True
    keep_size: bool | str = False

    state_version = 3
    alpha_: np.ndarray | None = field(init=False)
    pooled_sd_: np.ndarray | None = field(init=False)
    beta_: np.ndarray = field(init=False)
    gamma_star_: np.ndarray | None = field(init=False)
    delta_star_: np.ndarray | None = field(init=False)
    scale_: np.ndarray = field(init=False)
    shift_: np.ndarray = field(init=False)
    #: The features whose spread differs between batches by more than a scanner would explain.
    uneven_: list[str] = field(init=False)
    #: Whether the fit had subjects in more than one batch.
    within_subjects_: bool = field(init=False)
    size_: SizeTerm = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version < 2:
            rename_keys(state, slopes_="beta_")
            state.update(alpha_=None, pooled_sd_=None, gamma_star_=None, delta_star_=None)
            state["within_subjects_"] = False
        state["size_"] = no_size()
        return state

    def columns_needed(self) -> list[str]:
        volumes = self.size_.columns if self.__sklearn_is_fitted__() else []
        return [*super().columns_needed(), *(name for name in volumes if name not in self.features_)]

    def prepare_fit(self, rows: Rows) -> None:
        if self.keep_size:
            refuse_without_volume(rows, varying_volumes(self, rows, self.keep_size))
        super().prepare_fit(rows.usable())

    def prepare_adoption(self, rows: Rows) -> None:
        refuse_without_volume(rows, self.size_.columns)
        super().prepare_adoption(rows.usable())

    def check_rows(self, rows: Rows) -> None:
        super().check_rows(rows)
        if self.__sklearn_is_fitted__():
            refuse_without_volume(rows, self.size_.columns)
            rows.mark(
                (np.abs(self.size_.of(rows)) > 5).any(axis=1), "ROI size is far outside the fitted range"
            )

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        self.size_ = keep_size(self, values, rows, self.batches_, self.keep_size)
        sizes = self.size_.of(rows)
        if sizes.size and not less_group_means(sizes, rows.batch).round(9).any():
            raise InputError(_ONE_SIZE)
        design = np.hstack([self.covariate_matrix(rows), self.size_.design(sizes)])
        self._estimate(subject_moments(values, rows.batch, design, self.subject_codes(rows)))

    def summary_obstacle(self) -> str | None:
        obstacle = super().summary_obstacle()
        if self.keep_size and not obstacle:
            return "`keep_size` needs the rows. Name a column with the log of the volume in `covariates`"
        return obstacle

    def learn_from_sums(self, sums: Sums) -> None:
        self.size_ = no_size()
        self._estimate(moments_of(sums))

    def linear_map(self) -> LinearMap:
        return LinearMap(self.scale_, self.shift_, (1 - self.scale_)[:, None] * self.beta_)

    def _estimate(self, moments: Moments) -> None:
        has_values = moments.counts > 0
        self.leave_unlearnable(has_values, moments.constant)
        if moments.beta.size:
            explained = moments.residual_ss <= 1e-24 * moments.counts * (moments.beta**2).sum(axis=0)
            self.leave_alone((explained & has_values).any(axis=0), "determined by the covariates")

        reference = self.reference_position()
        effects = estimate_batch_effects(moments, ~self.untouched, self._prior, self.mean_only, reference)
        self.beta_ = moments.beta
        self._keep(effects)
        self.within_subjects_ = moments.effective_counts is not None

        # Not of the residuals: one batch's wild values bend the slopes, and so widen all batches' residuals.
        assert moments.raw_sds is not None
        sds = np.where(moments.counts > 1, moments.raw_sds, np.nan)
        uneven = np.fmax.reduce(sds) > _UNEVEN * np.fmin.reduce(sds)
        self.uneven_ = [self.features_[position] for position in np.flatnonzero(uneven & ~self.untouched)]

    def adoption_obstacle(self) -> str | None:
        if self.pooled_sd_ is None:
            return "a model file of format 1 lacks the features' pooled means and SDs"
        return super().adoption_obstacle()

    def learn_new_batches(self, values: np.ndarray, rows: Rows, new: range) -> Sequence[float]:
        old = rows.batch < new.start
        comparable = values.copy()
        comparable[old] = ComBat._adjusted(self, values[old], rows.where(old))
        residuals = self._without_covariates(comparable, rows)
        shifts_left = []
        for batch in new:
            own = rows.where(rows.batch == batch)
            self.size_.check(self.features_, values, rows, {batch: self.batches_[batch]}, new=True)
            if self.size_.beyond(own) == 1:
                if not self.size_.columns:
                    raise InputError(_ONE_SIZE)
                self.size_.adopted_apart.append(self.batches_[batch])
            moments = self._moments_of_new(residuals, rows, batch, old, self._effects())
            moments.constant[0] = is_constant(values[rows.batch == batch])
            shifts_left.append(self._add_batch(moments))
        return shifts_left

    def learn_new_batches_from_sums(self, sums: Sums) -> Sequence[float]:
        left, no_beta = sums.mapped(LinearMap(slopes=-self.beta_)), self.beta_[:0]
        parts = (sums.counts, left.means, left.squares, sums.constant | left.constant)
        return [
            self._add_batch(Moments(counts[None], means[None], squares[None], constant[None], no_beta))
            for counts, means, squares, constant in zip(*parts, strict=True)
        ]

    def _add_batch(self, moments: Moments) -> float:
        """Estimate one more batch, and give the shift that is likely left in it."""
        effects, corrected = self._effects(), ~self.untouched
        self._keep(
            effects.extended(estimate_new_batch(moments, effects, corrected, self._prior, self.mean_only))
        )
        # The standard error of a mean. The priors lower it little, since features move together.
        weights = moments.weights[0, corrected & (moments.counts[0] > 0)]
        return np.sqrt(np.sum(1 / weights) / max(len(weights), 1))

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        values = self._adjusted(values, rows)
        # A line in size, or a scale from a few rows, can carry a skewed feature below zero.
        self._mark_negative(values, rows, self.size_.never_negative, np.ones(len(rows), dtype=bool))
        if self.adopted_ and not self.keep_size:
            sizes = [position for position, name in enumerate(self.features_) if is_size(name)]
            self._mark_negative(values, rows, sizes, rows.batch >= len(self.batches_) - len(self.adopted_))
        return values

    def _mark_negative(self, values: np.ndarray, rows: Rows, features: list[int], among: np.ndarray) -> None:
        negative = (values[:, features] < 0) & ~self.untouched[features]
        marked = np.flatnonzero(negative.any(axis=1) & among)
        names = [self.features_[features[negative[row].argmax()]] for row in marked]
        rows.mark(marked, [f"{name} is negative after the correction" for name in names])

    def _adjusted(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        batch, design = rows.batch, self._design(rows)
        for block in column_blocks(values):
            scale = self.scale_[:, block].T.take(batch, axis=1).T
            part = values[:, block]
            part *= scale
            part += self.shift_[:, block].T.take(batch, axis=1).T
            if design.size:
                part += (1 - scale) * predict(design, self.beta_[:, block])
        return values

    def findings(self) -> list[str]:
        lines = super().findings() + self.size_.findings("the effect of size is extrapolated between them")
        if self.within_subjects_:
            lines.append(f"compares the batches within each {listed(self.subject or ())} (Beer et al. 2020)")
        elif self.subject:
            lines.append(f"no {listed(self.subject)} is in two batches, so `subject` changes nothing")
        if self.uneven_:
            lines.append(
                f"spread differs over {_UNEVEN}-fold between batches ({len(self.uneven_)}), so look for a "
                f"wild value or another unit, or use `adaptive`: {listed(self.uneven_, 3)}"
            )
        return lines

    def _effects(self) -> BatchEffects:
        assert self.alpha_ is not None
        assert self.pooled_sd_ is not None
        assert self.gamma_star_ is not None
        assert self.delta_star_ is not None
        return BatchEffects(self.alpha_, self.pooled_sd_, self.gamma_star_, self.delta_star_)

    def _keep(self, effects: BatchEffects) -> None:
        self.alpha_, self.pooled_sd_ = effects.alpha, effects.pooled_sd
        self.gamma_star_, self.delta_star_ = effects.gamma_star, effects.delta_star
        self.scale_, self.shift_ = effects.scale_and_shift()

    def _moments_of_new(
        self, values: np.ndarray, rows: Rows, batch: int, old: np.ndarray, fitted: BatchEffects
    ) -> Moments:
        """The moments of a new batch. The `old` rows of `values` are harmonized already."""
        used = old | (rows.batch == batch)
        subject = self.subject_codes(rows)[used]
        return new_batch_moments(values[used], old[used], subject, fitted.alpha, fitted.pooled_sd)

    def _without_covariates(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        return values - predict(self._design(rows), self.beta_)

    def _design(self, rows: Rows) -> np.ndarray:
        return np.hstack([design_matrix(rows, self.terms_), self.size_.design(self.size_.of(rows))])

    @property
    def _prior(self) -> Prior:
        if not self.shrinkage:
            return "none"
        return "parametric" if self.parametric else "nonparametric"
