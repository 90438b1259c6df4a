"""CovBat: ComBat, and then the batches' covariances."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import Rows
from radharm_plugins.citations import COMBAT, COVBAT
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.combat.empirical_bayes import (
    BatchEffects,
    estimate_batch_effects,
    estimate_new_batch,
)
from radharm_plugins.correctors.combat.within_subjects import subject_moments
from radharm_plugins.correctors.svd import Components, fit_components, upgrade_components

# Batches are taken to differ by at least this variance, in their scores' means and in their variances.
_LEAST_PRIOR_VARIANCE = 0.001


class CovBat(ComBat):
    """Apply ComBat, then match the batches on the principal components of its residuals.

    The method is that of Chen et al. 2022. It takes ComBat's options too, which apply to the first step
    only: with `mean_only`, the components' variances are still matched.

    Args:
        variance: The share of the residuals' variance that the matched components must exceed.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.covbat import CovBat
        >>> covbat = CovBat(batch="acq_kernel", covariates="age").fit(example_table())
        >>> set(covbat.transform(example_table())["status"])
        {'ok'}
    """

    name = "covbat"
    citations = COMBAT | COVBAT
    # Its priors for a new batch come from how the fitted batches differ.
    starts_from_one_batch = False

    variance: Annotated[float, Field(gt=0, le=1)] = 0.95

    state_version = 2
    components_: Components = field(init=False)
    #: Batches by components: a score becomes `score * scale + shift`.
    score_scale_: np.ndarray = field(init=False)
    score_shift_: np.ndarray = field(init=False)
    #: The same as means and variances, for `adopt`. None for a model of radharm 0.1.
    score_effects_: BatchEffects | None = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        upgrade_components(state["components_"])
        state["score_effects_"] = None
        return state

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        super().learn(values, rows)
        residuals = self._without_covariates(super()._adjusted(values, rows), rows)
        components = fit_components(residuals, ~self.untouched)
        shares = components.explained_variance_ratio
        share_of_earlier_components = np.cumsum(shares) - shares
        self.components_ = components.select(share_of_earlier_components <= self.variance)

        scores, no_covariates = self.components_.scores(residuals), np.empty((len(rows), 0))
        moments = subject_moments(scores, rows.batch, no_covariates, self.subject_codes(rows))
        varies = moments.constant.sum(axis=0) == 0
        effects = estimate_batch_effects(moments, varies, "none", False, self.reference_position())
        self.score_scale_, self.score_shift_ = effects.scale_and_shift()
        self.score_effects_ = effects

    def learn_new_batches(self, values: np.ndarray, rows: Rows, new: range) -> Sequence[float]:
        shifts_left = super().learn_new_batches(values, rows, new)
        effects, old = self.score_effects_, rows.batch < new.start
        assert effects is not None
        scores = self.components_.scores(self._without_covariates(super()._adjusted(values, rows), rows))
        scores[old] = scores[old] * self.score_scale_[rows.batch[old]] + self.score_shift_[rows.batch[old]]
        # The fit leaves a component as it is in all batches if it is constant in one.
        matched = (effects.delta_star != 1).any(axis=0)
        mean_prior, variance_prior = self._differences_between_batches(effects)
        for batch in new:
            moments = self._moments_of_new(scores, rows, batch, old, effects)
            raw = estimate_new_batch(moments, effects, matched, "none", False)
            # Few rows show a component's mean and variance poorly, so they move it only part of the way.
            gamma = raw.gamma_star * mean_prior / (mean_prior + 1 / moments.weights)
            trust = variance_prior / (variance_prior + 2 / (moments.weights - 1))
            effects = effects.extended(
                replace(raw, gamma_star=gamma, delta_star=1 + trust * (raw.delta_star - 1))
            )
        self.score_scale_, self.score_shift_ = effects.scale_and_shift()
        self.score_effects_ = effects
        return shifts_left

    def _adjusted(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        values = super()._adjusted(values, rows)
        residuals = self._without_covariates(values, rows)
        self.components_.mark_doubtful(residuals, rows, self.features_)
        scores = self.components_.scores(residuals)
        change = scores * (self.score_scale_[rows.batch] - 1) + self.score_shift_[rows.batch]
        values += self.components_.contribution(change)
        return values

    def findings(self) -> list[str]:
        shares = self.components_.explained_variance_ratio
        matched = f"components matched: {len(shares)}, with {shares.sum():.1%} of the variance"
        return [*super().findings(), matched]

    def _differences_between_batches(self, effects: BatchEffects) -> tuple[float, float]:
        """The variance of the fitted batches' score means and of their score variances, beyond chance."""
        [sizes] = self.seen_["batches"].values()
        fitted = slice(len(effects.gamma_star) - len(self.adopted_))
        counts = np.array([[sizes[label]] for label in self.batches_[fitted]])
        of_means = effects.gamma_star[fitted] ** 2 - 1 / counts
        of_variances = np.log(effects.delta_star[fitted]) ** 2 - 2 / (counts - 1)
        if not of_means.size:
            return _LEAST_PRIOR_VARIANCE, _LEAST_PRIOR_VARIANCE
        return max(of_means.mean(), _LEAST_PRIOR_VARIANCE), max(of_variances.mean(), _LEAST_PRIOR_VARIANCE)
