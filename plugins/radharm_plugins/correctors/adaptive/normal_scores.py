"""One map for all batches, from each feature's values to normal scores and back.

Two features that are increasing functions of each other have the same normal scores. A batch that is moved
by the same amount in both keeps that relation, and the way back gives only values that all batches can have.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from radharm.toolkit import FEWEST_ROWS, column_blocks, is_constant, missing_patterns
from radharm_plugins.correctors.adaptive.rank_tests import correlations, ranks_within
from radharm_plugins.correctors.adaptive.tied_maps import (
    TiedMap,
    are_tied,
    fit_tied,
    tied_levels,
    tied_values,
)
from radharm_plugins.correctors.statistics.quantile_maps import means_of_fives
from radharm_plugins.correctors.statistics.scales import best_knee, from_scale, to_scale

_KNOTS = 33
_FARTHEST_TIED_SCORE = 3


@dataclass
class NormalScores:
    """Straight lines between each feature's quantiles, or a `TiedMap` for a feature with many ties."""

    #: Each feature's scale: see `scales`.
    knee: np.ndarray
    #: Evenly spaced scores, and on that scale the features' quantiles at them (knots by features).
    grid: np.ndarray
    knots: np.ndarray
    #: A floor and a ceiling that several rows lie on, or else infinity. No value is moved past them.
    bounds: np.ndarray
    #: Fitted on all rows as one batch.
    tied: list[TiedMap]

    def of(self, values: np.ndarray) -> np.ndarray:
        """The normal scores of rows by features."""
        scores = np.empty(values.shape, order="F")
        for block in column_blocks(values):
            scaled = to_scale(values[:, block], self.knee[block])
            scores[:, block] = _scores_between_knots(scaled, self.knots[:, block], self.grid)
        for tied in self.tied:
            score = scipy.special.ndtri(tied_levels(values, 0, tied))
            scores[:, tied.feature] = np.clip(score, -_FARTHEST_TIED_SCORE, _FARTHEST_TIED_SCORE)
        scores[np.isnan(values)] = np.nan
        return scores

    def back(self, scores: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The values of moved scores. `before` holds the values that the scores were taken of."""
        values = np.empty(scores.shape, order="F")
        for block in column_blocks(scores):
            scaled = _values_between_knots(scores[:, block], self.knots[:, block], self.grid)
            values[:, block] = from_scale(scaled, self.knee[block])
        np.clip(values, np.fmin(self.bounds[0], before), np.fmax(self.bounds[1], before), out=values)
        for tied in self.tied:
            levels = scipy.special.ndtr(np.nan_to_num(scores[:, tied.feature]))
            values[:, tied.feature] = tied_values(levels, before[:, tied.feature], 0, tied)
        values[np.isnan(scores)] = np.nan
        return values


def fit_normal_scores(
    values: np.ndarray, smooth: bool = False, knees: np.ndarray | None = None, stored: bool = True
) -> NormalScores:
    """Fit the map on all rows. `smooth` gives one straight line on each feature's scale, not quantiles.

    `knees` gives the features' scales, with NaN for those that are to be chosen. A map that is not
    `stored` in a model has the rows' own values as its knots.
    """
    count = values.shape[1]
    # The outermost rows are no knots, so that no value is moved towards an outlier.
    grid = np.linspace(-1, 1, _KNOTS) * scipy.special.ndtri(1 - np.clip(2.5 / len(values), 0.01, 0.2))
    bounds = np.tile([[-np.inf], [np.inf]], count)
    knee, knots = np.full(count, np.inf), np.tile(grid[:, None], count)
    is_tied = np.zeros(count, dtype=bool)
    varying = np.flatnonzero(~is_constant(values) & ~np.isnan(values).all(axis=0))
    for present, group in missing_patterns(values[:, varying]):
        features = varying[group]
        ordered = np.sort(values.T[features][:, present], axis=1).T
        one_batch = np.zeros(len(ordered), dtype=int)
        is_tied[features] = are_tied(ordered, one_batch)
        if len(ordered) > 3:
            on_bound = ordered[[0, -1]] == ordered[[3, -4]]
            bounds[:, features] = np.where(on_bound, ordered[[0, -1]], bounds[:, features])
        # A few hundred evenly spaced values choose the scale as well as all would.
        some = np.linspace(0, len(ordered) - 1, min(len(ordered), 200)).astype(int)
        knee[features] = best_knee(ordered[some], one_batch[some])
        if knees is not None:
            knee[features] = np.where(np.isnan(knees), knee, knees)[features]
        scaled = to_scale(ordered, knee[features])
        if smooth or (stored and len(ordered) < 2 * FEWEST_ROWS):
            knots[:, features] = scaled.mean(axis=0) + np.outer(grid, scaled.std(axis=0))
        elif stored:
            knots[:, features] = _quantiles_at(grid, scaled)
        else:
            knots[:, features] = scaled[(scipy.special.ndtr(grid) * len(scaled)).astype(int)]
    return NormalScores(knee, grid, knots, bounds, _pooled_tied_maps(values, is_tied))


def _quantiles_at(grid: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Knots by features, on straight lines through the means of five rows, so that none is a row's value."""
    first, last = (scipy.special.ndtr(grid[[0, -1]]) * len(ordered)).astype(int)
    ranks = np.clip(np.arange(len(ordered)), first, last)
    scores, means = (
        means_of_fives(scipy.special.ndtri((ranks + 0.5) / len(ranks))),
        means_of_fives(ordered[ranks]),
    )
    scores, distinct = np.unique(scores, return_index=True)
    step = np.clip(np.searchsorted(scores, grid) - 1, 0, len(scores) - 2)
    share = (grid - scores[step]) / (scores[step + 1] - scores[step])
    start, end = means[distinct[step]], means[distinct[step + 1]]
    return start + share[:, None] * (end - start)


def _pooled_tied_maps(values: np.ndarray, is_tied: np.ndarray) -> list[TiedMap]:
    if not is_tied.any():
        return []
    one_batch = np.zeros(len(values), dtype=int)
    ranks = ranks_within(values, one_batch)
    with_untied = correlations(ranks[:, is_tied], ranks) * ~is_tied
    maps = []
    for feature, correlation in zip(np.flatnonzero(is_tied).tolist(), with_untied, strict=True):
        maps.append(fit_tied(values, feature, correlation, one_batch, np.zeros(1), reference=0))
    return maps


def _outer_slope(knots: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Beyond the first and last knot, the map goes on with its average slope."""
    slope = (knots[-1] - knots[0]) / (grid[-1] - grid[0])
    return np.where(slope > 0, slope, 1)


def _scores_between_knots(scaled: np.ndarray, knots: np.ndarray, grid: np.ndarray) -> np.ndarray:
    inside = np.clip(scaled, knots[0], knots[-1])
    reached = _knots_reached(inside, knots)
    step = np.clip(reached - 1, 0, len(grid) - 2)
    start, end = _knots_around(step, knots)
    position = step + (inside - start) / np.where(end > start, end - start, 1)
    # A value that several knots share gets the middle of their scores.
    shared = (knots[1:] == knots[:-1]).any(axis=0)
    last, first = reached[:, shared] - 1, len(grid) - _knots_reached(-inside[:, shared], -knots[:, shared])
    position[:, shared] = np.where(last >= first, (first + last) / 2, position[:, shared])
    return grid[0] + position * (grid[1] - grid[0]) + (scaled - inside) / _outer_slope(knots, grid)


def _knots_around(step: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's knot number `step` and the next, among its own feature's knots."""
    flat, places = knots.ravel("F"), step.T + len(knots) * np.arange(knots.shape[1])[:, None]
    return flat.take(places).T, flat[1:].take(places).T


def _knots_reached(scaled: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """How many of its feature's knots are at or below each value."""
    reached = np.zeros(scaled.shape, dtype=np.int8, order="F")
    with np.errstate():
        # With its usual buffer, NumPy would copy short columns together. Leaving the block restores that.
        np.setbufsize(128)
        for knot in knots:
            reached += (scaled >= knot).view(np.int8)
    return reached


def _values_between_knots(scores: np.ndarray, knots: np.ndarray, grid: np.ndarray) -> np.ndarray:
    inside = np.clip(np.nan_to_num(scores), grid[0], grid[-1])
    position = (inside - grid[0]) / (grid[1] - grid[0])
    step = np.minimum(position.astype(int), len(grid) - 2)
    start, end = _knots_around(step, knots)
    return start + (position - step) * (end - start) + (scores - inside) * _outer_slope(knots, grid)
