"""Quantile maps for features with many equal values, such as a median grey level or a floor at -1024 HU.

Any smooth map moves a tied value to a different place in each batch, which gives the batch away. Here all
batches are mapped onto the same values. A tie covers a run of quantiles, and where a row stands in that run
is read from its companion: the untied feature that follows this one most closely.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from radharm.toolkit import FEWEST_ROWS, blurred_quantiles
from radharm_plugins.correctors.statistics.batch_design import less_group_means
from radharm_plugins.correctors.statistics.quantile_maps import means_of_fives

_LEVELS = (np.arange(100) + 0.5) / 100
# A feature is tied where two rows of a batch agree at least this often.
_COLLISIONS = 0.04


@dataclass
class TiedMap:
    """The map of one tied feature. `sources`, `centres` and `widths` are batches by quantile levels."""

    #: The positions of the feature and of its companion.
    feature: int
    companion: int
    #: 1 or -1 as the companion rises or falls with the feature; NaN if no feature is close enough.
    sign: float
    #: Each batch's quantiles.
    sources: np.ndarray
    #: The logistic distribution of the companion among the rows that share each quantile's value.
    centres: np.ndarray
    widths: np.ndarray
    #: See `mix_offsets`.
    offsets: np.ndarray
    #: The common quantiles.
    target: np.ndarray


def are_tied(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Which complete features repeat their values, beyond a few chance agreements."""
    equal_pairs, pairs = np.zeros(values.shape[1]), 0
    for code in np.unique(batch):
        ordered = np.sort(values[batch == code], axis=0)
        rises = ordered[1:] != ordered[:-1]
        repeating = ~rises.all(axis=0)
        steps = np.arange(1, len(ordered))[:, None]
        run_starts = np.maximum.accumulate(np.where(rises[:, repeating], steps, 0), axis=0)
        equal_pairs[repeating] += (steps - run_starts).sum(axis=0)
        pairs += len(ordered) * (len(ordered) - 1) // 2
    return equal_pairs >= max(_COLLISIONS * pairs, 10)


def fit_tied(
    table: np.ndarray,
    feature: int,
    correlations: np.ndarray,
    batch: np.ndarray,
    offsets: np.ndarray,
    reference: int | None,
) -> TiedMap:
    """Fit the map of one feature.

    Args:
        table: Rows by features.
        feature: The position of the tied feature.
        correlations: Its rank correlation with each untied feature, and 0 for the tied ones.
        batch: Each row's batch.
        offsets: From `mix_offsets`.
        reference: The reference batch, if there is one.
    """
    present = ~np.isnan(table[:, feature])
    closest = int(np.abs(correlations).argmax())
    sign = np.nan
    if abs(correlations[closest]) > 3 / np.sqrt(present.sum()):
        sign = float(np.sign(correlations[closest]))
    values, companion, batch = table[present, feature], sign * table[present, closest], batch[present]

    shape = (len(offsets), len(_LEVELS))
    sources, centres, widths = np.full(shape, np.nan), np.zeros(shape), np.full(shape, np.inf)
    codes, sizes = np.unique(batch, return_counts=True)
    for code in codes:
        sources[code] = np.quantile(
            _without_lone_values(values[batch == code]), _LEVELS, method="inverted_cdf"
        )
        distinct, counts = np.unique(values[batch == code], return_counts=True)
        for value in np.intersect1d(sources[code], distinct[counts > 2]):
            companions = companion[(batch == code) & (values == value) & ~np.isnan(companion)]
            if len(companions) > 2:
                (low, high), middle = (
                    np.quantile(companions, [0.25, 0.75]),
                    blurred_quantiles(companions, 0.5),
                )
                run = sources[code] == value
                # The logistic distribution with these quartiles.
                centres[code, run], widths[code, run] = middle, (high - low) / np.log(9) or np.inf
    all_integers = bool((values == np.round(values)).all())
    if reference is None:
        target = sources[codes[0]] + sizes @ (sources[codes] - sources[codes[0]]) / sizes.sum()
    else:
        target, offsets = sources[reference], offsets - offsets[reference]
    if all_integers:
        target = np.round(target)
    return TiedMap(feature, closest, sign, sources, centres, widths, offsets, target)


def _without_lone_values(values: np.ndarray) -> np.ndarray:
    """Replace each value that only one row has: by means of five such rows, or else by the nearest tie."""
    distinct, counts = np.unique(values, return_counts=True)
    ties, lone = distinct[counts > 1], distinct[counts == 1]
    parts, gap = [ties.repeat(counts[counts > 1])], np.searchsorted(ties, lone)
    for run in (lone[gap == number] for number in np.unique(gap)):
        if len(run) < FEWEST_ROWS and len(ties):
            parts.append(ties[np.abs(run[:, None] - ties).argmin(axis=1)])
        else:
            ranks = np.arange(len(run), dtype=float)
            parts.append(np.interp(ranks, means_of_fives(ranks), means_of_fives(run)))
    return np.concatenate(parts)


def mix_offsets(ranks: np.ndarray, batch: np.ndarray, covariates: np.ndarray, batches: int) -> np.ndarray:
    """How far its mix of covariates lifts each batch, in normal scores. `ranks` are within batches."""
    normal_scores = less_group_means(scipy.special.ndtri(ranks + 0.5)[:, None], batch)[:, 0]
    slopes = np.linalg.pinv(less_group_means(covariates, batch), 1e-9) @ normal_scores
    effects = covariates @ slopes
    sizes = np.bincount(batch, minlength=batches)
    return np.bincount(batch, effects - effects.mean(), batches) / np.maximum(sizes, 1)


def apply_tied(table: np.ndarray, code: int, tied: TiedMap) -> np.ndarray:
    """The mapped feature, for rows by features of the batch `code`."""
    levels = scipy.special.ndtr(scipy.special.ndtri(tied_levels(table, code, tied)) + tied.offsets[code])
    return tied_values(levels, table[:, tied.feature], code, tied)


def tied_levels(table: np.ndarray, code: int, tied: TiedMap) -> np.ndarray:
    """Where each row stands among the quantiles of the batch `code`, from 0 to 1."""
    values, companion = table[:, tied.feature], tied.sign * table[:, tied.companion]
    source = tied.sources[code]
    first, after = np.searchsorted(source, values, "left"), np.searchsorted(source, values, "right")
    run = np.minimum(first, len(source) - 1)
    within = np.nan_to_num(
        scipy.special.expit((companion - tied.centres[code, run]) / tied.widths[code, run]), nan=0.5
    )
    return (first + within * (after - first)) / len(source)


def tied_values(levels: np.ndarray, raw: np.ndarray, code: int, tied: TiedMap) -> np.ndarray:
    """The common quantiles at these levels. A raw value beyond its batch's quantiles keeps its distance."""
    source, target = tied.sources[code], tied.target
    mapped = target[np.minimum(levels * len(target), len(target) - 1).astype(int)]
    return mapped + np.minimum(raw - source[0], 0) + np.maximum(raw - source[-1], 0)
