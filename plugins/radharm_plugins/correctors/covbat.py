"""CovBat: ComBat, and then the batches' covariances."""

from dataclasses import field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import Rows
from radharm.toolkit import design_matrix, predict
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.components import Components, fit_components, upgrade_components
from radharm_plugins.correctors.empirical_bayes import batch_moments, estimate_batch_effects


class CovBat(ComBat):
    """Apply ComBat, then match the batches on the principal components of its residuals.

    The method is that of Chen et al. 2022. It takes ComBat's options too, which apply to the first step
    only: with `mean_only`, the components' variances are still matched.

    Args:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.
        covariates: Columns whose effect is biology and is kept.
        categorical: The covariates whose numbers are labels.
        reference: The batch that stays as it is and that the others are moved to.
        variance: The share of the residuals' variance that the matched components must exceed.
        parametric: Normal and inverse gamma priors; otherwise the other features serve as the prior.
        mean_only: Leave the variances as they are.
        shrinkage: Whether to use priors at all.
        min_batch_size: A batch with fewer rows is left out of the fit, and is not corrected.
        features: Patterns of the columns to correct. By default, those named like features.
        exclude: Patterns of columns to leave as they are.
        fit_on: Learn only from the rows with these labels, such as `{group: control}`.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.covbat import CovBat
        >>> covbat = CovBat(batch="acq_kernel", covariates="age").fit(example_table())
        >>> set(covbat.transform(example_table())["status"])
        {'ok'}
    """

    name = "covbat"

    variance: Annotated[float, Field(gt=0, le=1)] = 0.95

    state_version = 2
    components_: Components = field(init=False)
    #: Batches by components: a score becomes `score * scale + shift`.
    score_scale_: np.ndarray = field(init=False)
    score_shift_: np.ndarray = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        upgrade_components(state["components_"])
        return state

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        super().learn(values, rows)
        residuals = self._without_covariates(super().correct(values, rows), rows)
        components = fit_components(residuals, ~self.untouched)
        shares = components.explained_variance_ratio
        share_of_earlier_components = np.cumsum(shares) - shares
        self.components_ = components.select(share_of_earlier_components <= self.variance)

        moments = batch_moments(self.components_.scores(residuals), rows.batch, np.empty((len(rows), 0)))
        varies = moments.constant.sum(axis=0) == 0
        effects = estimate_batch_effects(moments, varies, "none", False, self.reference_position())
        self.score_scale_, self.score_shift_ = effects.scale_and_shift()

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        values = super().correct(values, rows)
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

    def _without_covariates(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        return values - predict(design_matrix(rows, self.terms_), self.beta_)
