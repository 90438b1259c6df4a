"""CovBat: ComBat, and then the batches' covariances."""

from typing import Annotated

import numpy as np
from pydantic import Field

from radharm import Rows
from radharm.toolkit import design_matrix, predict
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.components import fit_components, mark_doubtful, only, rebuild, score
from radharm_plugins.correctors.empirical_bayes import batch_maps, batch_moments


class CovBat(ComBat):
    """Apply ComBat, then match the batches on the principal components of its residuals.

    The method is that of Chen et al. 2022. It takes ComBat's options too, which apply to the first step
    only: with `mean_only`, the components' variances are still matched.

    Options:
        variance: The share of the residuals' variance that the matched components must exceed.
    """

    name = "covbat"

    variance: Annotated[float, Field(gt=0, le=1)] = 0.95

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        super().learn(values, rows)
        residuals = self._less_covariates(super().correct(values, rows), rows)
        components = fit_components(residuals, ~self.untouched)
        self.components_ = only(
            components, np.cumsum(components["share"]) - components["share"] <= self.variance
        )
        moments = batch_moments(score(residuals, self.components_), rows.batch, np.empty((len(rows), 0)))
        self.score_scale_, self.score_shift_ = batch_maps(
            moments, moments.flat.sum(axis=0) == 0, "none", False, self.reference_position()
        )

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        values = super().correct(values, rows)
        residuals = self._less_covariates(values, rows)
        mark_doubtful(residuals, rows, self.components_, self.features_)
        scores = score(residuals, self.components_)
        change = scores * (self.score_scale_[rows.batch] - 1) + self.score_shift_[rows.batch]
        values += rebuild(change, self.components_)
        return values

    def findings(self) -> list[str]:
        shares = self.components_["share"]
        return [
            *super().findings(),
            f"components matched: {len(shares)}, with {shares.sum():.1%} of the variance",
        ]

    def _less_covariates(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        return values - predict(design_matrix(rows, self.terms_), self.slopes_)
