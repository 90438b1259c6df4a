"""ComBat: empirical Bayes estimates of each batch's location and scale."""

from typing import Any, Self

import numpy as np
import pandas as pd

from radharm import InputError, Rows
from radharm.toolkit import CovariateCorrector, column_blocks, design_matrix, label_keys, listed, predict
from radharm_plugins.correctors.empirical_bayes import Prior, batch_maps, batch_moments

# A ratio of batches' SDs that is more often due to one wild value than to a scanner.
_UNEVEN = 100


class ComBat(CovariateCorrector):
    """Match each batch's mean and variance, as Bioconductor's sva does.

    The model is `y = alpha + X beta + gamma[batch] + delta[batch] * error`, and the result is
    `(y - alpha - X beta - gamma) / delta + alpha + X beta`. New rows need their covariates too,
    so the outcome must not be one.

    Options:
        parametric: Normal and inverse gamma priors; otherwise the other features serve as the prior.
        mean_only: Leave the variances as they are.
        shrinkage: Whether to use priors at all.
    """

    name = "combat"

    parametric: bool = True
    mean_only: bool = False
    shrinkage: bool = True

    def columns_needed(self) -> list[str]:
        return [*super().columns_needed(), *self.covariates]

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        if y is not None and np.ndim(y) == 1:
            self._begin_fit(X)
            outcome = pd.factorize(np.asarray(y, dtype=object))[0]
            for name in self.covariates:
                if _same_grouping(pd.factorize(label_keys(Rows(X).cells(name)))[0], outcome):
                    raise InputError(
                        f"The covariate {name!r} is the outcome. {self.name} reads covariates when it "
                        "transforms, so it would write the answer into the features. Leave it out, "
                        "or use `adaptive`, which reads them only in the fit."
                    )
        return super().fit(X, y)

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        reference = self.reference_position()
        moments = batch_moments(values, rows.batch, self.covariate_matrix(rows))
        seen = moments.counts > 0
        self.leave_unlearnable(seen, moments.flat)
        if self.terms_:
            explained = moments.squares <= 1e-24 * moments.counts * (moments.slopes**2).sum(axis=0)
            self.leave_alone((explained & seen).any(axis=0), "determined by the covariates")
        self.scale_, self.shift_ = batch_maps(
            moments, ~self.untouched, self._prior, self.mean_only, reference
        )
        self.slopes_ = moments.slopes
        variances = np.where(moments.counts > 1, moments.squares, np.nan) / np.maximum(moments.counts - 1, 1)
        uneven = np.fmax.reduce(variances) > _UNEVEN**2 * np.fmin.reduce(variances)
        self.uneven_ = [self.features_[at] for at in np.flatnonzero(uneven & ~self.untouched)]

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        batch, design = rows.batch, design_matrix(rows, self.terms_)
        for term in self.terms_:
            if "levels" not in term:
                # A code such as 999 for an unknown age would move every feature of its row.
                name, low, high = term["variable"], term["low"], term["high"]
                far = (np.abs(rows.numbers(name) - (low + high) / 2) > 1.5 * (high - low)) & (high > low)
                rows.mark(far, f"{name} is far outside the fitted range")
        for block in column_blocks(values):
            scale = self.scale_[:, block].T.take(batch, axis=1).T
            part = values[:, block]
            part *= scale
            part += self.shift_[:, block].T.take(batch, axis=1).T
            if self.terms_:
                part += (1 - scale) * predict(design, self.slopes_[:, block])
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
        return "none" if not self.shrinkage else "parametric" if self.parametric else "nonparametric"


def _same_grouping(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns of codes, numbered as they first appear, put the same rows together."""
    return np.array_equal(first, second) and 0 < first.max() < len(first) - 1
