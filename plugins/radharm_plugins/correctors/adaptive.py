"""The batch corrector that fits its form to each feature."""

from collections.abc import Iterator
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

    Options:
        fdr: The share of corrected features that may differ between batches by chance alone. 1 corrects all.
    """

    name = "adaptive"

    fdr: Annotated[float, Field(gt=0, le=1)] = 0.25

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        batch, covariates = rows.batch, self.covariate_matrix(rows)
        members = [batch == code for code in range(len(self.batches_))]
        self.leave_unlearnable(
            seen=np.array([~np.isnan(values[own]).all(axis=0) for own in members]),
            flat=np.array([is_constant(values[own]) for own in members]),
        )
        ranks, tested = ranks_within(values, batch), np.flatnonzero(~self.untouched)
        p_values = batch_p_values(values, batch, covariates)[tested]
        chosen = worth_correcting(p_values, ranks[:, tested], self.fdr)
        self.leave_alone(tested[~chosen], "no sign of a batch effect")

        count = values.shape[1]
        self.knee_ = np.full(count, np.inf)
        self.sources_ = np.full((len(self.batches_), KNOTS, count), np.nan)
        self.target_ = np.zeros((KNOTS, count))
        tied, wanted = np.ones(count, dtype=bool), ~self.untouched
        for present, features in missing_patterns(values):
            for block in column_blocks(values):
                if len(at := features[block]):
                    part = values.T[at][:, present].T
                    tied[at] = are_tied(part, batch[present])
                    if (smooth := wanted[at] & ~tied[at]).any():
                        self._learn_smooth(part[:, smooth], batch[present], covariates[present], at[smooth])

        self.tied_ = list(self._tied_maps(values, ranks, batch, covariates, tied))

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        batch, reference = rows.batch, self.reference_position()
        for code in set(batch.tolist()) - {reference}:
            members = np.flatnonzero(batch == code)
            part = values.T[:, members].T
            ties = [
                apply_tied(part[:, tied["feature"]], tied["sign"] * part[:, tied["companion"]], code, tied)
                for tied in self.tied_
            ]
            for block in column_blocks(part):
                knee, source = self.knee_[block], self.sources_[code, :, block]
                mapped = apply_knots(to_scale(part[:, block], knee), source, self.target_[:, block])
                values[members, block] = from_scale(mapped, knee)
            for tied, column in zip(self.tied_, ties, strict=True):
                values[members, tied["feature"]] = column
        return values

    def findings(self) -> list[str]:
        curved, tied = int(np.isfinite(self.knee_).sum()), len(self.tied_)
        linear = int((~self.untouched).sum()) - curved - tied
        forms = f"{curved} features on a logarithmic scale, {linear} on their own, {tied} with ties"
        return [*super().findings(), f"matched: {forms}"]

    def _learn_smooth(
        self, values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, at: np.ndarray
    ) -> None:
        codes, sizes = np.unique(batch, return_counts=True)
        reference = self.reference_position()
        self.knee_[at] = best_knee(values, batch)
        samples = with_common_mix(to_scale(values, self.knee_[at]), batch, covariates)
        sources, self.target_[:, at] = fit_knots(
            samples, sizes, None if reference is None else codes.tolist().index(reference)
        )
        self.sources_[np.ix_(codes, np.arange(KNOTS), at)] = sources

    def _tied_maps(
        self,
        values: np.ndarray,
        ranks: np.ndarray,
        batch: np.ndarray,
        covariates: np.ndarray,
        tied: np.ndarray,
    ) -> Iterator[TiedMap]:
        wanted = np.flatnonzero(tied & ~self.untouched).tolist()
        for feature, closeness in zip(wanted, correlations(ranks[:, wanted], ranks) * ~tied, strict=True):
            has = ~np.isnan(values[:, feature])
            companion = int(np.abs(closeness).argmax())
            beyond_chance = abs(closeness[companion]) > 3 / np.sqrt(has.sum())
            sign = float(np.sign(closeness[companion])) if beyond_chance else np.nan
            offsets = mix_offsets(ranks[has, feature], batch[has], covariates[has], len(self.batches_))
            own, guide = values[has, feature], sign * values[has, companion]
            tied_map = fit_tied(own, guide, batch[has], offsets, self.reference_position())
            yield {**tied_map, "feature": feature, "companion": companion, "sign": sign}
