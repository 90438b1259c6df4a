"""ComBat: empirical Bayes estimates of each batch's location and scale."""

from dataclasses import field
from typing import Any

import numpy as np

from radharm import Rows
from radharm.toolkit import CovariateCorrector, column_blocks, design_matrix, listed, predict, rename_keys
from radharm_plugins.correctors.empirical_bayes import Prior, batch_moments, estimate_batch_effects

# A ratio of batches' SDs that is more often due to one wild value than to a scanner.
_UNEVEN = 100


class ComBat(CovariateCorrector):
    """Match each batch's mean and variance, as Bioconductor's sva does.

    The model is `y = alpha + X beta + gamma[batch] + delta[batch] * error`, and the result is
    `(y - alpha - X beta - gamma) / delta + alpha + X beta`. New rows need their covariates too,
    so the outcome must not be one.

    Args:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.
        covariates: Columns whose effect is biology and is kept.
        categorical: The covariates whose numbers are labels.
        reference: The batch that stays as it is and that the others are moved to.
        parametric: Normal and inverse gamma priors; otherwise the other features serve as the prior.
        mean_only: Leave the variances as they are.
        shrinkage: Whether to use priors at all.
        min_batch_size: A batch with fewer rows is left out of the fit, and is not corrected.
        features: Patterns of the columns to correct. By default, those named like features.
        exclude: Patterns of columns to leave as they are.
        fit_on: Learn only from the rows with these labels, such as `{group: control}`.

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
    corrects_with_covariates = True

    parametric: bool = True
    mean_only: bool = False
    shrinkage: bool = True

    state_version = 2
    alpha_: np.ndarray | None = field(init=False)
    pooled_sd_: np.ndarray | None = field(init=False)
    beta_: np.ndarray = field(init=False)
    gamma_star_: np.ndarray | None = field(init=False)
    delta_star_: np.ndarray | None = field(init=False)
    scale_: np.ndarray = field(init=False)
    shift_: np.ndarray = field(init=False)
    #: The features whose spread differs between batches by more than a scanner would explain.
    uneven_: list[str] = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        rename_keys(state, slopes_="beta_")
        state.update(alpha_=None, pooled_sd_=None, gamma_star_=None, delta_star_=None)
        return state

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        reference = self.reference_position()
        moments = batch_moments(values, rows.batch, self.covariate_matrix(rows))
        has_values = moments.counts > 0
        self.leave_unlearnable(has_values, moments.constant)
        if self.terms_:
            explained = moments.residual_ss <= 1e-24 * moments.counts * (moments.beta**2).sum(axis=0)
            self.leave_alone((explained & has_values).any(axis=0), "determined by the covariates")

        effects = estimate_batch_effects(moments, ~self.untouched, self._prior, self.mean_only, reference)
        self.alpha_, self.pooled_sd_, self.beta_ = effects.alpha, effects.pooled_sd, moments.beta
        self.gamma_star_, self.delta_star_ = effects.gamma_star, effects.delta_star
        self.scale_, self.shift_ = effects.scale_and_shift()

        variances = moments.residual_ss / np.where(moments.counts > 1, moments.counts - 1, np.nan)
        uneven = np.fmax.reduce(variances) > _UNEVEN**2 * np.fmin.reduce(variances)
        self.uneven_ = [self.features_[position] for position in np.flatnonzero(uneven & ~self.untouched)]

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        batch, design = rows.batch, design_matrix(rows, self.terms_)
        for block in column_blocks(values):
            scale = self.scale_[:, block].T.take(batch, axis=1).T
            part = values[:, block]
            part *= scale
            part += self.shift_[:, block].T.take(batch, axis=1).T
            if self.terms_:
                part += (1 - scale) * predict(design, self.beta_[:, block])
        return values

    def findings(self) -> list[str]:
        lines = super().findings()
        if self.uneven_:
            lines.append(
                f"spread differs over {_UNEVEN}-fold between batches ({len(self.uneven_)}), so look for a "
                f"wild value or use `adaptive`: {listed(self.uneven_, 3)}"
            )
        return lines

    @property
    def _prior(self) -> Prior:
        if not self.shrinkage:
            return "none"
        return "parametric" if self.parametric else "nonparametric"
