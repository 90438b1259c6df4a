"""Which rows a regression can speak for: those near the span of the rows that it was fitted on.

Distances are in the design's own units, where a parameter's fitted range, or another label, is 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from radharm.toolkit import RANGE_MARGIN, missing_patterns, predict


@dataclass
class Gap:
    """Features that only some training rows had, with the `relations` and the range of those rows' design."""

    features: np.ndarray
    relations: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _with_intercept(design: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(design)), design])


def relations(design: np.ndarray) -> np.ndarray:
    """Find the columns of a design that are linear functions of earlier ones.

    Returns:
        Weights, with a row for the intercept and for each column. For a dependent column they give its
        value less what the earlier columns predict for it. For an independent column they are zero.
    """
    # R of the QR decomposition has the same dependencies between its columns, and is much smaller.
    triangle = np.asarray(np.linalg.qr(_with_intercept(design), mode="r"))
    weights, free = np.zeros((triangle.shape[1],) * 2), [0]
    for column in range(1, triangle.shape[1]):
        if np.linalg.matrix_rank(triangle[:, [*free, column]], rtol=1e-9) > len(free):
            free.append(column)
        else:
            weights[free, column] = -np.linalg.lstsq(triangle[:, free], triangle[:, column], rcond=None)[0]
            weights[column, column] = 1
    return weights[:, 1:]


def departures(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each cell is from what the `relations` of the fit would have it be."""
    return np.abs(predict(_with_intercept(design), weights))


def gaps(values: np.ndarray, design: np.ndarray) -> Iterator[Gap]:
    """The features whose rows lack a label, a combination or a stretch of a range that other rows have."""
    for present, features in missing_patterns(values):
        if present.any() and not present.all():
            covered = design[present]
            gap = Gap(features, relations(covered), covered.min(axis=0), covered.max(axis=0))
            if falls_in(design[~present], gap).any():
                yield gap


def falls_in(design: np.ndarray, gap: Gap) -> np.ndarray:
    """Which rows lie too far from those that had the gap's features."""
    beyond = np.maximum(gap.low - design, design - gap.high)
    return (np.maximum(beyond, departures(design, gap.relations)) > RANGE_MARGIN).any(axis=1)
