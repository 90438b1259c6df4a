"""A quantile map for each batch and feature, fitted feature by feature. It suits large batch effects."""

from dataclasses import dataclass

import numpy as np

from radharm.toolkit import column_blocks, missing_patterns
from radharm_plugins.correctors.adaptive.rank_tests import correlations, ranks_within
from radharm_plugins.correctors.adaptive.tied_maps import TiedMap, apply_tied, are_tied, fit_tied, mix_offsets
from radharm_plugins.correctors.statistics.quantile_maps import KNOTS, apply_knots, fit_knots, with_common_mix
from radharm_plugins.correctors.statistics.scales import best_knee, from_scale, to_scale


@dataclass
class SeparateMaps:
    """The maps of some features, for each batch."""

    #: The positions of the features that have a smooth map, and their scales: see `scales`.
    smooth: np.ndarray
    knee: np.ndarray
    #: On that scale, each batch's quantiles (batches, knots, smooth features) and the common ones.
    sources: np.ndarray
    target: np.ndarray
    #: The maps of the features with many equal values.
    tied: list[TiedMap]

    def has_map(self, count: int) -> np.ndarray:
        """A mask over all `count` features."""
        return np.isin(np.arange(count), [*self.smooth, *(tied.feature for tied in self.tied)])

    def apply(self, raw: np.ndarray, code: int) -> np.ndarray:
        """The mapped values of rows of the batch `code`."""
        values = raw.copy(order="F")
        for block in column_blocks(raw):
            features, knee = self.smooth[block], self.knee[block]
            if len(features):
                scaled = to_scale(raw[:, features], knee)
                mapped = apply_knots(scaled, self.sources[code, :, block], self.target[:, block])
                values[:, features] = from_scale(mapped, knee)
        for tied in self.tied:
            values[:, tied.feature] = apply_tied(raw, code, tied)
        values[np.isnan(raw)] = np.nan
        return values

    def apply_to_all(self, raw: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """The mapped values of rows of any batches."""
        values = raw.copy(order="F")
        if len(self.smooth) or self.tied:
            for code in np.unique(batch):
                values.T[:, batch == code] = self.apply(raw.T[:, batch == code].T, code).T
        return values


def fit_separate_maps(
    values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, chosen: np.ndarray, reference: int | None
) -> SeparateMaps:
    """Fit the maps of the `chosen` features, which must vary within each batch that has them."""
    count = values.shape[1]
    knee, target = np.full(count, np.inf), np.zeros((KNOTS, count))
    sources = np.full((batch.max() + 1, KNOTS, count), np.nan)
    tied = np.ones(count, dtype=bool)
    for present, group in missing_patterns(values) if chosen.any() else ():
        codes, sizes = np.unique(batch[present], return_counts=True)
        for block in column_blocks(values):
            features = group[block]
            if not len(features):
                break
            part = values.T[features][:, present].T
            tied[features] = are_tied(part, batch[present])
            smooth = chosen[features] & ~tied[features]
            if not smooth.any():
                continue
            features, part = features[smooth], part[:, smooth]
            knee[features] = best_knee(part, batch[present])
            samples = with_common_mix(to_scale(part, knee[features]), batch[present], covariates[present])
            position = None if reference is None else codes.tolist().index(reference)
            knots, target[:, features] = fit_knots(samples, sizes, position)
            sources[np.ix_(codes, np.arange(KNOTS), features)] = knots
    kept = np.flatnonzero(chosen & ~tied)
    tied_maps = _fit_tied_maps(values, batch, covariates, chosen, tied, reference)
    return SeparateMaps(kept, knee[kept], sources[:, :, kept], target[:, kept], tied_maps)


def _fit_tied_maps(
    values: np.ndarray,
    batch: np.ndarray,
    covariates: np.ndarray,
    chosen: np.ndarray,
    tied: np.ndarray,
    reference: int | None,
) -> list[TiedMap]:
    features = np.flatnonzero(tied & chosen).tolist()
    if not features:
        return []
    ranks = ranks_within(values, batch)
    with_untied = correlations(ranks[:, features], ranks) * ~tied
    maps = []
    for feature, correlation in zip(features, with_untied, strict=True):
        present = ~np.isnan(values[:, feature])
        offsets = mix_offsets(ranks[present, feature], batch[present], covariates[present], batch.max() + 1)
        maps.append(fit_tied(values, feature, correlation, batch, offsets, reference))
    return maps
