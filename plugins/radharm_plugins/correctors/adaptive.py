"""The batch corrector that fits its form to each feature."""

from dataclasses import field
from typing import Annotated

import numpy as np
from pydantic import Field

from radharm import Rows
from radharm.toolkit import CovariateCorrector, column_blocks, is_constant, missing_patterns
from radharm_plugins.correctors.quantile_maps import KNOTS, apply_knots, fit_knots, with_common_mix
from radharm_plugins.correctors.rank_tests import batch_p_values, correlations, ranks_within, worth_correcting
from radharm_plugins.correctors.scales import best_knee, from_scale, to_scale
from radharm_plugins.correctors.tied_maps import TiedMap, apply_tied, are_tied, fit_tied, mix_offsets


class Adaptive(CovariateCorrector):
    """Match batches on a scale that suits each feature, and leave alone the features that do not differ.

    Each batch gets one increasing map for each feature, learned as if all batches had the same mix of
    covariates. Applying it reads no covariate, so the outcome may be one.

    Args:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.
        covariates: Columns whose effect is biology and is kept.
        categorical: The covariates whose numbers are labels.
        reference: The batch that stays as it is and that the others are moved to.
        fdr: The share of corrected features that may differ between batches by chance alone. 1 corrects all.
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

    fdr: Annotated[float, Field(gt=0, le=1)] = 0.25

    state_version = 1
    #: Each feature's scale: see `scales`.
    knee_: np.ndarray = field(init=False)
    #: On that scale, each batch's quantiles (batches, knots, features) and the common ones.
    sources_: np.ndarray = field(init=False)
    target_: np.ndarray = field(init=False)
    #: The maps of the features with many equal values.
    tied_: list[TiedMap] = field(init=False)

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        batch, covariates = rows.batch, self.covariate_matrix(rows)
        has_values, constant = [], []
        for code in range(len(self.batches_)):
            batch_values = values[batch == code]
            has_values.append(~np.isnan(batch_values).all(axis=0))
            constant.append(is_constant(batch_values))
        self.leave_unlearnable(np.array(has_values), np.array(constant))
        ranks, tested = ranks_within(values, batch), np.flatnonzero(~self.untouched)
        p_values = batch_p_values(values, batch, covariates)[tested]
        chosen = worth_correcting(p_values, ranks[:, tested], self.fdr)
        self.leave_alone(tested[~chosen], "no sign of a batch effect")

        tied = self._learn_smooth_maps(values, batch, covariates)
        self._learn_tied_maps(values, ranks, batch, covariates, tied)

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        batch, reference = rows.batch, self.reference_position()
        for code in set(batch.tolist()) - {reference}:
            members = np.flatnonzero(batch == code)
            raw = values.T[:, members].T
            for block in column_blocks(raw):
                knee, source = self.knee_[block], self.sources_[code, :, block]
                mapped = apply_knots(to_scale(raw[:, block], knee), source, self.target_[:, block])
                values[members, block] = from_scale(mapped, knee)
            for tied_map in self.tied_:
                values[members, tied_map.feature] = apply_tied(raw, code, tied_map)
        return values

    def findings(self) -> list[str]:
        curved, tied = int(np.isfinite(self.knee_).sum()), len(self.tied_)
        linear = int((~self.untouched).sum()) - curved - tied
        forms = f"{curved} features on a logarithmic scale, {linear} on their own, {tied} with ties"
        return [*super().findings(), f"matched: {forms}"]

    def _learn_smooth_maps(self, values: np.ndarray, batch: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Fit the features that have few ties, and return a mask of those that have many."""
        count = values.shape[1]
        self.knee_ = np.full(count, np.inf)
        self.sources_ = np.full((len(self.batches_), KNOTS, count), np.nan)
        self.target_ = np.zeros((KNOTS, count))
        tied, to_correct = np.ones(count, dtype=bool), ~self.untouched
        for present, group in missing_patterns(values):
            for block in column_blocks(values):
                features = group[block]
                if not len(features):
                    break
                part = values.T[features][:, present].T
                tied[features] = are_tied(part, batch[present])
                smooth = to_correct[features] & ~tied[features]
                if smooth.any():
                    self._learn_knots(part[:, smooth], batch[present], covariates[present], features[smooth])
        return tied

    def _learn_knots(
        self, values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, features: np.ndarray
    ) -> None:
        codes, sizes = np.unique(batch, return_counts=True)
        reference = self.reference_position()
        self.knee_[features] = best_knee(values, batch)
        samples = with_common_mix(to_scale(values, self.knee_[features]), batch, covariates)
        if reference is not None:
            reference = codes.tolist().index(reference)
        sources, self.target_[:, features] = fit_knots(samples, sizes, reference)
        self.sources_[np.ix_(codes, np.arange(KNOTS), features)] = sources

    def _learn_tied_maps(
        self,
        values: np.ndarray,
        ranks: np.ndarray,
        batch: np.ndarray,
        covariates: np.ndarray,
        tied: np.ndarray,
    ) -> None:
        features = np.flatnonzero(tied & ~self.untouched).tolist()
        with_untied = correlations(ranks[:, features], ranks) * ~tied
        reference = self.reference_position()
        self.tied_ = []
        for feature, correlation in zip(features, with_untied, strict=True):
            present = ~np.isnan(values[:, feature])
            offsets = mix_offsets(
                ranks[present, feature], batch[present], covariates[present], len(self.batches_)
            )
            self.tied_.append(fit_tied(values, feature, correlation, batch, offsets, reference))
